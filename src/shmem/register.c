/* Making a program's own cuMemCreate() buffers symmetric. Each becomes a segment outside the heap.
 * Such memory is shared as a file descriptor, which each PE sends to each other in turn. */
#include "shmem/gpu.h"

#include <dlfcn.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

typedef unsigned long long cu_physical;

/* The driver's values. */
enum {
    AS_DESCRIPTOR = 1,
    ON_DEVICE = 1,
    READ_AND_WRITE = 3,
};

typedef struct {
    int location_kind, device, flags;
} cu_access;

/* X(member, symbol, parameters), as in TUTTI_CU_CALLS. Nothing else needs them. */
#define CALLS(X)                                                                            \
    X(retain, cuMemRetainAllocationHandle, (cu_physical * physical, void *address))         \
    X(release, cuMemRelease, (cu_physical physical))                                        \
    X(export, cuMemExportToShareableHandle,                                                 \
      (void *fd, cu_physical physical, int kind, unsigned long long flags))                 \
    X(import, cuMemImportFromShareableHandle, (cu_physical * physical, void *fd, int kind)) \
    X(reserve, cuMemAddressReserve,                                                         \
      (cu_address * address, size_t size, size_t alignment, cu_address hint,                \
       unsigned long long flags))                                                           \
    X(unreserve, cuMemAddressFree, (cu_address address, size_t size))                       \
    X(map, cuMemMap,                                                                        \
      (cu_address address, size_t size, size_t offset, cu_physical physical,                \
       unsigned long long flags))                                                           \
    X(unmap, cuMemUnmap, (cu_address address, size_t size))                                 \
    X(set_access, cuMemSetAccess,                                                           \
      (cu_address address, size_t size, const cu_access *access, size_t count))

static struct {
#define X(member, symbol, parameters) cu_result(*member) parameters;
    CALLS(X)
#undef X
} vmm;

static struct shmem_job *const job = &tutti_shmem_job;
static bool registered[TUTTI_SHMEM_MAX_SEGMENTS];

static void bind_calls(const char *call)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
#define X(member, symbol, parameters)                                             \
    if (!driver || !(*(void **)&vmm.member = tutti_driver_find(driver, #symbol))) \
        tutti_shmem_fail(call, "the NVIDIA driver has no " #symbol);
    CALLS(X)
#undef X
    dlclose(driver);
}

static int export_buffer(const char *call, void *buffer)
{
    cu_physical physical;
    tutti_error err;
    int fd = -1;
    cu_result result = vmm.retain(&physical, buffer);
    if (!result) {
        result = vmm.export(&fd, physical, AS_DESCRIPTOR, 0);
        vmm.release(physical);
    }
    tutti_shmem_check(call,
                      tutti_cu_check(result,
                                     "export the buffer, which must come from cuMemCreate with "
                                     "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR",
                                     &err),
                      &err);
    return fd;
}

static tutti_status map_buffer(int fd, size_t size, char **mapping, tutti_error *err)
{
    const cu_access access = {ON_DEVICE, tutti_device_current(), READ_AND_WRITE};
    cu_physical physical;
    cu_address address = 0;
    cu_result result = vmm.import(&physical, (void *)(intptr_t)fd, AS_DESCRIPTOR);
    if (!result) {
        result = vmm.reserve(&address, size, 0, 0, 0);
        if (!result)
            result = vmm.map(address, size, 0, physical, 0);
        vmm.release(physical); /* the mapping keeps it */
    }
    if (!result)
        result = vmm.set_access(address, size, &access, 1);
    *mapping = (char *)(uintptr_t)address;
    return tutti_cu_check(result, "map a peer's buffer", err);
}

/* The message waits in the socket, whether or not the peer has accepted it yet. */
static tutti_status send_descriptor(const struct tutti_address *to, int fd, int *connection,
                                    tutti_error *err)
{
    tutti_status status =
        tutti_socket_connect(to, &shmem_world_node()->shared->failed_by, connection, err);
    return status ? status
                  : tutti_socket_send(*connection, to->secret, sizeof(to->secret), fd, err);
}

/* The peer has already sent it. A caller without the secret is dropped. */
static tutti_status receive_descriptor(int listener, const struct tutti_address *own, int *fd,
                                       tutti_error *err)
{
    while (poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 0) == 1) {
        uint64_t secret[2] = {0};
        int connection;
        if (tutti_socket_accept(listener, &connection, err) == TUTTI_E_SYSTEM)
            return TUTTI_E_SYSTEM;
        if (connection < 0)
            continue;
        *fd = -1;
        bool known = poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, 0) == 1 &&
                     !tutti_socket_receive(connection, secret, sizeof(secret), fd, NULL, err) &&
                     tutti_secret_matches(own, secret);
        tutti_socket_close(connection);
        if (known && *fd >= 0)
            return TUTTI_OK;
        if (*fd >= 0)
            close(*fd);
    }
    return tutti_fail(err, TUTTI_E_SYSTEM, 0, "a peer's buffer did not arrive");
}

static void map_peers(const char *call, struct tutti_shmem_segment *segment, size_t size,
                      int own_fd)
{
    const int pe = job->view.pe, pes = job->view.pes;
    struct tutti_address own;
    tutti_error err;
    int listener, connection, fd;
    tutti_shmem_check(call, tutti_sys_random(&own, sizeof(own), &err), &err);
    tutti_shmem_check(call, tutti_socket_listen(&own, &listener, &err), &err);
    struct tutti_address *all = shmem_gather(call, NVSHMEM_TEAM_WORLD, &own, sizeof(own));
    for (int shift = 1; shift < pes; shift++) {
        tutti_shmem_check(
            call, send_descriptor(&all[(pe + shift) % pes], own_fd, &connection, &err), &err);
        shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_REGISTER, size, 0);
        tutti_shmem_check(call, receive_descriptor(listener, &own, &fd, &err), &err);
        tutti_shmem_check(call, map_buffer(fd, size, &segment->at[(pe + pes - shift) % pes], &err),
                          &err);
        close(fd);
        shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_REGISTER, size, 0);
        tutti_socket_close(connection);
    }
    tutti_socket_close(listener);
    free(all);
}

void tutti_shmem_register(const char *call, void *buffer, size_t size)
{
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_REGISTER, size, 0);
    shmem_place_heap(call);
    if (!shmem_on_gpu())
        tutti_shmem_fail(call, "it takes GPU memory, and the PEs use no GPU");
    if (job->spans_hosts)
        tutti_shmem_fail(call, "Tutti does not implement it across hosts: use nvshmem_malloc");
    if (!buffer || !size || tutti_shmem_find(&job->directory, buffer, 1))
        tutti_shmem_fail(call, "the buffer is empty, or already symmetric");
    bind_calls(call);
    const int index = shmem_segment_reserve(call);
    struct tutti_shmem_segment *segment = &job->directory.segments[index];
    const struct shmem_gpu_scope scope = shmem_gpu_scope_begin(shmem_from_host(call));
    const int fd = export_buffer(call, buffer);
    map_peers(call, segment, size, fd);
    close(fd);
    shmem_gpu_scope_end(&scope, 0, false);
    segment->base = segment->at[job->view.pe] = buffer;
    segment->size = size;
    registered[index] = true;
    shmem_segment_announce(call, index);
}

static void unmap_peers(const char *call, int index)
{
    struct tutti_shmem_segment *segment = &job->directory.segments[index];
    const struct shmem_gpu_scope scope = shmem_gpu_scope_begin(shmem_from_host(call));
    for (int pe = 0; pe < job->view.pes; pe++) {
        if (pe == job->view.pe)
            continue;
        vmm.unmap((uintptr_t)segment->at[pe], segment->size);
        vmm.unreserve((uintptr_t)segment->at[pe], segment->size);
    }
    shmem_gpu_scope_end(&scope, 0, false);
    *segment = (struct tutti_shmem_segment){0};
    registered[index] = false;
    shmem_segment_announce(call, index);
}

bool tutti_shmem_unregister(const char *call, void *buffer, size_t size)
{
    shmem_require_init(call);
    for (int index = 0; index < job->directory.segment_count; index++) {
        const struct tutti_shmem_segment *segment = &job->directory.segments[index];
        if (!registered[index] || segment->base != buffer || segment->size != size)
            continue;
        shmem_gpu_drain(call); /* unmapping does not wait for kernels */
        shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_UNREGISTER, index, 0);
        unmap_peers(call, index);
        return true;
    }
    tutti_shmem_complain(call, "no buffer of %zu bytes is registered at %p", size, buffer);
    return false;
}

void shmem_unregister_all(const char *call)
{
    for (int index = 0; index < job->directory.segment_count; index++) {
        if (registered[index])
            unmap_peers(call, index);
    }
}
