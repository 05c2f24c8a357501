/* What the engines for CUDA memory have in common. Each one's structure starts with this. */
#ifndef TUTTI_ENGINE_GPU_COMMON_ENGINE_H
#define TUTTI_ENGINE_GPU_COMMON_ENGINE_H

#include "cuda/topology.h"
#include "engine/gpu/common/cuda_worker.h"
#include "engine/gpu/common/launch.h"

extern const struct tutti_engine_ops tutti_shared_gpu_engine, tutti_peer_gpu_engine,
    tutti_relay_engine;

/* Says why the peer engine can't serve these ranks over links that are at least `needed`. */
tutti_status tutti_peer_gpu_check(const struct cuda_gpu_info *topology, int ranks, cuda_link needed,
                                  tutti_error *err);

struct cuda_engine {
    struct tutti_engine engine;
    struct tutti_node *node;
    char *shared;
    const struct cuda_gpu_info *topology;
    int ordinal;               /* -1 until the rank has a GPU */
    struct cuda_launch launch; /* the calling thread's */
    struct cuda_worker_client worker;
    const struct cuda_resources *resources; /* once it is bound */
    atomic_bool is_bound; /* its store publishes the engine's resources to the watchdog */
    /* The watchdog's. */
    int stalled_lane;
    int64_t failed_since, progress_since;
    uint64_t progress;
};

/* Allocates an engine's structure of `bytes`. NULL on failure, which is a TUTTI_E_SYSTEM. */
void *cuda_engine_create(const struct tutti_engine_ops *ops, const char *name, size_t bytes,
                         const struct tutti_engine_setup *setup, tutti_error *err);

/* TUTTI_GPU_STAGING_BYTES. An engine may prefer more than the usual default, and else passes 0. */
size_t cuda_engine_staging_bytes(const struct tutti_node *node, size_t preferred);

/* Has the device's CUDA worker run `tasks`, which may be NULL, and the watchdog poll the engine. */
tutti_status cuda_engine_bind(struct cuda_engine *self, const struct cuda_resources *resources,
                              void (*tasks)(void *engine), tutti_error *err);

static inline bool cuda_engine_is_bound(const struct cuda_engine *self)
{
    /* Pairs with the store in cuda_engine_bind(). */
    return atomic_load(&self->is_bound);
}

/* Returns once the CUDA worker has let go of it. Also of one that was never bound. */
void cuda_engine_unbind(struct cuda_engine *self);

/* Frees the engine, and leaves its `resources`, which may be NULL. */
void cuda_engine_destroy(struct cuda_engine *self, struct cuda_resources *resources);

/* ---- For the watchdog ---- */

/* Whether the communicator has failed, and its blocked streams have been held for long enough. */
bool cuda_engine_release_is_due(struct cuda_engine *self, bool hurry);

/* For an engine whose queued work ends by itself once it has been released. Says whether that work
 * stands behind something else, since `progress` has long been the same. */
bool cuda_engine_release_is_stuck(struct cuda_engine *self, uint64_t progress);

/* Takes whether work is queued, and returns whether that is still worth waiting for. */
bool cuda_engine_note_pending(struct cuda_engine *self, bool pending);

typedef bool cuda_lane_search(struct cuda_engine *self, int lane, struct tutti_stall *stall);

/* Searches the lanes of one host for a stall, from the lane that had the last. */
bool cuda_engine_find_stall(struct cuda_engine *self, cuda_lane_search *search,
                            struct tutti_stall *stall);

#endif
