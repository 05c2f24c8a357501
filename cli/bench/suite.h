/* What differs between the benchmarks of NCCL's interface and those of NVSHMEM's. All workers make
 * each call together, except where it says otherwise. */
#ifndef TUTTI_CLI_BENCH_SUITE_H
#define TUTTI_CLI_BENCH_SUITE_H

#include "bench/shared_state.h"

struct bench_job;
struct bench_worker;

struct bench_suite {
    /* Once, before any worker starts: opens the library, and checks the options against it. */
    tutti_status (*load)(struct bench_job *job, tutti_error *err);
    void (*open)(struct bench_worker *worker); /* takes the buffers; may be NULL */
    void (*make_id)(struct bench_worker *worker, struct bench_id *id); /* worker 0 alone */
    void (*join)(struct bench_worker *worker, const struct bench_id *id);
    const char *(*engine)(struct bench_worker *worker); /* worker 0 alone; may be NULL */
    void (*sweep)(struct bench_worker *worker);
    void (*leave)(struct bench_worker *worker);

    /* For a launcher's processes, which share no memory. `how` is least, most or total. */
    double (*combine)(struct bench_worker *worker, double value, bench_combination how);
    /* Completes the shared facts with those of the other processes' ranks. */
    void (*gather_facts)(struct bench_worker *worker);
};

extern const struct bench_suite bench_collectives, bench_one_sided;

#endif
