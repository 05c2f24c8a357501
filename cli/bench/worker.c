#include "bench/worker.h"

#include <stdarg.h>

void bench_worker_announce(struct bench_worker *worker, const char *format, ...)
{
    struct bench_slot *slot = bench_slot_of(worker);
    va_list args;
    va_start(args, format);
    vsnprintf(slot->activity, sizeof(slot->activity), format, args);
    va_end(args);
    bench_slot_advance(slot);
}

void bench_worker_fail(struct bench_worker *worker)
{
    tutti_error_prefix(&worker->err, "%s: %s",
                       bench_name_ranks(worker->first_rank, worker->rank_count).text,
                       bench_slot_of(worker)->activity);
    bench_job_fail(worker->job, &worker->err);
}

void bench_wait(struct bench_worker *worker)
{
    for (int i = 0; worker->gpus && i < worker->rank_count; i++)
        bench_require(worker, bench_device_wait(&bench_select(worker, i)->device, &worker->err));
}

void bench_copy(struct bench_worker *worker, int i, void *to, const void *from, size_t size)
{
    const struct bench_device *device = &bench_select(worker, i)->device;
    bench_require(worker, bench_device_copy(device, to, from, size, &worker->err));
    bench_require(worker, bench_device_wait(device, &worker->err));
}
