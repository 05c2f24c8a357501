/* A rank that lives and does not come. The settings count in seconds, so each of these takes one or
 * two. */
#include "scenario.h"

#include "harness/graph.h"
#include "harness/probe.h"
#include "harness/transcript.h"

#include <signal.h>
#include <stdio.h>

static void await_report(struct transcript *errors, const char *words)
{
    tester_doing("wait for the stall report");
    require_within(3 * TUTTI_SECOND, text_holds(transcript_read(errors), words),
                   "standard error lacks \"%s\": %s", words, errors->text);
}

/* A long checkpoint is legal. The ranks are threads, so that the late one sees the report. */
static void reported_then_done(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    struct transcript errors;
    if (tester->index == 2) {
        transcript_begin(&errors, STDERR_FILENO);
        await_report(&errors, "stall: rank 0 has waited ? s in operation 1 (all_reduce) of "
                              "communicator * for rank 2; rank 2 (process *) is not waiting");
        usleep(250000);
        require(occurrences(transcript_end(&errors), "rank 0 has waited") == 1,
                "standard error has: %s", errors.text);
    }
    probe_require_sum(&probe, tester->comm[0]);
    probe_close(&probe);
}

/* Each report comes after twice as long as the one before, and carries the time. */
static void repeated(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    struct transcript errors;

    if (tester->index == 1) {
        transcript_begin(&errors, STDERR_FILENO);
        await_report(&errors, "has waited 1 s in * for rank 1; * \\[2*-*-* ??:??:??\\]");
        await_report(&errors, "has waited 2 s");
        await_report(&errors, "has waited 4 s");
        require(occurrences(transcript_end(&errors), "stall: ") == 3 &&
                    !text_holds(errors.text, "deadlock"),
                "standard error has: %s", errors.text);
    }
    probe_require_sum(&probe, tester->comm[0]);
    probe_close(&probe);
}

static ncclComm_t connect_named(const struct tester *tester, const char *name)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm;
    config.commName = name;
    require_success(ncclCommInitRankConfig(&comm, tester->ranks, tester_share_id(tester, 0),
                                           tester->index, &config));
    return comm;
}

static void await_timeout(const struct probe *probe, ncclComm_t comm, ncclResult_t returned,
                          const char *words)
{
    require_within(4 * TUTTI_SECOND, state_of(comm), "there was no timeout");
    probe_await_error(probe, comm, returned, ncclTimeout, words);
}

/* Each rank begins with another communicator. One report must tell the whole cycle. */
static void deadlock(struct tester *tester)
{
    static const char *const reports[] = {
        "stall: rank 0 has waited 1 s in operation 1 (all_reduce) of communicator * (data) for "
        "rank 1; rank 1 (process *) waits in message 1 (recv) of communicator * (pipeline) for "
        "rank 0",
        "stall: rank 1 has waited 1 s in message 1 (recv) of communicator * (pipeline) for rank 0; "
        "rank 0 (process *) waits in operation 1 (all_reduce) of communicator * (data) for rank 1"};
    ncclComm_t comms[] = {connect_named(tester, "data"), connect_named(tester, "pipeline")};
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    struct call call = {tester->index ? TRANSFER : ALL_REDUCE, .count = 64, .peer = 1};
    struct transcript errors;
    transcript_begin(&errors, STDERR_FILENO);
    ncclResult_t result = probe_call(&probe, call, comms[tester->index]);
    await_timeout(&probe, comms[tester->index], result, "has waited ? s (TUTTI_TIMEOUT)");
    await_report(&errors, reports[tester->index]);
    await_report(&errors, tester->index
                              ? "deadlock: rank 1 waits for rank 0, which waits for rank 1"
                              : "deadlock: rank 0 waits for rank 1, which waits for rank 0");
    transcript_end(&errors);
    tester_barrier();
    for (int i = 0; i < 2; i++)
        require_success(ncclCommAbort(comms[i]));
    if (!result)
        probe_require(&probe, 0, 64, PROBE_NAN);
    probe_close(&probe);
}

/* The absent rank gets the error too. The variant says that the operation is a graph's. Hosts
 * don't tell each other of their replays. */
static void timeout(struct tester *tester)
{
    char words[128];
    snprintf(
        words, sizeof(words),
        "has waited ? s (TUTTI_TIMEOUT) in %soperation 1 (all_reduce) of communicator * for %s",
        tester->variant ? "a replay of " : "",
        tester->variant && options.hosts > 1 ? "its peers" : "rank 1");
    ncclResult_t result = ncclSuccess;
    tester_connect(tester, tester->comm);
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    int64_t start = tutti_now();
    if (tester->variant) {
        cu_graph_exec graph = probe_capture_sum(&probe, tester->comm[0]);
        if (tester->index != 1)
            graph_launch(graph, probe.stream);
        graph_destroy(graph);
    } else if (tester->index != 1) {
        result = probe_sum(&probe, tester->comm[0]);
    }
    await_timeout(&probe, tester->comm[0], result, words);
    require(tester->index == 1 || tutti_now() - start > TUTTI_SECOND / 2, "the timeout came early");
    require_success(ncclCommAbort(tester->comm[0]));
    if (!result && tester->index != 1)
        probe_require(&probe, 0, 64, PROBE_NAN);
    probe_close(&probe);
}

/* Its peer has not yet got its heap from it. The variant says that the call is a send. */
static void stopped_in_a_call(struct tester *tester)
{
    const size_t bytes = 1 << 20;
    const struct call call = {tester->variant ? TRANSFER : ALL_REDUCE, .type = TUTTI_uint8,
                              .count = bytes, .root = 1};
    pid_t stopped = getpid();
    setsid(); /* the kernel may hang up a stopped member of a group that other tests share */
    tester_connect(tester, tester->comm);
    struct probe probe = probe_open(tester, MEMORY_NCCL, bytes);
    tester_share(tester, 1, &stopped, sizeof(stopped));
    if (tester->index == 0) {
        usleep(200000);
        kill(stopped, SIGSTOP);
        usleep(50000);
    }
    ncclResult_t result = probe_call(&probe, call, tester->comm[0]);
    kill(stopped, SIGCONT);
    await_timeout(&probe, tester->comm[0], result, "has waited ? s (TUTTI_TIMEOUT) in * 1 (");
    require_success(ncclCommAbort(tester->comm[0]));
    probe_close(&probe);
}

static void init(struct tester *tester)
{
    struct transcript errors;
    transcript_begin(&errors, STDERR_FILENO);
    require_error(ncclCommInitRank(tester->comm, 5, tester_share_id(tester, 0), 2 * tester->index),
                  ncclTimeout,
                  "rank ? has waited 2 s (TUTTI_TIMEOUT) in ncclCommInitRank of communicator * for "
                  "its ranks 1, 3-4");
    if (tester->index == 0)
        await_report(&errors, "stall: rank 0 has waited 1 s in ncclCommInitRank of communicator * "
                              "for its ranks 1, 3-4");
    transcript_end(&errors);
}

static void split(struct tester *tester)
{
    ncclComm_t child;
    tester_connect(tester, tester->comm);
    if (tester->index == 0)
        require_error(
            ncclCommSplit(tester->comm[0], 0, 0, &child, NULL), ncclTimeout,
            "rank 0 has waited ? s (TUTTI_TIMEOUT) in ncclCommSplit of communicator * for rank 1");
    tester_barrier();
    require_success(ncclCommAbort(tester->comm[0]));
}

/* Rank 0 makes the call that the variant names, while the others are in an all-reduce. */
static void peer_in_another_call(struct tester *tester)
{
    const bool is_split = tester->variant;
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    struct transcript errors;
    ncclComm_t other;

    tester_connect(tester, tester->comm);
    const ncclUniqueId id = tester_share_id(tester, 0);
    transcript_begin(&errors, STDERR_FILENO);
    if (tester->index) {
        await_timeout(&probe, tester->comm[0], probe_sum(&probe, tester->comm[0]), "has waited");
        await_report(&errors, is_split
                                  ? "for rank 0; rank 0 (process *) waits in ncclCommSplit"
                                  : "for rank 0; rank 0 (process *) waits in ncclCommInitRank");
    } else if (is_split) {
        require(ncclCommSplit(tester->comm[0], 0, 0, &other, NULL), "the split has succeeded");
        await_report(&errors, "deadlock: rank 0 waits for rank ?, which waits for rank 0");
    } else {
        require_error(ncclCommInitRank(&other, 2, id, 0), ncclTimeout, "for its rank 1");
    }
    transcript_end(&errors);

    tester_barrier();
    require_success(ncclCommAbort(tester->comm[0]));
    probe_close(&probe);
}

/* Rank 0 waits for rank 1, which waits for rank 2, which is only late. */
static void chain(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    struct transcript errors;

    if (tester->index == 2) {
        transcript_begin(&errors, STDERR_FILENO);
        await_report(&errors, "rank 0 has waited 2 s in message 1 (recv) of * for rank 1; rank 1 "
                              "(process *) waits in message 1 (recv) of * for rank 2");
        require(!text_holds(transcript_end(&errors), "deadlock"), "standard error has: %s",
                errors.text);
    }
    for (int from = 2; from > 0; from--) {
        const struct call call = {TRANSFER, .count = 64, .root = from, .peer = from - 1};
        require_success(probe_call(&probe, call, tester->comm[0]));
    }
    probe_close(&probe);
}

/* The job's ranks 3 and 2 are a child's ranks 0 and 1. */
static void job_ranks(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    ncclComm_t child;

    tester_connect(tester, tester->comm);
    require_success(
        ncclCommSplit(tester->comm[0], tester->index / 2, -tester->index, &child, NULL));
    if (tester->index == 3)
        await_timeout(&probe, child, probe_sum(&probe, child),
                      "rank 3 has waited ? s (TUTTI_TIMEOUT) in operation 1 (all_reduce) of "
                      "communicator * for rank 2; rank 2 (process");

    tester_barrier();
    require_success(ncclCommAbort(child));
    require_success(ncclCommAbort(tester->comm[0]));
    probe_close(&probe);
}

#define STALL "TUTTI_STALL_SECONDS=1 "

const struct scenario stalls_scenarios[] = {
    {"reported_then_done", reported_then_done, ON_ALL, "3t", STALL, .flags = 0},
    {"repeated", repeated, ON_HOST, "2t", STALL, .flags = 0},
    {"chain", chain, ON_HOST, "3t", STALL, .flags = 0},
    {"job_ranks", job_ranks, ON_HOST, "4p", "TUTTI_TIMEOUT=1", .flags = JOB_UNCONNECTED},
    {"peer_in_init", peer_in_another_call, ON_HOST, "3p", STALL "TUTTI_TIMEOUT=2",
     .flags = JOB_UNCONNECTED},
    {"peer_in_a_split", peer_in_another_call, ON_HOST, "3p", STALL "TUTTI_TIMEOUT=2",
     JOB_UNCONNECTED, true},
    {"deadlock", deadlock, ON_ALL, "2p", STALL "TUTTI_TIMEOUT=2", .flags = JOB_UNCONNECTED},
    {"timeout", timeout, ON_ALL, "3p", "TUTTI_TIMEOUT=1", .flags = JOB_UNCONNECTED},
    {"timeout_in_a_replay", timeout, ON_CUDA, "3p", "TUTTI_TIMEOUT=1", JOB_UNCONNECTED, true},
    {"stopped_in_a_collective", stopped_in_a_call, ON_HOST, "2p", "TUTTI_TIMEOUT=1",
     .flags = JOB_UNCONNECTED | JOB_ONE_HOST},
    {"stopped_in_a_send", stopped_in_a_call, ON_HOST, "2p", "TUTTI_TIMEOUT=1",
     JOB_UNCONNECTED | JOB_ONE_HOST, true},
    {"init", init, ON_HOST, "2p", STALL "TUTTI_TIMEOUT=2", .flags = JOB_UNCONNECTED},
    {"split", split, ON_HOST, "2p", "TUTTI_TIMEOUT=1", .flags = JOB_UNCONNECTED},
    {0},
};
