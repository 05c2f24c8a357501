/* A double of CUDA's runtime, over the double of the driver. Like the real one it opens the driver
 * itself, gets every function from cuGetProcAddress(), and refuses to run if anything stands
 * between the two. */
#include "double/runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define ALL_CALLS(X) TUTTI_CU_CALLS(X) TEST_CU_CALLS(X) TEST_CU_DEVICE_CALLS(X)

enum {
    ERROR_INVALID_PITCH = 12,
    ERROR_INSUFFICIENT_DRIVER = 35,
    ERROR_SOFTWARE_VALIDITY = 103,
    PITCH_UNIT = 512,
    MOST_DEVICES = 16,
};

/* Constant once `started` has passed. */
static struct {
#define X(member, symbol, parameters) cu_result(*member) parameters;
    ALL_CALLS(X)
#undef X
} driver;
static int start_error;
static pthread_once_t started = PTHREAD_ONCE_INIT;

static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
static cu_context contexts[MOST_DEVICES];

static _Thread_local int last_error;

static int note(int result)
{
    if (result)
        last_error = result;
    return result;
}

static void *driver_find(const char *symbol)
{
    char name[64];
    void *function = NULL;
    Dl_info module;

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(symbol, "_"), symbol);
    driver.entry_point(name, &function, RUNTIME_MAJOR * 1000, 0, NULL);
    if (!dladdr(function, &module) || !strstr(module.dli_fname, "libcuda.so"))
        start_error = ERROR_SOFTWARE_VALIDITY;
    return function;
}

static void driver_start(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);

    driver.entry_point = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!driver.entry_point) {
        start_error = ERROR_INSUFFICIENT_DRIVER;
        return;
    }

#define X(member, symbol, parameters) driver.member = driver_find(#symbol);
    ALL_CALLS(X)
#undef X
    if (!start_error)
        start_error = driver.init(0);
}

static int start(void)
{
    pthread_once(&started, driver_start);
    return start_error;
}

static int device_get_context(int device, cu_context *context)
{
    int result = driver.device_get(&device, device);
    if (result)
        return result;

    pthread_mutex_lock(&contexts_lock);
    if (!contexts[device])
        result = driver.primary_retain(&contexts[device], device);
    *context = contexts[device];
    pthread_mutex_unlock(&contexts_lock);
    return result;
}

static int device_enter(int device)
{
    cu_context context;
    int result = device_get_context(device, &context);

    return result ? result : driver.context_set(context);
}

/* A thread with no context gets device 0's. */
static int enter(void)
{
    cu_context context = NULL;

    if (start())
        return start_error;
    int result = driver.context_get(&context);
    return result || context ? result : device_enter(0);
}

/* The first is for calls that need no context. */
#define WITH_DRIVER(call) note(start() ? start_error : (call))
#define IN_CONTEXT(call) (note(enter()) ? last_error : note(call))

int cudaGetLastError(void)
{
    const int error = last_error;

    last_error = 0;
    return error;
}

int cudaPeekAtLastError(void)
{
    return last_error;
}

/* The virtual GPUs recognise a runtime by this text. */
const char *cudaGetErrorString(int error)
{
    return error == ERROR_INVALID_PITCH ? "invalid pitch argument" : "some error";
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     uint64_t flags, int *status)
{
    return WITH_DRIVER(driver.entry_point(name, function, version, flags, status));
}

int cudaGetDeviceCount(int *count)
{
    return WITH_DRIVER(driver.device_count(count));
}

static int device_get_current(int *device)
{
    int count;

    if (driver.context_device(device))
        *device = 0;
    return driver.device_count(&count);
}

int cudaGetDevice(int *device)
{
    return WITH_DRIVER(device_get_current(device));
}

int cudaSetDevice(int device)
{
    return WITH_DRIVER(device_enter(device));
}

static int device_describe(struct cuda_properties *properties, int device)
{
    memset(properties, 0, offsetof(struct cuda_properties, rest));
    driver.device_name(properties->name, sizeof(properties->name), device);
    driver.device_memory(&properties->memory, device);
    driver.device_attribute(&properties->bus, VIRTUAL_CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device);
    return driver.device_uuid(&properties->uuid, device);
}

int cudaGetDeviceProperties(struct cuda_properties *properties, int device)
{
    return WITH_DRIVER(device_describe(properties, device));
}

int cudaDeviceGetAttribute(int *value, int attribute, int device)
{
    return WITH_DRIVER(driver.device_attribute(value, attribute, device));
}

int cudaDeviceGetPCIBusId(char *id, int size, int device)
{
    return WITH_DRIVER(driver.device_bus_id(id, size, device));
}

int cudaDeviceGetByPCIBusId(int *device, const char *id)
{
    return WITH_DRIVER(driver.device_by_bus_id(device, id));
}

int cudaDeviceSynchronize(void)
{
    return IN_CONTEXT(driver.context_synchronize());
}

static int current_device(void)
{
    int device = 0;

    driver.context_device(&device);
    return device;
}

int cudaDeviceReset(void)
{
    return WITH_DRIVER(driver.primary_reset(current_device()));
}

int cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
    return WITH_DRIVER(driver.can_access_peer(can, device, peer));
}

static int peer_enable(int peer, unsigned flags)
{
    cu_context context;
    int result = device_get_context(peer, &context);

    return result ? result : driver.peer_enable(context, flags);
}

int cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
    return IN_CONTEXT(peer_enable(peer, flags));
}

/* The driver's double can't take access away. */
int cudaDeviceDisablePeerAccess(int peer)
{
    return IN_CONTEXT(driver.device_get(&peer, peer) ? TEST_CUDA_ERROR_INVALID_DEVICE
                                                     : TEST_CUDA_ERROR_NOT_SUPPORTED);
}

static int peer_copy(cu_address to, int to_device, cu_address from, int from_device, size_t size)
{
    cu_context to_context, from_context;

    if (device_get_context(to_device, &to_context) ||
        device_get_context(from_device, &from_context))
        return TEST_CUDA_ERROR_INVALID_DEVICE;
    return driver.peer_copy(to, to_context, from, from_context, size);
}

int cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device, size_t size)
{
    return IN_CONTEXT(peer_copy((cu_address)to, to_device, (cu_address)from, from_device, size));
}

/* One row. A side's pointer follows its array and the three parts of its position. */
int cudaMemcpy3DPeer(const struct cuda_peer_copy *copy)
{
    return IN_CONTEXT(peer_copy(copy->target[4], copy->target_device, copy->source[4],
                                copy->source_device, copy->extent.width));
}

int cudaMemGetInfo(size_t *unused, size_t *total)
{
    return IN_CONTEXT(driver.mem_info(unused, total));
}

int cudaMalloc(void **memory, size_t size)
{
    return IN_CONTEXT(driver.mem_alloc((cu_address *)memory, size));
}

int cudaMallocManaged(void **memory, size_t size, unsigned flags)
{
    return IN_CONTEXT(driver.managed_alloc((cu_address *)memory, size, flags));
}

static int rows_allocate(void **memory, size_t *pitch, size_t width, size_t rows)
{
    *pitch = (width + PITCH_UNIT - 1) / PITCH_UNIT * PITCH_UNIT;
    return IN_CONTEXT(driver.mem_alloc((cu_address *)memory, *pitch * rows));
}

int cudaMallocPitch(void **memory, size_t *pitch, size_t width, size_t height)
{
    return rows_allocate(memory, pitch, width, height);
}

int cudaMalloc3D(struct cuda_pitched_pointer *memory, struct cu_extent extent)
{
    return rows_allocate(&memory->address, &memory->pitch, extent.width,
                         extent.height * extent.depth);
}

int cudaFree(void *memory)
{
    return IN_CONTEXT(driver.mem_free((cu_address)memory));
}

int cudaMalloc3DArray(cu_array *array, const struct cuda_channel_format *format,
                      struct cu_extent extent, unsigned flags)
{
    (void)format;
    return IN_CONTEXT(driver.array_create(array, &(struct cu_array_3d){extent, .flags = flags}));
}

int cudaFreeArray(cu_array array)
{
    return IN_CONTEXT(driver.array_destroy(array));
}

int cudaMallocAsync(void **memory, size_t size, cu_stream stream)
{
    return IN_CONTEXT(driver.pool_alloc((cu_address *)memory, size, stream));
}

int cudaMallocFromPoolAsync(void **memory, size_t size, cu_pool pool, cu_stream stream)
{
    return IN_CONTEXT(driver.from_pool((cu_address *)memory, size, pool, stream));
}

int cudaFreeAsync(void *memory, cu_stream stream)
{
    return IN_CONTEXT(driver.pool_free((cu_address)memory, stream));
}

int cudaPointerGetAttributes(struct cuda_pointer_attributes *attributes, const void *memory)
{
    int wanted[] = {TUTTI_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                    TUTTI_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *values[] = {&attributes->type, &attributes->device};

    return WITH_DRIVER(driver.pointer_attributes(2, wanted, values, (cu_address)memory));
}

static int copy_now(cu_address to, cu_address from, size_t size)
{
    int result = driver.copy_async(to, from, size, NULL);

    return result ? result : driver.stream_synchronize(NULL);
}

int cudaMemcpy(void *to, const void *from, size_t size, int kind)
{
    (void)kind;
    return IN_CONTEXT(copy_now((cu_address)to, (cu_address)from, size));
}

/* The program's own variable stands for the one on the GPU. */
int cudaMemcpyToSymbol(const void *symbol, const void *from, size_t size, size_t offset, int kind)
{
    (void)kind;
    memcpy((char *)symbol + offset, from, size);
    return note(enter());
}

/* Only the device is looked at. */
#if RUNTIME_MAJOR == 12
int cudaMemAdvise(const void *memory, size_t size, int advice, int device)
{
#else
int cudaMemAdvise(const void *memory, size_t size, int advice, struct cu_location location)
{
    int device = location.id;
#endif
    (void)memory, (void)size, (void)advice;
    return IN_CONTEXT(driver.device_get(&device, device));
}

int cudaStreamCreateWithFlags(cu_stream *stream, unsigned flags)
{
    return IN_CONTEXT(driver.stream_create(stream, flags));
}

int cudaStreamDestroy(cu_stream stream)
{
    return IN_CONTEXT(driver.stream_destroy(stream));
}

int cudaStreamGetDevice(cu_stream stream, int *device)
{
    return IN_CONTEXT(driver.stream_device(stream, device));
}

int cudaStreamBeginCapture(cu_stream stream, int mode)
{
    return IN_CONTEXT(driver.capture_begin(stream, mode));
}

int cudaGraphLaunch(cu_graph_exec graph, cu_stream stream)
{
    return IN_CONTEXT(driver.graph_launch(graph, stream));
}
