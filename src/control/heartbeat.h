/* How hosts learn of each other's failures. Each rank keeps one connection to a rank of the next
 * host, so the hosts form a cycle, and a communicator's first failure goes round it both ways. A
 * rank that leaves says goodbye, and whoever was linked to it moves on to the rank after. A hang-up
 * with no goodbye is a death, and silence is a host that is dead or cut off.
 *
 * It is a part of the RPC server, and runs under its lock. */
#ifndef TUTTI_CONTROL_HEARTBEAT_H
#define TUTTI_CONTROL_HEARTBEAT_H

#include "control/address_book.h"
#include "runtime/failure.h"

enum {
    TUTTI_RPC_HEARTBEAT = UINT16_MAX
};

struct tutti_heartbeat {
    const struct tutti_address_book *address_book;
    struct tutti_link *links, *forward;
    int passed;     /* ranks that have been tried for the forward link */
    bool is_linked; /* it has been, or no other host is left */
    bool is_closing;
    struct tutti_failure told; /* to every link, present and future */
    struct tutti_failure heard;
    int64_t confirmed_from; /* when `heard` may be acted on */
};

/* Takes over a connection whose frame asked for this handler. */
void tutti_heartbeat_accept(struct tutti_heartbeat *heartbeat, int fd, int rank);

/* Returns whether heartbeat->heard is a failure to act on. */
bool tutti_heartbeat_advance(struct tutti_heartbeat *heartbeat);

/* Only the first counts. */
void tutti_heartbeat_announce(struct tutti_heartbeat *heartbeat,
                              const struct tutti_failure *notice);

/* Says goodbye. The links go as their other ends hang up. */
void tutti_heartbeat_say_goodbye(struct tutti_heartbeat *heartbeat);
void tutti_heartbeat_close(struct tutti_heartbeat *heartbeat);

#endif
