/* The CPU's loops. Every instruction set gives the bits that docs/library.md defines. */
#ifndef TUTTI_REDUCE_REDUCE_H
#define TUTTI_REDUCE_REDUCE_H

#include "base/error.h"
#include "base/types.h"

#include <stdbool.h>
#include <stddef.h>

/* Reduces `sources` buffers, in their order, into each of `targets` buffers. A target may be one of
 * the sources, but may not overlap one in any other way. */
struct tutti_reduce_args {
    const char *const *source;
    char *const *target;
    int sources, targets;
    int streamed; /* this many of the first targets won't be read soon, and may bypass the cache */
    size_t bytes;
    const uint64_t *scalar; /* TUTTI_PREMULSUM: one element for each source, in the low bytes */
};

typedef void tutti_reduce_loop(const struct tutti_reduce_args *reduce);

struct tutti_loops {
    const char *name;
    /* A real type has no TUTTI_AVG: that is TUTTI_PREMULSUM by tutti_reciprocal(). */
    tutti_reduce_loop *reduce[TUTTI_HOST_TYPE_COUNT][TUTTI_HOST_REDOP_COUNT];
    tutti_reduce_loop *copy; /* of the one source */
};

/* `choice` is the value of TUTTI_CPU_LOOPS. */
tutti_status tutti_loops_choose(unsigned choice, const struct tutti_loops **loops,
                                tutti_error *err);

/* Runs a loop with the default rounding and with subnormals, whatever the thread has set. */
void tutti_reduce_run(tutti_reduce_loop *loop, const struct tutti_reduce_args *reduce);

/* 1/n as the nearest element of a real type. */
uint64_t tutti_reciprocal(tutti_type type, int n);

#endif
