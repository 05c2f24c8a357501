#include "harness/world.h"

#include "base/clock.h"
#include "harness/hosts.h"
#include "harness/shared_state.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct options options = {.seed = 1, .seconds = 60, .hosts = 1};
struct shared_state *shared_state;

static pid_t workers[TUTTI_MAX_RANKS]; /* 0 once reaped */
static int worker_count;
static uint64_t failures;
static struct sigaction first_handlers[NSIG];
static char report[4096];

static _Noreturn void give_up(const char *call)
{
    perror(call);
    exit(EXIT_FAILURE);
}

void world_open(void)
{
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &first_handlers[number]);
}

static void apply_settings(const char *settings, bool set)
{
    char name[64], value[64];
    int used;
    for (; settings && sscanf(settings, " %63[^=]=%63s%n", name, value, &used) == 2;
         settings += used) {
        if (set)
            setenv(name, value, 1);
        else
            unsetenv(name);
    }
}

static _Noreturn void serve(int process, pid_t supervisor)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor)
        _exit(EXIT_FAILURE);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, &first_handlers[number], NULL);
    hosts_enter(process % options.hosts);
    for (;;) {
        while (sem_wait(&shared_state->start[process]))
            continue;
        if (!shared_state->job.body)
            exit(EXIT_SUCCESS);
        apply_settings(shared_state->job.settings, true);
        tester_run_all(process);
        apply_settings(shared_state->job.settings, false);
        sem_post(&shared_state->finished);
    }
}

static void make_shared_state(void)
{
    shared_state = mmap(NULL, sizeof(*shared_state), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared_state == MAP_FAILED)
        give_up("mmap");
    for (int i = 0; i < TUTTI_MAX_RANKS; i++)
        sem_init(&shared_state->start[i], 1, 0);
    sem_init(&shared_state->finished, 1, 0);
}

static void hire(int processes)
{
    pid_t supervisor = getpid();
    if (!shared_state)
        make_shared_state();
    fflush(NULL);
    for (int i = 0; i < processes; i++) {
        if (i < worker_count && workers[i])
            continue;
        workers[i] = fork();
        if (workers[i] < 0)
            give_up("fork");
        if (!workers[i])
            serve(i, supervisor);
    }
    worker_count = worker_count > processes ? worker_count : processes;
}

static void kill_workers(void)
{
    for (int i = 0; i < worker_count; i++)
        if (workers[i])
            kill(workers[i], SIGKILL);
    for (int i = 0; i < worker_count; i++)
        if (workers[i])
            waitpid(workers[i], NULL, 0);
    worker_count = 0;
}

static void drop_shared_state(void)
{
    munmap(shared_state, sizeof(*shared_state));
    shared_state = NULL;
}

static void report_positions(void)
{
    for (int i = 0; i < TUTTI_MAX_RANKS; i++) {
        size_t used = strlen(report);
        if (shared_state->doing[i][0])
            snprintf(report + used, sizeof(report) - used, "\n  rank %d: %.159s", i,
                     shared_state->doing[i]);
    }
}

/* Ends a job that went wrong. A rank's own account is better than the one in `report`. */
static enum verdict abandon(void)
{
    enum verdict verdict = FAILED;
    kill_workers();
    if (shared_state->why[0]) {
        verdict = shared_state->verdict;
        snprintf(report, sizeof(report), "%s", shared_state->why);
    } else {
        report_positions();
    }
    drop_shared_state();
    failures += verdict == FAILED;
    return verdict;
}

static bool died_as_announced(int process, int status)
{
    int signal = shared_state->fatal_signal[process];
    return WIFSIGNALED(status) ? WTERMSIG(status) == signal : !status && signal == PLAIN_EXIT;
}

/* Reaps the workers that have ended, and says whether all did so as `may_exit` allows. */
static bool reap(bool may_exit, int *alive)
{
    *alive = 0;
    for (int i = 0; i < worker_count; i++) {
        int status = 0;
        if (workers[i] && waitpid(workers[i], &status, WNOHANG) > 0) {
            workers[i] = 0;
            if (died_as_announced(i, status)) {
                sem_post(&shared_state->finished);
            } else if (status || !may_exit) {
                snprintf(report, sizeof(report), "process %d ended with %s %d", i,
                         WIFSIGNALED(status) ? "signal" : "status",
                         WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
                return false;
            }
        }
        *alive += workers[i] != 0;
    }
    return true;
}

static bool one_finished(void)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    int64_t nanoseconds = until.tv_nsec + 10 * TUTTI_MS;
    until.tv_sec += nanoseconds / TUTTI_SECOND;
    until.tv_nsec = nanoseconds % TUTTI_SECOND;
    return !sem_timedwait(&shared_state->finished, &until);
}

/* Hands `job` to its workers, and waits until they have finished it or, with no body, exited. */
static bool supervise(const struct job *job)
{
    int64_t deadline = tutti_now() + options.seconds * TUTTI_SECOND;
    int busy = job->layout.processes, alive;
    shared_state->job = *job;
    memset(shared_state->doing, 0, sizeof(shared_state->doing));
    memset(shared_state->fatal_signal, 0, sizeof(shared_state->fatal_signal));
    for (int i = 0; i < busy; i++)
        sem_post(&shared_state->start[i]);
    while (busy) {
        if (one_finished()) {
            busy--;
            continue;
        }
        if (!reap(!job->body, &alive))
            return false;
        if (!alive && !job->body)
            break;
        if (tutti_now() > deadline) {
            snprintf(report, sizeof(report), "no end after %d s", options.seconds);
            return false;
        }
    }
    return true;
}

enum verdict world_close(const char **why)
{
    *why = report;
    if (!shared_state)
        return PASSED;
    if (!supervise(&(struct job){.layout.processes = worker_count}))
        return abandon();
    worker_count = 0;
    drop_shared_state();
    return PASSED;
}

/* A worker may die before it has left a barrier, so none is ever destroyed. */
static void make_barrier(pthread_barrier_t *barrier, int testers)
{
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    errno = pthread_barrier_init(barrier, &shared, testers);
    if (errno)
        give_up("pthread_barrier_init");
    pthread_barrierattr_destroy(&shared);
}

enum verdict world_run(const struct job *job, const char **why)
{
    bool fresh = job->flags & JOB_FRESH;
    *why = report;
    if (options.failures && failures >= options.failures) {
        *why = "too many tests have failed";
        return SKIPPED;
    }
    if (fresh && world_close(why) != PASSED)
        return FAILED;
    hire(job->layout.processes);
    make_barrier(&shared_state->barrier, job->layout.processes * job->layout.threads);
    if (job->layout.processes > 1)
        make_barrier(&shared_state->survivors, (job->layout.processes - 1) * job->layout.threads);
    if (!supervise(job))
        return abandon();
    return fresh ? world_close(why) : PASSED;
}
