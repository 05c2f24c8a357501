/* What NVSHMEM needs of the driver beyond tests/double: its kernel, the other kinds of stream wait,
 * and memory that is shared as a descriptor. The double is compiled once more for this, with
 * "base_" in front of the calls that are replaced here. */
#include "double/double.h"

#include "cpu_arithmetic.h"
#include "cuda/access_kernel.h"

#include <sys/mman.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

__typeof__(cuLaunchKernel) base_cuLaunchKernel;
__typeof__(cuModuleGetFunction) base_cuModuleGetFunction;
__typeof__(cuStreamBatchMemOp_v2) base_cuStreamBatchMemOp_v2;
EXPORT cu_result cuMemRetainAllocationHandle(cu_physical *physical, void *address);
EXPORT cu_result cuMemExportToShareableHandle(void *fd, cu_physical physical, int kind,
                                              unsigned long long flags);
EXPORT cu_result cuMemImportFromShareableHandle(cu_physical *physical, void *fd, int kind);
EXPORT int doublePollingKernels(void);

/* ---- The kernel ---- */

struct service {
    struct work work;
    struct tutti_access_request request;
    unsigned threads;
    struct tutti_shmem_scan scan;
};

static char service_function;
static int polling_kernels;

#define REACH(pointer, bytes) \
    ((pointer) = (pointer) ? memory_reach((uintptr_t)(pointer), bytes, "a kernel's access") : NULL)

static char *reach_strided(const char *first, ptrdiff_t stride, size_t count, unsigned size)
{
    const char *lowest = first;
    size_t bytes = tutti_shmem_span(&lowest, stride, count, size);
    return (char *)memory_reach((uintptr_t)lowest, bytes, "a kernel's access") + (first - lowest);
}

static void reach_segment(const struct tutti_shmem_segment **segment,
                          const struct tutti_shmem_team *team, struct tutti_shmem_segment *copy)
{
    *copy = *(const struct tutti_shmem_segment *)memory_reach((uintptr_t)*segment, sizeof(*copy),
                                                              "a kernel's access");
    for (int place = 0; place < team->size; place++)
        REACH(copy->at[tutti_shmem_member(team, place)], copy->size);
    *segment = copy;
}

/* It is the kernel's own code, once the addresses are the CPU's. */
static bool attempt_service(struct work *work)
{
    struct service *service = (struct service *)work;
    struct tutti_access_request r = service->request;
    struct tutti_shmem_segment source, dest;
    bool done = true;
    REACH(r.alarm, sizeof(*r.alarm));
    if (r.kind == TUTTI_ACCESS_STRIDED) {
        r.strided.to =
            reach_strided(r.strided.to, r.strided.to_stride, r.strided.count, r.strided.size);
        r.strided.from =
            reach_strided(r.strided.from, r.strided.from_stride, r.strided.count, r.strided.size);
    } else if (r.kind == TUTTI_ACCESS_ATOMIC) {
        REACH(r.atomic.at, r.atomic.size);
        REACH(r.atomic.result, sizeof(*r.atomic.result));
    } else if (r.kind == TUTTI_ACCESS_WAIT) {
        REACH(r.wait.variables, r.wait.count * r.wait.size);
        REACH(r.wait.values, r.wait.count * r.wait.size);
        REACH(r.wait.status, r.wait.count * sizeof(*r.wait.status));
    } else {
        reach_segment(&r.reduction.source, &r.reduction.team, &source);
        reach_segment(&r.reduction.dest, &r.reduction.team, &dest);
    }
    for (unsigned thread = service->threads; thread--;)
        done &= tutti_access_attempt((struct tutti_shmem_worker){thread, service->threads}, &r,
                                     &service->scan);
    return done || tutti_shmem_load(r.alarm, sizeof(*r.alarm));
}

cu_result cuModuleGetFunction(cu_function *function, cu_module module, const char *name)
{
    if (strcmp(name, TUTTI_ACCESS_KERNEL) != 0)
        return base_cuModuleGetFunction(function, module, name);
    *function = (cu_function)(void *)&service_function;
    return require_context();
}

cu_result cuLaunchKernel(cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                         unsigned block_x, unsigned block_y, unsigned block_z,
                         unsigned shared_bytes, cu_stream stream, void **arguments, void **extra)
{
    if ((void *)function != &service_function)
        return base_cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                   shared_bytes, stream, arguments, extra);
    if (!grid_x || !block_x || block_x > 1024 || grid_y * grid_z * block_y * block_z != 1)
        return TUTTI_CUDA_ERROR_INVALID_VALUE;
    struct service *service = work_create(sizeof(*service), attempt_service);
    service->request = *(struct tutti_access_request *)arguments[0];
    service->threads = grid_x * block_x;
    polling_kernels += service->request.kind == TUTTI_ACCESS_WAIT;
    return stream_submit(stream, &service->work);
}

int doublePollingKernels(void)
{
    return polling_kernels;
}

/* ---- Waits ---- */

enum {
    WAIT_VALUE_32 = 1
};

struct gate {
    struct work work;
    cu_mem_op op;
};

static bool attempt_gate(struct work *work)
{
    const cu_mem_op *op = &((struct gate *)work)->op;
    const unsigned size = op->operation == WAIT_VALUE_32 ? 4 : 8, unused = 64 - 8 * size;
    const uint64_t value = op->value << unused;
    const uint64_t word = tutti_shmem_load(memory_reach(op->address, size, "a stream wait"), size)
                          << unused;
    const bool opens[] = {(int64_t)(word - value) >= 0, word == value, word & value,
                          ~(word | value) >> unused};
    return opens[op->flags];
}

cu_result cuStreamBatchMemOp_v2(cu_stream stream, unsigned count, cu_mem_op *ops, unsigned flags)
{
    cu_result result = 0;
    if (!count || count > 255 || (ops->operation != WAIT_VALUE_32 && !ops->flags))
        return base_cuStreamBatchMemOp_v2(stream, count, ops, flags);
    for (unsigned i = 0; i < count && !result; i++) {
        struct gate *gate = work_create(sizeof(*gate), attempt_gate);
        if (ops[i].flags > 3 || (ops[i].operation != WAIT_VALUE_32 &&
                                 ops[i].operation != TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_64))
            double_abort("stream operation %u with flags %u is not modelled", ops[i].operation,
                         ops[i].flags);
        gate->op = ops[i];
        result = stream_submit(stream, &gate->work);
    }
    return result;
}

/* ---- Memory by descriptor ----
 * It is plain memory. A physical handle is an address, and a descriptor holds an IPC handle. That
 * tests how descriptors travel and what is given back, and says nothing of the real calls. */

static cu_address imported;

cu_result cuMemRetainAllocationHandle(cu_physical *physical, void *address)
{
    if (memory_residence((uintptr_t)address) != ON_DEVICE)
        return TUTTI_CUDA_ERROR_INVALID_VALUE;
    *physical = (uintptr_t)address;
    count_objects(1);
    return 0;
}

cu_result cuMemExportToShareableHandle(void *fd, cu_physical physical, int kind,
                                       unsigned long long flags)
{
    cu_ipc_handle handle;
    cu_result result =
        kind != 1 || flags ? TUTTI_CUDA_ERROR_INVALID_VALUE : cuIpcGetMemHandle(&handle, physical);
    if (result)
        return result;
    *(int *)fd = memfd_create("cuda-double-handle", MFD_CLOEXEC);
    return write(*(int *)fd, &handle, sizeof(handle)) != sizeof(handle);
}

cu_result cuMemImportFromShareableHandle(cu_physical *physical, void *fd, int kind)
{
    cu_ipc_handle handle;
    if (kind != 1 || pread((int)(intptr_t)fd, &handle, sizeof(handle), 0) != sizeof(handle))
        return TUTTI_CUDA_ERROR_INVALID_VALUE;
    cu_result result =
        cuIpcOpenMemHandle_v2(&imported, handle, TUTTI_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    *physical = imported;
    count_objects(!result);
    return result;
}

cu_result cuMemRelease(cu_physical physical)
{
    count_objects(-1);
    return physical ? 0 : TUTTI_CUDA_ERROR_INVALID_VALUE;
}

cu_result cuMemAddressReserve(cu_address *address, size_t size, size_t alignment, cu_address hint,
                              unsigned long long flags)
{
    *address = imported;
    count_objects(1);
    return size % TEST_VMM_GRANULE || alignment || hint || flags;
}

cu_result cuMemAddressFree(cu_address address, size_t size)
{
    count_objects(-1);
    return !address || !size;
}

cu_result cuMemMap(cu_address address, size_t size, size_t offset, cu_physical physical,
                   unsigned long long flags)
{
    memory_reach(address, size, "a mapping");
    return address != physical || offset || flags;
}

cu_result cuMemSetAccess(cu_address address, size_t size, const cu_access *access, size_t count)
{
    memory_reach(address, size, "a mapping");
    return count != 1 || access->location_kind != TEST_CU_MEM_LOCATION_TYPE_DEVICE ||
           access->device != current_device() ||
           access->flags != TEST_CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

cu_result cuMemUnmap(cu_address address, size_t size)
{
    memory_reach(address, size, "a mapping");
    return cuIpcCloseMemHandle(address);
}
