/* Windows, puts and signals. */
#include "scenario.h"

#include "harness/probe.h"
#include "harness/side.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    BYTES = 4096,
    MANY_SIGNALS = 100, /* more than the library queues ahead of a stream */
};

static void side_put_to_all(const struct side *side, int ranks, size_t block)
{
    ncclWaitSignalDesc_t descs[TUTTI_MAX_RANKS];

    for (int peer = 0; peer < ranks; peer++) {
        require_success(side_put(side, peer, 1 + side->rank * block, block));
        descs[peer] = (ncclWaitSignalDesc_t){.opCnt = 1, .peer = peer};
    }
    require_success(ncclWaitSignal(ranks, descs, side->comm, side->stream));
}

/* A barrier of signals, so that no put overwrites what its target has yet to read. */
static void sides_meet(const struct tester *tester, const struct side *sides)
{
    require_success(ncclGroupStart());
    for (const struct side *side = sides; side < sides + tester->driven; side++) {
        for (int peer = 0; peer < tester->ranks; peer++)
            require_success(ncclSignal(peer, 0, 0, 0, side->comm, side->stream));
        for (int peer = 0; peer < tester->ranks; peer++)
            require_success(side_wait(side, peer, 1));
    }
    require_success(ncclGroupEnd());
}

/* Every rank puts a block of an odd size to every rank, between two bytes that stay 0. */
static void exchange_blocks(struct tester *tester, size_t block)
{
    const size_t bytes = block * tester->ranks + 2;
    struct side sides[MOST_DRIVEN], *end = sides + tester->driven;

    sides_open(tester, sides, tester->variant, bytes);
    for (int round = 0; round < 2; round++) {
        require_success(ncclGroupStart());
        for (struct side *side = sides; side < end; side++)
            side_put_to_all(side, tester->ranks, block);
        require_success(ncclGroupEnd());

        for (struct side *side = sides; side < end; side++) {
            tester_turn_to(tester, (int)(side - sides));
            side_download(side);
            for (int from = 0; from < tester->ranks; from++)
                side_require(side, 1 + from * block, block, from, round);
            require(!side->image.base[0] && !side->image.base[bytes - 1], "a put overran");
            side_fill(side, round + 1);
        }
        sides_meet(tester, sides);
    }

    for (struct side *side = sides; side < end; side++)
        stream_wait(side->stream);
    require_usable(tester);
    sides_close(tester, sides);
}

static void all_to_all(struct tester *tester)
{
    exchange_blocks(tester, 10001);
}

/* It takes two pieces on the way to another host. */
static void large(struct tester *tester)
{
    exchange_blocks(tester, (4 << 20) + 3);
}

/* Rank 0 waits before rank 1 has been asked to put, also where one thread drives both. */
static void ping_pong(struct tester *tester)
{
    struct side sides[MOST_DRIVEN], *end = sides + tester->driven;

    sides_open(tester, sides, MEMORY_PLAIN, BYTES);
    for (int round = 0; round < 100; round++) {
        if (tester->driven > 1)
            require_success(ncclGroupStart());
        for (struct side *side = sides; side < end; side++) {
            require_success(side->rank ? side_put(side, 0, round, 1) : side_wait(side, 1, 1));
            require_success(side->rank ? side_wait(side, 0, 1) : side_put(side, 1, round, 1));
        }
        if (tester->driven > 1)
            require_success(ncclGroupEnd());
    }

    for (struct side *side = sides; side < end; side++) {
        side_download(side);
        for (int round = 0; round < 100; round++)
            side_require(side, round, 1, !side->rank, 0);
    }
    sides_close(tester, sides);
}

/* One thread drives both ranks, and so could make the put only after the wait has been queued. */
static void wait_before_put(struct tester *tester)
{
    struct side sides[2];

    if (getenv("TEST_GPUS"))
        tester_end(SKIPPED, "the ranks may be on several GPUs");
    tester_connect(tester, tester->comm);
    sides_open(tester, sides, MEMORY_PLAIN, BYTES);
    require_success(side_put(&sides[1], 0, 0, 1));
    require_success(side_wait(&sides[0], 1, 1));
    require_error(side_wait(&sides[0], 1, 1), ncclInvalidUsage, "has yet to queue");

    for (int i = 0; i < tester->driven; i++)
        require_success(ncclCommAbort(sides[i].comm));
    sides_free(tester, sides);
}

/* Ranks 0 and 2 share a thread and a hardware queue. Rank 0's wait needs rank 2's put, which
 * follows long waits of its own. */
static void one_queue(struct tester *tester)
{
    struct side sides[2];

    sides_open(tester, sides, MEMORY_PLAIN, BYTES);
    side_require_window(sides);
    if (tester->index) {
        usleep(300000);
        require_success(side_put(&sides[0], 2, 0, BYTES));
        require_success(side_put(&sides[0], 2, 0, BYTES));
        require_success(side_wait(&sides[0], 2, 1));
        require_success(side_put(&sides[0], 0, 0, BYTES));
    } else {
        require_success(ncclGroupStart());
        require_success(side_wait(&sides[0], 1, 1));
        require_success(side_wait(&sides[1], 1, 1));
        require_success(side_wait(&sides[1], 1, 1));
        require_success(side_put(&sides[1], 1, 0, BYTES));
        require_success(ncclGroupEnd());
    }

    side_download(&sides[0]);
    side_require(&sides[0], 0, BYTES, tester->index + 1, 0);
    sides_close(tester, sides);
}

/* A signal that the host has sent counts when a later wait asks whether its signal is queued. */
static void host_then_stream(struct tester *tester)
{
    struct gate gate = gate_create();
    struct side sides[2];

    tester_connect(tester, tester->comm);
    sides_open(tester, sides, MEMORY_PAGEABLE, BYTES);
    require_success(side_put(&sides[1], 0, 0, BYTES));
    require_success(side_wait(&sides[0], 1, 1));
    sides_close(tester, sides);

    sides_open(tester, sides, MEMORY_PLAIN, BYTES);
    side_require_window(sides);
    gate_block(gate, sides[1].stream);
    require_success(side_put(&sides[1], 0, 0, BYTES));
    require_success(side_wait(&sides[0], 1, 1));
    gate_open(gate);
    tester_turn_to(tester, 0);
    side_download(&sides[0]);
    side_require(&sides[0], 0, BYTES, 1, 0);

    sides_close(tester, sides);
    tester_disconnect(tester, tester->comm);
    gate_destroy(gate);
}

static void *gate_open_soon(void *gate)
{
    usleep(50000);
    gate_open(*(struct gate *)gate);
    return NULL;
}

/* The signal of a put on host memory must not be taken for that of an earlier, queued put. */
static void stream_then_host(struct tester *tester)
{
    struct gate gate = gate_create();
    struct side side, on_host;
    pthread_t thread;

    sides_open(tester, &side, MEMORY_PLAIN, BYTES);
    side_require_window(&side);
    sides_open(tester, &on_host, MEMORY_PAGEABLE, BYTES);
    if (side.rank) {
        gate_block(gate, side.stream);
        require_success(side_put(&side, 0, 0, BYTES));
        require(!pthread_create(&thread, NULL, gate_open_soon, &gate), "no thread");
        require_success(side_put(&on_host, 0, 0, 0));
        pthread_join(thread, NULL);
    } else {
        require_success(side_wait(&side, 1, 1));
        side_download(&side);
        side_require(&side, 0, BYTES, 1, 0);
        require_success(side_wait(&side, 1, 1));
    }

    stream_wait(side.stream);
    sides_close(tester, &on_host);
    sides_close(tester, &side);
    gate_destroy(gate);
}

/* The target makes no call until the sender is done and gone. One wait takes several signals, and
 * the later put to a place wins. */
static void idle_target(struct tester *tester)
{
    struct side side;

    tester_connect(tester, tester->comm);
    sides_open(tester, &side, tester->variant, BYTES);
    for (int round = 0; round < 3 && side.rank; round++) {
        side_fill(&side, round);
        require_success(side_put(&side, 0, 0, BYTES));
        stream_wait(side.stream);
    }
    if (side.rank)
        require_success(ncclCommDestroy(side.comm));

    tester_barrier();
    if (!side.rank) {
        require_success(side_wait(&side, 1, 2));
        require_success(side_wait(&side, 1, 1));
        side_download(&side);
        side_require(&side, 0, BYTES, 1, 2);
        require_success(ncclCommDestroy(side.comm));
    }
    sides_free(tester, &side);
}

/* No window is needed, and each signal of each context has its own count, even if the ranks ask for
 * different numbers of signals. */
static void signals_alone(struct tester *tester)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.numRmaCtx = 2;
    config.numRmaSig = 2 + tester->index;
    config.blocking = 0;
    ncclComm_t comm = connect_with(tester, &config);
    cu_stream stream = stream_create();
    ncclResult_t result = ncclSuccess;

    if (tester->index) {
        require_success(outcome_of(comm, ncclSignal(0, 0, 1, 0, comm, stream)));
        require_success(outcome_of(comm, ncclSignal(0, 1, 0, 0, comm, stream)));
        stream_wait(stream);
    }
    tester_barrier();

    if (!tester->index) {
        ncclWaitSignalDesc_t descs[] = {{1, 1, 1, 0}, {1, 1, 0, 1}, {1, 1, 1, 1}};
        result = ncclWaitSignal(3, descs, comm, stream);
        usleep(20000);
        require(state_of(comm) == ncclInProgress ||
                    (stream && tutti_cu.stream_query(stream) == TUTTI_CUDA_ERROR_NOT_READY),
                "the wait has ended without its signal");
    }
    tester_barrier();

    if (tester->index)
        result = ncclSignal(0, 1, 1, 0, comm, stream);
    require_success(outcome_of(comm, result));
    stream_wait(stream);
    require_error(ncclSignal(0, config.numRmaSig, 0, 0, comm, stream), ncclInvalidArgument,
                  tester->index ? "numRmaSig allows 0 to 2" : "numRmaSig allows 0 to 1");

    tester_barrier();
    require_success(ncclCommDestroy(comm));
    stream_destroy(stream);
}

static void nonblocking(struct tester *tester)
{
    struct side side;

    tester->comm[0] = connect_nonblocking(tester);
    sides_open(tester, &side, MEMORY_PLAIN, BYTES);
    require_success(outcome_of(side.comm, side_put(&side, !side.rank, 0, BYTES)));
    require_success(outcome_of(side.comm, side_wait(&side, !side.rank, 1)));
    side_download(&side);
    side_require(&side, 0, BYTES, !side.rank, 0);
    sides_close(tester, &side);
    require_success(ncclCommDestroy(side.comm));
}

/* Rank 1 sends many signals behind a gate, and rank 0 waits for them. */
static void add_many_signals(const struct probe *probe, ncclComm_t comm, struct gate gate)
{
    if (!probe->rank) {
        const struct side side = {.comm = comm, .stream = probe->stream};
        require_success(side_wait(&side, 1, MANY_SIGNALS));
        return;
    }

    gate_block(gate, probe->stream);
    for (int i = 0; i < MANY_SIGNALS; i++)
        require_success(ncclSignal(0, 0, 0, 0, comm, probe->stream));
}

/* The signals that are left to the background must still come before the group's collective. */
static void nonblocking_group(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, BYTES);
    struct gate gate = gate_create();
    ncclComm_t comm = connect_nonblocking(tester);

    require_success(ncclGroupStart());
    add_many_signals(&probe, comm, gate);
    require_success(probe_sum(&probe, comm));
    const ncclResult_t result = ncclGroupEnd();
    require(!probe.rank || result == ncclInProgress, "the group has ended with %d", result);
    usleep(20000);
    gate_open(gate);
    require_success(outcome_of(comm, result));
    probe_require(&probe, 0, BYTES, 2);

    tester_barrier();
    require_success(ncclCommDestroy(comm));
    probe_close(&probe);
    gate_destroy(gate);
}

/* Another thread would queue the signals on a stream of its own. */
static void nonblocking_thread_stream(struct tester *tester)
{
    const struct probe probe = {.rank = tester->index, .stream = TUTTI_CU_STREAM_PER_THREAD};
    struct gate gate = gate_create();
    ncclComm_t comm = connect_nonblocking(tester);
    pthread_t thread;

    require_success(ncclGroupStart());
    add_many_signals(&probe, comm, gate);
    require(!pthread_create(&thread, NULL, gate_open_soon, &gate), "no thread");
    require_success(ncclGroupEnd());
    pthread_join(thread, NULL);
    stream_wait(probe.stream);

    tester_barrier();
    require_success(ncclCommDestroy(comm));
    gate_destroy(gate);
}

/* Each replay takes new signals, and plain calls go in between. */
static void replays(struct tester *tester)
{
    struct side side;

    sides_open(tester, &side, MEMORY_PLAIN, BYTES);
    side_require_window(&side);
    graph_begin(side.stream);
    require_success(side_put(&side, !side.rank, 0, BYTES));
    require_success(side_wait(&side, !side.rank, 1));
    cu_graph_exec graph = graph_end(side.stream);

    for (int round = 1; round < 6; round++) {
        if (side.rank)
            usleep(5000);
        side_fill(&side, round);
        if (round == 3 + side.rank) {
            require_success(side_put(&side, !side.rank, 0, BYTES));
            require_success(side_wait(&side, !side.rank, 1));
        } else {
            graph_launch(graph, side.stream);
        }
        side_download(&side);
        side_require(&side, 0, BYTES, !side.rank, round);
        tester_barrier();
    }

    graph_destroy(graph);
    sides_close(tester, &side);
}

/* A put that is still queued keeps its order with another stream's signal, and its window. */
static void queued_put(struct tester *tester)
{
    struct gate gate = gate_create();
    cu_stream other = stream_create();
    struct side side;

    sides_open(tester, &side, MEMORY_PLAIN, BYTES);
    if (side.rank) {
        gate_block(gate, side.stream);
        require_success(side_put(&side, 0, 0, BYTES));
        require_success(ncclSignal(0, 0, 0, 0, side.comm, other));
        require_success(ncclCommWindowDeregister(side.comm, side.window));
        side.window = NULL;
        usleep(20000);
        gate_open(gate);
        stream_wait(other);
    } else {
        side_require_window(&side);
        require_success(side_wait(&side, 1, 1));
        side_download(&side);
        side_require(&side, 0, BYTES, 1, 0);
        require_success(side_wait(&side, 1, 1));
        stream_wait(side.stream);
    }

    sides_close(tester, &side);
    stream_destroy(other);
    gate_destroy(gate);
}

/* Between processes, puts can't reach memory that is not shareable. Collectives still can. */
static void unreachable(struct tester *tester)
{
    struct side side;

    sides_open(tester, &side, tester->index ? MEMORY_LEGACY : MEMORY_PLAIN, BYTES);
    require(!side.window, "there is a window");
    require_error(ncclPutSignal(side.source.base, 1, ncclUint8, 0, side.window, 0, 0, 0, 0,
                                side.comm, side.stream),
                  ncclInvalidArgument, "allocate it with ncclMemAlloc");
    require_usable(tester);
    sides_close(tester, &side);
}

/* Memory of malloc() needs the transport, which has only so many regions. */
static void too_many(struct tester *tester)
{
    static char memory[257];
    ncclWindow_t windows[sizeof(memory)];
    ncclComm_t comm = tester->comm[0];
    const size_t last = sizeof(memory) - 1;

    for (size_t i = 0; i <= last; i++) {
        require_success(ncclCommWindowRegister(comm, &memory[i], 1, &windows[i], 0));
        require(!windows[i] == (i == last), "window %zu is %p", i, (void *)windows[i]);
    }

    /* The ranks then have different regions for the last. */
    require_success(ncclCommWindowDeregister(comm, windows[tester->index]));
    require_success(ncclCommWindowRegister(comm, &memory[last], 1, &windows[last], 0));
    require_success(
        ncclPutSignal("x", 1, ncclChar, !tester->index, windows[last], 0, 0, 0, 0, comm, NULL));
    require_success(side_wait(&(struct side){.comm = comm}, !tester->index, 1));
    require(memory[last] == 'x' && !memory[0] && !memory[1], "the put has gone astray");
}

static void bad_arguments(struct tester *tester)
{
    struct side side;
    ncclWindow_t window;
    void *address;

    sides_open(tester, &side, MEMORY_PLAIN, BYTES);
    ncclComm_t comm = side.comm;
    require_success(ncclWinGetUserPtr(comm, side.window, &address));
    require(address == side.target.base, "the window's buffer is at %p", address);

    require_error(ncclCommWindowRegister(comm, NULL, 8, &window, 0), ncclInvalidArgument, "buff");
    require_error(ncclCommWindowRegister(comm, address, 0, &window, 0), ncclInvalidArgument,
                  "size");
    require_error(side_put(&side, 0, 1, BYTES), ncclInvalidArgument, "don't fit in the 4096");
    require_error(side_put(&side, 0, SIZE_MAX, 2), ncclInvalidArgument, "don't fit");
    require_error(side_put(&side, 1, 0, 1), ncclInvalidArgument, "peer 1 is not in 0 to 0");
    require_error(side_wait(&side, 0, 0), ncclInvalidArgument, "opCnt is 0");
    require_error(ncclWaitSignal(1, NULL, comm, NULL), ncclInvalidArgument, "signalDescs");
    require_error(ncclSignal(0, 0, 1, 0, comm, NULL), ncclInvalidArgument, "ctx is 1");
    require_error(ncclSignal(0, 0, 0, 1, comm, NULL), ncclInvalidArgument, "no flags 1");
    if (options.target != TARGET_HOST)
        require_error(ncclPutSignal(&window, 1, ncclUint8, 0, side.window, 0, 0, 0, 0, comm, NULL),
                      ncclInvalidArgument, "ordinary host memory");

    require_success(ncclGroupStart());
    require_success(side_put(&side, 0, 0, BYTES));
    require_success(ncclCommWindowDeregister(comm, side.window));
    require_error(ncclGroupEnd(), ncclInvalidArgument, "not registered");
    require_error(ncclCommWindowDeregister(comm, side.window), ncclInvalidArgument,
                  "not registered");
    side_download(&side);
    require(!side.image.base[0], "a refused put has written");

    require_usable(tester);
    sides_free(tester, &side);
}

static void mixed_memory(struct tester *tester)
{
    struct probe probe = probe_open(tester, tester->index ? MEMORY_PLAIN : MEMORY_PAGEABLE, BYTES);
    ncclWindow_t window;

    tester_connect(tester, tester->comm);
    require_error(ncclCommWindowRegister(*tester->comm, probe.target.base, BYTES, &window, 0),
                  ncclInvalidUsage, "rank 0 registered host memory; rank 1 registered CUDA");
    tester_barrier();
    require_success(ncclCommAbort(*tester->comm));
    probe_close(&probe);
}

/* A registration, a put and a collective may share groups. */
static void with_collectives(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, BYTES);
    struct side side;
    ncclWindow_t window;

    sides_open(tester, &side, MEMORY_PLAIN, BYTES);
    require_success(ncclGroupStart());
    require_success(probe_sum(&probe, side.comm));
    require_success(ncclCommWindowRegister(side.comm, probe.source.base, BYTES, &window, 0));
    require_success(side_put(&side, !side.rank, 0, BYTES));
    require_success(side_wait(&side, !side.rank, 1));
    require_success(ncclGroupEnd());

    probe_require(&probe, 0, BYTES, 2);
    side_download(&side);
    side_require(&side, 0, BYTES, !side.rank, 0);
    require_success(ncclCommWindowDeregister(side.comm, window));
    sides_close(tester, &side);
    probe_close(&probe);
}

#define OWN_COMM NULL, JOB_UNCONNECTED

const struct scenario windows_scenarios[] = {
    {"all_to_all", all_to_all, ON_ALL, "1p 3p* 3t 3d 2p2t", .variant = MEMORY_PLAIN},
    {"all_to_all_nccl_memory", all_to_all, ON_ALL, "3p", .variant = MEMORY_NCCL},
    {"all_to_all_pageable", all_to_all, ON_CUDA, "2p", .variant = MEMORY_PAGEABLE},
    {"large", large, ON_ALL, "2p", .variant = MEMORY_PLAIN},
    {"ping_pong", ping_pong, ON_ALL, .layouts = "2p* 2t 2d"},
    {"wait_before_put", wait_before_put, ON_CUDA, "2d", OWN_COMM, 0},
    {"one_queue", one_queue, ON_DOUBLE, "2p2d", "CUDA_DEVICE_MAX_CONNECTIONS=1", 0, 0},
    {"host_then_stream", host_then_stream, ON_DOUBLE, "2d", OWN_COMM, 0},
    {"stream_then_host", stream_then_host, ON_DOUBLE, .layouts = "2p"},
    {"idle_target", idle_target, ON_ALL, "2p*", OWN_COMM, MEMORY_PLAIN},
    {"idle_target_nccl_memory", idle_target, ON_HOST, "2p", OWN_COMM, MEMORY_NCCL},
    {"signals_alone", signals_alone, ON_ALL, "2p*", OWN_COMM, 0},
    {"nonblocking", nonblocking, ON_ALL, "2p", OWN_COMM, 0},
    {"nonblocking_group", nonblocking_group, ON_DOUBLE, "2p", OWN_COMM, 0},
    {"nonblocking_thread_stream", nonblocking_thread_stream, ON_DOUBLE, "2p", OWN_COMM, 0},
    {"replays", replays, ON_CUDA, .layouts = "2p*"},
    {"queued_put", queued_put, ON_CUDA, .layouts = "2p"},
    {"unreachable", unreachable, ON_CUDA, .layouts = "2p"},
    {"too_many", too_many, ON_HOST, .layouts = "2p"},
    {"bad_arguments", bad_arguments, ON_ALL, .layouts = "1p"},
    {"mixed_memory", mixed_memory, ON_CUDA, "2p", OWN_COMM, 0},
    {"with_collectives", with_collectives, ON_ALL, .layouts = "2p"},
    {0},
};
