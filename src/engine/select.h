/* Which engine serves each kind of memory. The choice rests only on what all ranks know alike. */
#ifndef TUTTI_ENGINE_SELECT_H
#define TUTTI_ENGINE_SELECT_H

#include "engine/engine.h"

/* One rank's. It starts zeroed. */
struct tutti_engines {
    struct tutti_engine *for_memory[TUTTI_MEMORY_COUNT]; /* NULL for CUDA memory if none fits, */
    tutti_error refusal;                                 /* for this reason */
};

/* `ranks` are those of this host. */
size_t tutti_engines_shared_bytes(int ranks, bool spans_hosts);

/* In mid-join: opens the engine for host memory, and tells the other ranks of this one's GPU.
 * `shared` is page-aligned and zeroed, and `device` may be -1. */
tutti_status tutti_engines_open_host(struct tutti_engines *engines, struct tutti_node *node,
                                     char *shared, int device, tutti_error *err);

/* Once the ranks have met. It may wait for them again, until `limit`, and fails only in that.
 * A refusal is left for the
 * first operation on CUDA memory, since a program may use host memory only. */
tutti_status tutti_engines_open_cuda(struct tutti_engines *engines, struct tutti_node *node,
                                     char *shared, const struct tutti_wait_limit *limit,
                                     tutti_error *err);

void tutti_engines_close(struct tutti_engines *engines);

#endif
