/* Scenarios of cudaMalloc()'s memory being shareable. They need no virtual GPUs. */
#include "virtual/program.h"

#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_shareable(const void *memory)
{
    uint64_t kinds = 0;

    SUCCEED(cuPointerGetAttributes(1, (int[]){TUTTI_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES},
                                   (void *[]){&kinds}, (cu_address)memory));
    return kinds;
}

static bool is_known(const void *memory)
{
    unsigned type = 0;

    SUCCEED(cuPointerGetAttributes(1, (int[]){TUTTI_CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
                                   (void *[]){&type}, (cu_address)memory));
    return type;
}

static void *set_soon(void *flag)
{
    usleep(100000);
    atomic_store((_Atomic uint64_t *)flag, 1);
    return NULL;
}

/* The stream writes to the memory once the flag that this returns is set. */
static _Atomic uint64_t *write_later(void *memory, cu_stream stream)
{
    cu_mem_op wait = {.operation = TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_64, .value = 1};
    _Atomic uint64_t *flag;

    SUCCEED(cuMemHostAlloc((void **)&flag, sizeof(*flag), TEST_CU_MEMHOSTALLOC_DEVICEMAP));
    atomic_store(flag, 0);
    SUCCEED(cuMemHostGetDevicePointer_v2(&wait.address, flag, 0));
    SUCCEED(cuStreamBatchMemOp_v2(stream, 1, &wait, 0));
    SUCCEED(cuMemsetD8Async((cu_address)memory, 1, MIB, stream));
    return flag;
}

static void free_follows_its_stream(void *memory)
{
    cu_stream stream = stream_on(0, TUTTI_CU_STREAM_NON_BLOCKING);
    _Atomic uint64_t *flag = write_later(memory, stream);

    SUCCEED(cudaFreeAsync(memory, stream));
    atomic_store(flag, 1);
    SUCCEED(cuStreamSynchronize(stream));
    for (int ms = 0; ms < 10000 && is_known(memory); ms++)
        usleep(1000);
    EXPECT(!is_known(memory));
}

static void free_waits_for_streams(void *memory)
{
    _Atomic uint64_t *flag = write_later(memory, stream_on(0, TUTTI_CU_STREAM_NON_BLOCKING));
    pthread_t thread;

    SUCCEED(pthread_create(&thread, NULL, set_soon, flag));
    SUCCEED(cudaFree(memory));
    EXPECT(atomic_load(flag));
    SUCCEED(pthread_join(thread, NULL));
}

/* Prints whether it is shareable. In all else it must be like any memory of cudaMalloc(). */
void scenario_shareable(char **arguments)
{
    char *large = allocate_on(0, 3 * MIB), *small = allocate_on(0, 100);
    cu_context context, current;

    (void)arguments;
    printf("%d\n", is_shareable(large));
    EXPECT(!is_shareable(small));
    SUCCEED(cuCtxGetCurrent(&current));
    SUCCEED(cuPointerGetAttribute(&context, VIRTUAL_CU_POINTER_ATTRIBUTE_CONTEXT,
                                  (cu_address)large + 9));
    EXPECT(context == current);

    EXPECT_EQUAL(cudaFree(large + 256), TUTTI_CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQUAL(cudaGetLastError(), TUTTI_CUDA_ERROR_INVALID_VALUE);
    free_waits_for_streams(large);
    EXPECT(!is_known(large));
    free_follows_its_stream(allocate_on(0, 3 * MIB));

    EXPECT_EQUAL(cudaMalloc((void **)&large, MIB * MIB), TUTTI_CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_EQUAL(cudaGetLastError(), TUTTI_CUDA_ERROR_OUT_OF_MEMORY);
}

/* The parent has communicators, and has not started CUDA. */
void scenario_child_frees(char **arguments)
{
    ncclComm_t comms[3];
    ncclUniqueId id;
    int status;

    (void)arguments;
    for (int i = 0; i < 3; i++) {
        SUCCEED(ncclGetUniqueId(&id));
        SUCCEED(ncclCommInitRank(&comms[i], 1, id, 0));
    }

    const pid_t child = fork();
    if (!child)
        _exit(cudaFree(allocate_on(0, 4 * MIB)));
    EXPECT_EQUAL(waitpid(child, &status, 0), child);
    EXPECT_EQUAL(status, 0);
    for (int i = 0; i < 3; i++)
        SUCCEED(ncclCommDestroy(comms[i]));
}

static void fifo_pass(const char *path, bool writes, void *bytes, size_t size)
{
    FILE *file = fopen(path, writes ? "we" : "re");

    EXPECT(file);
    EXPECT_EQUAL(writes ? fwrite(bytes, size, 1, file) : fread(bytes, size, 1, file), 1);
    SUCCEED(fclose(file));
}

/* FIFO FIFO: rank 1 adds to a word of rank 0's, through an IPC handle. */
void scenario_ipc(char **arguments)
{
    const unsigned flags = TEST_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
    const bool is_owner = !number_of(getenv("RANK"));
    char *own = allocate_on(0, 2 * MIB);
    cu_address mapped, again;
    cu_ipc_handle handle;
    int word = 41;

    if (is_owner) {
        SUCCEED(cudaMemcpy(own + MIB, &word, sizeof(word), TEST_COPY_DEFAULT));
        SUCCEED(cudaDeviceSynchronize());
        SUCCEED(cuIpcGetMemHandle(&handle, (cu_address)own));
        EXPECT_EQUAL(cuIpcOpenMemHandle_v2(&mapped, handle, flags),
                     TEST_CUDA_ERROR_INVALID_CONTEXT);
    }
    fifo_pass(arguments[0], is_owner, &handle, sizeof(handle));

    if (!is_owner) {
        SUCCEED(cuIpcOpenMemHandle_v2(&mapped, handle, flags));
        SUCCEED(cuIpcOpenMemHandle_v2(&again, handle, flags));
        EXPECT_EQUAL(again, mapped);
        SUCCEED(cuIpcCloseMemHandle(again));

        SUCCEED(cudaMemcpy(&word, (char *)mapped + MIB, sizeof(word), TEST_COPY_DEFAULT));
        word++;
        SUCCEED(cudaMemcpy((char *)mapped + MIB, &word, sizeof(word), TEST_COPY_DEFAULT));
        SUCCEED(cuIpcCloseMemHandle(mapped));
        EXPECT(!is_known((void *)mapped));
    }
    fifo_pass(arguments[1], !is_owner, &word, sizeof(word));

    if (is_owner)
        SUCCEED(cudaMemcpy(&word, own + MIB, sizeof(word), TEST_COPY_DEFAULT));
    EXPECT_EQUAL(word, 42);
}
