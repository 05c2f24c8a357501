/* How workers wait for each other and agree. All of them make each call together.
 *
 * Processes that we started meet in shared memory, so that the harness does not lean on
 * the library that it tests. Those of a launcher may be on several hosts. They meet through the
 * launcher, which is slow, until they have joined the library, and then through the library. */
#ifndef TUTTI_CLI_BENCH_SYNC_H
#define TUTTI_CLI_BENCH_SYNC_H

#include "bench/worker.h"

void bench_barrier(struct bench_worker *worker);

/* For a start. The first barrier wakes those that slept, so that all leave the second together. */
static inline void bench_line_up(struct bench_worker *worker)
{
    bench_barrier(worker);
    bench_barrier(worker);
}

/* A barrier, but never through the library. */
void bench_barrier_apart(struct bench_worker *worker);

/* Gives all workers the `size` bytes of worker 0, never through the library. */
void bench_share(struct bench_worker *worker, void *bytes, size_t size);

/* Combining and counting, like a plain barrier, need a worker that has joined. */
double bench_combine(struct bench_worker *worker, double value, bench_combination how);
int64_t bench_count_wrong(struct bench_worker *worker, uint64_t own);

#endif
