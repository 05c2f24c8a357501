#include "mem/probe.h"

#include "cuda/vmm.h"

#include <string.h>

static const char contents[] = "Tutti's scratch memory";

static tutti_status probe_copy(const struct tutti_mem_probe *probe, cu_address to, cu_address from,
                               tutti_error *err)
{
    cu_stream stream = probe->device->spare_streams[0];

    cu_result result = tutti_cu.copy_async(to, from, sizeof(contents), stream);
    if (!result)
        result = tutti_cu.stream_synchronize(stream);
    return tutti_cu_check(result, "copy scratch memory", err);
}

static tutti_status probe_export(struct tutti_mem_probe *probe, tutti_error *err)
{
    const cu_result result =
        tutti_vmm_alloc(&tutti_cu, probe->device->ordinal, TUTTI_VMM_GRANULE, &probe->scratch);

    if (tutti_cu_check(result, "allocate shareable memory", err) ||
        probe_copy(probe, probe->scratch, (uintptr_t)contents, err))
        return TUTTI_E_CUDA;
    return tutti_mem_export(&probe->export, TUTTI_MEM_DEVICE, (void *)(uintptr_t)probe->scratch,
                            sizeof(contents), err);
}

tutti_status tutti_mem_probe_offer(struct tutti_mem_probe *probe, const struct tutti_device *device,
                                   tutti_error *err)
{
    const struct tutti_saved_context before = tutti_device_enter(device);

    probe->device = device;
    const tutti_status status = probe_export(probe, err);
    tutti_device_leave(device, before);
    return status;
}

static tutti_status probe_compare(const struct tutti_mem_probe *probe, tutti_error *err)
{
    char found[sizeof(contents)] = "";

    if (probe_copy(probe, (uintptr_t)found, (uintptr_t)probe->import.address, err))
        return TUTTI_E_CUDA;
    if (memcmp(found, contents, sizeof(contents)) != 0)
        return tutti_fail(err, TUTTI_E_CUDA, 0,
                          "device memory loses its contents when it is shared");
    return TUTTI_OK;
}

tutti_status tutti_mem_probe_check(struct tutti_mem_probe *probe,
                                   const struct tutti_mem_handle *handle, tutti_error *err)
{
    const struct tutti_saved_context before = tutti_device_enter(probe->device);

    tutti_status status = tutti_mem_import(&probe->import, handle, err);
    if (!status)
        status = probe_compare(probe, err);
    if (status != TUTTI_IN_PROGRESS)
        tutti_mem_import_close(&probe->import);
    tutti_device_leave(probe->device, before);
    return status;
}

void tutti_mem_probe_close(struct tutti_mem_probe *probe)
{
    if (!probe->device)
        return;

    const struct tutti_saved_context before = tutti_device_enter(probe->device);
    tutti_mem_import_close(&probe->import);
    tutti_mem_export_close(&probe->export);
    if (probe->scratch)
        tutti_vmm_unmap(&tutti_cu, probe->scratch, TUTTI_VMM_GRANULE);
    tutti_device_leave(probe->device, before);
    *probe = (struct tutti_mem_probe){0};
}
