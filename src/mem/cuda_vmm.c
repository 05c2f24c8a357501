#include "mem/cuda_vmm.h"

#include "cuda/device.h"

tutti_status tutti_vmm_export(void *buffer, int *file, tutti_error *err)
{
    cu_physical physical;

    cu_result result = tutti_cu.physical_retain(&physical, buffer);
    if (!result) {
        result = tutti_cu.physical_export(file, physical,
                                          TUTTI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        tutti_cu.physical_release(physical);
    }
    return tutti_cu_check(result,
                          "export the buffer, which must come from cuMemCreate with "
                          "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR",
                          err);
}

static cu_result map_physical(cu_physical physical, size_t size, cu_address *base)
{
    const cu_mem_access access = {.location_kind = TUTTI_CU_MEM_LOCATION_TYPE_DEVICE,
                                  .device = tutti_device_current(),
                                  .flags = TUTTI_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

    cu_result result = tutti_cu.address_reserve(base, size, 0, 0, 0);
    if (result)
        return result;

    result = tutti_cu.mem_map(*base, size, 0, physical, 0);
    if (result) {
        tutti_cu.address_free(*base, size);
        return result;
    }

    result = tutti_cu.mem_set_access(*base, size, &access, 1);
    if (result)
        tutti_vmm_unmap(*base, size);
    return result;
}

tutti_status tutti_vmm_import(int file, size_t size, cu_address *base, tutti_error *err)
{
    cu_physical physical;

    cu_result result = tutti_cu.physical_import(&physical, (void *)(intptr_t)file,
                                                TUTTI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (!result) {
        result = map_physical(physical, size, base);
        tutti_cu.physical_release(physical); /* the mapping keeps the memory */
    }
    return tutti_cu_check(result, "map a peer's buffer", err);
}

void tutti_vmm_unmap(cu_address base, size_t size)
{
    tutti_cu.mem_unmap(base, size);
    tutti_cu.address_free(base, size);
}
