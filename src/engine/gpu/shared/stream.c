/* The few things that the engine puts on a stream besides kernels. */
#include "engine/gpu/shared/gpu.h"

void gpu_batch_begin(struct gpu_batch *batch, const struct gpu_resources *resources)
{
    batch->resources = resources;
    batch->count = 0;
}

static void batch_add(struct gpu_batch *batch, unsigned operation, _Atomic uint64_t *flag,
                      uint64_t value)
{
    batch->ops[batch->count++] = (cu_mem_op){.operation = operation,
                                             .address = gpu_flag_address(batch->resources, flag),
                                             .value = value};
}

void gpu_batch_write(struct gpu_batch *batch, _Atomic uint64_t *flag, uint64_t value)
{
    batch_add(batch, TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_64, flag, value);
}

void gpu_batch_wait(struct gpu_batch *batch, _Atomic uint64_t *flag, uint64_t value)
{
    if (!gpu_flag_has_reached(flag, value))
        batch_add(batch, TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_64, flag, value);
}

void gpu_batch_set(struct gpu_batch *batch, _Atomic uint64_t *flag, uint32_t value)
{
    batch_add(batch, TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_32, flag, value);
}

void gpu_batch_await_set(struct gpu_batch *batch, _Atomic uint64_t *flag)
{
    batch_add(batch, TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_64, flag, 1);
}

tutti_status gpu_batch_queue(struct gpu_batch *batch, cu_stream stream, tutti_error *err)
{
    const unsigned most = TUTTI_CU_MOST_MEM_OPS;
    cu_result result = 0;
    for (unsigned first = 0; first < batch->count && !result; first += most)
        result = tutti_cu.stream_mem_ops(stream, tutti_min(batch->count - first, most),
                                         batch->ops + first, 0);
    batch->count = 0;
    return tutti_cu_check(result, "queue flag operations", err);
}

tutti_status gpu_write_ready(struct gpu_engine *self, const struct tutti_op *op, uint64_t chunks,
                             tutti_error *err)
{
    const struct gpu_lane *lane = gpu_lane_of(self, op);
    struct gpu_batch batch;
    gpu_batch_begin(&batch, gpu_resources_of(self));
    gpu_batch_write(&batch, gpu_flag_of(lane, op->seq, GPU_READY, lane->member),
                    gpu_flag_value(op->seq, chunks));
    return gpu_batch_queue(&batch, self->base.launch.stream, err);
}

tutti_status gpu_record_ready(struct gpu_engine *self, tutti_error *err)
{
    if (self->ready_recorded)
        return TUTTI_OK;
    self->ready_recorded = true;
    return cuda_event_record(&gpu_resources_of(self)->ranks[self->rank].ready,
                             self->base.launch.stream, err);
}

tutti_status gpu_work_stream(struct gpu_engine *self, const struct tutti_op *op, cu_stream *stream,
                             tutti_error *err)
{
    struct gpu_lane *lane = gpu_lane_of(self, op);
    *stream = self->base.launch.stream;

    /* Events and graphs only ever wait for work that is queued, so any order of those is safe. */
    if (op->alone || self->base.node->one_process || self->base.launch.capture_id)
        return TUTTI_OK;

    cu_result result =
        lane->side ? 0 : tutti_cu.stream_create(&lane->side, TUTTI_CU_STREAM_NON_BLOCKING);
    if (tutti_cu_check(result, "create a stream", err) || gpu_record_ready(self, err))
        return TUTTI_E_CUDA;

    *stream = lane->side;
    return cuda_event_wait(gpu_resources_of(self)->ranks[self->rank].ready, *stream, err);
}
