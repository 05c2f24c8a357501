/* Copies into a shared buffer that another rank has read before. If that rank's core shares a cache
 * with ours, ordinary stores are the fastest way. If not, each must first take its line back, and
 * stores that bypass the cache are over twice as fast. A virtual machine can't see which holds, and
 * it changes while a job runs, so the adaptive copy times both. Only the writer needs to know. */
#ifndef TUTTI_ENGINE_HOST_ADAPTIVE_COPY_H
#define TUTTI_ENGINE_HOST_ADAPTIVE_COPY_H

#include "reduce/reduce.h"

/* Starts zeroed. */
struct host_adaptive_copy {
    unsigned copies;
    unsigned cost[2]; /* nanoseconds for 16 KiB, with ordinary and with streaming stores */
};

void host_adaptive_copy_run(struct host_adaptive_copy *adaptive_copy,
                            const struct tutti_loops *loops, char *to, const char *from,
                            size_t bytes);

#endif
