/* One run of a benchmark. supervisor.h starts the processes that carry it out. */
#ifndef TUTTI_CLI_BENCH_JOB_H
#define TUTTI_CLI_BENCH_JOB_H

#include "bench/options.h"
#include "bench/report.h"
#include "bench/shared_state.h"
#include "bench/suite.h"
#include "launcher/launcher.h"

/* Set up before the processes fork, while CUDA is still untouched. */
struct bench_job {
    struct bench_options options;
    const struct bench_suite *suite;
    struct bench_library library;
    struct tutti_launcher launcher;
    uint64_t host;
    struct bench_shared_state *shared;
    struct bench_report report; /* used by the thread that drives rank 0 */
};

/* Ends this process, and the launcher's others. */
_Noreturn void bench_job_end(struct bench_job *job, int status);

/* Prints the error, if it is the first in the shared state, and ends the job: the other threads may
 * be inside the library, waiting for this one. */
_Noreturn void bench_job_fail(struct bench_job *job, const tutti_error *err);

/* Whether a launcher started the processes. Otherwise we do. */
static inline bool bench_is_launched(const struct bench_job *job)
{
    return job->launcher.size > 1;
}

/* The ranks that are known to be on this host, and the first of them in the shared state. */

static inline int bench_local_ranks(const struct bench_job *job)
{
    int processes = job->launcher.local_size ? job->launcher.local_size : 1;
    return processes * job->shared->size * job->options.ranks_per_thread;
}

static inline int bench_first_local_rank(const struct bench_job *job)
{
    return job->launcher.local_rank * job->shared->size * job->options.ranks_per_thread;
}

/* Names `count` consecutive ranks: "rank 3" or "ranks 4-7". */
struct bench_rank_names {
    char text[32];
};
struct bench_rank_names bench_name_ranks(int first, int count);

#endif
