/* How some ranks of a communicator agree to form another. Each step is one small all-gather over
 * the RPC: every member calls the first, which answers all once it has heard from all. So it can
 * work after the old communicator has failed. Each rank makes one such call at a time. */
#ifndef TUTTI_CONTROL_SPLIT_H
#define TUTTI_CONTROL_SPLIT_H

#include "control/node.h"
#include "control/query.h"

/* The new communicator's ranks, as the old one numbers them. */
struct tutti_rank_list {
    int size, own; /* `own` is this rank's place */
    int ranks[TUTTI_MAX_WORLD];
    bool is_shrink;
    /* Without this, a failure of the old communicator ends every step: the other ranks may have met
     * it elsewhere, and never come. */
    bool ignores_failure;
};

/* One rank's part in the splits of a communicator. It starts zeroed, and is under the control lock.
 */
struct tutti_split {
    struct tutti_rpc_handler handler;
    struct tutti_node *node;
    struct split_member *members; /* by step, and then by rank */
    tutti_error last_failure;     /* for the members that come too late */
};

tutti_status tutti_split_open(struct tutti_split *split, struct tutti_node *node, tutti_error *err);
/* Also of one that was never opened. */
void tutti_split_close(struct tutti_split *split);

/* All ranks call it, and each learns those of its colour, by key and then by rank. The limit's
 * waiter has begun. */
tutti_status tutti_split_exchange_keys(struct tutti_split *split, int color, int key,
                                       const struct tutti_wait_limit *limit,
                                       struct tutti_rank_list *rank_list, tutti_error *err);

/* The listed ranks call it. The first makes an id, and the others get it. */
tutti_status tutti_split_share_id(struct tutti_split *split,
                                  const struct tutti_rank_list *rank_list,
                                  const struct tutti_wait_limit *limit, struct tutti_id *id,
                                  tutti_error *err);

/* Looks out for a failure, and for listed ranks that have ended or left. It starts zeroed. */
struct tutti_member_watch {
    struct tutti_ping ping;
    int pinged; /* a place in the list */
    int64_t next_look, gone_since;
};

/* Call it now and then. The first rank also asks after those of other hosts, in turn. A rank may
 * have done its part just before it left, so this fails only some time after one has gone. */
tutti_status tutti_member_watch_check(struct tutti_member_watch *watch, struct tutti_node *node,
                                      const struct tutti_rank_list *rank_list, tutti_error *err);
void tutti_member_watch_end(struct tutti_member_watch *watch);

#endif
