#include "harness/tester.h"

#include "harness/gpu.h"
#include "harness/shared_state.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static _Thread_local int this_tester;
static _Thread_local pthread_barrier_t *barrier;

void tester_barrier(void)
{
    if (barrier)
        pthread_barrier_wait(barrier);
}

void tester_secede(void)
{
    barrier = NULL;
}

void tester_share(const struct tester *tester, int from, void *data, size_t size)
{
    require(size <= sizeof(shared_state->mail), "%zu bytes are too many to share", size);
    if (tester->index == from)
        memcpy(shared_state->mail, data, size);
    tester_barrier();
    memcpy(data, shared_state->mail, size);
    tester_barrier();
}

void tester_doing(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(shared_state->doing[this_tester], sizeof(shared_state->doing[0]), format, arguments);
    va_end(arguments);
}

void tester_expect_death(const struct tester *tester, int signal)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    shared_state->fatal_signal[tester_process_of(tester->index)] = signal;
}

int tester_process_of(int rank)
{
    return rank % shared_state->job.layout.processes;
}

int tester_host_of(int rank)
{
    return tester_process_of(rank) % options.hosts;
}

void tester_turn_to(const struct tester *tester, int i)
{
    gpu_turn_to(tester->index +
                i * shared_state->job.layout.processes * shared_state->job.layout.threads);
}

bool tester_doom(const struct tester *tester, int process, int signal)
{
    if (tester->index == process)
        tester_expect_death(tester, signal);
    tester_barrier();
    barrier = &shared_state->survivors;
    return tester_process_of(tester->index) == process;
}

void tester_die(int signal)
{
    if (signal == PLAIN_EXIT)
        exit(EXIT_SUCCESS);
    sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL); /* not a sanitizer's */
    raise(signal);
    tester_end(FAILED, "signal %d was survived", signal);
}

struct tester tester_with(const struct tester *tester, const ncclComm_t *comms)
{
    struct tester other = *tester;
    other.is_derived = true;
    for (int i = 0; i < tester->driven; i++) {
        other.comm[i] = comms[i];
        require_success(ncclCommCount(comms[i], &other.ranks));
        require_success(ncclCommUserRank(comms[i], &other.rank[i]));
    }
    return other;
}

int64_t tester_patience(int64_t ns)
{
    double load;
    bool busy = getloadavg(&load, 1) != 1 || load > (double)sysconf(_SC_NPROCESSORS_ONLN);
    return TUTTI_SANITIZED || busy ? 5 * ns : ns;
}

void tester_end(enum verdict verdict, const char *format, ...)
{
    char text[768];
    va_list arguments;
    /* Exiting would have the supervisor kill the thread that is writing its account. */
    if (atomic_exchange_explicit(&shared_state->claimed, true, memory_order_relaxed))
        for (;;)
            pause();
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    shared_state->verdict = verdict;
    snprintf(shared_state->why, sizeof(shared_state->why), "rank %d: %s: %s", this_tester,
             shared_state->doing[this_tester], text);
    _exit(EXIT_FAILURE);
}

bool text_holds(const char *text, const char *words)
{
    char pattern[512];
    snprintf(pattern, sizeof(pattern), "*%s*", words);
    return !fnmatch(pattern, text, FNM_CASEFOLD);
}

ncclResult_t state_of(ncclComm_t comm)
{
    ncclResult_t state = ncclInternalError;
    require_success(ncclCommGetAsyncError(comm, &state));
    return state;
}

ncclResult_t outcome_of(ncclComm_t comm, ncclResult_t result)
{
    for (; result == ncclInProgress; result = state_of(comm))
        usleep(100);
    return result;
}

void tester_check(ncclResult_t result, ncclResult_t expected, const char *words, const char *call)
{
    require(result == expected, "%s returned %d, not %d (last error: %s)", call, result, expected,
            ncclGetLastError(NULL));
    require(!*words || text_holds(ncclGetLastError(NULL), words),
            "%s said \"%s\", which lacks \"%s\"", call, ncclGetLastError(NULL), words);
}

ncclUniqueId tester_share_id(const struct tester *tester, int from)
{
    ncclUniqueId id;
    if (tester->index == from)
        require_success(ncclGetUniqueId(&id));
    tester_share(tester, from, &id, sizeof(id));
    return id;
}

void tester_connect(const struct tester *tester, ncclComm_t *comms)
{
    tester_doing("init");
    ncclUniqueId id = tester_share_id(tester, 0);
    if (tester->driven > 1)
        require_success(ncclGroupStart());
    for (int i = 0; i < tester->driven; i++) {
        tester_turn_to(tester, i);
        require_success(ncclCommInitRank(&comms[i], tester->ranks, id, tester->rank[i]));
    }
    if (tester->driven > 1)
        require_success(ncclGroupEnd());
}

void tester_disconnect(const struct tester *tester, ncclComm_t *comms)
{
    tester_doing("destroy");
    for (int i = 0; i < tester->driven; i++) {
        require_success(state_of(comms[i]));
        require_success(ncclCommDestroy(comms[i]));
    }
}

static void *run_tester(void *index)
{
    const struct job *job = &shared_state->job;
    int testers = job->layout.processes * job->layout.threads;
    struct tester tester = {.index = (int)(intptr_t)index,
                            .ranks = testers * job->layout.driven,
                            .driven = job->layout.driven,
                            .variant = job->variant};
    this_tester = tester.index;
    barrier = &shared_state->barrier;
    for (int i = 0; i < tester.driven; i++)
        tester.rank[i] = tester.index + i * testers;
    tester_doing("start");
    tester_turn_to(&tester, 0);
    if (options.target != TARGET_HOST && !(job->flags & JOB_NO_DRIVER))
        gpu_enter();
    if (!(job->flags & JOB_UNCONNECTED))
        tester_connect(&tester, tester.comm);
    job->body(&tester);
    if (!(job->flags & JOB_UNCONNECTED))
        tester_disconnect(&tester, tester.comm);
    tester_doing("finished");
    return NULL;
}

void tester_run_all(int process)
{
    struct layout layout = shared_state->job.layout;
    pthread_t threads[TUTTI_MAX_RANKS];
    for (int i = 1; i < layout.threads; i++) {
        void *index = (void *)(intptr_t)(process + i * layout.processes);
        require(!pthread_create(&threads[i], NULL, run_tester, index), "can't start a thread");
    }
    run_tester((void *)(intptr_t)process);
    for (int i = 1; i < layout.threads; i++)
        pthread_join(threads[i], NULL);
}
