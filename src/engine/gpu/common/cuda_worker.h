/* A thread for each GPU that makes the driver calls which ranks need in the background. While the
 * program waits for a stream inside the driver, as a copy to pageable memory does, other calls can
 * block on the driver's locks. The watchdog is what ends that wait, so it makes no such call
 * itself. */
#ifndef TUTTI_ENGINE_GPU_COMMON_CUDA_WORKER_H
#define TUTTI_ENGINE_GPU_COMMON_CUDA_WORKER_H

#include "engine/gpu/common/resources.h"

/* One rank's share of a worker. The caller fills in the first three. */
struct cuda_worker_client {
    struct tutti_node *node;
    void (*tasks)(void *engine); /* done in each round, on the device; may be NULL */
    void *engine;
    atomic_bool work_is_queued, context_is_lost; /* these guard no data */
    /* The rest belongs to cuda_worker.c. */
    struct cuda_worker *worker;
    struct cuda_worker_client *next;
};

/* The first client of a device starts its worker, and the last stops it. */
tutti_status cuda_worker_add(struct cuda_worker_client *client, struct tutti_device *device,
                             tutti_error *err);
void cuda_worker_remove(struct cuda_worker_client *client);

/* Has it do a round now. */
void cuda_worker_wake(const struct cuda_worker_client *client);

/* For a task that takes long, each time that the driver has answered. */
void cuda_worker_show_life(const struct cuda_worker_client *client);

/* Whether a call of the worker's has not come back from the driver. */
bool cuda_worker_is_stuck(const struct cuda_worker_client *client);

#endif
