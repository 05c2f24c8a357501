/* The relay: CUDA memory in any layout. Data goes through pinned memory, in pieces, and a thread of
 * the rank's, the proxy, runs each piece on an engine for host memory.
 *
 * The proxy never calls the driver, which a program that waits in it can block. So all GPU work is
 * queued beforehand, as a chain of copy rounds that are all alike:
 *
 *   stream   write `unanswered`;  wait for go, kernel, write `passed`;  wait for go, ...
 *   proxy            clear it; leave a list, raise go;        leave a list, raise go; ...
 *
 * The proxy decides what a copy round moves, so one chain serves all lanes of a group in whatever
 * order their peers allow, a graph can hold it, and after a failure it writes the NaNs. An
 * operation of P pieces takes P + 1 steps: step 0 loads pieces 0 and 1, and step s unloads piece s
 * - 1 and loads piece s + 1, while piece s is with the peers. Each copy round holds a step of at
 * least one lane, which bounds their number, and those that are left over do nothing.
 *
 * Launches run one at a time, in the order in which the driver gets them. */
#ifndef TUTTI_ENGINE_GPU_RELAY_RELAY_H
#define TUTTI_ENGINE_GPU_RELAY_RELAY_H

#include "base/worker.h"
#include "engine/gpu/common/engine.h"
#include "engine/gpu/common/op_signature.h"
#include "engine/gpu/relay/copy_list.h"

enum {
    RELAY_MOVES_PER_STEP = 3,
};

/* An operation, as it was at the time of the call. */
struct relay_op {
    struct tutti_call call;
    cu_address send, recv;
    uint64_t scalar;
    bool scalar_is_address;
    size_t piece; /* bytes of a block */
    uint64_t pieces;
    struct relay_lane *lane;
    bool leads;                  /* its lane, in this launch */
    const struct relay_op *next; /* in that lane */
};

struct relay_launch {
    /* The engine's, the calling thread's, and a graph's. Whoever drops the last frees it. */
    _Atomic int references;
    bool replayed;
    /* Lowered if a failure keeps some from being queued. It is only a count. */
    _Atomic uint64_t copy_rounds;
    struct relay_launch *next;
    size_t count;
    struct relay_op ops[];
};

enum relay_phase {
    RELAY_COMPARING, /* the ranks' calls */
    RELAY_GATHERING, /* them all, since they differ */
    RELAY_CARRYING,
};

struct relay_lane {
    int index, peer;
    /* Pinned: two slots for each direction that it has, and then a scalar. */
    char *memory;
    cu_address device_memory;
    size_t slot_bytes;
    struct relay_op *latest; /* the calling thread's, while it plans a launch */
    /* The proxy's. */
    const struct relay_op *op; /* NULL once it has no more in this launch */
    enum relay_phase phase;
    uint64_t steps_listed, steps_passed, pieces_done;
    struct tutti_op inner; /* its engine is NULL unless it is under way */
    uint32_t inner_calls, ops_begun;
    struct cuda_op_signature signatures[2], answer[2];
    struct relay_lane *next; /* in this launch */
};

/* Pinned. A stream writes only the low half of `go` and waits on the whole, so the high half can
 * open it for good. Raising it publishes the copy list and the slots to the stream's kernel, and
 * the stream's write of `passed` hands them back. */
struct relay_control {
    _Atomic uint64_t go, passed;
    _Atomic uint64_t plain_launches; /* that the stream has reached; it follows `unanswered` */
    alignas(TUTTI_LINE) struct tutti_copy_list copy_list;
    struct tutti_move moves[];
};

struct relay_resources {
    struct cuda_resources base;
    struct relay_control *control;
    cu_address device_control;
    struct cuda_order_event order_event;
    cu_event joint;
    /* The atomics here guard no data. */
    _Atomic uint64_t plain_launches; /* that have been queued */
    atomic_bool in_launch, closed;
    int lane_count;
    struct relay_lane *lanes[]; /* each made at first need */
};

struct relay_proxy {
    struct tutti_worker thread;
    /* The atomics here guard no data. */
    atomic_bool release_is_due;
    _Atomic uint64_t copy_rounds_opened; /* in plain launches */
    /* Its own. */
    struct relay_launch *launch;
    struct relay_lane *lanes; /* those of the launch */
    uint64_t opened;          /* copy rounds of the launch */
    bool all_opened;
    bool broken;   /* for good: an inner operation has failed */
    size_t spoilt; /* operations of the launch that have been seen to since */
    int64_t next_reaping;
};

struct relay_engine {
    struct cuda_engine base;
    const struct tutti_engine_ops *inner_ops;
    _Atomic(struct tutti_engine *) inner; /* opened at first need; the watchdog polls it */
    /* The operations that each rank of this host has reached: see relay_reached(). */
    _Atomic uint32_t *reached;
    /* A copy round of the present launch is queued only once it is open, as where the streams of
     * neighbours may share a hardware queue. */
    bool host_waits;
    _Atomic(struct relay_resources *) resources;
    struct cuda_op_signature *all_signatures; /* by rank of the world */
    /* The calling thread's. */
    struct relay_launch *queuing;
    uint64_t queued;             /* copy rounds of that launch */
    uint64_t copy_rounds_queued; /* in plain launches */
    unsigned blocks;
    bool order_event_awaited;
    pthread_mutex_t lock; /* guards the next three */
    struct relay_launch *launches;
    const struct relay_lane *stalled_lane; /* NULL unless the proxy sleeps in `stalled` */
    struct cuda_op_signature stalled;
    struct relay_proxy proxy;
};

/* The count for one lane of the node's rank `local_rank`, which guards no data. NULL if the lane's
 * peer is on another host. */
static inline _Atomic uint32_t *relay_reached(const struct relay_engine *self, int local_rank,
                                              int lane)
{
    const struct tutti_node *node = self->base.node;
    _Atomic uint32_t *row = self->reached + local_rank * tutti_lane_count(node->size);

    if (!lane)
        return row;
    if (!tutti_rank_map_is_local(&node->rank_map, tutti_lane_peer(lane)))
        return NULL;
    return row + tutti_lane(tutti_lane_receives(lane),
                            tutti_rank_map_local_rank(&node->rank_map, tutti_lane_peer(lane)));
}

/* NULL until the engine is bound. Pairs with the store in resources.c, which publishes them. */
static inline struct relay_resources *relay_resources_of(const struct relay_engine *self)
{
    return atomic_load(&self->resources);
}

/* The stream writes the launch's address there. */
static inline _Atomic uint64_t *relay_unanswered(struct relay_control *control)
{
    return (_Atomic uint64_t *)&control->copy_list.unanswered;
}

static inline size_t relay_most_moves(const struct relay_resources *resources)
{
    return (size_t)RELAY_MOVES_PER_STEP * resources->lane_count;
}

static inline size_t relay_blocks(const struct relay_engine *self, bool has_one_for_each_rank)
{
    return has_one_for_each_rank ? self->base.node->rank_map.size : 1;
}

static inline size_t relay_output_bytes(const struct relay_engine *self, const struct relay_op *op)
{
    size_t blocks = relay_blocks(self, tutti_shapes[op->call.kind].join);
    return op->recv ? blocks * tutti_call_bytes(&op->call) : 0;
}

/* resources.c */
tutti_status relay_resources_join(struct relay_engine *self, tutti_error *err);
bool relay_is_waiting(const struct cuda_resources *resources);
tutti_status relay_lane_of(struct relay_engine *self, const struct tutti_op *op,
                           struct relay_lane **out, tutti_error *err);

/* launch.c: the calling thread's side */
tutti_step relay_launch_queue(struct relay_engine *self);
tutti_status relay_launch_end(struct relay_engine *self, tutti_error *err);
/* Drops the engine's reference. */
void relay_launch_retire(struct relay_engine *self, struct relay_launch *launch);

/* lane.c: the proxy's work on one lane */
void relay_lane_begin(struct relay_engine *self, struct relay_lane *lane,
                      const struct relay_op *op);
/* Advances the inner operations. TUTTI_STEP_DONE is not among the results. */
tutti_step relay_lane_advance(struct relay_engine *self, struct relay_lane *lane);
/* Adds its next step to the copy list, if that can be taken. */
bool relay_lane_list_step(struct relay_engine *self, struct relay_lane *lane);
void relay_lane_abandon(struct relay_lane *lane);

/* proxy.c */
tutti_status relay_proxy_start(struct relay_engine *self, tutti_error *err);
void relay_proxy_stop(struct relay_engine *self);

#endif
