#include "engine/gpu/common/cuda_worker.h"

#include "base/worker.h"
#include "runtime/timing.h"

#include <stdlib.h>

struct cuda_worker {
    struct tutti_worker thread;
    struct tutti_device *device; /* its clients keep it open */
    _Atomic int64_t busy_since;  /* its latest sign of life, or 0 between rounds; guards no data */
    /* Under the lock. */
    struct cuda_worker_client *clients;
    const struct cuda_worker_client *served; /* just now */
    struct cuda_worker *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held over a driver call */
static pthread_cond_t turn_ended = PTHREAD_COND_INITIALIZER;
static struct cuda_worker *workers;

/* A kernel that has faulted takes the context, and every flag value that it would write, with
 * it. */
static void client_check_context(struct cuda_worker_client *client)
{
    tutti_error err;

    if (tutti_cu_check(tutti_cu.event_query(client->worker->device->probe), "use the GPU", &err)) {
        tutti_node_fail(client->node, &err);
        atomic_store(&client->context_is_lost, true);
    }
}

static void client_serve(struct cuda_worker_client *client)
{
    const struct tutti_device *device = client->worker->device;

    cuda_worker_show_life(client);
    const struct tutti_saved_context before = tutti_device_enter(device);
    if (client->tasks)
        client->tasks(client->engine);
    if (atomic_load(&client->work_is_queued))
        client_check_context(client);
    tutti_device_leave(device, before);
}

static void worker_run(void *arg)
{
    struct cuda_worker *worker = arg;

    while (tutti_worker_sleep(&worker->thread, TUTTI_DELAY(WATCHDOG))) {
        atomic_store(&worker->busy_since, tutti_now());
        cuda_unmap_stale();

        pthread_mutex_lock(&lock);
        for (struct cuda_worker_client *client = worker->clients; client; client = client->next) {
            worker->served = client;
            pthread_mutex_unlock(&lock);
            client_serve(client);
            pthread_mutex_lock(&lock);
            worker->served = NULL;
            pthread_cond_broadcast(&turn_ended);
        }
        pthread_mutex_unlock(&lock);

        atomic_store(&worker->busy_since, 0);
    }
}

/* Needs the lock. */
static struct cuda_worker *worker_start(struct tutti_device *device, tutti_error *err)
{
    struct cuda_worker *worker = tutti_sys_alloc(sizeof(*worker), err);

    if (!worker || tutti_worker_start(&worker->thread, "tutti-cuda", worker_run, worker, err)) {
        free(worker);
        return NULL;
    }

    worker->device = device;
    worker->next = workers;
    workers = worker;
    return worker;
}

tutti_status cuda_worker_add(struct cuda_worker_client *client, struct tutti_device *device,
                             tutti_error *err)
{
    pthread_mutex_lock(&lock);
    struct cuda_worker *worker = workers;
    while (worker && worker->device != device)
        worker = worker->next;
    if (!worker)
        worker = worker_start(device, err);

    if (worker) {
        client->worker = worker;
        client->next = worker->clients;
        worker->clients = client;
    }
    pthread_mutex_unlock(&lock);
    return worker ? TUTTI_OK : TUTTI_E_SYSTEM;
}

/* Needs the lock. */
static void worker_unlist(const struct cuda_worker *worker)
{
    struct cuda_worker **place = &workers;

    while (*place != worker)
        place = &(*place)->next;
    *place = worker->next;
}

void cuda_worker_remove(struct cuda_worker_client *client)
{
    struct cuda_worker *worker = client->worker;
    struct cuda_worker_client **place = &worker->clients;

    pthread_mutex_lock(&lock);
    while (worker->served == client)
        pthread_cond_wait(&turn_ended, &lock);
    while (*place != client)
        place = &(*place)->next;
    *place = client->next;

    const bool was_last = !worker->clients;
    if (was_last)
        worker_unlist(worker);
    pthread_mutex_unlock(&lock);

    if (was_last) {
        tutti_worker_stop(&worker->thread);
        free(worker);
    }
}

void cuda_worker_wake(const struct cuda_worker_client *client)
{
    tutti_worker_wake(&client->worker->thread);
}

void cuda_worker_show_life(const struct cuda_worker_client *client)
{
    atomic_store(&client->worker->busy_since, tutti_now());
}

bool cuda_worker_is_stuck(const struct cuda_worker_client *client)
{
    const int64_t since = atomic_load(&client->worker->busy_since);

    return since && tutti_now() - since > TUTTI_DELAY(DRIVER_CALL);
}
