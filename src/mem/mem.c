#include "mem/mem.h"

#include "base/sys.h"
#include "cuda/memory.h"
#include "mem/cuda_ipc.h"
#include "mem/cuda_vmm.h"
#include "mem/host_heap.h"

#include <sys/mman.h>
#include <unistd.h>

static tutti_status export_host(struct tutti_mem_export *export, void *buffer, tutti_error *err)
{
    export->handle.offset = tutti_heap_locate(buffer, export->handle.size);
    if (export->handle.offset == TUTTI_NOT_IN_HEAP)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the buffer is not in the shared host heap");
    export->handle.file = tutti_heap_address();
    return TUTTI_OK;
}

static tutti_status export_ipc(struct tutti_mem_export *export, void *buffer, tutti_error *err)
{
    const cu_address base = tutti_cuda_allocation((uintptr_t)buffer).base;

    export->handle.offset = (uintptr_t)buffer - base;
    return tutti_ipc_export(base, &export->handle.ipc, err);
}

static tutti_status export_vmm(struct tutti_mem_export *export, void *buffer, tutti_error *err)
{
    int file;

    if (tutti_vmm_export(buffer, &file, err))
        return TUTTI_E_CUDA;
    if (tutti_file_offer_open(&export->offer, file, 0, err)) {
        close(file);
        return TUTTI_E_SYSTEM;
    }

    export->handle.file = export->offer.address;
    return TUTTI_OK;
}

tutti_status tutti_mem_export(struct tutti_mem_export *export, tutti_mem_kind kind, void *buffer,
                              size_t size, tutti_error *err)
{
    *export = (struct tutti_mem_export){.handle = {.kind = kind, .size = size}};
    if (kind == TUTTI_MEM_HOST)
        return export_host(export, buffer, err);
    if (kind == TUTTI_MEM_IPC)
        return export_ipc(export, buffer, err);
    return export_vmm(export, buffer, err);
}

void tutti_mem_export_close(struct tutti_mem_export *export)
{
    if (export->handle.kind != TUTTI_MEM_VMM)
        return;

    tutti_file_offer_close(&export->offer);
    close(export->offer.file);
}

static tutti_status import_host(struct tutti_mem_import *import,
                                const struct tutti_mem_handle *handle, int file, tutti_error *err)
{
    const size_t skip = handle->offset % TUTTI_PAGE, bytes = skip + handle->size;
    void *mapping;

    if (tutti_sys_map_uninherited(file, handle->offset - skip, bytes, &mapping, err))
        return TUTTI_E_SYSTEM;

    import->mapping = mapping;
    import->mapping_bytes = bytes;
    import->address = import->mapping + skip;
    return TUTTI_OK;
}

static tutti_status import_vmm(struct tutti_mem_import *import,
                               const struct tutti_mem_handle *handle, int file, tutti_error *err)
{
    cu_address base;

    if (tutti_vmm_import(file, handle->size, &base, err))
        return TUTTI_E_CUDA;
    import->address = import->mapping = (char *)(uintptr_t)base;
    import->mapping_bytes = handle->size;
    return TUTTI_OK;
}

static tutti_status import_ipc(struct tutti_mem_import *import,
                               const struct tutti_mem_handle *handle, tutti_error *err)
{
    cu_address base;

    if (tutti_ipc_import(&handle->ipc, &base, err))
        return TUTTI_E_CUDA;
    import->mapping = (char *)(uintptr_t)base;
    import->address = import->mapping + handle->offset;
    return TUTTI_OK;
}

tutti_status tutti_mem_import(struct tutti_mem_import *import,
                              const struct tutti_mem_handle *handle, tutti_error *err)
{
    int file = -1;

    import->kind = handle->kind;
    if (handle->kind == TUTTI_MEM_IPC)
        return import_ipc(import, handle, err);

    tutti_status status = tutti_file_fetch(&import->request, &handle->file, &file, err);
    if (status)
        return status;
    if (handle->kind == TUTTI_MEM_HOST)
        status = import_host(import, handle, file, err);
    else
        status = import_vmm(import, handle, file, err);
    close(file);
    return status;
}

static void import_unmap(const struct tutti_mem_import *import)
{
    if (import->kind == TUTTI_MEM_HOST)
        munmap(import->mapping, import->mapping_bytes);
    else if (import->kind == TUTTI_MEM_IPC)
        tutti_ipc_unmap((uintptr_t)import->mapping);
    else
        tutti_vmm_unmap((uintptr_t)import->mapping, import->mapping_bytes);
}

void tutti_mem_import_close(struct tutti_mem_import *import)
{
    tutti_file_request_cancel(&import->request);
    if (import->mapping)
        import_unmap(import);
    *import = (struct tutti_mem_import){0};
}
