#include "engine/gpu/shared/capture.h"

#include "cuda/program_device.h"

static struct gpu_engine *engine_of(struct tutti_engine *engine)
{
    return (struct gpu_engine *)engine;
}

static tutti_status engine_open(const struct tutti_engine_setup *setup, struct tutti_engine **out,
                                tutti_error *err)
{
    tutti_error ignored;

    struct gpu_engine *self =
        cuda_engine_create(&tutti_shared_gpu_engine, "shared_gpu", sizeof(*self), setup, err);
    if (!self)
        return TUTTI_E_SYSTEM;

    self->rank = setup->node->rank;
    self->size = setup->node->size;
    pthread_mutex_init(&self->lock, NULL);
    self->exports = (struct cuda_exports){.tables = gpu_export_tables(self),
                                          .rank = self->rank,
                                          .ranks = self->size,
                                          .is_in_use = gpu_names_allocation,
                                          .engine = self};
    cuda_exports_open(&self->exports);

    /* An error here is left for the first operation that needs the GPU to meet again. */
    if (setup->node->uses_gpu && setup->device >= 0)
        gpu_resources_join(self, &ignored);

    *out = &self->base.engine;
    return TUTTI_OK;
}

static void engine_run_tasks(void *engine)
{
    struct gpu_engine *self = engine;
    gpu_nan_fill_serve(self);
    cuda_exports_retire_freed(&self->exports);
}

static tutti_status engine_bind(struct gpu_engine *self, const struct tutti_op *op,
                                tutti_error *err)
{
    if (self->base.ordinal < 0)
        self->base.ordinal = cuda_ordinal_for(op);
    tutti_status status = gpu_resources_of(self) ? TUTTI_OK : gpu_resources_join(self, err);
    return status ? status
                  : cuda_engine_bind(&self->base, &gpu_resources_of(self)->base, engine_run_tasks,
                                     err);
}

static tutti_status engine_enlist(struct gpu_engine *self, struct tutti_op *op, tutti_error *err)
{
    op->seq = ++gpu_lane_of(self, op)->started;
    if (!self->base.launch.first) {
        self->ready_recorded = false;
        self->may_follow_copy = true;
        self->host_waits = self->base.node->has_siblings;
        gpu_pace_enter(self);
    }

    self->host_waits |= tutti_wait_blocks_other_devices(self->base.ordinal, op->stream);
    return cuda_launch_add(&self->base.launch, op, err);
}

static void engine_start(struct tutti_op *op)
{
    struct gpu_engine *self = engine_of(op->engine);
    tutti_error err;
    tutti_status status =
        cuda_engine_is_bound(&self->base) ? TUTTI_OK : engine_bind(self, op, &err);

    if (!status) {
        struct tutti_saved_context before = tutti_device_enter(gpu_resources_of(self)->base.device);
        status = engine_enlist(self, op, &err);
        tutti_device_leave(gpu_resources_of(self)->base.device, before);
    }

    if (status)
        tutti_node_fail(self->base.node, &err);
}

static bool may_queue_wait(const struct gpu_engine *self, const struct tutti_op *op)
{
    const struct gpu_lane *lane = gpu_lane_of(self, op);
    return !(self->base.launch.capture_id || lane->in_process || self->host_waits) ||
           gpu_is_launched(lane, op->seq);
}

static tutti_step engine_step(struct tutti_op *op)
{
    static tutti_step (*const steps[])(struct gpu_engine *, struct tutti_op *) = {
        [GPU_UNPOSTED] = gpu_post, [GPU_FEEDING] = gpu_feed, [GPU_EXECUTING] = gpu_execute};
    struct gpu_engine *self = engine_of(op->engine);
    if (op->phase >= GPU_WAITING)
        return may_queue_wait(self, op) ? TUTTI_STEP_DONE : TUTTI_STEP_BLOCKED;
    if (tutti_node_failed(self->base.node))
        return TUTTI_STEP_FAILED;

    struct tutti_saved_context before = tutti_device_enter(gpu_resources_of(self)->base.device);
    tutti_step result = self->base.launch.capture_id && op->phase == GPU_FEEDING
                            ? gpu_capture_stage(self, op)
                            : steps[op->phase](self, op);
    tutti_device_leave(gpu_resources_of(self)->base.device, before);
    return result;
}

static tutti_status await_event(struct gpu_engine *self, const struct gpu_lane *lane,
                                tutti_error *err)
{
    struct gpu_resources *resources = gpu_resources_of(self);
    pthread_mutex_lock(&resources->base.lock);
    tutti_status status =
        cuda_event_wait(resources->done[lane->route_index], self->base.launch.stream, err);
    pthread_mutex_unlock(&resources->base.lock);
    return status;
}

static tutti_status await_flag(struct gpu_engine *self, struct tutti_op *op, tutti_error *err)
{
    const struct gpu_lane *lane = gpu_lane_of(self, op);
    struct gpu_batch batch;
    gpu_batch_begin(&batch, gpu_resources_of(self));
    gpu_batch_wait(&batch, gpu_flag_of(lane, op->seq, GPU_DONE, lane->member),
                   gpu_done_value(lane, op->seq));

    tutti_status status = gpu_batch_queue(&batch, self->base.launch.stream, err);
    if (!status && lane->staging_busy && op->phase == GPU_WAITING)
        status = gpu_staging_end(self, op, err);
    return status;
}

/* A lane's operations end in order, so the stream waits for its last only. */
static tutti_status engine_await(struct gpu_engine *self, struct tutti_op *op, tutti_error *err)
{
    struct gpu_lane *lane = gpu_lane_of(self, op);
    tutti_status status = TUTTI_OK;
    if (op->phase == GPU_UNPOSTED)
        return TUTTI_OK;

    /* One that a failure cut short still shows where the stream is, for gpu_release(). */
    if (!lane->in_process && op->phase == GPU_EXECUTING)
        status = gpu_write_ready(self, op, op->cursor, err);
    if (status || op->seq != lane->posted)
        return status;

    if (op->phase != GPU_EXECUTED || lane->executed_on != self->base.launch.stream)
        status = lane->in_process ? await_event(self, lane, err) : await_flag(self, op, err);

    /* Even after a failure: the wait may be queued, and a peer's kernel must still be cancelled. */
    if (!lane->in_process)
        atomic_store_explicit(&lane->queued, op->seq, memory_order_release);
    return status;
}

static void await_all(struct gpu_engine *self)
{
    tutti_error err;
    cuda_unmap_lock_enter();
    for (struct tutti_op *op = self->base.launch.first; op; op = op->next) {
        if (engine_await(self, op, &err))
            tutti_node_fail(self->base.node, &err);
    }
    cuda_unmap_lock_leave();
}

static void engine_finish(struct tutti_op *last)
{
    struct gpu_engine *self = engine_of(last->engine);
    tutti_error err;
    if (last != self->base.launch.last)
        return;

    struct tutti_saved_context before = tutti_device_enter(gpu_resources_of(self)->base.device);
    gpu_pace(self, last);
    if (!self->base.launch.capture_id)
        await_all(self);
    if ((self->base.launch.capture_id && gpu_capture_finish(self, &err)) ||
        cuda_launch_fan_out(&self->base.launch, &err))
        tutti_node_fail(self->base.node, &err);
    tutti_device_leave(gpu_resources_of(self)->base.device, before);
    self->base.launch.first = self->base.launch.last = NULL;
    gpu_pace_leave(self);
}

static bool engine_poll(struct tutti_engine *engine, bool hurry)
{
    struct gpu_engine *self = engine_of(engine);

    if (!cuda_engine_is_bound(&self->base))
        return false;

    const bool due = cuda_engine_release_is_due(&self->base, hurry);
    const bool failed = self->base.failed_since;
    bool pending = gpu_replays_poll(self, due);
    for (int i = 0; i < tutti_lane_count(self->size); i++) {
        if (failed && gpu_lane_is_pending(&self->lanes[i]))
            gpu_release(self, &self->lanes[i], due, hurry);
        pending |= gpu_lane_is_pending(&self->lanes[i]);
    }

    if (failed && pending)
        gpu_nan_fill_prepare(self);
    return cuda_engine_note_pending(&self->base, pending);
}

static bool engine_find_stall(struct tutti_engine *engine, struct tutti_stall *stall)
{
    struct gpu_engine *self = engine_of(engine);

    return cuda_engine_is_bound(&self->base) && gpu_find_stall(self, stall);
}

static bool engine_drop_sends(struct tutti_engine *engine, int lane, uint32_t matched,
                              uint32_t count, bool caller_waits)
{
    struct gpu_engine *self = engine_of(engine);

    /* A first call is counted before it binds the engine, which needs no peer. */
    return !cuda_engine_is_bound(&self->base) ||
           gpu_drop_sends(self, &self->lanes[lane], matched, count, caller_waits);
}

static void engine_close(struct tutti_engine *engine)
{
    struct gpu_engine *self = engine_of(engine);
    struct gpu_resources *resources = gpu_resources_of(self);

    gpu_nan_fill_close(self);
    cuda_engine_unbind(&self->base);
    cuda_exports_close(&self->exports);
    if (resources)
        gpu_replays_close(self);

    pthread_mutex_destroy(&self->lock);
    cuda_engine_destroy(&self->base, resources ? &resources->base : NULL);
}

const struct tutti_engine_ops tutti_shared_gpu_engine = {
    .stream_ordered = true,
    .shared_bytes = gpu_shared_bytes,
    .open = engine_open,
    .start = engine_start,
    .step = engine_step,
    .finish = engine_finish,
    .poll = engine_poll,
    .find_stall = engine_find_stall,
    .drop_sends = engine_drop_sends,
    .count_memory = gpu_staging_count,
    .release_memory = gpu_staging_release,
    .close = engine_close,
};
