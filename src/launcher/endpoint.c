#include "launcher/endpoint.h"

#include "launcher/socket.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define CONNECT_TIME (5 * TUTTI_SECOND) /* for each of a host's addresses */

enum {
    SOCKET_TYPE = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK
};

static socklen_t abstract_name(const struct tutti_launcher_endpoint *endpoint,
                               struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(name->sun_path + 1, endpoint->name + 1, strlen(endpoint->name + 1));
    return offsetof(struct sockaddr_un, sun_path) + strlen(endpoint->name);
}

static int endpoint_resolve(const struct tutti_launcher_endpoint *endpoint, int flags,
                            struct addrinfo **list)
{
    struct addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    char port[16];
    snprintf(port, sizeof(port), "%d", endpoint->port);
    return getaddrinfo(endpoint->host, port, &hints, list);
}

static bool is_another_users(int fd)
{
    struct ucred peer;
    int family;
    if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof(family)}))
        return true;
    return family == AF_UNIX &&
           (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) ||
            peer.uid != geteuid());
}

/* Returns 0 or an errno. */
static int listen_at(const void *address, socklen_t size, int *fd)
{
    int family = ((const struct sockaddr *)address)->sa_family;
    if ((*fd = socket(family, SOCKET_TYPE, 0)) < 0)
        return errno;
    setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (family == AF_INET6)
        setsockopt(*fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (!bind(*fd, address, size) && !listen(*fd, SOMAXCONN))
        return 0;
    int errnum = errno;
    close(*fd);
    *fd = -1;
    return errnum;
}

/* A host's name often means loopback to the host itself, and an address may be a router's. Then
 * the others can reach us only if we listen on all addresses. */
static int listen_on_port(const struct tutti_launcher_endpoint *endpoint, int *fd)
{
    struct sockaddr_in6 any6 = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint->port)};
    struct sockaddr_in any4 = {.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
    struct addrinfo *given;
    int errnum = EADDRNOTAVAIL;
    if (!endpoint_resolve(endpoint, AI_NUMERICHOST, &given)) {
        errnum = listen_at(given->ai_addr, given->ai_addrlen, fd);
        freeaddrinfo(given);
    }
    if (errnum == EADDRNOTAVAIL)
        errnum = listen_at(&any6, sizeof(any6), fd);
    if (errnum == EAFNOSUPPORT)
        errnum = listen_at(&any4, sizeof(any4), fd);
    return errnum == EADDRINUSE ? 0 : errnum;
}

tutti_status tutti_launcher_endpoint_listen(const struct tutti_launcher_endpoint *endpoint, int *fd,
                                            tutti_error *err)
{
    struct sockaddr_un name;
    int errnum = endpoint->host ? listen_on_port(endpoint, fd)
                                : listen_at(&name, abstract_name(endpoint, &name), fd);
    return errnum ? tutti_fail(err, TUTTI_E_SYSTEM, errnum, "listen") : TUTTI_OK;
}

tutti_status tutti_launcher_endpoint_accept(int listener, int *fd, int64_t deadline,
                                            tutti_error *err)
{
    while (!tutti_launcher_socket_await(listener, POLLIN, deadline, err)) {
        *fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (*fd >= 0 && !is_another_users(*fd))
            return TUTTI_OK;
        if (*fd >= 0)
            close(*fd);
        else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
            return tutti_fail(err, TUTTI_E_SYSTEM, errno, "accept a call");
    }
    return err->status;
}

void tutti_launcher_endpoint_close(int listener)
{
    shutdown(listener, SHUT_RDWR);
    close(listener);
}

static tutti_status connect_to(const void *address, socklen_t size, int *fd, int64_t deadline,
                               tutti_error *err)
{
    int64_t soon = tutti_now() + CONNECT_TIME;
    if ((*fd = socket(((const struct sockaddr *)address)->sa_family, SOCKET_TYPE, 0)) < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "open a socket");
    int errnum = connect(*fd, address, size) ? errno : 0;
    if (errnum == EINPROGRESS) {
        errnum = ETIMEDOUT;
        if (!tutti_launcher_socket_await(*fd, POLLOUT, soon < deadline ? soon : deadline, err))
            getsockopt(*fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){sizeof(errnum)});
    }
    if (!errnum && !is_another_users(*fd))
        return TUTTI_OK;
    close(*fd);
    if (errnum)
        return tutti_fail(err, TUTTI_E_REMOTE, errnum, "connect");
    return tutti_fail(err, TUTTI_E_USAGE, 0, "the listener belongs to another user");
}

tutti_status tutti_launcher_endpoint_connect(const struct tutti_launcher_endpoint *endpoint,
                                             int *fd, int64_t deadline, tutti_error *err)
{
    struct sockaddr_un name;
    struct addrinfo *list;
    if (!endpoint->host)
        return connect_to(&name, abstract_name(endpoint, &name), fd, deadline, err);
    /* In a cluster of containers, a name may appear only once its owner has started. */
    int result = endpoint_resolve(endpoint, 0, &list);
    if (result)
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "look up MASTER_ADDR: %s", gai_strerror(result));
    tutti_status status = TUTTI_E_REMOTE;
    for (const struct addrinfo *at = list; at && status; at = at->ai_next)
        status = connect_to(at->ai_addr, at->ai_addrlen, fd, deadline, err);
    freeaddrinfo(list);
    return status;
}
