/* The GPU helper's program, with the service of helper.h. */
#include "cuda/helper_server.h"
#include "rma/helper.h"

static cu_module module;
static cu_function kernel;

static cu_result service_open(void)
{
    return tutti_access_load(&module, &kernel);
}

static cu_result service_serve(void *shared, cu_address shared_on_gpu, cu_stream stream)
{
    const struct tutti_rma_helper_task *task = shared;
    const struct tutti_rma_request *request = &task->request;
    const cu_address data_on_gpu = shared_on_gpu + offsetof(struct tutti_rma_helper_task, data);
    const struct tutti_access_queue queue = {stream, kernel, .fetched = data_on_gpu};
    const bool gets = request->verb == TUTTI_RMA_GET;
    char *data = (char *)(uintptr_t)data_on_gpu;

    if (request->verb == TUTTI_RMA_UPDATE) {
        const struct tutti_atomic atomic = {request->op, request->size, request->value,
                                            request->expected, .fetches = true};
        return tutti_access_atomic(&queue, task->at, &atomic);
    }

    const struct tutti_copy_shape shape = tutti_rma_request_shape(request, request->stride, gets);
    return tutti_access_copy(&queue, gets ? data : task->at, gets ? task->at : data, &shape);
}

int main(int argc, char **argv)
{
    static const struct tutti_helper_service service = {service_open, service_serve};

    return tutti_helper_server_run(argc, argv, &service);
}
