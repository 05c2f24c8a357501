/* The GPU helper's program, with the service of helper.h. */
#include "cuda/helper_server.h"
#include "rma/helper.h"

enum {
    LEAST_ENGINE_UPLOAD = 32 << 10, /* the driver gives a copy engine no smaller plain upload */
    WORD = sizeof(uint64_t),
};

static cu_module module;
static cu_function kernel;

static cu_result service_open(void)
{
    return tutti_access_load(&module, &kernel);
}

static cu_result upload_words(const struct tutti_access_queue *queue, char *to, const char *from,
                              size_t bytes)
{
    cu_result result = 0;

    for (size_t done = 0; done < bytes && !result;) {
        const bool is_wide = bytes - done >= WORD && (uintptr_t)(to + done) % WORD == 0;
        struct tutti_atomic store = {.op = TUTTI_SHMEM_STORE, .size = is_wide ? WORD : WORD / 2};

        store.value = tutti_shmem_bits(from + done, store.size);
        result = tutti_access_atomic(queue, to + done, &store);
        done += store.size;
    }
    return result;
}

/* A small plain upload runs on the GPU's processors, and so waits for a time slice while the
 * program has a kernel there: 2 ms in place of 15 us. A stream's writes don't, nor do copies of
 * rows with gaps. So this takes the first and third quarter, then the other two, and then what is
 * left. */
static cu_result upload_small(const struct tutti_access_queue *queue, char *to, const char *from,
                              cu_address from_on_gpu, size_t bytes)
{
    const size_t quarter = bytes / 4 / WORD * WORD;
    cu_result result = 0;

    for (size_t first = 0; first < 2 * quarter && !result; first += quarter) {
        const cu_copy_rows rows = {.from = {.kind = TUTTI_CU_MEMORYTYPE_UNIFIED,
                                            .address = from_on_gpu + first,
                                            .pitch = 2 * quarter},
                                   .to = {.kind = TUTTI_CU_MEMORYTYPE_UNIFIED,
                                          .address = (uintptr_t)to + first,
                                          .pitch = 2 * quarter},
                                   .width = quarter,
                                   .height = 2};
        result = tutti_cu.copy_rows_async(&rows, queue->stream);
    }
    return result ? result
                  : upload_words(queue, to + 4 * quarter, from + 4 * quarter, bytes - 4 * quarter);
}

static cu_result step_queue(const struct tutti_rma_helper_step *step, const char *data,
                            cu_address data_on_gpu, cu_stream stream)
{
    const struct tutti_rma_request *request = &step->request;
    const struct tutti_access_queue queue = {stream, kernel, .fetched = data_on_gpu};
    const size_t bytes = tutti_rma_request_bytes(request);
    const bool gets = request->verb == TUTTI_RMA_GET;
    char *packed = (char *)(uintptr_t)data_on_gpu;

    if (request->verb == TUTTI_RMA_UPDATE) {
        const struct tutti_atomic atomic = {request->op, request->size, request->value,
                                            request->expected, .fetches = true};
        return tutti_access_atomic(&queue, step->at, &atomic);
    }
    if (!gets && request->stride == 1 && bytes < LEAST_ENGINE_UPLOAD &&
        ((uintptr_t)step->at | bytes) % (WORD / 2) == 0)
        return upload_small(&queue, step->at, data, data_on_gpu, bytes);

    const struct tutti_copy_shape shape = tutti_rma_request_shape(request, request->stride, gets);
    return tutti_access_copy(&queue, gets ? packed : step->at, gets ? step->at : packed, &shape);
}

static cu_result service_serve(void *shared, cu_address shared_on_gpu, cu_stream stream)
{
    const struct tutti_rma_helper_task *task = shared;
    const cu_address data_on_gpu = shared_on_gpu + offsetof(struct tutti_rma_helper_task, data);
    cu_result result = 0;

    for (int i = 0; i < task->count && !result; i++) {
        const struct tutti_rma_helper_step *step = &task->steps[i];
        result = step_queue(step, task->data + step->offset, data_on_gpu + step->offset, stream);
    }
    return result;
}

int main(int argc, char **argv)
{
    static const struct tutti_helper_service service = {service_open, service_serve};

    return tutti_helper_server_run(argc, argv, &service);
}
