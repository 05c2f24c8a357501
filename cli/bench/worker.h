/* A worker is one thread and the ranks that it drives. Its failures end the process. */
#ifndef TUTTI_CLI_BENCH_WORKER_H
#define TUTTI_CLI_BENCH_WORKER_H

#include "bench/job.h"

struct bench_rank {
    struct bench_call call;
    struct bench_device device;
    char *send, *receive; /* each holds the last size, moved by -u */
    char *scratch;        /* for synchronising through the library */
};

struct bench_worker {
    struct bench_job *job;
    int index; /* in the job; worker 0 reports */
    int slot;  /* in the shared state */
    int gpus;  /* 0 with host memory */
    int first_rank, rank_count;
    struct bench_rank *ranks;
    struct bench_pattern pattern;
    uint64_t validations; /* so far; the same on all workers */
    tutti_error err;
};

void bench_worker_announce(struct bench_worker *worker, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Fails with `worker->err`, naming the ranks and what they last announced. */
_Noreturn void bench_worker_fail(struct bench_worker *worker);

static inline void bench_require(struct bench_worker *worker, tutti_status status)
{
    if (status)
        bench_worker_fail(worker);
}

static inline void bench_require_nccl(struct bench_worker *worker, ncclResult_t result)
{
    if (result) {
        bench_library_check(&worker->job->library, result, &worker->err);
        bench_worker_fail(worker);
    }
}

/* The worker's rank number `i`, with its device made current. */
static inline struct bench_rank *bench_select(struct bench_worker *worker, int i)
{
    bench_require(worker, bench_device_select(&worker->ranks[i].device, &worker->err));
    return &worker->ranks[i];
}

static inline struct bench_slot *bench_slot_of(const struct bench_worker *worker)
{
    return &worker->job->shared->slots[worker->slot];
}

/* Waits for all that the worker's ranks have queued. */
void bench_wait(struct bench_worker *worker);

/* To or from the memory of the worker's rank number `i`. Complete when it returns. */
void bench_copy(struct bench_worker *worker, int i, void *to, const void *from, size_t size);

static inline size_t bench_buffer_size(const struct bench_options *options)
{
    return options->max_bytes + (options->unalign + 1) * sizeof(uint64_t);
}

static inline size_t bench_scratch_size(const struct bench_options *options)
{
    return options->ranks * sizeof(struct bench_rank_facts);
}

#endif
