/* The CUDA driver, opened at run time, so that one binary serves machines with and without it.
 * The types and values here are the driver's binary interface; tests/ checks them against the
 * toolkit's header where there is one. */
#ifndef TUTTI_CUDA_DRIVER_H
#define TUTTI_CUDA_DRIVER_H

#include "base/error.h"
#include "base/virtual_gpus.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int cu_result;
typedef unsigned long long cu_address;
typedef unsigned long long cu_physical; /* memory of cuMemCreate(), apart from any address */
typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUgraph_st *cu_graph;
typedef struct CUuserObject_st *cu_object;
typedef struct CUmod_st *cu_module;
typedef struct CUlib_st *cu_library;
typedef struct CUfunc_st *cu_function;

/* It names a different stream in each thread. */
#define TUTTI_CU_STREAM_PER_THREAD ((cu_stream)2)

typedef struct {
    unsigned char bytes[16];
} cu_uuid;

typedef struct {
    int kind, handle_kinds;
    int location_kind, device;
    uint64_t reserved[2];
} cu_physical_properties;

typedef struct {
    int kind, device;
} cu_location;

typedef struct {
    int location_kind, device;
    int flags;
} cu_mem_access;

enum {
    TUTTI_CU_MOST_MEM_OPS = 255 /* in a batch */
};

/* One wait or write of a batch. */
typedef struct {
    unsigned operation;
    cu_address address;
    uint64_t value;
    unsigned flags; /* 0 waits for "at least", and writes after a memory barrier */
    uint64_t reserved[2];
} cu_mem_op;

typedef struct {
    size_t x, y;
    int kind;
    const void *host;
    cu_address address;
    void *array;
    size_t pitch;
} cu_rows;

typedef struct {
    cu_rows from, to;
    size_t width, height; /* in bytes and in rows */
} cu_copy_rows;

typedef struct {
    int id;
    uint64_t value[8]; /* a union, whose ints are at its start */
} cu_launch_attribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    cu_stream stream;
    cu_launch_attribute *attributes;
    unsigned attribute_count;
} cu_launch_config;

/* X(name, value) */
#define TUTTI_CU_CONSTANTS(X)                                   \
    X(CUDA_ERROR_INVALID_VALUE, 1)                              \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                              \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                            \
    X(CUDA_ERROR_NO_DEVICE, 100)                                \
    X(CUDA_ERROR_NOT_READY, 600)                                \
    X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)              \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)             \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)         \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)         \
    X(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, 122)   \
    X(CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 133)                     \
    X(CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, 2)              \
    X(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, 3)       \
    X(CU_FUNC_ATTRIBUTE_PTX_VERSION, 5)                         \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                      \
    X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                        \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                   \
    X(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)      \
    X(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, 14)            \
    X(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, 18)                    \
    X(CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, 19)               \
    X(CU_MEMORYTYPE_HOST, 1)                                    \
    X(CU_MEMORYTYPE_DEVICE, 2)                                  \
    X(CU_MEMORYTYPE_UNIFIED, 4)                                 \
    X(CU_MEMHOSTREGISTER_PORTABLE, 1)                           \
    X(CU_MEMHOSTREGISTER_DEVICEMAP, 2)                          \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                         \
    X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)              \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                           \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                    \
    X(CU_STREAM_NON_BLOCKING, 1)                                \
    X(CU_EVENT_DISABLE_TIMING, 2)                               \
    X(CU_EVENT_RECORD_EXTERNAL, 1)                              \
    X(CU_EVENT_WAIT_EXTERNAL, 1)                                \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                        \
    X(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, 1)                     \
    X(CU_STREAM_MEM_OP_WAIT_VALUE_32, 1)                        \
    X(CU_STREAM_MEM_OP_WRITE_VALUE_32, 2)                       \
    X(CU_STREAM_MEM_OP_WAIT_VALUE_64, 4)                        \
    X(CU_STREAM_MEM_OP_WRITE_VALUE_64, 5)

enum {
#define X(name, value) TUTTI_##name = (value),
    TUTTI_CU_CONSTANTS(X)
#undef X
};

/* X(member, symbol, parameters). Each returns a cu_result, and 0 is success. All are in drivers
 * from CUDA 11.7 on. */
#define TUTTI_CU_CALLS(X)                                                                         \
    X(init, cuInit, (unsigned flags))                                                             \
    X(error_string, cuGetErrorString, (cu_result result, const char **text))                      \
    X(driver_version, cuDriverGetVersion, (int *version))                                         \
    X(device_count, cuDeviceGetCount, (int *count))                                               \
    X(device_name, cuDeviceGetName, (char *name, int size, int device))                           \
    X(device_memory, cuDeviceTotalMem_v2, (size_t * bytes, int device))                           \
    X(device_uuid, cuDeviceGetUuid_v2, (cu_uuid * uuid, int device))                              \
    X(device_bus_id, cuDeviceGetPCIBusId, (char *id, int size, int device))                       \
    X(device_attribute, cuDeviceGetAttribute, (int *value, int attribute, int device))            \
    X(link_attribute, cuDeviceGetP2PAttribute, (int *value, int attribute, int from, int to))     \
    X(primary_retain, cuDevicePrimaryCtxRetain, (cu_context * context, int device))               \
    X(primary_release, cuDevicePrimaryCtxRelease_v2, (int device))                                \
    X(context_get, cuCtxGetCurrent, (cu_context * context))                                       \
    X(context_set, cuCtxSetCurrent, (cu_context context))                                         \
    X(context_device, cuCtxGetDevice, (int *device))                                              \
    X(context_synchronize, cuCtxSynchronize, (void))                                              \
    X(peer_enable, cuCtxEnablePeerAccess, (cu_context peer, unsigned flags))                      \
    X(mem_alloc, cuMemAlloc_v2, (cu_address * address, size_t size))                              \
    X(mem_free, cuMemFree_v2, (cu_address address))                                               \
    X(mem_info, cuMemGetInfo_v2, (size_t * unused, size_t * total))                               \
    X(copy_async, cuMemcpyAsync, (cu_address to, cu_address from, size_t size, cu_stream stream)) \
    X(copy_rows_async, cuMemcpy2DAsync_v2, (const cu_copy_rows *copy, cu_stream stream))          \
    X(fill_async, cuMemsetD8Async,                                                                \
      (cu_address to, unsigned char value, size_t size, cu_stream stream))                        \
    X(host_register, cuMemHostRegister_v2, (void *memory, size_t size, unsigned flags))           \
    X(host_unregister, cuMemHostUnregister, (void *memory))                                       \
    X(host_address, cuMemHostGetDevicePointer_v2,                                                 \
      (cu_address * address, void *memory, unsigned flags))                                       \
    X(pointer_attributes, cuPointerGetAttributes,                                                 \
      (unsigned count, int *attributes, void **values, cu_address address))                       \
    X(physical_create, cuMemCreate,                                                               \
      (cu_physical * physical, size_t size, const cu_physical_properties *properties,             \
       unsigned long long flags))                                                                 \
    X(physical_retain, cuMemRetainAllocationHandle, (cu_physical * physical, void *address))      \
    X(physical_export, cuMemExportToShareableHandle,                                              \
      (void *file, cu_physical physical, int kind, unsigned long long flags))                     \
    X(physical_import, cuMemImportFromShareableHandle,                                            \
      (cu_physical * physical, void *file, int kind))                                             \
    X(physical_release, cuMemRelease, (cu_physical physical))                                     \
    X(address_reserve, cuMemAddressReserve,                                                       \
      (cu_address * address, size_t size, size_t alignment, cu_address hint,                      \
       unsigned long long flags))                                                                 \
    X(address_free, cuMemAddressFree, (cu_address address, size_t size))                          \
    X(mem_map, cuMemMap,                                                                          \
      (cu_address address, size_t size, size_t offset, cu_physical physical,                      \
       unsigned long long flags))                                                                 \
    X(mem_unmap, cuMemUnmap, (cu_address address, size_t size))                                   \
    X(mem_set_access, cuMemSetAccess,                                                             \
      (cu_address address, size_t size, const cu_mem_access *access, size_t count))               \
    X(mem_get_access, cuMemGetAccess,                                                             \
      (unsigned long long *flags, const cu_location *location, cu_address address))               \
    X(stream_create, cuStreamCreate, (cu_stream * stream, unsigned flags))                        \
    X(priority_stream_create, cuStreamCreateWithPriority,                                         \
      (cu_stream * stream, unsigned flags, int priority))                                         \
    X(stream_destroy, cuStreamDestroy_v2, (cu_stream stream))                                     \
    X(stream_query, cuStreamQuery, (cu_stream stream))                                            \
    X(stream_synchronize, cuStreamSynchronize, (cu_stream stream))                                \
    X(capture_info, cuStreamGetCaptureInfo_v2,                                                    \
      (cu_stream stream, int *status, uint64_t *id, cu_graph *graph, const void **nodes,          \
       size_t *count))                                                                            \
    X(capture_mode, cuThreadExchangeStreamCaptureMode, (int *mode))                               \
    X(object_create, cuUserObjectCreate,                                                          \
      (cu_object * object, void *data, void (*destroy)(void *), unsigned references,              \
       unsigned flags))                                                                           \
    X(object_release, cuUserObjectRelease, (cu_object object, unsigned references))               \
    X(graph_retain, cuGraphRetainUserObject,                                                      \
      (cu_graph graph, cu_object object, unsigned references, unsigned flags))                    \
    X(stream_wait_event, cuStreamWaitEvent, (cu_stream stream, cu_event event, unsigned flags))   \
    X(stream_mem_ops, cuStreamBatchMemOp_v2,                                                      \
      (cu_stream stream, unsigned count, cu_mem_op *ops, unsigned flags))                         \
    X(event_create, cuEventCreate, (cu_event * event, unsigned flags))                            \
    X(event_destroy, cuEventDestroy_v2, (cu_event event))                                         \
    X(event_record, cuEventRecord, (cu_event event, cu_stream stream))                            \
    X(event_record_with, cuEventRecordWithFlags,                                                  \
      (cu_event event, cu_stream stream, unsigned flags))                                         \
    X(event_query, cuEventQuery, (cu_event event))                                                \
    X(module_load, cuModuleLoadData, (cu_module * module, const void *image))                     \
    X(module_unload, cuModuleUnload, (cu_module module))                                          \
    X(module_function, cuModuleGetFunction,                                                       \
      (cu_function * function, cu_module module, const char *name))                               \
    X(module_global, cuModuleGetGlobal_v2,                                                        \
      (cu_address * address, size_t * bytes, cu_module module, const char *name))                 \
    X(function_attribute, cuFuncGetAttribute, (int *value, int attribute, cu_function function))  \
    X(launch, cuLaunchKernel,                                                                     \
      (cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
       unsigned block_y, unsigned block_z, unsigned shared_bytes, cu_stream stream,               \
       void **arguments, void **extra))

/* The calls that an older driver lacks. They are NULL there. */
#define TUTTI_CU_NEWER_CALLS(X)                                                     \
    X(library_global, cuLibraryGetGlobal,                                           \
      (cu_address * address, size_t * bytes, cu_library library, const char *name)) \
    X(launch_with, cuLaunchKernelEx,                                                \
      (const cu_launch_config *config, cu_function function, void **arguments, void **extra))

struct tutti_driver {
#define X(member, symbol, parameters) cu_result(*member) parameters;
    TUTTI_CU_CALLS(X)
    TUTTI_CU_NEWER_CALLS(X)
#undef X
};

/* Filled once one of the two calls below has succeeded, and constant from then on. */
extern struct tutti_driver tutti_cu;

/* Set with it if the virtual GPUs are loaded, and tutti_cu goes past them. Otherwise NULL. */
extern const struct tutti_virtual_gpus *tutti_virtual_gpus;

/* Has tutti_cu show virtual GPUs, as any program sees them. The libraries want the physical ones,
 * so this is for the command, before it uses the driver. */
void tutti_driver_see_virtual_gpus(void);

/* Looks up a function of the driver that tutti_cu does not have, in the same way. */
void *tutti_driver_find(void *library, const char *symbol);

/* Whether this process has itself loaded and initialised the driver. Never loads it, and is cheap
 * enough to ask on every operation. With `thorough` it also looks on a machine that has no NVIDIA
 * device file. */
bool tutti_driver_in_use(bool thorough);

/* Loads and initialises the driver. The NCCL library never does. */
tutti_status tutti_driver_start(tutti_error *err);

/* Turns a driver call's result into a status: "`doing`: the driver's words". */
tutti_status tutti_cu_fail(cu_result result, const char *doing, tutti_error *err);

static inline tutti_status tutti_cu_check(cu_result result, const char *doing, tutti_error *err)
{
    return result ? tutti_cu_fail(result, doing, err) : TUTTI_OK;
}

#endif
