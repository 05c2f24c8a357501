#include "rma/server.h"

#include "rma/helper.h"

/* The address of its first element, or NULL if not all of them lie in the region. */
static char *server_locate(const struct tutti_rma_server *server,
                           const struct tutti_rma_request *request)
{
    const struct tutti_rma_served_region *region = &server->regions[request->region];
    const char *lowest = (const char *)(uintptr_t)request->offset;
    size_t span = request->size;

    if (request->verb != TUTTI_RMA_UPDATE)
        span = tutti_shmem_span(&lowest, request->stride, request->count, request->size);
    if ((uintptr_t)lowest >= region->size || span > region->size - (uintptr_t)lowest)
        return NULL;
    return region->base + request->offset;
}

static void request_carry_out_on_cpu(const struct tutti_rma_entry *entry, char *at, char *found)
{
    const struct tutti_rma_request *request = &entry->request;
    const bool gets = request->verb == TUTTI_RMA_GET;

    if (request->verb == TUTTI_RMA_UPDATE) {
        const uint64_t word =
            tutti_shmem_apply(request->op, at, request->size, request->value, request->expected);
        memcpy(found, &word, sizeof(word));
        return;
    }

    const struct tutti_copy_shape shape = tutti_rma_request_shape(request, request->stride, gets);
    tutti_copy_on_cpu(gets ? found : at, gets ? at : entry->data, &shape);
}

static tutti_status server_serve_by_helper(struct tutti_rma_server *server, int count,
                                           struct tutti_rma_entry *const *requests, char *const *at,
                                           struct tutti_rma_entry *const *answers, tutti_error *err)
{
    struct tutti_rma_helper_task *task = server->helper.data;
    size_t offset = 0;

    task->count = count;
    for (int i = 0; i < count; i++) {
        const struct tutti_rma_request *request = &requests[i]->request;

        task->steps[i] = (struct tutti_rma_helper_step){*request, at[i], offset};
        if (request->verb == TUTTI_RMA_PUT)
            memcpy(task->data + offset, requests[i]->data, tutti_rma_request_bytes(request));
        offset += tutti_rma_request_room(request);
    }
    if (tutti_gpu_helper_serve(&server->helper, err))
        return err->status;

    for (int i = 0; i < count; i++) {
        const struct tutti_rma_request *request = &requests[i]->request;

        if (request->verb != TUTTI_RMA_PUT)
            memcpy(answers[i]->data, task->data + task->steps[i].offset,
                   tutti_rma_request_bytes(request));
    }
    return TUTTI_OK;
}

tutti_status tutti_rma_server_serve(struct tutti_rma_server *server, int count,
                                    struct tutti_rma_entry *const *requests,
                                    struct tutti_rma_entry *const *answers, tutti_error *err)
{
    char *at[TUTTI_RMA_PACKET_REQUESTS];

    for (int i = 0; i < count; i++) {
        at[i] = server_locate(server, &requests[i]->request);
        if (!at[i])
            return tutti_fail(err, TUTTI_E_USAGE, 0,
                              "it names memory that its target has freed or deregistered");
    }
    if (server->helper.pid)
        return server_serve_by_helper(server, count, requests, at, answers, err);

    /* The fence lets a program that sees one request's effect see those before it. It pairs with
     * the one that ends a wait. */
    for (int i = 0; i < count; i++) {
        tutti_shmem_fence_all();
        request_carry_out_on_cpu(requests[i], at[i], answers[i]->data);
    }
    return TUTTI_OK;
}

tutti_status tutti_rma_server_use_gpu(struct tutti_rma_server *server, const cu_uuid *gpu,
                                      const _Atomic uint32_t *stop, tutti_error *err)
{
    const struct tutti_gpu_helper_options options = {
        .gpu = *gpu, .data_bytes = sizeof(struct tutti_rma_helper_task), .stop = stop};

    return tutti_gpu_helper_open(&server->helper, &options, err);
}

tutti_status tutti_rma_server_expose(struct tutti_rma_server *server, int region, char *base,
                                     const struct tutti_mem_export *export, tutti_error *err)
{
    const struct tutti_mem_handle *handle = &export->handle;
    cu_address mapping = 0;

    if (server->helper.pid) {
        if (tutti_gpu_helper_map(&server->helper, export->files[0], handle->mapping_bytes, &mapping,
                                 err))
            return err->status;
        base = (char *)(uintptr_t)(mapping + handle->offset);
    }

    server->regions[region] =
        (struct tutti_rma_served_region){.mapping = mapping,
                                         .mapping_bytes = handle->mapping_bytes,
                                         .base = base,
                                         .size = handle->size};
    return TUTTI_OK;
}

void tutti_rma_server_hide(struct tutti_rma_server *server, int region)
{
    struct tutti_rma_served_region *served = &server->regions[region];
    tutti_error ignored; /* a helper that has ended holds no memory */

    if (served->mapping)
        tutti_gpu_helper_unmap(&server->helper, served->mapping, served->mapping_bytes, &ignored);
    *served = (struct tutti_rma_served_region){0};
}

void tutti_rma_server_close(struct tutti_rma_server *server)
{
    tutti_gpu_helper_close(&server->helper);
}
