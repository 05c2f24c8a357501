/* The one argument of every kernel. The library fills it; engine/gpu/kernels.cu and the driver's
 * test double carry it out.
 *
 * Each member has a source and a target buffer, which are rows of blocks. A launch is grid.y
 * independent jobs, and each job moves `bytes` from the start of one block:
 *
 *   tutti_reduce_<type>  job j reduces source block j of all members, in their order, and writes
 *                        the result to target block 0 of member j (with TUTTI_PLAN_SPLIT) or of
 *                        every member that has a target.
 *   tutti_copy           job j takes the source of member `first_sender + j`, if it has one, to
 *                        every member p that has a target: from block p with TUTTI_PLAN_SPLIT, else
 *                        block 0; to block j with TUTTI_PLAN_JOIN, else block 0.
 *
 * A thread reads an element from all sources before it writes it anywhere, so in place is safe. */
#ifndef TUTTI_CUDA_PLAN_H
#define TUTTI_CUDA_PLAN_H

#include "base/types.h"

#include <stdint.h>

enum {
    TUTTI_PLAN_SPLIT = 1,
    TUTTI_PLAN_JOIN = 2,
    /* Threads in a block, and the bytes that it moves at a time. */
    TUTTI_PLAN_REDUCE_THREADS = 256,
    TUTTI_PLAN_REDUCE_TILE = 4 << 10,
    TUTTI_PLAN_COPY_THREADS = 512,
    TUTTI_PLAN_COPY_TILE = 32 << 10,
    TUTTI_PLAN_RESIDENT_THREADS = 1024, /* of a processor */
};

/* Bits of tutti_plan.traits. */
enum {
    TUTTI_MEMBER_SOURCE_STAGED = 1, /* its blocks lie staged_stride apart, not stride */
    TUTTI_MEMBER_TARGET_STAGED = 2,
    TUTTI_MEMBER_SCALAR_INDIRECT = 4, /* `scalar` is the address of the element */
};

struct tutti_plan_member {
    uint64_t source, target; /* device addresses, or 0 */
    uint64_t scalar;         /* TUTTI_PREMULSUM: one element, in the low bytes */
};

struct tutti_plan {
    uint64_t bytes;
    uint64_t stride, staged_stride;
    uint64_t cancel; /* if not 0, the address of a uint64_t that stops the kernel unless it is 0 */
    /* Reads of host memory take a microsecond each, in turn. So the first block reads the cancel
     * word, and if it is 0, tells the others by writing `pass` to this word of device memory. */
    uint64_t relay, pass;
    uint64_t output,
        output_bytes; /* what a cancelled kernel fills with ones, and it does no more */
    uint32_t members, first_sender;
    uint32_t shape; /* TUTTI_PLAN_SPLIT, TUTTI_PLAN_JOIN */
    uint32_t redop; /* TUTTI_AVG is for integers; a real type's comes as TUTTI_PREMULSUM */
    uint8_t traits[TUTTI_MAX_RANKS];
    struct tutti_plan_member member[TUTTI_MAX_RANKS];
};

/* tutti_guard, in one block: fills the output with ones unless the uint64_t at `cancel` is 0. */
struct tutti_guard_plan {
    uint64_t cancel;
    uint64_t output, output_bytes;
};

#endif
