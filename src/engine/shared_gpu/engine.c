#include "engine/shared_gpu/capture.h"

#include "cuda/program_device.h"

#include <stdlib.h>

static struct gpu_engine *engine_of(struct tutti_engine *engine)
{
    return (struct gpu_engine *)engine;
}

static tutti_status open_engine(struct tutti_team *team, char *shared, int device,
                                struct tutti_engine **out, tutti_error *err)
{
    struct gpu_engine *self = tutti_sys_alloc(sizeof(*self), err);
    if (!self)
        return TUTTI_E_SYSTEM;
    self->base = (struct tutti_engine){&tutti_shared_gpu_engine, team, "shared_gpu"};
    self->rank = team->rank;
    self->size = team->size;
    self->ordinal = device;
    self->shared = shared;
    pthread_mutex_init(&self->lock, NULL);
    cuda_exports_open(&self->exports, &gpu_catalogs(self)[self->rank]);
    *out = &self->base;
    return TUTTI_OK;
}

/* A program that only uses host memory must not fail for the GPU's sake, so an error here is left
 * for the first operation that needs the GPU to meet again. */
static void formed(struct tutti_engine *engine)
{
    tutti_error ignored;
    if (engine->team->uses_gpu && engine_of(engine)->ordinal >= 0)
        gpu_site_join(engine_of(engine), &ignored);
}

static void do_chores(void *engine)
{
    struct gpu_engine *self = engine;
    gpu_poison_serve(self);
    cuda_exports_retire_freed(&self->exports);
}

static tutti_status bind(struct gpu_engine *self, const struct tutti_op *op, tutti_error *err)
{
    if (self->ordinal < 0)
        self->ordinal = cuda_ordinal_for(op);
    tutti_status status = self->site ? TUTTI_OK : gpu_site_join(self, err);
    return status ? status
                  : cuda_janitor_start(&self->janitor, self->base.team, &self->site->base,
                                       do_chores, self, err);
}

static tutti_status enlist(struct gpu_engine *self, struct tutti_op *op, tutti_error *err)
{
    op->ticket = ++gpu_lane_of(self, op)->started;
    if (!self->launch.first) {
        self->ready_recorded = false;
        self->may_follow_copy = true;
        self->host_waits = self->base.team->has_siblings;
        gpu_pace_enter(self);
    }
    self->host_waits |= tutti_wait_blocks_other_devices(self->ordinal, op->stream);
    return cuda_launch_add(&self->launch, op, err);
}

static void start(struct tutti_op *op)
{
    struct gpu_engine *self = engine_of(op->engine);
    tutti_error err;
    tutti_status status = self->janitor.runs ? TUTTI_OK : bind(self, op, &err);
    if (!status) {
        struct tutti_visit before = tutti_device_enter(self->site->base.device);
        status = enlist(self, op, &err);
        tutti_device_leave(self->site->base.device, before);
    }
    if (status)
        tutti_team_fail(self->base.team, &err);
}

static bool may_queue_wait(const struct gpu_engine *self, const struct tutti_op *op)
{
    const struct gpu_lane *lane = gpu_lane_of(self, op);
    return !(self->launch.capture_id || lane->local || self->host_waits) ||
           gpu_is_launched(lane, op->ticket);
}

static tutti_step step(struct tutti_op *op)
{
    static tutti_step (*const steps[])(struct gpu_engine *, struct tutti_op *) = {
        [GPU_UNPOSTED] = gpu_post, [GPU_FEEDING] = gpu_feed, [GPU_EXECUTING] = gpu_execute};
    struct gpu_engine *self = engine_of(op->engine);
    if (op->phase >= GPU_SETTLED)
        return may_queue_wait(self, op) ? TUTTI_STEP_DONE : TUTTI_STEP_BLOCKED;
    if (tutti_team_failed(self->base.team))
        return TUTTI_STEP_FAILED;
    struct tutti_visit before = tutti_device_enter(self->site->base.device);
    tutti_step result = self->launch.capture_id && op->phase == GPU_FEEDING
                            ? gpu_capture_stage(self, op)
                            : steps[op->phase](self, op);
    tutti_device_leave(self->site->base.device, before);
    return result;
}

static tutti_status await_event(struct gpu_engine *self, const struct gpu_lane *lane,
                                tutti_error *err)
{
    struct gpu_site *site = self->site;
    pthread_mutex_lock(&site->base.lock);
    tutti_status status = cuda_event_wait(site->done[lane->route_index], self->launch.stream, err);
    pthread_mutex_unlock(&site->base.lock);
    return status;
}

static tutti_status await_cell(struct gpu_engine *self, struct tutti_op *op, tutti_error *err)
{
    const struct gpu_lane *lane = gpu_lane_of(self, op);
    struct gpu_batch batch;
    gpu_batch_begin(&batch, self->site);
    gpu_batch_wait(&batch, gpu_cell_of(lane, op->ticket, GPU_DONE, lane->party),
                   gpu_mark(op->ticket, GPU_ALL_CHUNKS));
    tutti_status status = gpu_batch_queue(&batch, self->launch.stream, err);
    if (!status && lane->staging_busy && op->phase == GPU_SETTLED)
        status = gpu_staging_end(self, op, err);
    return status;
}

/* A lane's operations end in order, so the stream waits for its last only. */
static tutti_status await(struct gpu_engine *self, struct tutti_op *op, tutti_error *err)
{
    struct gpu_lane *lane = gpu_lane_of(self, op);
    tutti_status status = TUTTI_OK;
    if (op->phase == GPU_UNPOSTED)
        return TUTTI_OK;
    /* One that a failure cut short still shows where the stream is, for gpu_release(). */
    if (!lane->local && op->phase == GPU_EXECUTING)
        status = gpu_write_ready(self, op, op->cursor, err);
    if (status || op->ticket != lane->posted)
        return status;
    if (op->phase != GPU_EXECUTED || lane->executed_on != self->launch.stream)
        status = lane->local ? await_event(self, lane, err) : await_cell(self, op, err);
    /* Even after a failure: the wait may be queued, and a peer's kernel must still be cancelled. */
    if (!lane->local)
        atomic_store_explicit(&lane->queued, op->ticket, memory_order_release);
    return status;
}

static void await_all(struct gpu_engine *self)
{
    tutti_error err;
    cuda_gate_enter();
    for (struct tutti_op *op = self->launch.first; op; op = op->next) {
        if (await(self, op, &err))
            tutti_team_fail(self->base.team, &err);
    }
    cuda_gate_leave();
}

static void finish(struct tutti_op *last)
{
    struct gpu_engine *self = engine_of(last->engine);
    tutti_error err;
    if (last != self->launch.last)
        return;
    gpu_pace(self, last);
    struct tutti_visit before = tutti_device_enter(self->site->base.device);
    if (!self->launch.capture_id)
        await_all(self);
    if ((self->launch.capture_id && gpu_capture_finish(self, &err)) ||
        cuda_launch_fan_out(&self->launch, &err))
        tutti_team_fail(self->base.team, &err);
    tutti_device_leave(self->site->base.device, before);
    self->launch.first = self->launch.last = NULL;
    gpu_pace_leave(self);
}

static bool tend(struct tutti_engine *engine, bool hurry)
{
    struct gpu_engine *self = engine_of(engine);
    if (!self->site)
        return false;
    bool due = cuda_release_is_due(&self->janitor, engine->team, hurry);
    bool failed = self->janitor.failed_since;
    bool pending = gpu_replays_tend(self, due);
    for (int i = 0; i < tutti_lane_count(self->size); i++) {
        if (failed && gpu_lane_is_pending(&self->lanes[i]))
            gpu_release(self, &self->lanes[i], due);
        pending |= gpu_lane_is_pending(&self->lanes[i]);
    }
    if (failed && pending)
        gpu_poison_prepare(self);
    return cuda_janitor_watch(&self->janitor, pending);
}

static bool find_stall(struct tutti_engine *engine, struct tutti_stall *stall)
{
    return engine_of(engine)->site && gpu_find_stall(engine_of(engine), stall);
}

static void close_engine(struct tutti_engine *engine)
{
    struct gpu_engine *self = engine_of(engine);
    cuda_janitor_stop(&self->janitor);
    tutti_filler_stop(&self->poison.filler);
    cuda_exports_close(&self->exports);
    if (self->site) {
        gpu_replays_close(self);
        cuda_site_leave(&self->site->base);
    }
    cuda_sweep(CUDA_SWEEP_IDLY);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

const struct tutti_engine_ops tutti_shared_gpu_engine = {
    .stream_ordered = true,
    .shared_bytes = gpu_shared_bytes,
    .open = open_engine,
    .formed = formed,
    .start = start,
    .step = step,
    .finish = finish,
    .tend = tend,
    .find_stall = find_stall,
    .close = close_engine,
};
