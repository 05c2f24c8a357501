#include "engine/gpu/common/cuda_worker.h"

#include "base/clock.h"

static const int64_t round_period = 100 * TUTTI_MS;
static const int64_t longest_call = 150 * TUTTI_MS;
/* Long enough for the program's watchdog to see the error before the program runs on with NaNs. */
static const int64_t failure_hold = 1500 * TUTTI_MS;
static const int64_t release_timeout = TUTTI_SECOND;

/* A kernel that has faulted takes the context, and every flag value that it would write, with
 * it. */
static void check_context(struct cuda_worker *worker)
{
    tutti_error err;
    if (tutti_cu_check(tutti_cu.event_query(worker->device->probe), "use the GPU", &err)) {
        tutti_node_fail(worker->node, &err);
        worker->context_is_lost = true;
    }
}

static void *worker_run(void *arg)
{
    struct cuda_worker *worker = arg;
    for (uint32_t wakeups = 0;;) {
        tutti_sys_futex_wait(&worker->wakeups, wakeups, round_period);
        wakeups = worker->wakeups;
        if (worker->stopping)
            return NULL;
        worker->busy_since = tutti_now();
        struct tutti_saved_context before = tutti_device_enter(worker->device);
        if (worker->tasks)
            worker->tasks(worker->engine);
        if (worker->work_is_queued)
            check_context(worker);
        tutti_device_leave(worker->device, before);
        cuda_reclaim(CUDA_RECLAIM_IDLY);
        worker->busy_since = 0;
    }
}

void cuda_worker_wake(struct cuda_worker *worker)
{
    worker->wakeups++;
    tutti_sys_futex_wake(&worker->wakeups);
}

tutti_status cuda_worker_start(struct cuda_worker *worker, struct tutti_node *node,
                               const struct cuda_resources *resources, void (*tasks)(void *),
                               void *engine, tutti_error *err)
{
    worker->node = node;
    worker->device = resources->device;
    worker->tasks = tasks;
    worker->engine = engine;
    tutti_status status = tutti_sys_thread(&worker->thread, "tutti-cuda", worker_run, worker, err);
    worker->runs = !status;
    return status;
}

void cuda_worker_stop(struct cuda_worker *worker)
{
    if (!worker->runs)
        return;
    worker->stopping = true;
    cuda_worker_wake(worker);
    pthread_join(worker->thread, NULL);
}

bool cuda_release_is_due(struct cuda_worker *worker, const struct tutti_node *node, bool hurry)
{
    if (!worker->failed_since && tutti_node_failed(node))
        worker->failed_since = tutti_now();
    return worker->failed_since && (hurry || tutti_now() - worker->failed_since >= failure_hold);
}

bool cuda_release_is_stuck(struct cuda_worker *worker, uint64_t progress)
{
    if (!worker->progress_since || progress != worker->progress)
        worker->progress_since = tutti_now();
    worker->progress = progress;
    return tutti_now() - worker->progress_since > release_timeout;
}

bool cuda_worker_watch(struct cuda_worker *worker, bool pending)
{
    worker->work_is_queued = pending;
    return pending && !worker->context_is_lost;
}

bool cuda_worker_is_stuck(const struct cuda_worker *worker)
{
    int64_t since = worker->busy_since;
    return since && tutti_now() - since > longest_call;
}
