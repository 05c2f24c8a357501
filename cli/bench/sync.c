#include "bench/sync.h"

#include <string.h>

/* So that the watch on -T does not blame a worker that only waits. */
static void set_waiting(struct bench_worker *worker, bool waiting)
{
    struct bench_slot *slot = bench_slot_of(worker);
    atomic_store_explicit(&slot->at_barrier, waiting, memory_order_relaxed);
    bench_slot_advance(slot);
}

static void ask_launcher(struct bench_worker *worker, void *bytes, size_t size)
{
    set_waiting(worker, true);
    bench_require(worker,
                  tutti_launcher_broadcast(&worker->job->launcher, bytes, size, &worker->err));
    set_waiting(worker, false);
    atomic_store(&worker->job->shared->has_met, true);
}

void bench_share(struct bench_worker *worker, void *bytes, size_t size)
{
    struct bench_shared_state *shared = worker->job->shared;
    if (!worker->index && size)
        memcpy(&shared->id, bytes, size);
    bench_shared_barrier(shared, worker->slot);
    if (bench_is_launched(worker->job)) {
        if (!worker->slot)
            ask_launcher(worker, &shared->id, size);
        bench_shared_barrier(shared, worker->slot);
    }

    if (!size)
        return;

    memcpy(bytes, &shared->id, size);
    bench_shared_barrier(shared, worker->slot); /* all have read, so it may be written again */
}

void bench_barrier_apart(struct bench_worker *worker)
{
    bench_share(worker, NULL, 0);
}

double bench_combine(struct bench_worker *worker, double value, bench_combination how)
{
    const struct bench_options *options = &worker->job->options;
    if (!bench_is_launched(worker->job))
        return bench_shared_combine(worker->job->shared, worker->slot, value, how);

    bool adds = how != BENCH_LEAST && how != BENCH_MOST;
    set_waiting(worker, true);
    double result = worker->job->suite->combine(
        worker, how == BENCH_FIRST && worker->index ? 0 : value, adds ? BENCH_TOTAL : how);
    set_waiting(worker, false);
    return how == BENCH_MEAN ? result / (options->processes * options->threads) : result;
}

void bench_barrier(struct bench_worker *worker)
{
    if (bench_is_launched(worker->job))
        bench_combine(worker, 0, BENCH_TOTAL);
    else
        bench_shared_barrier(worker->job->shared, worker->slot);
}

/* A library that gives wrong results may also lose the count of them. */
int64_t bench_count_wrong(struct bench_worker *worker, uint64_t own)
{
    double all = bench_combine(worker, (double)own, BENCH_TOTAL);
    if (!(all >= (double)own && all < (double)INT64_MAX))
        bench_require(worker, tutti_fail(&worker->err, TUTTI_E_REMOTE, 0,
                                         "%zu elements are wrong here, but the library's sum over "
                                         "all ranks is %g",
                                         (size_t)own, all));
    return (int64_t)all;
}
