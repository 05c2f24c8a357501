/* Scenarios of who a device is, and what belongs to it. */
#include "virtual/program.h"

#include "virtual/identity.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void driver_agrees(int device, const struct cuda_properties *properties, const char *bus_id)
{
    char id[32];
    cu_uuid uuid;
    size_t bytes;
    int found;

    SUCCEED(cuDeviceGet(&found, device));
    EXPECT_EQUAL(found, device);
    SUCCEED(cuDeviceGetUuid_v2(&uuid, device));
    SUCCEED(memcmp(&uuid, &properties->uuid, sizeof(uuid)));
    SUCCEED(cuDeviceGetPCIBusId(id, sizeof(id), device));
    SUCCEED(strcmp(id, bus_id));
    SUCCEED(cuDeviceGetByPCIBusId(&found, bus_id));
    EXPECT_EQUAL(found, device);
    SUCCEED(cuDeviceTotalMem_v2(&bytes, device));
    EXPECT_EQUAL(bytes, properties->memory);
    SUCCEED(cuDeviceGetAttribute(&found, VIRTUAL_CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device));
    EXPECT_EQUAL(found, properties->bus);
    SUCCEED(cuDeviceGetAttribute(&found, VIRTUAL_CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, device));
    EXPECT_EQUAL(found, 0);
}

/* Returns NVML's index of the GPU. */
static unsigned nvml_agrees(const struct cuda_properties *properties, const char *uuid,
                            const char *bus_id)
{
    void *gpu, *same;
    struct nvml_memory memory;
    struct nvml_pci pci;
    unsigned index, is_up;
    char text[96];

    SUCCEED(nvmlDeviceGetHandleByUUID(uuid, &gpu));
    SUCCEED(nvmlDeviceGetHandleByPciBusId_v2(bus_id, &same));
    EXPECT(same == gpu);
    SUCCEED(nvmlDeviceGetIndex(gpu, &index));
    SUCCEED(nvmlDeviceGetHandleByIndex_v2(index, &same));
    EXPECT(same == gpu);

    SUCCEED(nvmlDeviceGetUUID(gpu, text, sizeof(text)));
    SUCCEED(strcmp(text, uuid));
    SUCCEED(nvmlDeviceGetName(gpu, text, sizeof(text)));
    SUCCEED(strcmp(text, properties->name));
    SUCCEED(nvmlDeviceGetPciInfo_v3(gpu, &pci));
    SUCCEED(strcmp(pci.short_id, bus_id));
    SUCCEED(strcmp(pci.id + 4, bus_id));
    SUCCEED(nvmlDeviceGetMemoryInfo(gpu, &memory));
    EXPECT_EQUAL(memory.total, properties->memory);
    EXPECT_EQUAL(nvmlDeviceGetNvLinkState(gpu, 0, &is_up), VIRTUAL_NVML_ERROR_NOT_SUPPORTED);
    return index;
}

static void device_print(int device)
{
    struct cuda_properties properties;
    char uuid[VIRTUAL_UUID_TEXT], bus_id[32], expected[32];
    int found;

    SUCCEED(cudaGetDeviceProperties(&properties, device));
    virtual_uuid_format((const struct virtual_uuid *)&properties.uuid, uuid);
    SUCCEED(cudaDeviceGetPCIBusId(bus_id, sizeof(bus_id), device));
    snprintf(expected, sizeof(expected), "%04X:%02X:%02X.0", properties.domain, properties.bus,
             properties.device);
    SUCCEED(strcmp(bus_id, expected));
    SUCCEED(cudaDeviceGetByPCIBusId(&found, bus_id));
    EXPECT_EQUAL(found, device);
    SUCCEED(cudaDeviceGetAttribute(&found, VIRTUAL_CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, device));
    EXPECT_EQUAL(found, properties.domain);

    driver_agrees(device, &properties, bus_id);
    printf("%u, %s, 0000%s, %zu\n", nvml_agrees(&properties, uuid, bus_id), uuid, bus_id,
           properties.memory / MIB);
}

/* Prints a line for each device, or CUDA's error. With an argument, it first sets
 * CUDA_VISIBLE_DEVICES to that, as a worker does after it has used NVML. */
void scenario_identity(char **arguments)
{
    struct cuda_properties properties;
    int count, same_count;
    unsigned all;
    void *gpu;

    SUCCEED(nvmlInit_v2());
    SUCCEED(nvmlDeviceGetCount_v2(&all));
    EXPECT_EQUAL(nvmlDeviceGetHandleByIndex_v2(all, &gpu), VIRTUAL_NVML_ERROR_INVALID_ARGUMENT);
    if (*arguments)
        setenv("CUDA_VISIBLE_DEVICES", *arguments, 1);

    int result = cudaGetDeviceCount(&count);
    if (result) {
        printf("error %d\n", result);
        return;
    }
    if (*arguments) {
        const char *visible = getenv("CUDA_VISIBLE_DEVICES");
        EXPECT_EQUAL(visible && strcmp(visible, *arguments) == 0, true);
    }

    /* Too late to have an effect. */
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    SUCCEED(cuInit(0));
    SUCCEED(cuDeviceGetCount(&same_count));
    EXPECT_EQUAL(same_count, count);
    for (int device = 0; device < count; device++)
        device_print(device);

    EXPECT_EQUAL(cudaSetDevice(count), TEST_CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQUAL(cudaGetLastError(), TEST_CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQUAL(cudaSetDevice(-1), TEST_CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQUAL(cudaGetDeviceProperties(&properties, count), TEST_CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQUAL(cuDeviceGet(&same_count, count), TEST_CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQUAL(current_device(), 0);
}

static void advise(void *managed, int device, int expected)
{
    const int prefer = 3;
#if RUNTIME_MAJOR == 12
    const int result = cudaMemAdvise(managed, MIB, prefer, device);
#else
    const int result = cudaMemAdvise(managed, MIB, prefer, (struct cu_location){1, device});
#endif
    EXPECT_EQUAL(result != 0, expected);
}

static void device_owns_its_objects(int device)
{
    const int other = (device + 1) % device_count();
    char *memory = allocate_on(device, MIB);
    cu_stream stream = stream_on(device, 0);
    cu_context context, same;
    void *managed;
    int found;

    SUCCEED(cudaMallocManaged(&managed, MIB, TEST_CU_MEM_ATTACH_GLOBAL));
    SUCCEED(cuCtxGetCurrent(&context));
    SUCCEED(cudaSetDevice(other));

    EXPECT_EQUAL(device_of(memory), device);
    EXPECT_EQUAL(device_of(memory + MIB - 1), device);
    EXPECT_EQUAL(device_of(managed), device);
    SUCCEED(cuPointerGetAttribute(&same, VIRTUAL_CU_POINTER_ATTRIBUTE_CONTEXT, (cu_address)memory));
    EXPECT(same == context);
    SUCCEED(cudaStreamGetDevice(stream, &found));
    EXPECT_EQUAL(found, device);
    SUCCEED(cudaStreamGetDevice(NULL, &found));
    EXPECT_EQUAL(found, other);
    SUCCEED(cuStreamGetCtx(stream, &same));
    EXPECT(same == context);

    advise(managed, other, false);
    advise(managed, device_count(), true);

    SUCCEED(cudaSetDevice(device));
    SUCCEED(cudaStreamDestroy(stream));
    SUCCEED(cudaFree(managed));
    SUCCEED(cudaFree(memory));
}

void scenario_ownership(char **arguments)
{
    (void)arguments;
    for_each_device_in_threads(device_count(), device_owns_its_objects);
}

static void expect_current(cu_context context, int device)
{
    cu_context current;
    int found;

    SUCCEED(cuCtxGetCurrent(&current));
    EXPECT(current == context);
    SUCCEED(cuCtxGetDevice(&found));
    EXPECT_EQUAL(found, device);
    EXPECT_EQUAL(current_device(), device);
}

static bool primary_is_active(int device)
{
    unsigned flags;
    int active;

    SUCCEED(cuDevicePrimaryCtxGetState(device, &flags, &active));
    return active;
}

/* Needs 4 devices. */
void scenario_contexts(char **arguments)
{
    cu_context first, second, own, popped;
    int (*get_device)(int *device, int ordinal), found;
    cu_address memory;

    (void)arguments;
    EXPECT_EQUAL(cuDeviceGetCount(&found), TUTTI_CUDA_ERROR_NOT_INITIALIZED);
    SUCCEED(cuInit(0));
    SUCCEED(cuDevicePrimaryCtxRetain(&first, 1));
    SUCCEED(cuDevicePrimaryCtxRetain(&second, 3));
    EXPECT(first != second);
    EXPECT(primary_is_active(1) && primary_is_active(3));
    EXPECT(!primary_is_active(0) && !primary_is_active(2));

    SUCCEED(cuCtxSetCurrent(second));
    expect_current(second, 3);
    SUCCEED(cuCtxPushCurrent_v2(first));
    expect_current(first, 1);
    SUCCEED(cuCtxCreate_v2(&own, 0, 2));
    expect_current(own, 2);

    const size_t before = unused_memory(2);
    SUCCEED(cuCtxSetCurrent(own));
    SUCCEED(cuMemAlloc_v2(&memory, 4 * MIB));
    EXPECT_EQUAL(device_of((void *)memory), 2);
    SUCCEED(cuCtxDestroy_v2(own));
    expect_current(first, 1);
    EXPECT_EQUAL(unused_memory(2), before);

    SUCCEED(cuCtxPopCurrent_v2(&popped));
    EXPECT(popped == first);
    expect_current(second, 3);
    SUCCEED(cudaSetDevice(1));
    expect_current(first, 1);

    SUCCEED(cudaGetDriverEntryPointByVersion("cuDeviceGet", (void **)&get_device, 12000, 0, NULL));
    SUCCEED(get_device(&found, 3));
    EXPECT_EQUAL(found, 3);

    SUCCEED(cuDevicePrimaryCtxRelease_v2(3));
    EXPECT(primary_is_active(1));
}

static void expect_first_word(const void *memory, int expected)
{
    int word;

    SUCCEED(cudaMemcpy(&word, memory, sizeof(word), TEST_COPY_DEFAULT));
    EXPECT_EQUAL(word, expected);
}

/* Between device 0 and each other one. */
void scenario_peers(char **arguments)
{
    const int word = 1234;
    int *source = allocate_on(0, MIB), can, status;
    cu_context source_context, context;
    void *first, *gpu;

    (void)arguments;
    SUCCEED(cudaMemcpy(source, &word, sizeof(word), TEST_COPY_DEFAULT));
    SUCCEED(cuCtxGetCurrent(&source_context));
    SUCCEED(nvmlInit_v2());
    SUCCEED(nvmlDeviceGetHandleByIndex_v2(0, &first));
    SUCCEED(cudaDeviceCanAccessPeer(&can, 0, 0));
    EXPECT(!can);

    for (int peer = 1; peer < device_count(); peer++) {
        int *target = allocate_on(peer, MIB);

        SUCCEED(cudaDeviceCanAccessPeer(&can, peer, 0));
        EXPECT(can);
        SUCCEED(nvmlDeviceGetHandleByIndex_v2(peer, &gpu));
        SUCCEED(nvmlDeviceGetP2PStatus(gpu, first, VIRTUAL_NVML_P2P_CAPS_INDEX_NVLINK, &status));
        EXPECT_EQUAL(status, VIRTUAL_NVML_P2P_STATUS_NOT_SUPPORTED);

        EXPECT_EQUAL(cudaDeviceDisablePeerAccess(0), VIRTUAL_CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
        EXPECT_EQUAL(cudaGetLastError(), VIRTUAL_CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
        SUCCEED(cudaDeviceEnablePeerAccess(0, 0));
        SUCCEED(cudaGetLastError());
        EXPECT_EQUAL(cuCtxEnablePeerAccess(source_context, 0),
                     TUTTI_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
        SUCCEED(cudaDeviceDisablePeerAccess(0));

        const struct cuda_peer_copy copy = {
            .source = {[4] = (uintptr_t)source, 512, 512, 1},
            .target = {[4] = (uintptr_t)(target + 256), 512, 512, 1},
            .target_device = peer,
            .extent = {sizeof(word), 1, 1},
        };
        SUCCEED(cuCtxGetCurrent(&context));
        SUCCEED(cudaMemcpyPeer(target, peer, source, 0, sizeof(word)));
        SUCCEED(cuMemcpyPeer((cu_address)(target + 1), context, (cu_address)source, source_context,
                             sizeof(word)));
        SUCCEED(cudaMemcpy3DPeer(&copy));
        EXPECT_EQUAL(copy.target_device, peer);
        expect_first_word(target, word);
        expect_first_word(target + 1, word);
        expect_first_word(target + 256, word);
    }
    EXPECT_EQUAL(cudaDeviceEnablePeerAccess(device_count(), 0), TEST_CUDA_ERROR_INVALID_DEVICE);
}

static int symbol_write(int device, int value)
{
    static int symbol;

    SUCCEED(cudaSetDevice(device));
    return cudaMemcpyToSymbol(&symbol, &value, sizeof(value), 0, TEST_COPY_TO_DEVICE);
}

/* Only for the double, whose symbols are plain variables. */
void scenario_symbols(char **arguments)
{
    (void)arguments;
    SUCCEED(symbol_write(0, 1));
    SUCCEED(cudaDeviceReset());
    SUCCEED(symbol_write(1, 2));
    EXPECT_EQUAL(symbol_write(0, 3), TEST_CUDA_ERROR_NOT_SUPPORTED);
    EXPECT_EQUAL(cudaPeekAtLastError(), TEST_CUDA_ERROR_NOT_SUPPORTED);
    EXPECT_EQUAL(cudaGetLastError(), TEST_CUDA_ERROR_NOT_SUPPORTED);
    SUCCEED(cudaGetLastError());

    for (int step = 2; step < 5; step++) {
        SUCCEED(symbol_write(0, step));
        SUCCEED(symbol_write(1, step));
    }
    SUCCEED(symbol_write(0, 5));
    EXPECT_EQUAL(symbol_write(1, 6), TEST_CUDA_ERROR_NOT_SUPPORTED);

    SUCCEED(cudaSetDevice(0));
    SUCCEED(cudaDeviceReset());
    SUCCEED(symbol_write(1, 6));
}
