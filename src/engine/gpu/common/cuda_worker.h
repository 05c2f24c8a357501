/* A thread for the driver calls that a rank needs in the background. While the program waits for a
 * stream inside the driver, as a copy to pageable memory does, other calls can block on the
 * driver's locks. The watchdog is what ends that wait, so it makes no such call itself. */
#ifndef TUTTI_ENGINE_GPU_COMMON_CUDA_WORKER_H
#define TUTTI_ENGINE_GPU_COMMON_CUDA_WORKER_H

#include "engine/gpu/common/resources.h"

/* Starts zeroed. */
struct cuda_worker {
    struct tutti_node *node;
    struct tutti_device *device;
    void (*tasks)(void *engine); /* done in each round, on the device; may be NULL */
    void *engine;
    pthread_t thread;
    atomic_bool runs; /* publishes the above */
    /* These guard no data. */
    _Atomic uint32_t wakeups;
    atomic_bool stopping, work_is_queued, context_is_lost;
    _Atomic int64_t busy_since; /* its latest sign of life in a round, or 0 between rounds */
    /* The watchdog's. */
    int64_t failed_since, progress_since;
    uint64_t progress;
};

tutti_status cuda_worker_start(struct cuda_worker *worker, struct tutti_node *node,
                               const struct cuda_resources *resources, void (*tasks)(void *),
                               void *engine, tutti_error *err);
/* Also of one that was never started. */
void cuda_worker_stop(struct cuda_worker *worker);
/* Has it do a round now. */
void cuda_worker_wake(struct cuda_worker *worker);

/* The rest is for the watchdog. The first says whether the communicator has failed, and its blocked
 * streams have been held for long enough. */
bool cuda_release_is_due(struct cuda_worker *worker, const struct tutti_node *node, bool hurry);
/* For an engine whose queued work ends by itself once it has been released. Says whether that work
 * stands behind something else, since `progress` has long been the same. */
bool cuda_release_is_stuck(struct cuda_worker *worker, uint64_t progress);
/* Takes whether work is queued, and returns whether that is still worth waiting for. */
bool cuda_worker_watch(struct cuda_worker *worker, bool pending);
/* Whether a call of its has not come back from the driver. */
bool cuda_worker_is_stuck(const struct cuda_worker *worker);

#endif
