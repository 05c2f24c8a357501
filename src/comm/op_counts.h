/* How many operations each rank has called in each lane, on each kind of memory. It numbers the
 * operations, and it shows what no engine can see: that a rank waits for a call which went to
 * another engine, or which will never come. */
#ifndef TUTTI_COMM_OP_COUNTS_H
#define TUTTI_COMM_OP_COUNTS_H

#include "engine/engine.h"

/* Both counts in one word, so that they are read together. Written by one rank and read by the
 * watchdogs. They guard no data, but stay behind tutti_node_set_activity(). */
typedef _Atomic uint64_t tutti_op_count;

struct tutti_op_counts {
    struct tutti_node *node;
    tutti_op_count *all, *own;
};

size_t tutti_op_counts_bytes(int ranks_here, int ranks_in_all);
void tutti_op_counts_open(struct tutti_op_counts *op_counts, struct tutti_node *node, char *shared);

/* Returns the new operation's number. */
static inline uint32_t tutti_op_counts_enter(struct tutti_op_counts *op_counts, int lane,
                                             tutti_memory memory)
{
    uint64_t count = atomic_load_explicit(&op_counts->own[lane], memory_order_relaxed);
    uint32_t host = (uint32_t)count + (memory == TUTTI_MEMORY_HOST);
    uint32_t cuda = (uint32_t)(count >> 32) + (memory == TUTTI_MEMORY_CUDA);
    atomic_store_explicit(&op_counts->own[lane], (uint64_t)cuda << 32 | host, memory_order_release);
    return host + cuda;
}

/* The counts of one rank that concern another. */
struct tutti_peer_op_counts {
    uint64_t collectives, sends, receives;
};

/* The counts of the node's rank `local_rank`, with `other` of the world. */
struct tutti_peer_op_counts tutti_op_counts_read(const struct tutti_op_counts *op_counts,
                                                 int local_rank, int other);

/* Whether a rank with these counts has yet to make its call for the operation that the other has as
 * `number` in `lane`. */
bool tutti_peer_op_counts_lag(const struct tutti_peer_op_counts *theirs, int lane, uint32_t number);

/* Fails the communicator if this rank and `peer` of the world have passed different kinds of
 * memory.
 */
void tutti_op_counts_check(const struct tutti_op_counts *op_counts, int peer,
                           const struct tutti_peer_op_counts *theirs);

/* For a peer that has departed. Fails the communicator if an unfinished operation of this rank
 * needs a call that the peer never made. `waiting_lane` is where the calling thread sleeps, or -1.
 */
void tutti_op_counts_check_departed(const struct tutti_op_counts *op_counts, int peer,
                                    const struct tutti_peer_op_counts *theirs, int waiting_lane,
                                    struct tutti_engine *for_cuda);

#endif
