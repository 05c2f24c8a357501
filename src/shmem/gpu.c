#include "shmem/gpu.h"

#include "cuda/memory.h"
#include "cuda/program_device.h"
#include "cuda/vmm.h"
#include "runtime/timing.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct tutti_rma_gpu *const gpu = &tutti_shmem_job.rma.gpu;
static cu_address directory; /* the GPU's copy of the job's */

/* The driver's own rule, which can't be asked before it has started. */
static bool mps_is_running(void)
{
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/control", folder ? folder : "/tmp/nvidia-mps");
    return !access(path, F_OK);
}

/* The host's calls need a hardware queue that no waiting stream holds up, and by default a process
 * has only eight. The driver reads this as it starts, which may be before nvshmem_init. Under MPS
 * all processes draw on one stock of queues, and a fourth that asks for 32 can't start. */
__attribute__((constructor)) static void gpu_ask_for_all_queues(void)
{
    if (!mps_is_running())
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
}

int shmem_gpu_chosen(void)
{
    return tutti_driver_in_use(true) ? tutti_device_current() : -1;
}

int shmem_gpu_count(void)
{
    tutti_error ignored;

    return tutti_driver_start(&ignored) ? 0 : tutti_program_device_count();
}

void shmem_gpu_check_own_stream(const char *call)
{
    tutti_error err;

    if (atomic_load(&gpu->page->waits_queued))
        shmem_check_rma(call, tutti_rma_gpu_probe(gpu, false, &err), &err);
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
    shmem_gpu_check_own_stream(call);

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

const char *shmem_gpu_publish_at(cu_address address, const struct tutti_shmem_view *view)
{
    static tutti_error err;
    const struct tutti_gpu_scope scope = own_scope_begin();
    const cu_result result =
        tutti_cu.copy_async(address, (uintptr_t)view, sizeof(*view), scope.queue.stream);

    return tutti_gpu_scope_end(&scope, result, true, &err) ? err.text : NULL;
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
    gpu->kernel_waited_at = &shmem_device_error()->waited_at;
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

/* When the heap last gave a segment back. Peers and engines unmap it a little later. */
static int64_t freed_at;

tutti_status shmem_gpu_alloc(size_t size, void **memory, tutti_error *err)
{
    const struct tutti_gpu_scope scope = own_scope_begin();
    cu_address address = 0;
    cu_result result;

    for (;;) {
        result = tutti_vmm_alloc(tutti_program_driver(), tutti_program_device_current(),
                                 tutti_round_up(size, TUTTI_VMM_GRANULE), &address);
        if (result != TUTTI_CUDA_ERROR_OUT_OF_MEMORY || !freed_at ||
            tutti_now() - freed_at >= TUTTI_DELAY(UNMAPPING))
            break;
        tutti_sys_sleep(TUTTI_DELAY(RETRY));
    }

    *memory = (void *)(uintptr_t)address;
    if (tutti_gpu_scope_end(&scope, result, false, err))
        return tutti_error_prefix(err, "allocate %zu bytes", size);
    return TUTTI_OK;
}

void shmem_gpu_free(void *memory)
{
    const struct tutti_saved_context before = tutti_device_enter(gpu->device);
    const struct tutti_allocation allocation = tutti_cuda_allocation((uintptr_t)memory);

    tutti_vmm_unmap(tutti_program_driver(), allocation.base, allocation.size);
    tutti_device_leave(gpu->device, before);
    freed_at = tutti_now();
}

void shmem_gpu_zero(const char *call, void *memory, size_t size)
{
    shmem_gpu_check_own_stream(call);

    const struct tutti_gpu_scope scope = own_scope_begin();
    const cu_result result = tutti_cu.fill_async((uintptr_t)memory, 0, size, scope.queue.stream);

    shmem_gpu_scope_end(call, &scope, result, true);
}
