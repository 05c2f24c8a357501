/* What carries operations out. A rank has an engine for each kind of memory.
 *
 * A launch is one call, or one group. It runs in three passes over its operations: start each;
 * step them in turn until all are done; finish each. No pass blocks on a peer, so one thread can
 * advance many ranks and lanes together. */
#ifndef TUTTI_ENGINE_ENGINE_H
#define TUTTI_ENGINE_ENGINE_H

#include "control/node.h"
#include "engine/op.h"

typedef enum {
    TUTTI_STEP_BLOCKED, /* until a peer wakes the node */
    TUTTI_STEP_POLLING, /* on something that wakes nobody */
    TUTTI_STEP_MOVED,
    TUTTI_STEP_DONE,
    TUTTI_STEP_FAILED, /* the communicator has failed, and holds the reason */
} tutti_step;

/* An operation that a rank is waiting in. */
struct tutti_stall {
    struct tutti_call call;
    int peer;
    bool replayed; /* from a graph */
    bool missing[TUTTI_MAX_WORLD];
};

/* In shared memory, and written by one rank. */
struct tutti_counter {
    alignas(2 * TUTTI_LINE) _Atomic uint64_t value; /* neighbouring lines are fetched in pairs */
};

/* A release store after the work, acquired in tutti_has_reached(). */
static inline void tutti_advance(struct tutti_counter *counter, uint64_t value)
{
    atomic_store_explicit(&counter->value, value, memory_order_release);
}

static inline bool tutti_has_reached(const struct tutti_counter *counter, uint64_t value)
{
    return atomic_load_explicit(&counter->value, memory_order_acquire) >= value;
}

struct tutti_engine {
    const struct tutti_engine_ops *ops;
    struct tutti_node *node;
    char name[32];
    bool has_graphs; /* that may be replayed, as of the last poll(); the watchdog's */
};

struct tutti_engine_setup {
    struct tutti_node *node;
    char *shared;        /* the engine's page-aligned part of the segment, zeroed at first */
    size_t stream_bytes; /* for host memory: from this size, all ranks' results bypass the cache */
    /* Only for an engine for CUDA memory, which is opened once the ranks have met. */
    int device; /* the rank's GPU, or -1 if the process does not use CUDA yet */
    const struct cuda_gpu_info *topology; /* by rank of the node */
    const struct tutti_engine_ops *for_host_memory;
};

/* The bytes that an engine has allocated on its GPU. */
struct tutti_device_memory {
    size_t releasable, lasting;
};

struct tutti_engine_ops {
    bool stream_ordered;
    /* It has one for host memory, whose part of the segment follows its own. Only the first page of
     * that is mapped: see tutti_segment_map_part(). */
    bool has_inner_engine;
    size_t (*shared_bytes)(int ranks);
    tutti_status (*open)(const struct tutti_engine_setup *setup, struct tutti_engine **out,
                         tutti_error *err);
    /* It may pass the operation on, so the next two are those of op->engine. */
    void (*start)(struct tutti_op *op);
    tutti_step (*step)(struct tutti_op *op);
    /* Also after a failure, where it makes sure that no peer touches the buffers once they are the
     * program's again. */
    void (*finish)(struct tutti_op *op);
    /* The watchdog calls this and find_stall() now and then, beside any launch, so neither may
     * block. It returns whether work is still queued. With `hurry`, a failed communicator's work is
     * released without delay. */
    bool (*poll)(struct tutti_engine *engine, bool hurry);
    /* Finds queued work that waits for a peer, the same as last time if it still does. Only for
     * CUDA memory. */
    bool (*find_stall)(struct tutti_engine *engine, struct tutti_stall *stall);
    /* The watchdog's too, and optional. A rank has left after `matched` operations of this
     * engine in the lane, and this rank has called `count` more. If those are all small and give it
     * nothing, it lets them end. It returns false once it knows that they are not, or that one
     * waits on the host. `caller_waits` says that the calling thread sleeps in an operation. */
    bool (*drop_sends)(struct tutti_engine *engine, int lane, uint32_t matched, uint32_t count,
                       bool caller_waits);
    /* These two are optional, and come between launches. The second needs all queued work to have
     * ended, and the engine allocates the memory again at need. */
    struct tutti_device_memory (*count_memory)(struct tutti_engine *engine);
    void (*release_memory)(struct tutti_engine *engine);
    void (*close)(struct tutti_engine *engine);
};

extern const struct tutti_engine_ops tutti_host_engine, tutti_network_engine;

static inline tutti_step tutti_step_fail(struct tutti_node *node, const tutti_error *err)
{
    tutti_node_fail(node, err);
    return TUTTI_STEP_FAILED;
}

#endif
