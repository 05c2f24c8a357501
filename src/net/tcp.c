#include "net/tcp.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SOCKET_FLAGS = SOCK_CLOEXEC | SOCK_NONBLOCK,
    MOST_PROBES = 127, /* that Linux takes */
};

/* The lock is held from opening a socket to listing it, and by fork(). */
static struct {
    pthread_mutex_t lock;
    bool *is_ours; /* by descriptor */
    int count;
} sockets = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void tcp_lock(void)
{
    pthread_mutex_lock(&sockets.lock);
}

static void tcp_unlock(void)
{
    pthread_mutex_unlock(&sockets.lock);
}

static void close_all_in_child(void)
{
    for (int fd = 0; fd < sockets.count; fd++) {
        if (sockets.is_ours[fd])
            close(fd);
        sockets.is_ours[fd] = false;
    }
    tcp_unlock();
}

static void watch_forks(void)
{
    pthread_atfork(tcp_lock, tcp_unlock, close_all_in_child);
}

static bool tcp_list(int fd)
{
    if (fd >= sockets.count) {
        int count = 2 * fd + 1;
        bool *grown = realloc(sockets.is_ours, count);
        if (!grown)
            return false;
        memset(grown + sockets.count, 0, count - sockets.count);
        sockets.is_ours = grown;
        sockets.count = count;
    }
    sockets.is_ours[fd] = true;
    return true;
}

/* Accepts one from `listener`, or makes one if that is -1. */
static int open_socket(int listener, int family)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    tcp_lock();
    int fd = listener < 0 ? socket(family, SOCK_STREAM | SOCKET_FLAGS, 0)
                          : accept4(listener, NULL, NULL, SOCKET_FLAGS);
    if (fd >= 0 && !tcp_list(fd)) {
        close(fd);
        fd = -1;
        errno = ENOMEM;
    }
    tcp_unlock();
    return fd;
}

void tutti_tcp_close(int fd)
{
    int errnum = errno;
    tcp_lock();
    sockets.is_ours[fd] = false;
    close(fd);
    tcp_unlock();
    errno = errnum;
}

static void tcp_set(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

/* The probes cover an idle connection, and the user timeout one with data or a SYN in flight. */
static void start_heartbeat(int fd, int silence)
{
    tcp_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (!silence)
        return;
    tcp_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, 1);
    tcp_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    tcp_set(fd, IPPROTO_TCP, TCP_KEEPCNT, silence < MOST_PROBES ? silence : MOST_PROBES);
    tcp_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000 * silence);
    tcp_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

tutti_status tutti_tcp_listen(const struct tutti_interface *interface, struct tutti_endpoint *where,
                              int *fd, tutti_error *err)
{
    struct sockaddr_storage address;
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t size = tutti_endpoint_unpack(&interface->address, interface->index, &address);
    int listener = open_socket(-1, address.ss_family);
    if (listener >= 0 && interface->address.port)
        tcp_set(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (listener < 0 || bind(listener, name, size) || listen(listener, SOMAXCONN) ||
        getsockname(listener, name, &size)) {
        if (listener >= 0)
            tutti_tcp_close(listener);
        tutti_network_fail(err, errno, "listen");
        return tutti_error_prefix(err, "%s (interface %s)",
                                  tutti_endpoint_print(&interface->address).text, interface->name);
    }
    *where = tutti_endpoint_pack(name);
    *fd = listener;
    return TUTTI_OK;
}

tutti_status tutti_tcp_accept(int listener, int silence, int *fd, tutti_error *err)
{
    *fd = open_socket(listener, 0);
    if (*fd >= 0)
        start_heartbeat(*fd, silence);
    else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "accept a connection from another host");
    return TUTTI_OK; /* any other error was the client's, who has gone */
}

tutti_status tutti_tcp_dial(const struct tutti_interface *from, const struct tutti_endpoint *to,
                            int silence, int *fd, tutti_error *err)
{
    struct sockaddr_storage address;
    socklen_t size = tutti_endpoint_unpack(to, from->index, &address);
    int connection = open_socket(-1, address.ss_family);
    if (connection < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "open a socket to another host");
    start_heartbeat(connection, silence);
    if (connect(connection, (struct sockaddr *)&address, size) && errno != EINPROGRESS) {
        tutti_tcp_close(connection);
        return TUTTI_E_REMOTE;
    }
    *fd = connection;
    return TUTTI_OK;
}

int tutti_tcp_push(int fd, const void *bytes, size_t size, size_t *done)
{
    while (*done < size) {
        ssize_t sent = send(fd, (const char *)bytes + *done, size - *done, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EPIPE ? ECONNRESET : errno;
        *done += sent;
    }
    return 0;
}

int tutti_tcp_pull(int fd, void *bytes, size_t size, size_t *done)
{
    while (*done < size) {
        ssize_t received = recv(fd, (char *)bytes + *done, size - *done, 0);
        if (received <= 0)
            return received && errno != EPIPE ? errno : ECONNRESET;
        *done += received;
    }
    return 0;
}

bool tutti_tcp_is_hang_up(int errnum)
{
    return errnum == ECONNRESET || errnum == ECONNREFUSED;
}
