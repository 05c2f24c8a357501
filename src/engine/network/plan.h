/* Which bytes of a collective go from which host to which. Pure arithmetic, the same on all ranks.
 *
 * In each round a host's outbox has a row for each of its senders, or one reduced row. Where a send
 * buffer has a block for each receiver, the outbox is in pieces by destination host, and each
 * piece has its rows. The hosts then take one of three routes:
 *
 *   bruck                   all get every outbox, in log2(hosts) steps: small calls, all-gather,
 *                           and an all-reduce between two hosts
 *   pairwise                each gets just its piece of every outbox, directly
 *   reduce_scatter_gather   each gets one slice of every outbox, reduces those, and hands the
 *                           result to the others
 *
 * On every route a reduction combines the hosts' rows in the hosts' order. */
#ifndef TUTTI_ENGINE_NETWORK_PLAN_H
#define TUTTI_ENGINE_NETWORK_PLAN_H

#include "control/rank_map.h"
#include "engine/op.h"

enum {
    NET_ROOM = 1 << 20 /* that a round may take in each area, for each rank of the host */
};

typedef enum {
    NET_BRUCK,
    NET_PAIRWISE,
    NET_REDUCE_SCATTER_GATHER,
} net_route;

struct net_limits {
    size_t small, chunk;
};

struct net_plan {
    const struct tutti_rank_map *rank_map;
    const struct tutti_shape *shape;
    net_route route;
    int root_host;
    size_t bytes;  /* of a block */
    size_t stride; /* of a chunk */
};

/* The part of each block that a round covers. */
struct net_chunk {
    uint64_t round;
    size_t offset, bytes;
};

struct net_span {
    size_t offset, bytes;
};

struct net_plan net_plan_make(const struct tutti_rank_map *rank_map, const struct tutti_call *call,
                              struct net_limits limits);

/* The bytes of a host's outbox, once it is reduced. */
size_t net_plan_outbox(const struct net_plan *plan, size_t chunk, int host);

/* Where in `from`'s outbox lies what `to` needs of it. */
struct net_span net_plan_piece(const struct net_plan *plan, size_t chunk, int from, int to);

/* The slice of the chunk that `from` works out, and whether `to` needs it from there. */
struct net_span net_plan_slice(const struct net_plan *plan, size_t chunk, int from);
bool net_plan_needs_slices(const struct net_plan *plan, int to);

/* The outboxes of `count` hosts from `first` on, wrapping round. */
size_t net_plan_outboxes(const struct net_plan *plan, size_t chunk, int first, int count);

#endif
