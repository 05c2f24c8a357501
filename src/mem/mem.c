#include "mem/mem.h"

#include "base/clock.h"
#include "base/sys.h"
#include "cuda/memory.h"
#include "mem/cuda_ipc.h"
#include "mem/cuda_vmm.h"
#include "mem/host_heap.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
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

static void *hand_out_file(void *arg)
{
    const struct tutti_mem_export *export = arg;
    struct pollfd polled = {.fd = export->listening, .events = POLLIN};
    tutti_error ignored;
    int fd;

    while (poll(&polled, 1, -1) < 1 || !(polled.revents & POLLHUP)) {
        if (tutti_socket_accept(export->listening, &fd, &ignored))
            tutti_sys_sleep(10 * TUTTI_MS); /* until the program frees a descriptor */
        else if (fd >= 0)
            tutti_socket_hand_over(fd, &export->handle.file, export->file);
    }
    return NULL;
}

static tutti_status export_vmm(struct tutti_mem_export *export, void *buffer, tutti_error *err)
{
    if (tutti_vmm_export(buffer, &export->file, err))
        return TUTTI_E_CUDA;

    tutti_status status = tutti_sys_random(&export->handle.file, sizeof(export->handle.file), err);
    if (!status)
        status = tutti_socket_listen(&export->handle.file, &export->listening, err);
    if (!status) {
        status = tutti_sys_thread(&export->thread, "tutti-export", hand_out_file, export, err);
        if (status)
            close(export->listening);
    }
    if (status)
        close(export->file);
    return status;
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
    shutdown(export->listening, SHUT_RDWR);
    pthread_join(export->thread, NULL);
    close(export->listening);
    close(export->file);
}

static tutti_status fetch_file(struct tutti_mem_import *import,
                               const struct tutti_mem_handle *handle, tutti_stop *stop, int *file,
                               tutti_error *err)
{
    if (!import->has_asked && tutti_socket_ask(&handle->file, stop, &import->request, err))
        return err->status;
    import->has_asked = true;
    if (poll(&(struct pollfd){.fd = import->request, .events = POLLIN}, 1, 0) != 1)
        return tutti_stop_check(stop, err) ? TUTTI_E_REMOTE : TUTTI_IN_PROGRESS;
    import->has_asked = false;
    return tutti_socket_collect(import->request, stop, file, err);
}

static tutti_status import_host(struct tutti_mem_import *import,
                                const struct tutti_mem_handle *handle, int file, tutti_error *err)
{
    const size_t skip = handle->offset % TUTTI_PAGE, bytes = skip + handle->size;
    void *mapping;

    if (tutti_sys_map(file, handle->offset - skip, bytes, &mapping, err))
        return TUTTI_E_SYSTEM;
    /* A core dump would fill in the untouched pages, and a child would keep them after the job. */
    madvise(mapping, bytes, MADV_DONTDUMP);
    madvise(mapping, bytes, MADV_DONTFORK);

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
                              const struct tutti_mem_handle *handle, tutti_stop *stop,
                              tutti_error *err)
{
    int file = -1;

    import->kind = handle->kind;
    if (handle->kind == TUTTI_MEM_IPC)
        return import_ipc(import, handle, err);

    tutti_status status = fetch_file(import, handle, stop, &file, err);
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
    if (import->has_asked)
        tutti_socket_close(import->request);
    if (import->mapping)
        import_unmap(import);
    *import = (struct tutti_mem_import){0};
}
