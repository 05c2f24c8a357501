#include "launcher/endpoint.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#define CONNECT_TIME (5 * TUTTI_SECOND) /* for each of a host's addresses */

static int endpoint_resolve(const struct tutti_launcher_endpoint *endpoint, int flags,
                            struct addrinfo **list)
{
    struct addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    char port[16];
    snprintf(port, sizeof(port), "%d", endpoint->port);
    return getaddrinfo(endpoint->host, port, &hints, list);
}

static struct tutti_socket_address address_of(const struct addrinfo *resolved)
{
    struct tutti_socket_address address = {.size = resolved->ai_addrlen};

    memcpy(&address.storage, resolved->ai_addr, resolved->ai_addrlen);
    return address;
}

static int endpoint_listen_on_all(uint16_t version, int port, int *fd)
{
    const struct tutti_socket_address address =
        tutti_socket_address_tcp(&(struct tutti_endpoint){.version = version, .port = port}, 0);

    return tutti_socket_listen(&address, fd);
}

/* A host's name often means loopback to the host itself, and an address may be a router's. Then
 * the others can reach us only if we listen on all addresses. */
static int endpoint_listen_on_port(const struct tutti_launcher_endpoint *endpoint, int *fd)
{
    struct addrinfo *given;
    int errnum = EADDRNOTAVAIL;

    if (!endpoint_resolve(endpoint, AI_NUMERICHOST, &given)) {
        const struct tutti_socket_address address = address_of(given);
        errnum = tutti_socket_listen(&address, fd);
        freeaddrinfo(given);
    }
    if (errnum == EADDRNOTAVAIL)
        errnum = endpoint_listen_on_all(6, endpoint->port, fd);
    if (errnum == EAFNOSUPPORT)
        errnum = endpoint_listen_on_all(4, endpoint->port, fd);
    return errnum == EADDRINUSE ? 0 : errnum;
}

tutti_status tutti_launcher_endpoint_listen(const struct tutti_launcher_endpoint *endpoint, int *fd,
                                            tutti_error *err)
{
    const struct tutti_socket_address local = tutti_socket_address_local(endpoint->name + 1);

    *fd = -1;
    const int errnum =
        endpoint->host ? endpoint_listen_on_port(endpoint, fd) : tutti_socket_listen(&local, fd);
    return errnum ? tutti_fail(err, TUTTI_E_SYSTEM, errnum, "listen") : TUTTI_OK;
}

tutti_status tutti_launcher_endpoint_accept(int listener, int *fd,
                                            const struct tutti_wait_limit *limit, tutti_error *err)
{
    do {
        if (tutti_socket_await(listener, POLLIN, limit, err) ||
            tutti_socket_accept(listener, 0, fd, err))
            return err->status;
    } while (*fd < 0);
    return TUTTI_OK;
}

static tutti_status address_connect(const struct tutti_socket_address *address, int *fd,
                                    const struct tutti_wait_limit *limit, tutti_error *err)
{
    const struct tutti_wait_limit soon = {.deadline = tutti_now() + CONNECT_TIME,
                                          .waiter = limit->waiter};

    if (tutti_socket_open(address, 0, fd, err))
        return TUTTI_E_SYSTEM;

    int errnum = tutti_socket_connect(*fd, address);
    if (!errnum && tutti_socket_await(*fd, POLLOUT, &soon, err))
        errnum = ETIMEDOUT;
    if (!errnum)
        getsockopt(*fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){sizeof(errnum)});
    if (!errnum)
        return TUTTI_OK;

    tutti_socket_close(*fd);
    if (errnum == EACCES && address->storage.ss_family == AF_UNIX)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "the listener belongs to another user");
    return tutti_fail(err, TUTTI_E_REMOTE, errnum, "connect");
}

tutti_status tutti_launcher_endpoint_connect(const struct tutti_launcher_endpoint *endpoint,
                                             int *fd, const struct tutti_wait_limit *limit,
                                             tutti_error *err)
{
    struct tutti_socket_address address = tutti_socket_address_local(endpoint->name + 1);
    tutti_status status = TUTTI_E_REMOTE;
    struct addrinfo *list;

    if (!endpoint->host)
        return address_connect(&address, fd, limit, err);

    /* In a cluster of containers, a name may appear only once its owner has started. */
    const int result = endpoint_resolve(endpoint, 0, &list);
    if (result)
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "look up MASTER_ADDR: %s", gai_strerror(result));

    for (const struct addrinfo *at = list; at && status; at = at->ai_next) {
        address = address_of(at);
        status = address_connect(&address, fd, limit, err);
    }
    freeaddrinfo(list);
    return status;
}
