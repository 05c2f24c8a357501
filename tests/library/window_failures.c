/* How one-sided calls end when a peer goes, a limit passes or the program aborts. */
#include "scenario.h"

#include "harness/census.h"
#include "harness/probe.h"
#include "harness/side.h"

#include <glob.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BYTES = 4096,
};

/* Rank 0's wait must end with this error, and its stream go on once it aborts. */
static void require_wait_to_fail(const struct side *side, ncclResult_t expected, const char *words)
{
    const ncclResult_t result = side_wait(side, 1, 1);

    require(result || options.target != TARGET_HOST, "the wait has succeeded");
    require_within(3 * TUTTI_SECOND, state_of(side->comm), "no error came");
    require_error(state_of(side->comm), expected, words);
    if (!result && expected == ncclTimeout) {
        usleep(2000000); /* past the time for which a collective's stream is held */
        require(!probe_is_idle(&(struct probe){.stream = side->stream}),
                "the stream has gone on without its data");
    }
    require_success(ncclCommAbort(side->comm));
    stream_wait(side->stream);
}

static void peer_goes(struct tester *tester)
{
    const bool is_killed = tester->variant;
    struct side side;

    tester_connect(tester, tester->comm);
    sides_open(tester, &side, MEMORY_PLAIN, BYTES);
    if (is_killed && tester_doom(tester, 1, SIGKILL))
        tester_die(SIGKILL);

    if (side.rank)
        require_success(ncclCommDestroy(side.comm));
    else
        require_wait_to_fail(&side, ncclRemoteError,
                             is_killed ? "rank 1" : "signal from rank 1, which has destroyed");
    sides_free(tester, &side);
}

/* These calls wait for the stream, which stays blocked. The variant is whether it suspends. */
static void peer_goes_in_drain(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, BYTES);

    tester_connect(tester, tester->comm);
    ncclComm_t comm = tester->comm[0];
    if (!probe.rank) {
        require_success(side_wait(&(struct side){.comm = comm, .stream = probe.stream}, 1, 1));
        require_success(probe_sum(&probe, comm));
    }
    tester_barrier();

    if (probe.rank) {
        usleep(50000);
    } else {
        tester_doing("wait for the stream");
        require_error(tester->variant ? ncclCommSuspend(comm, NCCL_SUSPEND_MEM)
                                      : ncclCommFinalize(comm),
                      ncclRemoteError, "rank 1");
        require(!probe_is_idle(&probe), "the stream has gone on without its data");
    }
    require_success(ncclCommDestroy(comm));
    stream_wait(probe.stream);
    probe_close(&probe);
}

/* Breaks all TCP connections of this process, and leaves its listeners. */
static void connections_break(void)
{
    for (int fd = 0; fd < 1024; fd++) {
        struct sockaddr_storage peer = {0};
        socklen_t size = sizeof(peer);
        if (!getpeername(fd, (struct sockaddr *)&peer, &size) &&
            (peer.ss_family == AF_INET || peer.ss_family == AF_INET6))
            shutdown(fd, SHUT_RDWR);
    }
}

/* The peer is still there, so a signal that has not reached it is an error. */
static void broken_connection(struct tester *tester)
{
    if (tester_host_of(0) == tester_host_of(1))
        tester_end(SKIPPED, "signals use no connection within a host");
    tester_connect(tester, tester->comm);
    ncclComm_t comm = tester->comm[0];

    if (tester->index) {
        require_success(ncclSignal(0, 0, 0, 0, comm, NULL));
        connections_break();
        require_error(ncclSignal(0, 0, 0, 0, comm, NULL), ncclRemoteError, "");
    }
    tester_barrier();
    require_success(ncclCommAbort(comm));
}

static void timeout(struct tester *tester)
{
    struct side side;

    tester_connect(tester, tester->comm);
    sides_open(tester, &side, MEMORY_PLAIN, BYTES);
    if (!side.rank)
        require_wait_to_fail(&side, ncclTimeout, "in ncclWaitSignal * for rank 1");
    tester_barrier();
    if (side.rank)
        require_success(ncclCommAbort(side.comm));
    sides_free(tester, &side);
}

static void *abort_soon(void *comm)
{
    usleep(50000);
    require_success(ncclCommAbort(comm));
    return NULL;
}

/* On the host the call is blocked, and on a GPU its stream. Nothing is left afterwards. */
static void aborted(struct tester *tester)
{
    struct side side;
    pthread_t thread;

    tester_connect(tester, tester->comm);
    tester_disconnect(tester, tester->comm);
    const struct census before = census_take();

    tester_connect(tester, tester->comm);
    sides_open(tester, &side, MEMORY_PLAIN, BYTES);
    if (!side.rank) {
        const bool blocks = options.target == TARGET_HOST;
        if (!blocks)
            require_success(side_wait(&side, 1, 1));
        require(!pthread_create(&thread, NULL, abort_soon, side.comm), "no thread");
        require(!blocks || side_wait(&side, 1, 1), "the wait has succeeded");
        stream_wait(side.stream);
        pthread_join(thread, NULL);
    }

    tester_barrier();
    if (side.rank)
        require_success(ncclCommDestroy(side.comm));
    sides_free(tester, &side);
    if (options.target != TARGET_GPU)
        census_require(before);
}

/* The group waits on another communicator than the one that is aborted first. That one has a
 * collective in it, or with the variant a signal. */
static void aborted_in_group(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, BYTES);
    ncclComm_t first = connect_nonblocking(tester), second = connect_nonblocking(tester);

    if (!probe.rank) {
        require_success(ncclGroupStart());
        require_success(tester->variant ? ncclSignal(1, 0, 0, 0, first, NULL)
                                        : probe_sum(&probe, first));
        require_success(side_wait(&(struct side){.comm = second}, 1, 1));
        require(ncclGroupEnd() == ncclInProgress, "the group is not in progress");
        require_success(ncclCommAbort(first));
        require_error(outcome_of(second, ncclInProgress), ncclRemoteError,
                      "another communicator of the same group");
    }

    tester_barrier();
    if (probe.rank)
        require_success(ncclCommAbort(first));
    require_success(ncclCommAbort(second));
    probe_close(&probe);
}

/* The GPU helper is the only child of this process. */
static void helper_stop(void)
{
    glob_t lists;
    int stopped = 0;

    require(!glob("/proc/self/task/*/children", 0, NULL, &lists), "children are not listed");
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        FILE *list = fopen(lists.gl_pathv[i], "re");
        char pid[16];

        if (!list)
            continue;
        if (fgets(pid, sizeof(pid), list))
            stopped += !kill((pid_t)strtol(pid, NULL, 10), SIGSTOP);
        fclose(list);
    }
    globfree(&lists);
    require(stopped == 1, "there are %d helpers", stopped);
}

/* Rank 0's proxy waits for its helper to write rank 1's put, and the helper never answers. */
static void stuck_helper(struct tester *tester)
{
    struct side side;

    if (tester_host_of(0) == tester_host_of(1))
        tester_end(SKIPPED, "puts need no helper within a host");
    tester_connect(tester, tester->comm);
    sides_open(tester, &side, MEMORY_PLAIN, BYTES);
    side_require_window(&side);
    if (!side.rank)
        helper_stop();
    tester_barrier();

    if (side.rank)
        require_success(side_put(&side, 0, 0, BYTES));
    usleep(300000);
    tester_barrier();
    tester_doing("abort");
    require_success(ncclCommAbort(side.comm));
    stream_wait(side.stream);
    sides_free(tester, &side);
}

#define SHORT_DELAYS "TEST_DELAY_PERCENT=20", JOB_UNCONNECTED
#define OWN_COMM NULL, JOB_UNCONNECTED

const struct scenario window_failures_scenarios[] = {
    {"peer_destroys", peer_goes, ON_ALL, "2p", OWN_COMM, false},
    {"peer_is_killed", peer_goes, ON_ALL, "2p", OWN_COMM, true},
    {"peer_goes_in_finalize", peer_goes_in_drain, ON_DOUBLE, "2p", SHORT_DELAYS, false},
    {"peer_goes_in_suspend", peer_goes_in_drain, ON_DOUBLE, "2p", SHORT_DELAYS, true},
    {"broken_connection", broken_connection, ON_HOST, "2p", NULL, JOB_UNCONNECTED | JOB_FRESH, 0},
    {"timeout", timeout, ON_CPU, "2p", "TUTTI_TIMEOUT=1", JOB_UNCONNECTED, 0},
    {"aborted", aborted, ON_ALL, "2p", OWN_COMM, 0},
    {"aborted_in_group", aborted_in_group, ON_HOST, "2p", OWN_COMM, true},
    {"aborted_before_collective", aborted_in_group, ON_HOST, "2p", OWN_COMM, false},
    {"stuck_helper", stuck_helper, ON_DOUBLE, "2p*", OWN_COMM, 0},
    {0},
};
