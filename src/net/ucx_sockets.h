/* What UCX has no call or setting for is done on its TCP sockets, which are found through the
 * kernel. `events` watches an epoll descriptor for each interface of a worker, and that its
 * sockets. If `mark` is not 0, only the interfaces that have it as their data count. Nobody may
 * close one of the sockets during these calls. */
#ifndef TUTTI_NET_UCX_SOCKETS_H
#define TUTTI_NET_UCX_SOCKETS_H

#include "net/address.h"

typedef enum {
    TUTTI_SHUT_FULL, /* those with little or no room */
    TUTTI_SHUT_ALL,
} tutti_shutdown_scope;

/* When UCX closes a connection it sends a last word, and spins until the socket has room for it.
 * With a peer that is stopped or cut off that is never, or when TCP gives up a quarter of an hour
 * later. So its sockets are shut for sending first. What the kernel holds is still delivered. */
void tutti_ucx_shut_sockets(int events, uint64_t mark, tutti_shutdown_scope scope);

typedef enum {
    TUTTI_SOCKETS_IDLE,
    TUTTI_SOCKETS_SENDING,
    TUTTI_SOCKETS_UNANSWERED, /* one has sent data since it was last acknowledged */
} tutti_sockets_state;

/* A socket counts as unanswered only if it has had no acknowledgement for `ns`, and *remote is then
 * its other end. The kernel of a peer that is only stopped or slow answers all that it is sent. */
tutti_sockets_state tutti_ucx_check_sockets(int events, uint64_t mark, int64_t ns,
                                            struct tutti_endpoint *remote);

#endif
