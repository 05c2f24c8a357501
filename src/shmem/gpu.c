#include "shmem/gpu.h"

#include "cuda/memory.h"
#include "cuda/program_device.h"

static struct tutti_rma_gpu *const gpu = &tutti_shmem_job.rma.gpu;
static cu_address directory; /* the GPU's copy of the job's */

int shmem_gpu_chosen(void)
{
    return tutti_driver_in_use(true) ? tutti_device_current() : -1;
}

int shmem_gpu_count(void)
{
    tutti_error ignored;

    return tutti_driver_start(&ignored) ? 0 : tutti_program_device_count();
}

static struct tutti_gpu_scope own_scope_begin(void)
{
    return tutti_gpu_scope_begin(gpu, TUTTI_FROM_HOST);
}

void shmem_gpu_scope_end(const char *call, const struct tutti_gpu_scope *scope, cu_result result,
                         bool finish)
{
    tutti_error err;

    shmem_check_rma(call, tutti_gpu_scope_end(scope, result, finish, &err), &err);
}

void *shmem_gpu_mirror_of(const void *part)
{
    const size_t offset = (const char *)part - (const char *)&tutti_shmem_job.directory;

    return (void *)(uintptr_t)(directory + offset);
}

void shmem_gpu_mirror(const char *call, const void *part, size_t bytes)
{
    const struct tutti_gpu_scope scope = own_scope_begin();
    const cu_result result = tutti_cu.copy_async((uintptr_t)shmem_gpu_mirror_of(part),
                                                 (uintptr_t)part, bytes, scope.queue.stream);

    shmem_gpu_scope_end(call, &scope, result, true);
}

const char *shmem_gpu_publish(const struct tutti_shmem_module *module,
                              const struct tutti_shmem_view *view)
{
    static tutti_error err;
    const struct tutti_gpu_scope scope = own_scope_begin();
    const char *problem = module->publish(view, scope.queue.stream);

    return tutti_gpu_scope_end(&scope, 0, !problem, &err) ? err.text : problem;
}

void shmem_gpu_open(const char *call, int ordinal, struct tutti_shmem_view *view)
{
    cu_address device_error = 0;
    tutti_error err;

    shmem_check_rma(call, tutti_rma_use_gpu(&tutti_shmem_job.rma, ordinal, &err), &err);

    const struct tutti_gpu_scope scope = own_scope_begin();
    cu_result result = tutti_cu.mem_alloc(&directory, sizeof(tutti_shmem_job.directory));
    if (!result)
        result = tutti_cuda_pin(shmem_device_error(), SHMEM_DEVICE_ERROR_BYTES, &device_error);
    shmem_gpu_scope_end(call, &scope, result, false);
    shmem_gpu_mirror(call, &tutti_shmem_job.directory, sizeof(tutti_shmem_job.directory));

    gpu->alarm = device_error + offsetof(struct tutti_shmem_device_error, alarm);
    view->directory = (void *)(uintptr_t)directory;
    view->device_error = (void *)(uintptr_t)device_error;
    view->on_gpu = true;
}

void shmem_gpu_drain(const char *call)
{
    const struct tutti_gpu_scope scope = own_scope_begin();

    shmem_gpu_scope_end(call, &scope, tutti_cu.context_synchronize(), false);
}

void shmem_gpu_close(void)
{
    const struct tutti_saved_context before = tutti_device_enter(gpu->device);

    tutti_cu.host_unregister(shmem_device_error());
    tutti_cu.mem_free(directory);
    tutti_device_leave(gpu->device, before);
    tutti_rma_gpu_close(gpu);
}

tutti_status shmem_gpu_alloc(size_t size, void **memory, tutti_error *err)
{
    const struct tutti_gpu_scope scope = own_scope_begin();
    cu_address address = 0;

    const cu_result result =
        tutti_program_alloc(&address, tutti_round_up(size, TUTTI_CUDA_LARGE_PAGE));
    *memory = (void *)(uintptr_t)address;
    if (tutti_gpu_scope_end(&scope, result, false, err))
        return tutti_error_prefix(err, "allocate %zu bytes", size);
    return TUTTI_OK;
}

void shmem_gpu_free(void *memory)
{
    const struct tutti_saved_context before = tutti_device_enter(gpu->device);

    tutti_program_free((uintptr_t)memory);
    tutti_device_leave(gpu->device, before);
}

void shmem_gpu_zero(const char *call, void *memory, size_t size)
{
    const struct tutti_gpu_scope scope = own_scope_begin();
    const cu_result result = tutti_cu.fill_async((uintptr_t)memory, 0, size, scope.queue.stream);

    shmem_gpu_scope_end(call, &scope, result, true);
}
