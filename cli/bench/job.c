#include "bench/job.h"

#include "base/exit.h"
#include "base/message.h"

#include <unistd.h>

_Noreturn void bench_job_end(struct bench_job *job, int status)
{
    tutti_launcher_abort(&job->launcher, status);
    _exit(status);
}

void bench_job_fail(struct bench_job *job, const tutti_error *err)
{
    bool misused = err->status == TUTTI_E_ARGUMENT || err->status == TUTTI_E_SYSTEM;
    /* If a later one exited, the first might be killed before it has spoken. */
    if (atomic_exchange(&job->shared->failing, true))
        for (;;)
            pause();
    tutti_say("%s", err->text);
    bench_job_end(job, misused ? TUTTI_EXIT_USAGE : TUTTI_EXIT_FAILED);
}

struct bench_rank_names bench_name_ranks(int first, int count)
{
    struct bench_rank_names names;
    if (count == 1)
        snprintf(names.text, sizeof(names.text), "rank %d", first);
    else
        snprintf(names.text, sizeof(names.text), "ranks %d-%d", first, first + count - 1);
    return names;
}
