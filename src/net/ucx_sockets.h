/* When UCX closes a TCP connection it sends a last word, and spins until the socket has room for
 * it. With a peer that is stopped or cut off that is never, or when TCP gives up a quarter of an
 * hour later. UCX has no call or setting to prevent it, so its sockets are found and shut first. */
#ifndef TUTTI_NET_UCX_SOCKETS_H
#define TUTTI_NET_UCX_SOCKETS_H

#include <stdint.h>

typedef enum {
    TUTTI_SHUT_FULL, /* those with little or no room */
    TUTTI_SHUT_ALL,
} tutti_shutdown_scope;

/* Makes sends fail on the TCP sockets of a worker: `events` watches an epoll descriptor for each
 * interface, and that its sockets. If `mark` is not 0, only the interfaces that have it as their
 * data count. What the kernel holds is still delivered. Nobody may close one
 * of them meanwhile. */
void tutti_ucx_shut_sockets(int events, uint64_t mark, tutti_shutdown_scope scope);

#endif
