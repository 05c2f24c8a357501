/* What an engine holds of the driver's, and the rule for letting go of it. Freeing and
 * unregistering wait for every stream of the process, and keep its other threads from launching
 * meanwhile. So they happen only in the program's calls that make or end a communicator, where NCCL
 * waits too, and only if no stream waits for a peer, since that peer may be waiting for us.
 * Unmapping waits for nothing.
 */
#ifndef TUTTI_ENGINE_GPU_COMMON_RESOURCES_H
#define TUTTI_ENGINE_GPU_COMMON_RESOURCES_H

#include "control/node.h"
#include "cuda/device.h"
#include "engine/gpu/common/imports.h"

/* The start of a structure of the engine's. It outlives all ranks of its communicator in this
 * process, since they use each other's memory and events. */
struct cuda_resources {
    const struct cuda_resources_ops *ops;
    struct tutti_segment *segment;
    const struct tutti_node_shared *node_shared; /* in that */
    struct tutti_device *device;
    _Atomic int captures; /* only a count: of what it has captured into graphs that live */
    pthread_mutex_t lock; /* guards the imports */
    struct cuda_imports imports;
    /* The rest belongs to resources.c. */
    int references;
    struct cuda_resources *next;
};

/* An engine's part in a resource set. Its functions are called one at a time. */
struct cuda_resources_ops {
    bool common; /* to the ranks of one communicator, process and GPU; otherwise each has its own */
    /* Adds a rank to the resource set, which is zeroed if it is new. */
    tutti_status (*resources_add_rank)(struct cuda_resources *resources, void *engine,
                                       tutti_error *err);
    bool (*is_waiting)(const struct cuda_resources *resources);
    /* Also of a resource set that resources_add_rank() has left half made. It unregisters before it
     * unmaps, since only that waits for the streams. */
    void (*release)(struct cuda_resources *resources);
};

/* `bytes` is the size of the engine's structure. */
tutti_status cuda_resources_join(const struct cuda_resources_ops *ops, size_t bytes,
                                 const struct tutti_node *node, int ordinal, void *engine,
                                 tutti_error *err);
void cuda_resources_leave(struct cuda_resources *resources);

/* Pins host memory, and gives the GPU's address for it. release() must unregister it. */
tutti_status cuda_resources_register(const struct cuda_resources *resources, void *memory,
                                     size_t bytes, cu_address *address, tutti_error *err);

/* Bracket queuing a wait or using a mapping. Nothing is let go of meanwhile. */
void cuda_unmap_lock_enter(void);
void cuda_unmap_lock_leave(void);

/* Closes the mappings that no work needs any more. It does not block on streams. */
void cuda_unmap_stale(void);

/* Takes apart the resource sets that no rank uses, unless a stream of this process waits for a
 * peer. With `mind_graphs`, a graph that could be replayed counts as such a stream. */
void cuda_resources_reclaim(bool mind_graphs);

#endif
