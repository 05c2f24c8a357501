/* How some ranks of a communicator agree to form another. It uses only the node's shared memory, or
 * mail between RPC servers if there are several hosts, and so works after the old one has failed.
 * Each rank makes one such call at a time. */
#ifndef TUTTI_CONTROL_SPLIT_H
#define TUTTI_CONTROL_SPLIT_H

#include "control/node.h"
#include "control/query.h"

/* The new communicator's ranks, as the old one numbers them. */
struct tutti_rank_list {
    int size, own; /* `own` is this rank's place */
    int ranks[TUTTI_MAX_WORLD];
};

/* All ranks call it, and each learns those of its colour, by key and then by rank. */
tutti_status tutti_split_exchange_keys(struct tutti_node *node, int color, int key,
                                       tutti_stop *stop, struct tutti_rank_list *rank_list,
                                       tutti_error *err);

/* The listed ranks call it. The first makes an id, and the others wait for it. */
tutti_status tutti_split_share_id(struct tutti_node *node, const struct tutti_rank_list *rank_list,
                                  tutti_stop *stop, struct tutti_id *id, tutti_error *err);

/* Fails if `rank` of the world has ended or left. One on another host takes several calls. */
tutti_status tutti_split_check_rank(struct tutti_node *node, int rank, struct tutti_ping *ping,
                                    tutti_error *err);

#endif
