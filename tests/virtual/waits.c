/* Scenarios of one process whose devices wait, capture and communicate side by side. */
#include "virtual/program.h"

#include "virtual/identity.h"

#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <tutti.h>
#include <unistd.h>

enum {
    COUNT = 1024,
    ROUNDS = 20,
    DELAY_US = 100000,
};

static pthread_barrier_t all_threads;

/* A flag in pinned memory that holds a stream up, as a collective does that waits for its peers. */
static _Atomic uint64_t *flag;

static void stream_block(cu_stream stream)
{
    cu_mem_op wait = {.operation = TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_64, .value = 1};

    if (!flag)
        SUCCEED(cuMemHostAlloc((void **)&flag, sizeof(*flag), TEST_CU_MEMHOSTALLOC_DEVICEMAP));
    atomic_store(flag, 0);
    wait.address = (cu_address)flag;
    SUCCEED(cuStreamBatchMemOp_v2(stream, 1, &wait, 0));
}

static void *flag_set_later(void *unused)
{
    usleep(DELAY_US);
    atomic_store(flag, 1);
    return unused;
}

static void expect_wait_for_flag(int device)
{
    pthread_t setter;

    SUCCEED(cudaSetDevice(device));
    SUCCEED(pthread_create(&setter, NULL, flag_set_later, NULL));
    SUCCEED(cudaDeviceSynchronize());
    EXPECT_EQUAL(atomic_load(flag), 1);
    SUCCEED(pthread_join(setter, NULL));
}

static void wait_covers_own_work(void)
{
    cu_stream stream = stream_on(1, TUTTI_CU_STREAM_NON_BLOCKING);

    stream_block(stream);
    expect_wait_for_flag(1);
    stream_block(NULL);
    expect_wait_for_flag(1);
    stream_block(VIRTUAL_STREAM_PER_THREAD);
    expect_wait_for_flag(1);
    stream_block(stream);
    SUCCEED(cudaStreamDestroy(stream));
    expect_wait_for_flag(1);
}

static void thread_blocks_its_stream(int device)
{
    if (device == 1)
        stream_block(VIRTUAL_STREAM_PER_THREAD);
    pthread_barrier_wait(&all_threads);
    if (device == 0)
        expect_wait_for_flag(1);
    pthread_barrier_wait(&all_threads);
    SUCCEED(cudaSetDevice(device));
}

static void wait_covers_other_threads(void)
{
    SUCCEED(pthread_barrier_init(&all_threads, NULL, 2));
    for_each_device_in_threads(2, thread_blocks_its_stream);
}

/* With device 1 current, each of these waits for that device. */
static void other_device_waits(void *memory)
{
    const size_t before = unused_memory(1);

    SUCCEED(cudaSetDevice(1));
    SUCCEED(cudaDeviceSynchronize());
    SUCCEED(cuCtxSynchronize());
    SUCCEED(cudaFree(memory));
    EXPECT_EQUAL(unused_memory(1), before + 4 * MIB);
}

void scenario_waits(char **arguments)
{
    void *memory = allocate_on(1, 4 * MIB);
    unsigned type;

    (void)arguments;
    cu_stream blocked = stream_on(0, TUTTI_CU_STREAM_NON_BLOCKING);
    stream_block(blocked);
    other_device_waits(memory);

    /* Once the context is idle, the driver gets the memory back too. */
    atomic_store(flag, 1);
    SUCCEED(cuStreamSynchronize(blocked));
    unused_memory(0);
    SUCCEED(cuPointerGetAttributes(1, (int[]){TUTTI_CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
                                   (void *[]){&type}, (cu_address)memory));
    EXPECT_EQUAL(type, 0);
    wait_covers_own_work();
}

void scenario_captures(char **arguments)
{
    cu_address target = (cu_address)allocate_on(0, MIB);
    cu_graph graph;

    (void)arguments;
    for (int flags = TUTTI_CU_STREAM_NON_BLOCKING; flags >= 0; flags--) {
        void *memory = allocate_on(1, 4 * MIB);
        cu_stream stream = stream_on(0, flags);

        SUCCEED(cudaStreamBeginCapture(stream, TEST_CU_STREAM_CAPTURE_MODE_GLOBAL));
        SUCCEED(cuMemsetD8Async(target, 1, MIB, stream));
        other_device_waits(memory);
        SUCCEED(cudaSetDevice(0));
        SUCCEED(cuStreamEndCapture(stream, &graph));
        SUCCEED(cuGraphDestroy(graph));
        if (flags)
            wait_covers_other_threads();
    }

    /* A wait goes another way in a process that has captured a blocking stream. */
    wait_covers_own_work();

    cu_stream stream = stream_on(0, TUTTI_CU_STREAM_NON_BLOCKING);
    SUCCEED(cudaStreamBeginCapture(stream, TEST_CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_EQUAL(cudaDeviceSynchronize(), TEST_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT_EQUAL(cudaGetLastError(), TEST_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT(cuStreamEndCapture(stream, &graph));
}

/* ---- Collectives. Each rank contributes its rank plus one. ---- */

static ncclComm_t comms[VIRTUAL_MAX_GPUS];
static int *inputs[VIRTUAL_MAX_GPUS], *outputs[VIRTUAL_MAX_GPUS];

static void buffers_prepare(int device, int rank)
{
    int values[COUNT];

    for (int i = 0; i < COUNT; i++)
        values[i] = rank + 1;
    inputs[device] = allocate_on(device, sizeof(values));
    outputs[device] = allocate_on(device, sizeof(values));
    SUCCEED(cudaMemcpy(inputs[device], values, sizeof(values), TEST_COPY_DEFAULT));
    SUCCEED(cudaDeviceSynchronize());
}

static void sum_start(int device, cu_stream stream)
{
    SUCCEED(ncclAllReduce(inputs[device], outputs[device], COUNT, ncclInt, ncclSum, comms[device],
                          stream));
}

static void sum_check(int device, int ranks)
{
    int values[COUNT];

    SUCCEED(cudaSetDevice(device));
    SUCCEED(cudaDeviceSynchronize());
    SUCCEED(cudaMemcpy(values, outputs[device], sizeof(values), TEST_COPY_DEFAULT));
    for (int i = 0; i < COUNT; i++)
        EXPECT_EQUAL(values[i], ranks * (ranks + 1) / 2);
}

static void comms_open_all(void)
{
    const int count = device_count();

    for (int device = 0; device < count; device++)
        buffers_prepare(device, device);
    SUCCEED(ncclCommInitAll(comms, count, NULL));
}

static void comms_close(int count)
{
    for (int device = 0; device < count; device++) {
        int found;
        SUCCEED(ncclCommCuDevice(comms[device], &found));
        EXPECT_EQUAL(found, device);
        SUCCEED(ncclCommDestroy(comms[device]));
    }
}

/* Prints the engine. */
void scenario_one_thread(char **arguments)
{
    const int count = device_count();
    cu_stream streams[VIRTUAL_MAX_GPUS];
    const char *engine;

    (void)arguments;
    comms_open_all();
    for (int device = 0; device < count; device++)
        streams[device] = stream_on(device, TUTTI_CU_STREAM_NON_BLOCKING);

    SUCCEED(ncclGroupStart());
    for (int device = 0; device < count; device++)
        sum_start(device, streams[device]);
    SUCCEED(ncclGroupEnd());
    for (int device = 0; device < count; device++)
        sum_check(device, count);

    SUCCEED(tuttiCommGetEngine(comms[0], inputs[0], &engine));
    puts(engine);
    comms_close(count);
}

static ncclUniqueId ids[2];

static void thread_sums(int device)
{
    buffers_prepare(device, device);
    SUCCEED(ncclCommInitRank(&comms[device], device_count(), ids[0], device));
    for (int round = 0; round < ROUNDS; round++) {
        sum_start(device, NULL);
        sum_check(device, device_count());
        SUCCEED(cudaFree(allocate_on(device, MIB)));
    }
}

void scenario_threads(char **arguments)
{
    (void)arguments;
    SUCCEED(ncclGetUniqueId(&ids[0]));
    for_each_device_in_threads(device_count(), thread_sums);
    comms_close(device_count());
}

/* The stream is a blocking one, so the legacy stream would follow a replay that is waiting. */
static void thread_replays(int device)
{
    cu_stream stream = stream_on(device, 0);
    cu_graph_exec replay;
    cu_graph graph;

    SUCCEED(cudaStreamBeginCapture(stream, TEST_CAPTURE_THREAD_LOCAL));
    sum_start(device, stream);
    SUCCEED(cuStreamEndCapture(stream, &graph));
    SUCCEED(cudaDeviceSynchronize());
    SUCCEED(cuGraphInstantiateWithFlags(&replay, graph, 0));

    for (int round = 0; round < ROUNDS; round++) {
        if (device == 1 && round == 0)
            usleep(DELAY_US);
        SUCCEED(cudaDeviceSynchronize());
        SUCCEED(cudaGraphLaunch(replay, stream));
        SUCCEED(cudaDeviceSynchronize());
    }

    pthread_barrier_wait(&all_threads);
    sum_check(device, device_count());
    SUCCEED(cuGraphExecDestroy(replay));
    SUCCEED(cuGraphDestroy(graph));
}

void scenario_graphs(char **arguments)
{
    (void)arguments;
    comms_open_all();
    SUCCEED(pthread_barrier_init(&all_threads, NULL, device_count()));
    for_each_device_in_threads(device_count(), thread_replays);
    comms_close(device_count());
}

static int replay_rounds;

/* Each round has a new stream and a new graph, with copies before and behind it. */
static void thread_replays_once(int device)
{
    int *values;

    SUCCEED(cuMemHostAlloc((void **)&values, 2 * sizeof(int[COUNT]), 0));
    pthread_barrier_wait(&all_threads);

    for (int round = 0; round < replay_rounds; round++) {
        cu_stream stream = stream_on(device, TUTTI_CU_STREAM_NON_BLOCKING);
        cu_graph_exec replay;
        cu_graph graph;

        SUCCEED(cudaStreamBeginCapture(stream, TEST_CAPTURE_THREAD_LOCAL));
        sum_start(device, stream);
        SUCCEED(cuStreamEndCapture(stream, &graph));
        SUCCEED(cuGraphInstantiateWithFlags(&replay, graph, 0));

        values[0] = round;
        SUCCEED(cuMemcpyAsync((cu_address)inputs[device], (cu_address)values, sizeof(int[COUNT]),
                              stream));
        SUCCEED(cudaGraphLaunch(replay, stream));
        SUCCEED(cuMemcpyAsync((cu_address)(values + COUNT), (cu_address)outputs[device],
                              sizeof(int[COUNT]), stream));
        SUCCEED(cuMemcpyAsync((cu_address)inputs[device], (cu_address)values, sizeof(int[COUNT]),
                              stream));
        SUCCEED(cuStreamSynchronize(stream));
        EXPECT_EQUAL(values[COUNT], round * device_count());

        SUCCEED(cuGraphExecDestroy(replay));
        SUCCEED(cuGraphDestroy(graph));
        SUCCEED(cudaStreamDestroy(stream));
    }
}

/* ROUNDS */
void scenario_first_replays(char **arguments)
{
    replay_rounds = number_of(*arguments);
    comms_open_all();
    SUCCEED(pthread_barrier_init(&all_threads, NULL, device_count()));
    for_each_device_in_threads(device_count(), thread_replays_once);
    comms_close(device_count());
}

static int process_rank;

/* In each process a different device is first, so each queues a wait that the other's later call
 * must end. With real GPUs the two default streams would be independent. */
static void thread_crosses(int device)
{
    buffers_prepare(device, process_rank);
    SUCCEED(ncclCommInitRank(&comms[device], 2, ids[device], process_rank));
    pthread_barrier_wait(&all_threads);
    if (device != process_rank)
        usleep(DELAY_US);
    SUCCEED(cudaMemcpy(outputs[device], &device, sizeof(device), TEST_COPY_DEFAULT));
    sum_start(device, NULL);
    sum_check(device, 2);
}

static void ids_share(const char *path)
{
    FILE *file = fopen(path, process_rank ? "re" : "we");

    EXPECT(file);
    if (process_rank) {
        EXPECT_EQUAL(fread(ids, sizeof(ids), 1, file), 1);
    } else {
        SUCCEED(ncclGetUniqueId(&ids[0]));
        SUCCEED(ncclGetUniqueId(&ids[1]));
        EXPECT_EQUAL(fwrite(ids, sizeof(ids), 1, file), 1);
    }
    SUCCEED(fclose(file));
}

/* FIFO: two ranks, which share the ids through it. Each has a communicator on devices 0 and 1. */
void scenario_crossed(char **arguments)
{
    process_rank = number_of(getenv("RANK"));
    ids_share(*arguments);
    SUCCEED(pthread_barrier_init(&all_threads, NULL, 2));
    for_each_device_in_threads(2, thread_crosses);
    comms_close(2);
}
