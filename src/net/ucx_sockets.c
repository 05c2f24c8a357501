#include "net/ucx_sockets.h"

#include "base/clock.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

typedef void visitor(int fd, void *arg);

/* The kernel lists what an epoll descriptor watches, in lines of "tfd: NUMBER ... data: MARK". */
static void epoll_visit(int events, uint64_t mark, visitor *visit, void *arg)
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
            visit((int)strtol(line + strlen("tfd:"), NULL, 10), arg);
    }
    fclose(list);
}

struct socket_visit {
    visitor *visit;
    void *arg;
};

static void socket_visit_if_tcp(int fd, void *arg)
{
    const struct socket_visit *socket_visit = arg;
    int protocol;
    socklen_t size = sizeof(protocol);

    if (!getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) && protocol == IPPROTO_TCP)
        socket_visit->visit(fd, socket_visit->arg);
}

static void interface_visit_sockets(int fd, void *socket_visit)
{
    epoll_visit(fd, 0, socket_visit_if_tcp, socket_visit);
}

static void sockets_visit(int events, uint64_t mark, visitor *visit, void *arg)
{
    epoll_visit(events, mark, interface_visit_sockets, &(struct socket_visit){visit, arg});
}

/* ---- Shutting ---- */

static bool socket_has_room(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) == 1;
}

static void socket_shut(int fd, void *arg)
{
    const tutti_shutdown_scope *scope = arg;

    if (*scope == TUTTI_SHUT_ALL || !socket_has_room(fd))
        shutdown(fd, SHUT_WR);
}

void tutti_ucx_shut_sockets(int events, uint64_t mark, tutti_shutdown_scope scope)
{
    sockets_visit(events, mark, socket_shut, &scope);
}

/* ---- Silence ---- */

struct silence_check {
    int64_t ns;
    tutti_sockets_state state;
    struct tutti_endpoint *remote;
};

/* TCP's own count of its tries won't do: it leaves out those that this host drops. */
static bool socket_is_unanswered(const struct tcp_info *info, int64_t ns)
{
    return info->tcpi_state == TCP_SYN_SENT ||
           (info->tcpi_last_ack_recv > info->tcpi_last_data_sent &&
            info->tcpi_last_ack_recv * TUTTI_MS >= ns);
}

static void socket_check(int fd, void *arg)
{
    struct silence_check *check = arg;
    struct tcp_info info;
    socklen_t size = sizeof(info);
    int queued = 0;

    if (check->state == TUTTI_SOCKETS_UNANSWERED ||
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) || ioctl(fd, SIOCOUTQ, &queued) ||
        (!queued && !info.tcpi_unacked))
        return;

    check->state =
        socket_is_unanswered(&info, check->ns) && tutti_endpoint_of_peer(fd, check->remote)
            ? TUTTI_SOCKETS_UNANSWERED
            : TUTTI_SOCKETS_SENDING;
}

tutti_sockets_state tutti_ucx_check_sockets(int events, uint64_t mark, int64_t ns,
                                            struct tutti_endpoint *remote)
{
    struct silence_check check = {.ns = ns, .remote = remote};

    sockets_visit(events, mark, socket_check, &check);
    return check.state;
}
