/* Scenarios of a device's memory. All need 2 devices, and those that fill one need it to be 64 MiB.
 */
#include "virtual/program.h"

#include <nccl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define CAPACITY (64 * MIB)

/* What device 1 holds, while device 0 holds nothing. */
static void expect_used(size_t mebibytes)
{
    struct nvml_memory memory;
    void *gpu;

    EXPECT_EQUAL(unused_memory(1), CAPACITY - mebibytes * MIB);
    EXPECT_EQUAL(unused_memory(0), CAPACITY);
    SUCCEED(nvmlInit_v2());
    SUCCEED(nvmlDeviceGetHandleByIndex_v2(1, &gpu));
    SUCCEED(nvmlDeviceGetMemoryInfo(gpu, &memory));
    EXPECT_EQUAL(memory.used, mebibytes * MIB);
}

void scenario_allocators(char **arguments)
{
    const struct cuda_channel_format floats = {{32}, 2};
    const struct cu_array_3d halves = {{1024, 1024, 0}, VIRTUAL_CU_AD_FORMAT_HALF, 4, 0};
    void *plain = allocate_on(1, 3 * MIB), *rows, *managed, *from_nccl;
    struct cuda_pitched_pointer volume;
    cu_array array, driver_array, sparse;
    cu_address from_driver;
    size_t pitch;

    (void)arguments;
    expect_used(4);
    SUCCEED(cuMemAlloc_v2(&from_driver, 2 * MIB));
    expect_used(6);
    SUCCEED(cudaMallocPitch(&rows, &pitch, 1000, 4096));
    expect_used(10);
    SUCCEED(cudaMalloc3D(&volume, (struct cu_extent){1024, 1024, 6}));
    expect_used(16);
    SUCCEED(cudaMalloc3DArray(&array, &floats, (struct cu_extent){256, 256, 16}, 0));
    expect_used(20);
    SUCCEED(cuArray3DCreate_v2(&driver_array, &halves));
    expect_used(28);
    SUCCEED(cudaMalloc3DArray(&sparse, &floats, (struct cu_extent){4096, 4096, 16},
                              VIRTUAL_CUDA_ARRAY3D_SPARSE));
    SUCCEED(cudaFreeArray(sparse));
    SUCCEED(ncclMemAlloc(&from_nccl, 4 * MIB));
    expect_used(32);
    SUCCEED(cudaMallocManaged(&managed, 2 * CAPACITY, TEST_CU_MEM_ATTACH_GLOBAL));
    expect_used(32);

    /* Memory is its device's, whichever is current when it is freed. */
    SUCCEED(cudaSetDevice(0));
    EXPECT_EQUAL(device_of(from_nccl), 1);
    EXPECT_EQUAL(device_of((char *)volume.address + 6 * MIB - 1), 1);
    SUCCEED(cudaFree(plain));
    SUCCEED(cudaFree((void *)from_driver));
    SUCCEED(cuMemFree_v2((cu_address)rows));
    SUCCEED(cudaFree(volume.address));
    SUCCEED(cudaFreeArray(array));
    SUCCEED(cuArrayDestroy(driver_array));
    SUCCEED(ncclMemFree(from_nccl));
    SUCCEED(cudaFree(managed));
    expect_used(0);
}

void scenario_pools(char **arguments)
{
    const struct cu_pool_properties properties = {.type = 1, .location = {1, 1}};
    cu_stream stream = stream_on(1, 0);
    cu_pool first, second, own, current;
    void *memory, *more;

    (void)arguments;
    SUCCEED(cuDeviceGetMemPool(&first, 0));
    SUCCEED(cuDeviceGetMemPool(&second, 1));
    EXPECT(first != second);
    EXPECT_EQUAL(cuDeviceGetMemPool(&own, device_count()) != 0, true);

    /* The stream decides, and not the current device. */
    SUCCEED(cudaSetDevice(0));
    SUCCEED(cudaMallocAsync(&memory, 8 * MIB, stream));
    EXPECT_EQUAL(device_of(memory), 1);
    expect_used(8);
    EXPECT_EQUAL(cudaMallocAsync(&more, CAPACITY, stream), TUTTI_CUDA_ERROR_OUT_OF_MEMORY);

    SUCCEED(cuMemPoolCreate(&own, &properties));
    EXPECT_EQUAL(cuDeviceSetMemPool(0, own), TUTTI_CUDA_ERROR_INVALID_VALUE);
    SUCCEED(cuDeviceSetMemPool(1, own));
    SUCCEED(cuDeviceGetMemPool(&current, 1));
    EXPECT(current == own);
    SUCCEED(cudaMallocFromPoolAsync(&more, 4 * MIB, own, stream));
    expect_used(12);

    SUCCEED(cudaFreeAsync(memory, stream));
    SUCCEED(cuMemFreeAsync((cu_address)more, stream));
    expect_used(0);
    SUCCEED(cuStreamSynchronize(stream));
    SUCCEED(cuMemPoolDestroy(own));
    SUCCEED(cuDeviceGetMemPool(&current, 1));
    EXPECT(current == second);
}

void scenario_mappings(char **arguments)
{
    const cu_physical_properties properties = {.kind = 1, .location_kind = 1, .device = 1};
    const cu_mem_access both[] = {{1, 1, TUTTI_CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
                                  {1, 0, TUTTI_CU_MEM_ACCESS_FLAGS_PROT_READWRITE}};
    const size_t size = 8 * MIB;
    cu_physical physical, too_much;
    cu_address address;

    (void)arguments;
    SUCCEED(cudaSetDevice(0));
    SUCCEED(cuMemCreate(&physical, size, &properties, 0));
    EXPECT_EQUAL(cuMemCreate(&too_much, CAPACITY, &properties, 0), TUTTI_CUDA_ERROR_OUT_OF_MEMORY);
    SUCCEED(cuMemAddressReserve(&address, size, 0, 0, 0));
    SUCCEED(cuMemMap(address, size, 0, physical, 0));
    SUCCEED(cuMemSetAccess(address, size, both, 2));
    EXPECT_EQUAL(device_of((void *)address), 1);

    /* The owner keeps its right when a peer loses its own. */
    SUCCEED(cuMemSetAccess(address, size, &(cu_mem_access){1, 0, 0}, 1));
    SUCCEED(cuMemsetD8Async(address, 0, size, NULL));
    SUCCEED(cuStreamSynchronize(NULL));

    SUCCEED(cuMemRelease(physical));
    expect_used(8);
    SUCCEED(cuMemUnmap(address, size));
    expect_used(0);
}

void scenario_full(char **arguments)
{
    void *all = allocate_on(1, CAPACITY), *more = &more;
    cu_address address;

    (void)arguments;
    EXPECT_EQUAL(cudaMalloc(&more, 1), TUTTI_CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT(!more);
    EXPECT_EQUAL(cudaGetLastError(), TUTTI_CUDA_ERROR_OUT_OF_MEMORY);
    SUCCEED(cudaGetLastError());
    EXPECT_EQUAL(cuMemAlloc_v2(&address, 1), TUTTI_CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_EQUAL(cuMemAlloc_v2(&address, SIZE_MAX), TUTTI_CUDA_ERROR_OUT_OF_MEMORY);

    allocate_on(0, CAPACITY / 2);
    SUCCEED(cudaFree(all));
    allocate_on(1, CAPACITY);
}

/* DEVICE MIB: holds that much until it is killed. */
void scenario_hold(char **arguments)
{
    allocate_on(number_of(arguments[0]), number_of(arguments[1]) * MIB);
    printf("%d\n", getpid());
    pause();
}

/* DEVICE: prints its unused MiB. */
void scenario_unused(char **arguments)
{
    printf("%zu\n", unused_memory(number_of(arguments[0])) / MIB);
}

/* DEVICE MIB: prints the result of allocating that much. */
void scenario_take(char **arguments)
{
    void *memory;

    SUCCEED(cudaSetDevice(number_of(arguments[0])));
    printf("%d\n", cudaMalloc(&memory, number_of(arguments[1]) * MIB));
}

static atomic_int blocks_taken; /* only a count */

static void blocks_take(int device)
{
    void *memory;

    SUCCEED(cudaSetDevice(1));
    for (int round = 0; round < 50; round++) {
        if (cudaMalloc(&memory, 2 * MIB) == 0)
            SUCCEED(cudaFree(memory));
    }
    while (cudaMalloc(&memory, 2 * MIB) == 0)
        atomic_fetch_add(&blocks_taken, 1);
    SUCCEED(cudaSetDevice(device));
}

/* Threads fill device 1 in blocks of 2 MiB. It prints how many it got, and holds them. */
void scenario_contend(char **arguments)
{
    (void)arguments;
    for_each_device_in_threads(device_count(), blocks_take);
    printf("%d\n", atomic_load(&blocks_taken));
    pause();
}

static void child_await(pid_t child)
{
    int status;

    EXPECT_EQUAL(waitpid(child, &status, 0), child);
    SUCCEED(status);
}

void scenario_fork(char **arguments)
{
    unsigned count;

    /* A child from before CUDA has started chooses its own devices, and has its own memory. */
    (void)arguments;
    SUCCEED(nvmlInit_v2());
    SUCCEED(nvmlDeviceGetCount_v2(&count));
    pid_t child = fork();
    if (!child) {
        setenv("CUDA_VISIBLE_DEVICES", "1", 1);
        EXPECT_EQUAL(device_count(), 1);
        allocate_on(0, CAPACITY);
        _exit(0);
    }
    child_await(child);

    /* A later one can't use CUDA, and its end gives back nothing of its parent's. */
    void *memory = allocate_on(1, 8 * MIB);
    int device = current_device();
    child = fork();
    if (!child) {
        EXPECT_EQUAL(cudaGetDevice(&device), TUTTI_CUDA_ERROR_NOT_INITIALIZED);
        EXPECT_EQUAL(cudaFree(memory), TUTTI_CUDA_ERROR_NOT_INITIALIZED);
        _exit(0);
    }
    child_await(child);
    EXPECT_EQUAL(device_count(), count);
    expect_used(8);
}

/* Fills device 1, and becomes a program that prints what is unused there. */
void scenario_exec(char **arguments)
{
    (void)arguments;
    allocate_on(1, CAPACITY);
    SUCCEED(execl("/proc/self/exe", "program", "unused", "1", NULL));
}

void scenario_reset(char **arguments)
{
    const int word = 77;
    int *kept = allocate_on(0, MIB), read;

    (void)arguments;
    SUCCEED(cudaMemcpy(kept, &word, sizeof(word), TEST_COPY_DEFAULT));
    allocate_on(1, CAPACITY);
    stream_on(1, 0);
    SUCCEED(cudaDeviceReset());

    SUCCEED(cudaSetDevice(0));
    SUCCEED(cudaMemcpy(&read, kept, sizeof(read), TEST_COPY_DEFAULT));
    EXPECT_EQUAL(read, word);
    SUCCEED(cudaDeviceReset());
    expect_used(0);
}

/* With the driver alone, a device's memory ends with the last reference to its context. */
void scenario_release(char **arguments)
{
    cu_context first, second;
    cu_address address;

    (void)arguments;
    SUCCEED(cuInit(0));
    SUCCEED(cuDevicePrimaryCtxRetain(&first, 0));
    for (int round = 0; round < 2; round++) {
        SUCCEED(cuDevicePrimaryCtxRetain(&second, 1));
        SUCCEED(cuCtxSetCurrent(second));
        SUCCEED(cuMemAlloc_v2(&address, CAPACITY));
        SUCCEED(cuDevicePrimaryCtxRelease_v2(1));
    }
    EXPECT_EQUAL(cuDevicePrimaryCtxRelease_v2(1), TEST_CUDA_ERROR_INVALID_CONTEXT);
}

/* A child that puts other files in the place of all that it inherited reads the same figures. */
void scenario_closed_files(char **arguments)
{
    struct nvml_memory memory;
    void *gpu;

    (void)arguments;
    allocate_on(1, 8 * MIB);
    expect_used(8);
    SUCCEED(nvmlDeviceGetHandleByIndex_v2(1, &gpu));

    const pid_t child = fork();
    if (!child) {
        const int other = fileno(tmpfile());
        for (int fd = STDERR_FILENO + 1; fd < other; fd++)
            dup2(other, fd);
        _exit(nvmlDeviceGetMemoryInfo(gpu, &memory) || memory.used != 8 * MIB);
    }
    child_await(child);
    expect_used(8);
}
