/* The symmetric heap, and the program's own buffers. */
#include "nvshmem.h"
#include "shmem/shmem.h"

void *nvshmem_malloc(size_t size)
{
    return tutti_shmem_alloc(__func__, size, 1, false);
}

void *nvshmem_calloc(size_t count, size_t size)
{
    return tutti_shmem_alloc(__func__, size ? tutti_shmem_bytes(count, size) : 0, 1, true);
}

void *nvshmem_align(size_t alignment, size_t size)
{
    return tutti_shmem_alloc(__func__, size, alignment, false);
}

void nvshmem_free(void *ptr)
{
    tutti_shmem_free(__func__, ptr);
}

int nvshmemx_buffer_register(void *buffer, size_t size)
{
    return buffer && size && tutti_shmem_register_local(__func__, buffer, size)
               ? NVSHMEMX_SUCCESS
               : NVSHMEMX_ERROR_INVALID_VALUE;
}

int nvshmemx_buffer_unregister(void *buffer)
{
    tutti_shmem_unregister_local(buffer);
    return buffer ? NVSHMEMX_SUCCESS : NVSHMEMX_ERROR_INVALID_VALUE;
}

void nvshmemx_buffer_unregister_all(void)
{
    tutti_shmem_unregister_all_local();
}

void *nvshmemx_buffer_register_symmetric(void *buffer, size_t size, int flags)
{
    (void)flags;
    tutti_shmem_register(__func__, buffer, size);
    return buffer;
}

int nvshmemx_buffer_unregister_symmetric(void *buffer, size_t size)
{
    return tutti_shmem_unregister(__func__, buffer, size) ? NVSHMEMX_SUCCESS
                                                          : NVSHMEMX_ERROR_INVALID_VALUE;
}
