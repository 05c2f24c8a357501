#include "mem/mem.h"

#include "base/sys.h"
#include "cuda/memory.h"
#include "cuda/vmm.h"
#include "mem/host_heap.h"
#include "net/socket.h"

#include <errno.h>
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

static tutti_status export_device(struct tutti_mem_export *export, void *buffer, tutti_error *err)
{
    const struct tutti_allocation allocation = tutti_cuda_allocation((uintptr_t)buffer);
    struct tutti_mem_handle *handle = &export->handle;
    int file;

    handle->offset = (uintptr_t)buffer - allocation.base;
    handle->mapping_bytes = allocation.size;
    if (!allocation.is_shareable || handle->size > allocation.size - handle->offset)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "the buffer must lie in one allocation of cuMemCreate with "
                          "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
    if (tutti_vmm_export(allocation.base, &file, err))
        return TUTTI_E_CUDA;

    /* In a child of fork(), the descriptor would keep the memory after its owner has freed it. */
    if (!tutti_socket_adopt(file)) {
        close(file);
        return tutti_fail(err, TUTTI_E_SYSTEM, ENOMEM, "keep a descriptor");
    }
    if (tutti_file_offer_open(&export->offer, file, 0, err)) {
        tutti_socket_close(file);
        return TUTTI_E_SYSTEM;
    }

    handle->file = export->offer.address;
    return TUTTI_OK;
}

tutti_status tutti_mem_export(struct tutti_mem_export *export, tutti_mem_kind kind, void *buffer,
                              size_t size, tutti_error *err)
{
    *export = (struct tutti_mem_export){.handle = {.kind = kind, .size = size}};

    const tutti_status status =
        (kind == TUTTI_MEM_HOST ? export_host : export_device)(export, buffer, err);
    if (status)
        *export = (struct tutti_mem_export){0};
    return status;
}

void tutti_mem_export_close(struct tutti_mem_export *export)
{
    if (export->handle.kind != TUTTI_MEM_DEVICE)
        return;

    tutti_file_offer_close(&export->offer);
    tutti_socket_close(export->offer.file);
    *export = (struct tutti_mem_export){0};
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

static tutti_status import_device(struct tutti_mem_import *import,
                                  const struct tutti_mem_handle *handle, int file, tutti_error *err)
{
    cu_address base;

    if (tutti_vmm_import(file, handle->mapping_bytes, &base, err))
        return TUTTI_E_CUDA;

    import->mapping = (char *)(uintptr_t)base;
    import->mapping_bytes = handle->mapping_bytes;
    import->address = import->mapping + handle->offset;
    return TUTTI_OK;
}

tutti_status tutti_mem_import(struct tutti_mem_import *import,
                              const struct tutti_mem_handle *handle, tutti_error *err)
{
    int file = -1;

    import->kind = handle->kind;
    tutti_status status = tutti_file_fetch(&import->request, &handle->file, &file, err);
    if (status)
        return status;
    if (handle->kind == TUTTI_MEM_HOST)
        status = import_host(import, handle, file, err);
    else
        status = import_device(import, handle, file, err);
    close(file);
    return status;
}

static void import_unmap(const struct tutti_mem_import *import)
{
    if (import->kind == TUTTI_MEM_HOST)
        munmap(import->mapping, import->mapping_bytes);
    else
        tutti_vmm_unmap(&tutti_cu, (uintptr_t)import->mapping, import->mapping_bytes);
}

void tutti_mem_import_close(struct tutti_mem_import *import)
{
    tutti_file_request_cancel(&import->request);
    if (import->mapping)
        import_unmap(import);
    *import = (struct tutti_mem_import){0};
}
