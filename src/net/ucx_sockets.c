#include "net/ucx_sockets.h"

#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

typedef void visitor(int fd, tutti_shutdown_scope scope);

/* The kernel lists what an epoll descriptor watches, in lines of "tfd: NUMBER ... data: MARK". */
static void epoll_visit(int events, uint64_t mark, visitor *visit, tutti_shutdown_scope scope)
{
    char line[256];

    snprintf(line, sizeof(line), "/proc/thread-self/fdinfo/%d", events);
    FILE *list = fopen(line, "re");
    if (!list)
        return;

    while (fgets(line, sizeof(line), list)) {
        const char *data = strstr(line, "data:");
        if (strncmp(line, "tfd:", strlen("tfd:")) == 0 && data &&
            (!mark || strtoull(data + strlen("data:"), NULL, 16) == mark))
            visit((int)strtol(line + strlen("tfd:"), NULL, 10), scope);
    }
    fclose(list);
}

static bool socket_is_tcp(int fd)
{
    int protocol;
    socklen_t size = sizeof(protocol);
    return !getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) && protocol == IPPROTO_TCP;
}

static bool socket_has_room(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) == 1;
}

static void socket_shut(int fd, tutti_shutdown_scope scope)
{
    if (socket_is_tcp(fd) && (scope == TUTTI_SHUT_ALL || !socket_has_room(fd)))
        shutdown(fd, SHUT_WR);
}

static void interface_shut_sockets(int fd, tutti_shutdown_scope scope)
{
    epoll_visit(fd, 0, socket_shut, scope);
}

void tutti_ucx_shut_sockets(int events, uint64_t mark, tutti_shutdown_scope scope)
{
    epoll_visit(events, mark, interface_shut_sockets, scope);
}
