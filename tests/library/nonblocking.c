/* Non-blocking communicators. The ranks take turns at each call, so one that waited for a peer
 * would hang. */
#include "scenario.h"

#include "harness/gpu.h"
#include "harness/probe.h"

#include <stdlib.h>

struct turn {
    const struct tester *tester;
    struct probe probe;
    ncclUniqueId id;
    ncclComm_t comm, child;
};

static ncclResult_t init(struct turn *turn)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = getenv("NCCL_COMM_BLOCKING") != NULL; /* which must override it */
    return ncclCommInitRankConfig(&turn->comm, turn->tester->ranks, turn->id, turn->tester->index,
                                  &config);
}

static ncclResult_t sum(struct turn *turn)
{
    return probe_sum(&turn->probe, turn->comm);
}

static ncclResult_t ring(struct turn *turn)
{
    int ranks = turn->tester->ranks;
    require_success(ncclGroupStart());
    for (int rank = 0; rank < ranks; rank++) {
        struct call call = {TRANSFER, .count = turn->probe.image.size, rank, (rank + 1) % ranks};
        require_success(probe_call(&turn->probe, call, turn->comm));
    }
    return ncclGroupEnd();
}

static ncclResult_t split(struct turn *turn)
{
    return ncclCommSplit(turn->comm, 0, 0, &turn->child, NULL);
}

static ncclResult_t finalize(struct turn *turn)
{
    return ncclCommFinalize(turn->comm);
}

static void take_turns(struct turn *turn, ncclResult_t (*call)(struct turn *))
{
    ncclResult_t result = ncclSuccess;
    for (int index = 0; index < turn->tester->ranks; index++) {
        if (index == turn->tester->index)
            result = call(turn);
        tester_barrier();
    }
    require_success(outcome_of(turn->comm, result));
    tester_barrier();
}

static struct turn turn_open(const struct tester *tester)
{
    struct turn turn = {tester, probe_open(tester, tester->variant, 300000),
                        tester_share_id(tester, 0), NULL, NULL};
    take_turns(&turn, init);
    return turn;
}

/* The variant is the kind of memory. The child inherits the mode. */
static void whole_life(struct tester *tester)
{
    struct turn turn = turn_open(tester);
    for (int generation = 0; generation < 2; generation++) {
        take_turns(&turn, sum);
        probe_require(&turn.probe, 0, turn.probe.image.size, tester->ranks);
        take_turns(&turn, ring);
        probe_require(&turn.probe, 0, turn.probe.image.size, 1);
        if (generation == 0)
            take_turns(&turn, split);
        take_turns(&turn, finalize);
        tester_disconnect(tester, &turn.comm);
        turn.comm = turn.child;
    }
    probe_close(&turn.probe);
}

/* Rank 0 starts a call that rank 1 never makes, and then aborts. */
static void abandon(struct turn *turn, ncclResult_t (*call)(struct turn *))
{
    if (turn->tester->index == 0) {
        require_error(call(turn), ncclInProgress, "");
        require_error(state_of(turn->comm), ncclInProgress, "");
        require_error(sum(turn), ncclInvalidArgument, "in progress");
        require(!turn->child, "a child came before its split had ended");
    } else {
        tester_barrier();
    }
    require_success(ncclCommAbort(turn->comm));
    if (turn->tester->index == 0)
        tester_barrier();
    probe_close(&turn->probe);
}

static void abandoned_init(struct tester *tester)
{
    struct turn turn = {tester, probe_open(tester, MEMORY_PLAIN, 64), tester_share_id(tester, 0),
                        NULL, NULL};
    abandon(&turn, init);
}

static void abandoned_sum(struct tester *tester)
{
    if (options.target != TARGET_HOST && !gpu_engine_is("shared_gpu"))
        tester_end(SKIPPED, "this engine queues the whole call at once");
    struct turn turn = turn_open(tester);
    abandon(&turn, sum);
}

static void abandoned_split(struct tester *tester)
{
    struct turn turn = turn_open(tester);
    abandon(&turn, split);
}

/* With no group, one thread can drive ranks whose calls don't block. */
static void one_thread(struct tester *tester)
{
    enum {
        RANKS = 3
    };
    struct turn turns[RANKS];
    struct tester ranks[RANKS];
    ncclUniqueId id = tester_share_id(tester, 0);
    for (int i = 0; i < RANKS; i++) {
        ranks[i] = (struct tester){.index = i, .ranks = RANKS};
        turns[i] = (struct turn){.tester = &ranks[i], probe_open(tester, MEMORY_PLAIN, 300000), id};
    }
    for (int step = 0; step < 2; step++) {
        for (int i = 0; i < RANKS; i++) {
            ncclResult_t result = (step ? sum : init)(&turns[i]);
            require_success(result == ncclInProgress ? ncclSuccess : result);
        }
        for (int i = 0; i < RANKS; i++)
            require_success(outcome_of(turns[i].comm, ncclInProgress));
    }
    for (int i = 0; i < RANKS; i++) {
        probe_require(&turns[i].probe, 0, turns[i].probe.image.size, RANKS);
        tester_disconnect(tester, &turns[i].comm);
        probe_close(&turns[i].probe);
    }
}

static void mixed_group(struct tester *tester)
{
    struct turn turn = turn_open(tester);
    tester_connect(tester, tester->comm);
    require_success(ncclGroupStart());
    require_success(probe_sum(&turn.probe, tester->comm[0]));
    require_error(sum(&turn), ncclInvalidUsage, "blocking and non-blocking");
    require_error(ncclGroupEnd(), ncclInvalidUsage, "blocking and non-blocking");
    tester_disconnect(tester, tester->comm);
    tester_disconnect(tester, &turn.comm);
    probe_close(&turn.probe);
}

/* An abort does not wait for the group's call on another communicator. */
static void abandoned_group(struct tester *tester)
{
    struct turn first = turn_open(tester), second = turn_open(tester);

    if (!tester->index) {
        require_success(ncclGroupStart());
        require_success(sum(&first));
        require_success(sum(&second));
        require(ncclGroupEnd() == ncclInProgress, "the group is not in progress");
        require_success(ncclCommAbort(first.comm));
        require_error(outcome_of(second.comm, ncclInProgress), ncclRemoteError,
                      "another communicator of the same group");
    }

    tester_barrier();
    if (tester->index)
        require_success(ncclCommAbort(first.comm));
    require_success(ncclCommAbort(second.comm));
    probe_close(&first.probe);
    probe_close(&second.probe);
}

/* Another thread would queue the rest of the call on a stream of its own. */
static void thread_stream(struct tester *tester)
{
    struct turn turn = turn_open(tester);
    struct probe probe = turn.probe;

    stream_wait(probe.stream);
    probe.stream = TUTTI_CU_STREAM_PER_THREAD;
    if (tester->index)
        usleep(50000);
    require_success(probe_sum(&probe, turn.comm));
    probe_require(&probe, 0, probe.image.size, tester->ranks);

    tester_barrier();
    require_success(ncclCommDestroy(turn.comm));
    probe_close(&turn.probe);
}

#define OWN_COMMS .flags = JOB_UNCONNECTED

const struct scenario nonblocking_scenarios[] = {
    {"whole_life", whole_life, ON_ALL, "2p* 3p 3t 2p2t", SMALL_STEPS, OWN_COMMS},
    {"whole_life_staged", whole_life, ON_CUDA, "3p", SMALL_STEPS, OWN_COMMS, MEMORY_POOL},
    {"by_the_environment", whole_life, ON_HOST, "2p", "NCCL_COMM_BLOCKING=0", OWN_COMMS},
    {"abandoned_init", abandoned_init, ON_ALL, "2p", OWN_COMMS},
    {"abandoned_sum", abandoned_sum, ON_HOST, "2p", OWN_COMMS},
    {"abandoned_staged_sum", abandoned_sum, ON_CUDA, "2p", SMALL_STEPS, OWN_COMMS, MEMORY_POOL},
    {"abandoned_split", abandoned_split, ON_ALL, "2p", OWN_COMMS},
    {"abandoned_group", abandoned_group, ON_HOST, "2p", OWN_COMMS},
    {"thread_stream", thread_stream, ON_DOUBLE, "2p", SMALL_STEPS, OWN_COMMS, MEMORY_POOL},
    {"one_thread", one_thread, ON_ALL, "1p", OWN_COMMS},
    {"mixed_group", mixed_group, ON_HOST, "1p", OWN_COMMS},
    {0},
};
