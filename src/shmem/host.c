/* A heap in host memory. Every call is done when it returns, so streams are ignored. */
#include "shmem/job.h"

#include "mem/host_heap.h"

static struct tutti_heap_view views[TUTTI_SHMEM_MAX_PES];

static void host_heap_transfer(struct tutti_shmem_caller here, const struct shmem_remote *remote,
                               const struct shmem_transfer *how)
{
    char *to = how->puts ? shmem_mapped(remote) : how->local;
    const char *from = how->puts ? how->local : shmem_mapped(remote);
    (void)here;
    shmem_copy_on_cpu(to, from, &how->shape);
}

static uint64_t host_heap_atomic(struct tutti_shmem_caller here, const struct shmem_remote *remote,
                                 const struct tutti_atomic *how)
{
    (void)here;
    return tutti_shmem_apply(how->op, shmem_mapped(remote), how->size, how->value, how->expected);
}

static void host_heap_quiet(struct tutti_shmem_caller here)
{
    (void)here;
    tutti_shmem_fence_all();
}

static tutti_status host_heap_allocate(size_t size, void **memory,
                                       struct shmem_mem_handle *mem_handle, tutti_error *err)
{
    tutti_status status = tutti_heap_alloc(size, memory, err);
    if (!status) {
        mem_handle->offset = tutti_heap_locate(*memory, size);
        mem_handle->heap = tutti_heap_address();
    }
    return status;
}

static void host_heap_release(void *memory)
{
    tutti_heap_free(memory);
}

static tutti_status host_heap_map(int pe, const struct shmem_mem_handle *mem_handle, size_t end,
                                  char **mapping, tutti_error *err)
{
    struct tutti_node *node = shmem_world_node();
    tutti_status status = tutti_heap_view_map(&views[pe], &mem_handle->heap, end,
                                              &node->shared->failed_by, mapping, err);
    if (status == TUTTI_E_REMOTE)
        tutti_node_suspect(node, tutti_rank_map_local_rank(&node->rank_map, pe));
    return status;
}

/* A PE's mappings go together, at the first call. */
static void host_heap_unmap(int pe, char *mapping)
{
    (void)mapping;
    tutti_heap_view_close(&views[pe]);
}

static tutti_status host_heap_zero(void *memory, size_t size, tutti_error *err)
{
    (void)err;
    memset(memory, 0, size);
    return TUTTI_OK;
}

static tutti_status host_heap_expose(const struct shmem_mem_handle *mem_handle, char **base,
                                     tutti_error *err)
{
    (void)mem_handle, (void)base, (void)err;
    return TUTTI_OK;
}

static tutti_status host_heap_serve(const struct shmem_rma_request *request, char *at, char *data,
                                    tutti_error *err)
{
    const bool gets = request->verb == SHMEM_GET;
    (void)err;
    if (request->verb == SHMEM_UPDATE) {
        const uint64_t found =
            tutti_shmem_apply(request->op, at, request->size, request->value, request->expected);
        memcpy(data, &found, sizeof(found));
    } else {
        const struct tutti_copy_shape shape =
            shmem_rma_request_shape(request, request->stride, gets);
        shmem_copy_on_cpu(gets ? data : at, gets ? at : data, &shape);
    }
    return TUTTI_OK;
}

static const struct shmem_path path = {host_heap_transfer, host_heap_atomic, host_heap_quiet};

const struct shmem_heap_ops shmem_host_heap_ops = {
    &path,           host_heap_allocate, host_heap_release, host_heap_map,
    host_heap_unmap, host_heap_zero,     host_heap_expose,  host_heap_serve};
