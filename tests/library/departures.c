/* A rank that is done goes away, and fails only those who still need it. */
#include "scenario.h"

#include "harness/gpu.h"
#include "harness/probe.h"
#include "harness/sabotage.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* The variant: how rank 1 goes. */
enum way {
    DESTROYS,
    ABORTS,
    EXITS,
    VANISHES, /* with no exit handler, as in _exit() */
};

enum {
    BYTES = 64,
    NOTICED_US = 700000, /* by when every host has heard of it */
};

static const char *const words[] = {
    [DESTROYS] = "waits for rank 1, which has destroyed",
    [ABORTS] = "rank 1 aborted the communicator",
    [EXITS] = "rank 1 (process *) exited",
    [VANISHES] = "rank 1 (process *) exited",
};

/* Every tester calls it once rank 1 has done its part. Returns whether the caller has stayed. */
static bool rank_1_departs(struct tester *tester)
{
    const int signal = tester->variant == EXITS ? PLAIN_EXIT : SIGKILL;

    if (tester->variant >= EXITS && tester_doom(tester, 1, signal))
        tester_die(signal);
    if (tester->index == 1)
        require_success(
            (tester->variant == ABORTS ? ncclCommAbort : ncclCommDestroy)(*tester->comm));

    tester_barrier();
    usleep(NOTICED_US);
    return tester->index != 1;
}

static struct call transfer(int from, int to)
{
    return (struct call){TRANSFER, TUTTI_uint8, .count = BYTES, .root = from, .peer = to};
}

static void finish(struct tester *tester, struct probe *probe, bool has_stayed)
{
    tester_barrier();
    if (has_stayed)
        require_success(ncclCommDestroy(*tester->comm));
    probe_close(probe);
}

static void late_call(struct tester *tester, struct call call)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, BYTES);

    tester_connect(tester, tester->comm);
    if (tester->index == 1)
        require_success(probe_call(&probe, call, *tester->comm));

    const bool has_stayed = rank_1_departs(tester);
    if (has_stayed) {
        require_success(probe_call(&probe, call, *tester->comm));
        probe_require(&probe, 0, BYTES, 1);
    }
    finish(tester, &probe, has_stayed);
}

static void late_receive(struct tester *tester)
{
    late_call(tester, transfer(1, 0));
}

static void late_broadcast(struct tester *tester)
{
    late_call(tester, (struct call){BROADCAST, TUTTI_uint8, .count = BYTES, .root = 1});
}

/* Each call has its own value. Only the first few fill a shared buffer, of which there are fewer.
 */
static void broadcast_a_series(const struct tester *tester)
{
    enum {
        CALLS = 31,
        LARGE_CALLS = 15,
        LARGE = 8 << 10,
    };
    unsigned char data[LARGE];

    for (int call = 0; call < CALLS; call++) {
        const size_t bytes = call < LARGE_CALLS ? LARGE : BYTES;

        memset(data, tester->index == 1 ? call : PROBE_UNTOUCHED, bytes);
        require_success(ncclBroadcast(data, data, bytes, ncclUint8, 1, *tester->comm, NULL));
        for (size_t i = 0; i < bytes; i++)
            require(data[i] == call, "byte %zu of call %d is %d", i, call, data[i]);
    }
}

/* The root gets as far ahead as it can, and has gone before the others begin. */
static void late_series(struct tester *tester)
{
    tester_connect(tester, tester->comm);
    if (tester->index == 1)
        broadcast_a_series(tester);

    const bool has_stayed = rank_1_departs(tester);
    if (has_stayed)
        broadcast_a_series(tester);
    tester_barrier();
    if (has_stayed)
        require_success(ncclCommDestroy(*tester->comm));
}

static void others_go_on(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, BYTES);

    tester_connect(tester, tester->comm);
    probe_require_sum(&probe, *tester->comm);

    const bool has_stayed = rank_1_departs(tester);
    if (has_stayed) {
        /* Rank 2 waits for long enough to look for a reason. */
        usleep(tester->index ? 0 : NOTICED_US);
        require_success(probe_call(&probe, transfer(0, 2), *tester->comm));
        probe_require(&probe, 0, BYTES, tester->index ? 1 : PROBE_UNTOUCHED);
        if (tester->variant != VANISHES)
            require_success(state_of(*tester->comm));
    }

    /* Once it is needed, the error says how it went. */
    tester_barrier();
    if (has_stayed) {
        probe_await_error(&probe, *tester->comm, probe_sum(&probe, *tester->comm), ncclRemoteError,
                          words[tester->variant]);
    }
    finish(tester, &probe, has_stayed);
}

static void *gate_open_later(void *gate)
{
    usleep(NOTICED_US);
    gate_open(*(struct gate *)gate);
    return NULL;
}

/* Rank 1 aborts while it has a graph. With the variant, it has launched that once more, behind a
 * gate. */
static void others_replay(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, BYTES);
    struct gate gate = gate_create();
    pthread_t opener;

    tester_connect(tester, tester->comm);
    cu_graph_exec sum = probe_capture_sum(&probe, *tester->comm), message = NULL;
    if (tester->index != 1) {
        graph_begin(probe.stream);
        require_success(probe_call(&probe, transfer(0, 2), *tester->comm));
        message = graph_end(probe.stream);
    }
    graph_launch(sum, probe.stream);
    probe_require(&probe, 0, BYTES, tester->ranks);
    tester_barrier();

    if (tester->index == 1 && tester->variant) {
        gate_block(gate, probe.stream);
        graph_launch(sum, probe.stream);
        require(!pthread_create(&opener, NULL, gate_open_later, &gate), "no thread");
        require_success(ncclCommAbort(*tester->comm));
        pthread_join(opener, NULL);
        probe_require(&probe, 0, BYTES, PROBE_NAN);
    } else if (tester->index == 1) {
        require_success(ncclCommAbort(*tester->comm));
    }
    tester_barrier();
    usleep(NOTICED_US);

    if (message) {
        graph_launch(message, probe.stream);
        probe_require(&probe, 0, BYTES, tester->index ? 1 : tester->ranks);
        require_success(state_of(*tester->comm));
    }
    tester_barrier();

    if (message) {
        graph_launch(sum, probe.stream);
        probe_await_error(&probe, *tester->comm, ncclSuccess, ncclRemoteError, words[ABORTS]);
        require_success(ncclCommAbort(*tester->comm));
        probe_require(&probe, 0, BYTES, PROBE_NAN);
        graph_destroy(message);
    }
    graph_destroy(sum);
    gate_destroy(gate);
    probe_close(&probe);
}

/* Rank 0's last replay begins during its abort, and withdraws, since rank 3 is late. The blocks of
 * ranks 1 and 2 are waiting by then, so they withdraw in any order, and find each other gone. */
static void others_withdraw_too(struct tester *tester)
{
    if (!gpu_engine_is("peer_gpu"))
        tester_end(SKIPPED, "only the peer engine's kernels withdraw");

    struct probe probe = probe_open(tester, MEMORY_PLAIN, 256 << 10);
    struct gate gate = gate_create();

    tester_connect(tester, tester->comm);
    cu_graph_exec sum = probe_capture_sum(&probe, *tester->comm);
    graph_launch(sum, probe.stream);
    probe_require(&probe, 0, BYTES, tester->ranks);

    if (tester->index == 0)
        gate_block(gate, probe.stream);
    if (tester->index != 3)
        graph_launch(sum, probe.stream);
    tester_barrier();

    if (tester->index == 0) {
        pthread_t opener;

        require(!pthread_create(&opener, NULL, gate_open_later, &gate), "no thread");
        require_success(ncclCommAbort(*tester->comm));
        pthread_join(opener, NULL);
    } else {
        require_within(2 * TUTTI_SECOND, state_of(*tester->comm), "no error came");
        require_error(state_of(*tester->comm), ncclRemoteError, "rank 0 aborted the communicator");
    }
    tester_barrier();

    if (tester->index != 0)
        require_success(ncclCommAbort(*tester->comm));
    probe_require(&probe, 0, BYTES, tester->index == 3 ? tester->ranks : PROBE_NAN);
    graph_destroy(sum);
    gate_destroy(gate);
    probe_close(&probe);
}

/* Rank 1 never makes the calls, as when it has found an error of its own. */
static void only_sent_to(struct tester *tester)
{
    if (options.target != TARGET_HOST && !gpu_engine_is("shared_gpu"))
        tester_end(SKIPPED, "on this engine, every call needs its peers");
    const size_t bytes = options.target == TARGET_HOST ? BYTES : 100000;
    struct probe probe = probe_open(tester, MEMORY_PLAIN, bytes), in_place = probe;

    in_place.target = probe.source;
    tester_connect(tester, tester->comm);
    if (tester->index == 0) {
        require_success(probe_call(&probe, transfer(0, 1), *tester->comm));
        require_success(probe_call(&in_place, (struct call){BROADCAST, TUTTI_uint8, .count = bytes},
                                   *tester->comm));
    }

    const bool has_stayed = rank_1_departs(tester);
    if (has_stayed) {
        probe_require(&probe, 0, BYTES, PROBE_UNTOUCHED);
        require_success(state_of(*tester->comm));
    }
    finish(tester, &probe, has_stayed);
}

/* A first call sets the engine up, and is slow for that reason alone. */
static void slow_first_send(struct tester *tester)
{
    if (!gpu_engine_is("shared_gpu"))
        tester_end(SKIPPED, "on this engine, every call needs its peers");
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 100000);

    tester_connect(tester, tester->comm);
    const bool has_stayed = rank_1_departs(tester);
    if (has_stayed) {
        sabotage_delay(400);
        const ncclResult_t result = probe_call(&probe, transfer(0, 1), *tester->comm);
        sabotage_delay(0);
        require_success(result);
        probe_require(&probe, 0, BYTES, PROBE_UNTOUCHED);
        require_success(state_of(*tester->comm));
    }
    finish(tester, &probe, has_stayed);
}

/* It takes several chunks, so it waits on the host and is never queued. */
static void staged_send(struct tester *tester)
{
    const size_t bytes = 1 << 20;
    struct probe probe = probe_open(tester, MEMORY_PLAIN, bytes);
    struct call call = transfer(0, 1);

    call.count = bytes;
    tester_connect(tester, tester->comm);
    const bool has_stayed = rank_1_departs(tester);
    if (has_stayed)
        probe_await_error(&probe, *tester->comm, probe_call(&probe, call, *tester->comm),
                          ncclRemoteError, words[DESTROYS]);
    finish(tester, &probe, has_stayed);
}

/* The other rank of the two that stay revokes, and shrinks. The variant is the rank that splits. */
static void failure_ends_a_split(struct tester *tester)
{
    ncclComm_t child;

    tester_connect(tester, tester->comm);
    if (tester->index == tester->variant) {
        require_error(ncclCommSplit(*tester->comm, 0, 0, &child, NULL), ncclInvalidUsage,
                      "revoked");
    } else {
        usleep(200000);
    }

    if (tester->index != 2) {
        require_success(
            ncclCommShrink(*tester->comm, (int[]){2}, 1, &child, NULL, NCCL_SHRINK_ABORT));
        require_success(ncclCommDestroy(child));
    }
    tester_barrier();
    require_success(ncclCommAbort(*tester->comm));
}

#define ANYWHERE NULL, JOB_UNCONNECTED
#define ONE_HOST NULL, JOB_UNCONNECTED | JOB_ONE_HOST

const struct scenario departures_scenarios[] = {
    {"receive_after_destroy", late_receive, ON_HOST, "2p", ANYWHERE, DESTROYS},
    {"receive_after_abort", late_receive, ON_HOST, "2p 2t", ANYWHERE, ABORTS},
    {"receive_after_exit", late_receive, ON_HOST, "2p*", ANYWHERE, EXITS},
    {"receive_after_death", late_receive, ON_HOST, "2p", ANYWHERE, VANISHES},
    {"broadcast_after_exit", late_broadcast, ON_HOST, "3p", ONE_HOST, EXITS},
    {"series_after_exit", late_series, ON_HOST, "2p", ONE_HOST, EXITS},
    {"series_after_abort", late_series, ON_HOST, "3p", ONE_HOST, ABORTS},
    {"only_sent_to", only_sent_to, ON_ALL, "2p", ONE_HOST, DESTROYS},
    {"slow_first_send", slow_first_send, ON_DOUBLE, "2p", ONE_HOST, DESTROYS},
    {"staged_send", staged_send, ON_CUDA, "2p", SMALL_STEPS " " NO_ZERO_COPY, JOB_UNCONNECTED,
     DESTROYS},
    {"others_after_destroy", others_go_on, ON_ALL, "3p", ANYWHERE, DESTROYS},
    {"others_after_abort", others_go_on, ON_ALL, "3p*", ANYWHERE, ABORTS},
    {"others_after_exit", others_go_on, ON_ALL, "3p*", ANYWHERE, EXITS},
    {"others_after_death", others_go_on, ON_HOST, "3p", ANYWHERE, VANISHES},
    {"replays_after_abort", others_replay, ON_CUDA, "3p", ANYWHERE, false},
    {"replays_after_abort_with_one_queued", others_replay, ON_CUDA, "3p", ANYWHERE, true},
    {"others_withdraw_too", others_withdraw_too, ON_CUDA, "4p", ONE_HOST, 0},
    {"split_of_the_first_rank", failure_ends_a_split, ON_HOST, "3p", ANYWHERE, 0},
    {"split_of_another_rank", failure_ends_a_split, ON_HOST, "3p", ANYWHERE, 1},
    {0},
};
