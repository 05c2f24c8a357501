/* How hosts learn of each other's failures. Each rank keeps a link to a rank of the next host, so
 * the hosts form a cycle, and a communicator's first failure goes round it both ways. A rank that
 * leaves says goodbye, and whoever was linked to it moves on to the rank after.
 *
 * A link is a session, so all links from one process to another share a connection. A hang-up with
 * no goodbye is a death, and silence is a host that is dead or cut off.
 *
 * These functions take the control lock. They do nothing to a heartbeat that was never opened. */
#ifndef TUTTI_CONTROL_HEARTBEAT_H
#define TUTTI_CONTROL_HEARTBEAT_H

#include "control/rpc.h"
#include "runtime/failure.h"

/* Starts zeroed. */
struct tutti_heartbeat {
    struct tutti_rpc_handler handler;
    struct tutti_rpc *rpc;
    /* Runs under the control lock. A provisional failure should wait for a better cause. */
    void (*on_failure)(void *arg, const struct tutti_failure *failure, bool is_provisional);
    void *arg;
    struct heartbeat_link *links, *forward;
    int passed;     /* ranks that have been tried for the forward link */
    bool is_linked; /* it has been, or no other host is left */
    bool has_started, is_closing;
    struct tutti_failure told; /* to every link, present and future */
};

/* Accepts links. The caller has set `on_failure` and `arg`. */
void tutti_heartbeat_open(struct tutti_heartbeat *heartbeat, struct tutti_rpc *rpc);

/* Once the ranks' addresses are known. Returns when the next host knows this rank, or when no other
 * host is left to try. */
tutti_status tutti_heartbeat_start(struct tutti_heartbeat *heartbeat,
                                   const struct tutti_wait_limit *limit, tutti_error *err);

/* Only the first counts. */
void tutti_heartbeat_announce(struct tutti_heartbeat *heartbeat,
                              const struct tutti_failure *notice);

/* Says goodbye, and waits a moment for the other ends to confirm that. */
void tutti_heartbeat_close(struct tutti_heartbeat *heartbeat);

#endif
