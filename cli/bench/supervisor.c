/* If we start the processes, the first only watches: a hang inside the library or the driver can't
 * stop it from speaking, and it can name a process that crashed. Under a launcher, which does the
 * latter, a thread of each process watches. */
#include "bench/supervisor.h"

#include "base/clock.h"
#include "base/exit.h"
#include "base/message.h"
#include "base/process.h"
#include "bench/process.h"
#include "net/address.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TICK (250 * TUTTI_MS)
#define LATE_TIME (10 * TUTTI_SECOND) /* for a launcher's processes to meet */

struct watch {
    struct bench_job *job;
    pid_t pids[TUTTI_MAX_RANKS]; /* 0 once reaped */
    int running;
    unsigned progress;
    int64_t progress_time;
};

static int process_main(void *arg)
{
    const struct watch *watch = arg;

    /* The processes start in order, so the count of the earlier ones is this one's number. */
    bench_process_run(watch->job, watch->running);
    exit(TUTTI_EXIT_OK); /* the library's exit handlers are under test too */
}

static int start_processes(struct watch *watch, const sigset_t *mask)
{
    const struct tutti_process process = {.function = process_main, .arg = watch, .mask = mask};
    tutti_error err;

    while (watch->running < watch->job->options.processes) {
        if (tutti_process_start(&process, &watch->pids[watch->running], &err)) {
            tutti_say("%s", err.text);
            return TUTTI_EXIT_USAGE;
        }
        watch->running++;
    }
    return TUTTI_EXIT_OK;
}

/* A process that exits by bench_job_fail() has said why. */
static int judge_end(const struct bench_job *job, int process, int status)
{
    int ranks = job->options.ranks / job->options.processes;
    struct bench_rank_names names = bench_name_ranks(process * ranks, ranks);
    if (WIFSIGNALED(status)) {
        if (WTERMSIG(status) != SIGPIPE)
            tutti_say("%s: ended by signal %d (%s)", names.text, WTERMSIG(status),
                      strsignal(WTERMSIG(status)));
        return TUTTI_EXIT_FAILED;
    }
    if (atomic_load(&job->shared->failing) && status)
        return WEXITSTATUS(status);
    if (!status && atomic_load(&job->shared->finished))
        return TUTTI_EXIT_OK;

    tutti_say("%s: exited unasked, with status %d", names.text, WEXITSTATUS(status));
    return TUTTI_EXIT_FAILED;
}

static int supervisor_reap(struct watch *watch)
{
    int worst = TUTTI_EXIT_OK;
    for (int i = 0, status; i < watch->job->options.processes; i++) {
        if (!watch->pids[i] || waitpid(watch->pids[i], &status, WNOHANG) <= 0)
            continue;
        watch->pids[i] = 0;
        watch->running--;
        int judgement = judge_end(watch->job, i, status);
        worst = judgement > worst ? judgement : worst;
    }

    return worst;
}

static bool timed_out(struct watch *watch)
{
    const struct bench_shared_state *shared = watch->job->shared;
    int timeout = watch->job->options.timeout;
    unsigned progress = 0;

    for (int i = 0; i < shared->size; i++)
        progress += atomic_load_explicit(&shared->slots[i].progress, memory_order_relaxed);

    if (progress != watch->progress) {
        watch->progress = progress;
        watch->progress_time = tutti_now();
    }
    return timeout && tutti_now() - watch->progress_time > timeout * TUTTI_SECOND;
}

static int report_hang(const struct bench_job *job)
{
    int ranks = job->options.ranks_per_thread, first = job->launcher.rank * job->shared->size;
    tutti_say("timed out: no progress for %d s (-T)", job->options.timeout);

    for (int i = 0; i < job->shared->size; i++) {
        const struct bench_slot *slot = &job->shared->slots[i];
        if (!atomic_load_explicit(&slot->at_barrier, memory_order_relaxed))
            tutti_say("%s: stuck in %.*s", bench_name_ranks((first + i) * ranks, ranks).text,
                      (int)sizeof(slot->activity), slot->activity);
    }

    return TUTTI_EXIT_FAILED;
}

static int run_watched(struct bench_job *job)
{
    static const struct timespec tick = {.tv_nsec = TICK};
    struct watch watch = {.job = job, .progress_time = tutti_now()};
    sigset_t child, mask;

    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child, &mask);

    int status = start_processes(&watch, &mask);
    while (!status && watch.running) {
        sigtimedwait(&child, NULL, job->options.timeout ? &tick : NULL);
        status = supervisor_reap(&watch);
        if (!status && timed_out(&watch))
            status = report_hang(job);
    }

    for (int i = 0; i < job->options.processes; i++)
        if (watch.pids[i])
            kill(watch.pids[i], SIGKILL);

    for (int i = 0; i < job->options.processes; i++)
        if (watch.pids[i])
            waitpid(watch.pids[i], NULL, 0);
    return status;
}

static void *watch_from_within(void *argument)
{
    struct bench_job *job = argument;
    struct watch watch = {.job = job, .progress_time = tutti_now()};
    for (int64_t late = tutti_now() + LATE_TIME; !timed_out(&watch);) {
        nanosleep(&(struct timespec){.tv_nsec = TICK}, NULL);
        if (atomic_load(&job->shared->finished))
            return NULL;
        if (tutti_now() > late && !atomic_load(&job->shared->has_met) && !job->launcher.rank) {
            tutti_say("waiting for all %d processes to start (%s)", job->launcher.size,
                      job->launcher.name);
            late = INT64_MAX;
        }
    }

    report_hang(job);
    sleep(1); /* the process that is to blame may not have spoken yet */
    bench_job_end(job, TUTTI_EXIT_FAILED);
}

static void run_launched(struct bench_job *job)
{
    pthread_t watcher;
    tutti_error err;
    int errnum = pthread_create(&watcher, NULL, watch_from_within, job);

    if (errnum) {
        tutti_error_set(&err, TUTTI_E_SYSTEM, errnum, "make a thread");
        bench_job_fail(job, &err);
    }

    pthread_detach(watcher);
    bench_process_run(job, job->launcher.rank);
}

static tutti_status supervisor_prepare(struct bench_job *job, tutti_error *err)
{
    struct bench_options *options = &job->options;
    if (tutti_launcher_open(&job->launcher, "tutti bench", err) ||
        bench_options_finish(options, &job->launcher, err) ||
        tutti_host_identity(&job->host, err) ||
        bench_report_open(&job->report, options, &job->library, &job->launcher, err) ||
        job->suite->load(job, err))
        return err->status;

    int processes = bench_is_launched(job) ? 1 : options->processes;
    return bench_shared_create(processes * options->threads, &job->shared, err);
}

int bench_job_run(struct bench_job *job)
{
    job->suite =
        job->options.benchmark->interface == BENCH_NCCL ? &bench_collectives : &bench_one_sided;
    int status = TUTTI_EXIT_OK;
    tutti_error err;
    if (supervisor_prepare(job, &err)) {
        tutti_say("%s", err.text);
        bench_job_end(job, TUTTI_EXIT_USAGE);
    }

    if (bench_is_launched(job))
        run_launched(job);
    else if (job->options.processes > 1 || job->options.timeout)
        status = run_watched(job);
    else /* nothing to watch, so stay in the process that a debugger or profiler has hold of */
        bench_process_run(job, 0);

    tutti_launcher_close(&job->launcher);
    return !status && job->shared->found_wrong ? TUTTI_EXIT_FAILED : status;
}
