/* What an engine holds of the driver's, and the rule for letting go of it: freeing, unmapping and
 * unregistering all block while any stream of the process waits for a peer, and that peer may be
 * waiting for us. So they happen only in cuda_reclaim(), with no wait of any engine pending. */
#ifndef TUTTI_ENGINE_GPU_COMMON_RESOURCES_H
#define TUTTI_ENGINE_GPU_COMMON_RESOURCES_H

#include "control/node.h"
#include "cuda/device.h"
#include "engine/gpu/common/share.h"

/* The start of a structure of the engine's. It outlives all ranks of its communicator in this
 * process, since they use each other's memory and events. */
struct cuda_resources {
    const struct cuda_resources_ops *ops;
    struct tutti_segment *segment;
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
    /* Also of a resource set that resources_add_rank() has left half made. */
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

enum cuda_reclaim {
    /* In the background, which must not block, and so not while a graph could replay. */
    CUDA_RECLAIM_IDLY,
    CUDA_RECLAIM_STALE,
    CUDA_RECLAIM_ALL,
};

/* Closes unreferenced resource sets, and mappings. Returns false, having done nothing, if a stream
 * of this process may be waiting for a peer. */
bool cuda_reclaim(enum cuda_reclaim depth);

#endif
