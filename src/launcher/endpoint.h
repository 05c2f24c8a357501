/* Where ranks meet: a TCP port, or an abstract Unix socket that joins one user's processes. */
#ifndef TUTTI_LAUNCHER_ENDPOINT_H
#define TUTTI_LAUNCHER_ENDPOINT_H

#include "base/clock.h"
#include "net/socket.h"

struct tutti_launcher_endpoint {
    const char *host; /* NULL for a Unix socket */
    int port;
    char name[96]; /* for messages, and after its '@' the Unix socket's */
};

/* The descriptors are for tutti_socket_close(). This sets *fd to -1 if the TCP port is taken. */
tutti_status tutti_launcher_endpoint_listen(const struct tutti_launcher_endpoint *endpoint, int *fd,
                                            tutti_error *err);

tutti_status tutti_launcher_endpoint_accept(int listener, int *fd,
                                            const struct tutti_wait_limit *limit, tutti_error *err);

/* TUTTI_E_REMOTE means that a later try may work. */
tutti_status tutti_launcher_endpoint_connect(const struct tutti_launcher_endpoint *endpoint,
                                             int *fd, const struct tutti_wait_limit *limit,
                                             tutti_error *err);

#endif
