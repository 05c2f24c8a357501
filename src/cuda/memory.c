#include "cuda/memory.h"

#include "cuda/program_device.h"

bool tutti_cuda_knows(const void *address)
{
    unsigned type = 0;
    return !tutti_cu.pointer_attributes(1, (int[]){TUTTI_CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
                                        (void *[]){&type}, (uintptr_t)address) &&
           type;
}

struct tutti_allocation tutti_cuda_allocation(cu_address address)
{
    struct tutti_allocation found = {0};
    unsigned exportable = 0;
    int attributes[] = {
        TUTTI_CU_POINTER_ATTRIBUTE_BUFFER_ID,
        TUTTI_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        TUTTI_CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        TUTTI_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        TUTTI_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
    };
    void *values[] = {&found.id, &found.base, &found.size, &found.device, &exportable};
    if (tutti_cu.pointer_attributes(sizeof(values) / sizeof(*values), attributes, values, address))
        return (struct tutti_allocation){0};

    found.exportable = exportable;
    return found;
}

/* The context stays current and retained, as after a first call to the CUDA runtime. */
static cu_result ensure_context(int device)
{
    cu_context context = NULL;
    cu_result result = tutti_cu.context_get(&context);
    if (result || context)
        return result;
    result = tutti_cu.primary_retain(&context, device);
    return result ? result : tutti_cu.context_set(context);
}

tutti_status tutti_cuda_alloc(size_t size, void **memory, tutti_error *err)
{
    size_t padding =
        size > TUTTI_CUDA_LARGE_PAGE && size < SIZE_MAX / 2 ? -size % TUTTI_CUDA_LARGE_PAGE : 0;
    cu_address address = 0;
    cu_result result = ensure_context(0);

    if (!result)
        result = tutti_program_alloc(&address, size + padding);
    if (result) {
        tutti_cu_fail(result, "on the GPU", err);
        return tutti_error_prefix(err, "allocate %zu bytes", size);
    }

    *memory = (void *)(uintptr_t)address;
    return TUTTI_OK;
}

tutti_status tutti_cuda_free(void *memory, tutti_error *err)
{
    cu_result result = ensure_context(tutti_cuda_allocation((uintptr_t)memory).device);
    return tutti_cu_check(result ? result : tutti_program_free((uintptr_t)memory),
                          "free device memory", err);
}

cu_result tutti_cuda_pin(void *memory, size_t bytes, cu_address *address)
{
    cu_result result = tutti_cu.host_register(memory, bytes, TUTTI_CU_MEMHOSTREGISTER_DEVICEMAP);
    return result ? result : tutti_cu.host_address(address, memory, 0);
}
