/* Finds out at init whether the processes of a node can share device memory, which the shared-GPU
 * and peer engines need. Each rank offers scratch memory, and checks that of another process. */
#ifndef TUTTI_ENGINE_GPU_COMMON_PROBE_H
#define TUTTI_ENGINE_GPU_COMMON_PROBE_H

#include "control/node.h"
#include "cuda/device.h"
#include "mem/mem.h"

/* One rank's, in the node's segment. It starts zeroed. */
struct cuda_probe_entry {
    bool has_worked; /* in an earlier probe of its process; set in mid-join */
    /* Each store publishes what the rank has written here before it. */
    _Atomic uint32_t stage;
    struct tutti_mem_handle handle;
    tutti_error offer_failure, check_failure;
};

/* In mid-join. `ordinal` may be -1. */
void cuda_probe_prepare(struct cuda_probe_entry *own, int ordinal);

/* All ranks call it once they have met, each with a GPU, and `entries` is by rank. It fails if a
 * rank goes, or `limit` stops the caller. Otherwise all get the same `flaw`, whose status is
 * TUTTI_OK if sharing works.
 *
 * If it opens the GPU, it sets *device. The caller closes that after it has opened its engine, so
 * that the kernels are loaded once. */
tutti_status cuda_probe_sharing(struct tutti_node *node, struct cuda_probe_entry *entries,
                                int ordinal, const struct tutti_wait_limit *limit,
                                struct tutti_device **device, tutti_error *flaw, tutti_error *err);

#endif
