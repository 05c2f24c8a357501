/* Buffers that a program registers for the local side of puts and gets. Only ordinary host memory
 * needs anything: it is pinned, so that kernels can use it. */
#include "shmem/job.h"

#include "cuda/memory.h"

#include <search.h>
#include <stdlib.h>

struct local_buffer {
    void *start;
    struct tutti_device *device; /* its own reference */
};

static void *pinned_buffers; /* a tsearch() tree, by address */
/* It guards the tree, and is not held while a buffer is unpinned, which waits for the GPU. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int by_address(const void *a, const void *b)
{
    const uintptr_t left = (uintptr_t)((const struct local_buffer *)a)->start;
    const uintptr_t right = (uintptr_t)((const struct local_buffer *)b)->start;

    return (left > right) - (left < right);
}

static void buffer_destroy(void *arg)
{
    struct local_buffer *buffer = arg;
    const struct tutti_saved_context before = tutti_device_enter(buffer->device);

    tutti_cu.host_unregister(buffer->start);
    tutti_device_leave(buffer->device, before);
    tutti_device_close(buffer->device);
    free(buffer);
}

static tutti_status buffer_pin(const struct local_buffer *buffer, size_t size, tutti_error *err)
{
    const struct tutti_saved_context before = tutti_device_enter(buffer->device);
    const cu_result result = tutti_cu.host_register(buffer->start, size,
                                                    TUTTI_CU_MEMHOSTREGISTER_PORTABLE |
                                                        TUTTI_CU_MEMHOSTREGISTER_DEVICEMAP);

    tutti_device_leave(buffer->device, before);
    return tutti_cu_check(result, "pin the buffer", err);
}

static struct local_buffer *buffer_create(void *start, size_t size, int ordinal, tutti_error *err)
{
    struct local_buffer *buffer = tutti_sys_alloc(sizeof(*buffer), err);
    if (!buffer)
        return NULL;

    buffer->start = start;
    if (!tutti_device_open(ordinal, &buffer->device, err) && !buffer_pin(buffer, size, err))
        return buffer;

    if (buffer->device)
        tutti_device_close(buffer->device);
    free(buffer);
    return NULL;
}

bool tutti_shmem_register_local(const char *call, void *start, size_t size)
{
    const int ordinal = shmem_gpu_for_heap();
    tutti_error err;

    if (ordinal < 0 || tutti_cuda_knows(start))
        return true;

    struct local_buffer *buffer = buffer_create(start, size, ordinal, &err);
    if (!buffer) {
        tutti_shmem_complain(call, "%s", err.text);
        return false;
    }

    pthread_mutex_lock(&lock);
    const bool is_kept = tsearch(buffer, &pinned_buffers, by_address);
    pthread_mutex_unlock(&lock);
    if (!is_kept)
        tutti_shmem_fail(call, "out of host memory");
    return true;
}

void tutti_shmem_unregister_local(void *start)
{
    pthread_mutex_lock(&lock);
    struct local_buffer **found =
        tfind(&(struct local_buffer){.start = start}, &pinned_buffers, by_address);
    struct local_buffer *buffer = found ? *found : NULL;
    if (buffer)
        tdelete(buffer, &pinned_buffers, by_address);
    pthread_mutex_unlock(&lock);

    if (buffer)
        buffer_destroy(buffer);
}

void tutti_shmem_unregister_all_local(void)
{
    pthread_mutex_lock(&lock);
    void *buffers = pinned_buffers;
    pinned_buffers = NULL;
    pthread_mutex_unlock(&lock);

    tdestroy(buffers, buffer_destroy);
}
