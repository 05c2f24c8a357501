/* What every call becomes: one small record that an engine carries out. */
#ifndef TUTTI_ENGINE_OP_H
#define TUTTI_ENGINE_OP_H

#include "base/error.h"
#include "base/types.h"

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef enum {
    TUTTI_ALL_REDUCE,
    TUTTI_REDUCE,
    TUTTI_REDUCE_SCATTER,
    TUTTI_BROADCAST,
    TUTTI_ALL_GATHER,
    TUTTI_ALLTOALL,
    TUTTI_GATHER,
    TUTTI_SCATTER,
    TUTTI_BARRIER, /* an all-gather of what each rank has come for, which may be nothing */
    TUTTI_SEND,
    TUTTI_RECV,
    TUTTI_KIND_COUNT
} tutti_kind;

typedef enum {
    TUTTI_CLASS_COLLECTIVE,
    TUTTI_CLASS_PAIR,
} tutti_op_class;

typedef enum {
    TUTTI_MEMORY_HOST,
    TUTTI_MEMORY_CUDA,
    TUTTI_MEMORY_COUNT
} tutti_memory;

/* All collectives are one pattern: each receiver takes a block from each sender, and either
 * reduces those blocks or keeps them. */
struct tutti_shape {
    const char *name;
    tutti_op_class op_class;
    bool root_sends;    /* and nobody else */
    bool root_receives; /* and nobody else */
    bool split;         /* a send buffer has a block for each receiver, not one for all */
    bool join;          /* a receive buffer has a block for each sender */
    bool reduces;
};

extern const struct tutti_shape tutti_shapes[TUTTI_KIND_COUNT];

static inline bool tutti_is_rooted(const struct tutti_shape *shape)
{
    return shape->root_sends || shape->root_receives;
}

/* The part on which ranks must agree. It has no padding, and what does not apply is 0. */
struct tutti_call {
    uint64_t count;  /* elements in a block */
    uint32_t number; /* in its lane, from 1 */
    uint16_t root;
    uint8_t kind;
    uint8_t type : 4, redop : 4;
};

struct tutti_op {
    struct tutti_call call;
    const char *send; /* NULL if this rank does not send */
    char *recv;       /* NULL if it does not receive */
    void *stream;
    uint64_t scalar; /* of a scaled sum: one element, or its address */
    bool scalar_is_address;
    bool alone;    /* no other lane of a stream-ordered engine is in the same launch */
    bool may_pace; /* the call may hold the host back for a bounded time */
    int peer;
    struct CUevent_st *event; /* to record on the stream behind it, or NULL */
    struct tutti_engine *engine;
    /* The engine's, and zero at first. */
    unsigned phase;
    uint64_t seq, cursor;
    void *state;
    struct tutti_op *next;
};

/* Operations keep their order within a lane, and lanes advance independently. A rank has one for
 * collectives, and one for each peer in each direction. */
static inline int tutti_lane_count(int ranks)
{
    return 1 + 2 * ranks;
}

static inline int tutti_lane(bool receives, int peer)
{
    return 1 + 2 * peer + receives;
}

/* These two are for a lane other than that of the collectives. */
static inline int tutti_lane_peer(int lane)
{
    return (lane - 1) / 2;
}

static inline bool tutti_lane_receives(int lane)
{
    return lane % 2 == 0;
}

static inline bool tutti_call_is_pair(const struct tutti_call *call)
{
    return tutti_shapes[call->kind].op_class == TUTTI_CLASS_PAIR;
}

static inline int tutti_call_lane(const struct tutti_call *call, int peer)
{
    return tutti_call_is_pair(call) ? tutti_lane(call->kind == TUTTI_RECV, peer) : 0;
}

static inline int tutti_op_lane(const struct tutti_op *op)
{
    return tutti_call_lane(&op->call, op->peer);
}

static inline size_t tutti_call_bytes(const struct tutti_call *call)
{
    return call->count * tutti_types[call->type].size;
}

/* The size of a rank's send buffer, or of its `target`. */
static inline size_t tutti_call_buffer_bytes(const struct tutti_call *call, int ranks, bool target)
{
    const struct tutti_shape *shape = &tutti_shapes[call->kind];

    return tutti_call_bytes(call) * ((target ? shape->join : shape->split) ? ranks : 1);
}

static inline bool tutti_call_sends(const struct tutti_call *call, int rank)
{
    return call->kind != TUTTI_RECV && (!tutti_shapes[call->kind].root_sends || rank == call->root);
}

static inline bool tutti_call_receives(const struct tutti_call *call, int rank)
{
    return call->kind != TUTTI_SEND &&
           (!tutti_shapes[call->kind].root_receives || rank == call->root);
}

/* The arithmetic that carries a reduction out. The average of reals is a sum scaled by `scalar`. */
static inline tutti_redop tutti_call_arithmetic(const struct tutti_call *call)
{
    return call->redop == TUTTI_AVG && call->type >= TUTTI_float16 ? TUTTI_PREMULSUM : call->redop;
}

/* False if the blocks are only moved, as they are when one rank reduces without a scalar. */
static inline bool tutti_call_computes(const struct tutti_call *call, int ranks)
{
    return tutti_shapes[call->kind].reduces && (ranks > 1 || call->redop == TUTTI_PREMULSUM);
}

static inline bool tutti_calls_agree(const struct tutti_call *a, const struct tutti_call *b)
{
    return !memcmp(a, b, sizeof(*a));
}

/* For an operation on host memory. */
static inline uint64_t tutti_op_host_scalar(const struct tutti_op *op)
{
    uint64_t scalar = 0;
    if (!op->scalar_is_address)
        return op->scalar;
    memcpy(&scalar, (const void *)(uintptr_t)op->scalar, tutti_types[op->call.type].size);
    return scalar;
}

/* Describes how the ranks' calls to one collective differ. A NULL entry has not called yet. */
tutti_status tutti_calls_mismatch(const struct tutti_call *const *calls, int ranks,
                                  tutti_error *err);

tutti_status tutti_pair_check(const struct tutti_call *send, int sender,
                              const struct tutti_call *recv, int receiver, tutti_error *err);

#endif
