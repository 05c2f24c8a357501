/* What a PE holds of its GPU, and the heap's memory there. */
#include "shmem/gpu.h"

#include "cuda/memory.h"
#include "cuda/program_device.h"
#include "rma/helper.h"

#include <stdlib.h>

enum {
    ANSWER_OFFSET = SHMEM_DEVICE_ERROR_BYTES / 2, /* in the device error record's pages */
};

static struct {
    struct tutti_device *device;
    cu_stream stream;
    cu_module module;
    cu_function service;
    cu_address directory, device_error;
    int sharers;
    struct tutti_rma_helper helper;
} gpu;

int shmem_gpu_chosen(void)
{
    return tutti_driver_in_use(true) ? tutti_device_current() : -1;
}

int shmem_gpu_count(void)
{
    tutti_error ignored;
    return tutti_driver_start(&ignored) ? 0 : tutti_program_device_count();
}

int shmem_gpu_sharers(void)
{
    return gpu.sharers;
}

struct shmem_gpu_scope shmem_gpu_scope_begin(struct tutti_shmem_caller here)
{
    const bool from_host = here.stream == TUTTI_SHMEM_FROM_HOST;
    const struct tutti_access_queue outlet = {from_host ? gpu.stream : here.stream, gpu.service,
                                              gpu.device_error + ANSWER_OFFSET};
    return (struct shmem_gpu_scope){here.call, outlet, from_host, tutti_device_enter(gpu.device)};
}

static struct shmem_gpu_scope own_scope_begin(const char *call)
{
    return shmem_gpu_scope_begin(shmem_from_host(call));
}

/* For the functions that return their failure. */
static tutti_status gpu_heap_leave(const struct shmem_gpu_scope *scope, cu_result result,
                                   bool finish, tutti_error *err)
{
    if (!result && finish)
        result = tutti_cu.stream_synchronize(scope->outlet.stream);
    tutti_device_leave(gpu.device, scope->before);
    return tutti_cu_check(result, "on the GPU", err);
}

void shmem_gpu_scope_end(const struct shmem_gpu_scope *scope, cu_result result, bool finish)
{
    tutti_error err;
    if (gpu_heap_leave(scope, result, finish, &err)) {
        shmem_check_device_error();
        shmem_fail_with_team(scope->call, NVSHMEM_TEAM_WORLD, &err);
    }
}

static cu_address mirror_of(const void *part)
{
    return gpu.directory + ((const char *)part - (const char *)&tutti_shmem_job.directory);
}

void shmem_gpu_mirror(const char *call, const void *part, size_t bytes)
{
    struct shmem_gpu_scope scope = own_scope_begin(call);
    shmem_gpu_scope_end(
        &scope, tutti_cu.copy_async(mirror_of(part), (uintptr_t)part, bytes, gpu.stream), true);
}

const char *shmem_gpu_publish(const struct tutti_shmem_module *module,
                              const struct tutti_shmem_view *view)
{
    static tutti_error err;
    struct shmem_gpu_scope scope = own_scope_begin("");
    const char *problem = module->publish(view, gpu.stream);
    return gpu_heap_leave(&scope, 0, !problem, &err) ? err.text : problem;
}

cu_result shmem_gpu_scope_request(const struct shmem_gpu_scope *scope,
                                  struct tutti_access_request request, size_t items)
{
    request.alarm =
        (void *)(uintptr_t)(gpu.device_error + offsetof(struct tutti_shmem_device_error, alarm));
    if (request.kind == TUTTI_ACCESS_REDUCE) {
        request.reduction.source = (void *)(uintptr_t)mirror_of(request.reduction.source);
        request.reduction.dest = (void *)(uintptr_t)mirror_of(request.reduction.dest);
    }
    return tutti_access_launch(&scope->outlet, request, items);
}

uint64_t shmem_gpu_answer(void)
{
    return tutti_shmem_bits((char *)shmem_device_error() + ANSWER_OFFSET, sizeof(uint64_t));
}

/* Loading waits for the GPU, so it is all done before any stream can be blocked. */
static cu_result gpu_heap_acquire(void)
{
    cu_result result = tutti_cu.stream_create(&gpu.stream, TUTTI_CU_STREAM_NON_BLOCKING);
    if (!result)
        result = tutti_access_load(&gpu.module, &gpu.service);
    if (!result)
        result = tutti_cu.mem_alloc(&gpu.directory, sizeof(struct tutti_shmem_directory));
    return result
               ? result
               : tutti_cuda_pin(shmem_device_error(), SHMEM_DEVICE_ERROR_BYTES, &gpu.device_error);
}

/* Without MPS, each has the whole GPU in its turn. */
static int count_sharers(const char *call)
{
    const bool together = tutti_device_is_under_mps(gpu.device->ordinal);
    const cu_uuid *own = &gpu.device->uuid;
    cu_uuid *all = shmem_gather(call, NVSHMEM_TEAM_WORLD, own, sizeof(*own));
    int count = 0;
    for (int pe = 0; pe < tutti_shmem_job.view.pes; pe++)
        count += !memcmp(&all[pe], own, sizeof(*own));
    free(all);
    return together ? count : 1;
}

void shmem_gpu_open(const char *call, int ordinal, struct tutti_shmem_view *view)
{
    tutti_error err;
    tutti_shmem_check(call, tutti_device_open(ordinal, &gpu.device, &err), &err);
    if (tutti_shmem_job.spans_hosts)
        tutti_shmem_check(call, tutti_rma_helper_start(&gpu.helper, &gpu.device->uuid, &err), &err);
    struct shmem_gpu_scope scope = own_scope_begin(call);
    shmem_gpu_scope_end(&scope, gpu_heap_acquire(), false);
    shmem_gpu_mirror(call, &tutti_shmem_job.directory, sizeof(tutti_shmem_job.directory));
    gpu.sharers = count_sharers(call);
    view->directory = (void *)(uintptr_t)gpu.directory;
    view->device_error = (void *)(uintptr_t)gpu.device_error;
    view->on_gpu = true;
}

void shmem_gpu_drain(const char *call)
{
    struct shmem_gpu_scope scope = own_scope_begin(call);
    shmem_gpu_scope_end(&scope, tutti_cu.context_synchronize(), false);
}

void shmem_gpu_close(void)
{
    struct tutti_saved_context before = tutti_device_enter(gpu.device);
    tutti_cu.host_unregister(shmem_device_error());
    tutti_cu.mem_free(gpu.directory);
    tutti_cu.module_unload(gpu.module);
    tutti_cu.stream_destroy(gpu.stream);
    tutti_device_leave(gpu.device, before);
    tutti_device_close(gpu.device);
    memset(&gpu, 0, sizeof(gpu));
}

static tutti_status gpu_heap_allocate(size_t size, void **memory,
                                      struct shmem_mem_handle *mem_handle, tutti_error *err)
{
    _Static_assert(sizeof(mem_handle->handle) == sizeof(cu_ipc_handle), "a handle fits");
    struct shmem_gpu_scope scope = own_scope_begin("");
    cu_address address = 0;
    cu_ipc_handle handle = {{0}};
    cu_result result = tutti_program_alloc(&address, tutti_round_up(size, TUTTI_CUDA_LARGE_PAGE));
    if (!result && tutti_shmem_job.view.pes > 1)
        result = tutti_cu.ipc_export(&handle, address);
    *memory = (void *)(uintptr_t)address;
    memcpy(mem_handle->handle, &handle, sizeof(handle));
    return gpu_heap_leave(&scope, result, false, err)
               ? tutti_error_prefix(err, "allocate %zu bytes", size)
               : TUTTI_OK;
}

static void gpu_heap_release(void *memory)
{
    struct tutti_saved_context before = tutti_device_enter(gpu.device);
    tutti_program_free((uintptr_t)memory);
    tutti_device_leave(gpu.device, before);
}

static tutti_status gpu_heap_map(int pe, const struct shmem_mem_handle *mem_handle, size_t end,
                                 char **mapping, tutti_error *err)
{
    struct shmem_gpu_scope scope = own_scope_begin("");
    cu_address address = 0;
    cu_ipc_handle handle;
    (void)pe;
    (void)end;
    memcpy(&handle, mem_handle->handle, sizeof(handle));
    cu_result result =
        tutti_cu.ipc_open(&address, handle, TUTTI_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    *mapping = (char *)(uintptr_t)address;
    return gpu_heap_leave(&scope, result, false, err);
}

static void gpu_heap_unmap(int pe, char *mapping)
{
    struct tutti_saved_context before = tutti_device_enter(gpu.device);
    (void)pe;
    tutti_cu.ipc_close((uintptr_t)mapping);
    tutti_device_leave(gpu.device, before);
}

static tutti_status gpu_heap_zero(void *memory, size_t size, tutti_error *err)
{
    struct shmem_gpu_scope scope = own_scope_begin("");
    return gpu_heap_leave(&scope, tutti_cu.fill_async((uintptr_t)memory, 0, size, gpu.stream), true,
                          err);
}

static tutti_status gpu_heap_expose(const struct shmem_mem_handle *mem_handle, char **base,
                                    tutti_error *err)
{
    cu_ipc_handle handle;
    memcpy(&handle, mem_handle->handle, sizeof(handle));
    tutti_status status = tutti_rma_helper_map(&gpu.helper, &handle, base, err);
    if (!status)
        *base += mem_handle->offset;
    return status;
}

static tutti_status gpu_heap_serve(const struct shmem_rma_request *request, char *at, char *data,
                                   tutti_error *err)
{
    const bool gets = request->verb == SHMEM_GET;
    if (request->verb == SHMEM_UPDATE)
        return tutti_rma_helper_atomic(&gpu.helper, at,
                                       &(struct tutti_atomic){request->op, request->size,
                                                              request->value, request->expected,
                                                              true},
                                       (uint64_t *)(void *)data, err);
    const struct tutti_copy_shape shape = shmem_rma_request_shape(request, request->stride, gets);
    return tutti_rma_helper_copy(&gpu.helper, at, data, !gets, &shape, err);
}

void shmem_gpu_stop_helper(void)
{
    tutti_rma_helper_stop(&gpu.helper);
}

const struct shmem_heap_ops shmem_gpu_heap_ops = {
    &shmem_gpu_path, gpu_heap_allocate, gpu_heap_release, gpu_heap_map,
    gpu_heap_unmap,  gpu_heap_zero,     gpu_heap_expose,  gpu_heap_serve};
