/* How hosts learn of each other's failures. Each rank keeps a link to a rank of the next host, so
 * the hosts form a cycle, and a communicator's first failure goes round it both ways. So do its
 * first departure and its first death. A rank that leaves says goodbye, and whoever was linked to
 * it moves on to the rank after.
 *
 * A link is a session, so all links from one process to another share a connection. A hang-up with
 * no goodbye and no word of an exit is a death, and silence is a host that is dead or cut off.
 *
 * These functions take the control lock. They do nothing to a heartbeat that was never opened. */
#ifndef TUTTI_CONTROL_HEARTBEAT_H
#define TUTTI_CONTROL_HEARTBEAT_H

#include "control/rpc.h"
#include "runtime/failure.h"

typedef enum {
    TUTTI_NEWS_FAILURE,
    TUTTI_NEWS_DEPARTURE,
    TUTTI_NEWS_HANG_UP, /* a death, unless a better cause is on its way */
} tutti_heartbeat_news;

/* Starts zeroed. */
struct tutti_heartbeat {
    struct tutti_rpc_handler handler;
    struct tutti_rpc *rpc;
    /* Runs under the control lock. */
    void (*on_news)(void *arg, tutti_heartbeat_news news, const struct tutti_failure *failure);
    void *arg;
    struct heartbeat_link *links, *forward;
    int passed;     /* ranks that have been tried for the forward link */
    bool is_linked; /* it has been, or no other host is left */
    bool has_started, is_closing;
    /* These are told to every link, present and future. */
    struct tutti_failure failure, departure;
    bool is_exiting;
};

/* Accepts links. The caller has set `on_news` and `arg`. */
void tutti_heartbeat_open(struct tutti_heartbeat *heartbeat, struct tutti_rpc *rpc);

/* Once the ranks' addresses are known. Returns when the next host knows this rank, or when no other
 * host is left to try. */
tutti_status tutti_heartbeat_start(struct tutti_heartbeat *heartbeat,
                                   const struct tutti_wait_limit *limit, tutti_error *err);

/* Only the first counts. */
void tutti_heartbeat_announce(struct tutti_heartbeat *heartbeat,
                              const struct tutti_failure *notice);

void tutti_heartbeat_announce_departure(struct tutti_heartbeat *heartbeat,
                                        const struct tutti_failure *departure);

/* From now on, this process's hang-up is an exit with status 0. */
void tutti_heartbeat_announce_exit(struct tutti_heartbeat *heartbeat);

/* Says goodbye, and waits a moment for the other ends to confirm that. */
void tutti_heartbeat_close(struct tutti_heartbeat *heartbeat);

#endif
