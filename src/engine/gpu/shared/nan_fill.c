/* Filling a blocked operation's output with NaNs, before its stream is let go.
 *
 * The CUDA worker does it on a spare stream, with streams that were made beforehand. If the program
 * keeps it out of the driver, another process does it through the buffer's IPC handle. An executor
 * has made no handle, but its own kernel fills its output when it finds that it is cancelled. */
#include "engine/gpu/shared/gpu.h"

#include "base/clock.h"
#include "base/log.h"

enum task {
    NO_TASK,
    ASKED,
    WITHDRAWN,
    FILLING,
};

static const int64_t trial_limit = 10 * TUTTI_MS;
static const int64_t fill_limit = 500 * TUTTI_MS;

static bool runs_dry(struct gpu_engine *self, cu_stream stream, int64_t timeout)
{
    int64_t limit = tutti_now() + timeout;
    while (tutti_cu.stream_query(stream) == TUTTI_CUDA_ERROR_NOT_READY) {
        self->worker.busy_since = tutti_now();
        if (tutti_now() >= limit)
            return false;
        tutti_sys_sleep(50 * TUTTI_US);
    }
    return true;
}

static void write_one(struct gpu_engine *self, _Atomic uint64_t *flag, cu_stream stream)
{
    struct gpu_batch batch;
    tutti_error ignored;
    gpu_batch_begin(&batch, self->resources);
    gpu_batch_write(&batch, flag, 1);
    gpu_batch_queue(&batch, stream, &ignored);
}

/* A stream may share a hardware queue with a blocked one, and a fill can't be taken back. So each
 * candidate first sets the cancel word, which is set already. On a busy GPU none may answer at
 * once, so they get more time in each pass. */
static cu_stream find_free_stream(struct gpu_engine *self)
{
    const struct gpu_nan_fill *nan_fill = &self->nan_fill;
    for (int64_t timeout = trial_limit; nan_fill->task == ASKED; timeout *= 2) {
        for (int i = 0; i < TUTTI_SPARE_STREAMS && nan_fill->task == ASKED; i++) {
            cu_stream stream = self->resources->base.device->spare_streams[i];
            write_one(self, nan_fill->cancel, stream);
            if (runs_dry(self, stream, timeout))
                return stream;
        }
    }
    return NULL;
}

static void nan_fill_fill(struct gpu_engine *self)
{
    struct gpu_nan_fill *nan_fill = &self->nan_fill;
    cu_stream stream = find_free_stream(self);
    uint32_t asked = ASKED;
    if (stream && atomic_compare_exchange_strong(&nan_fill->task, &asked, FILLING)) {
        for (const struct gpu_fill *part = nan_fill->fills; part < nan_fill->fills + 2; part++) {
            if (part->bytes)
                tutti_cu.fill_async(part->address, 0xff, part->bytes, stream);
        }
        runs_dry(self, stream, fill_limit);
    }
    nan_fill->task = NO_TASK;
    tutti_sys_futex_wake(&nan_fill->task);
}

void gpu_nan_fill_serve(struct gpu_engine *self)
{
    if (self->nan_fill.task)
        nan_fill_fill(self);
    else if (self->worker.work_is_queued && tutti_node_failed(self->base.node))
        tutti_device_ping(self->resources->base.device);
}

static bool ask_worker(struct gpu_engine *self, bool has_other_way)
{
    struct gpu_nan_fill *nan_fill = &self->nan_fill;
    const int64_t limit = tutti_now() + fill_limit;
    uint32_t task;
    nan_fill->task = ASKED;
    cuda_worker_wake(&self->worker);
    while ((task = nan_fill->task) && tutti_now() < limit &&
           !(has_other_way && task == ASKED && cuda_worker_is_stuck(&self->worker)))
        tutti_sys_futex_wait(&nan_fill->task, task, trial_limit);
    task = ASKED;
    return !atomic_compare_exchange_strong(&nan_fill->task, &task, WITHDRAWN) && !task;
}

static tutti_status start_helper(struct gpu_engine *self, tutti_error *err)
{
    const struct tutti_gpu_helper_options options = {.gpu = self->resources->base.device->uuid,
                                                     .timeout = 10 * TUTTI_SECOND};
    struct tutti_gpu_helper *helper = &self->nan_fill.fill_helper;

    return helper->pid ? TUTTI_OK : tutti_gpu_helper_open(helper, &options, err);
}

static void ask_fill_helper(struct gpu_engine *self, const struct cuda_buffer *target, size_t bytes)
{
    struct gpu_nan_fill *nan_fill = &self->nan_fill;
    tutti_error err;
    if (!nan_fill->fill_helper_has_failed &&
        (start_helper(self, &err) ||
         tutti_gpu_helper_fill(&nan_fill->fill_helper, &target->handle,
                               target->address - target->base, bytes, &err))) {
        tutti_gpu_helper_close(&nan_fill->fill_helper);
        tutti_error_prefix(&err, "rank %d can't fill a failed operation's output with NaNs",
                           self->rank);
        tutti_log_problem(NULL, err.text);
        nan_fill->fill_helper_has_failed = true;
    }
}

void gpu_nan_fill_prepare(struct gpu_engine *self)
{
    tutti_error ignored;
    if (!self->base.node->one_process && !self->nan_fill.fill_helper_has_failed &&
        cuda_worker_is_stuck(&self->worker))
        start_helper(self, &ignored);
}

void gpu_nan_fill(struct gpu_engine *self, const struct gpu_lane *lane,
                  const struct gpu_record *record, _Atomic uint64_t *cancel)
{
    struct gpu_nan_fill *nan_fill = &self->nan_fill;
    const struct cuda_buffer *target = &record->target;
    size_t blocks = tutti_shapes[record->call.kind].join ? lane->members : 1;
    size_t bytes = blocks * tutti_call_bytes(&record->call);
    bool staged = record->traits & TUTTI_MEMBER_TARGET_STAGED;
    size_t staged_bytes = staged ? blocks * gpu_chunk_bytes(lane, &record->call) : 0;
    if (!record->output || !bytes)
        return;
    if (!nan_fill->task) {
        nan_fill->cancel = cancel;
        /* In this order, since the stream may still be copying a chunk from one to the other. */
        nan_fill->fills[0] = (struct gpu_fill){target->address, staged_bytes};
        nan_fill->fills[1] = (struct gpu_fill){record->output, bytes};
        if (ask_worker(self, target->id))
            return;
    }
    if (target->id)
        ask_fill_helper(self, target, staged ? staged_bytes : bytes);
}
