/* Filling a blocked operation's output with NaNs, before its stream is let go.
 *
 * The janitor does it on a spare stream, with streams that were made beforehand. If the program
 * keeps it out of the driver, another process does it through the buffer's IPC handle. An executor
 * has made no handle, but its own kernel fills its output when it finds that it is cancelled. */
#include "engine/shared_gpu/gpu.h"

#include "base/clock.h"
#include "base/log.h"

enum chore {
    NO_CHORE,
    ASKED,
    WITHDRAWN,
    FILLING,
};

static const int64_t trial_limit = 10 * TUTTI_MS;
static const int64_t fill_limit = 500 * TUTTI_MS;

static bool runs_dry(struct gpu_engine *self, cu_stream stream, int64_t patience)
{
    int64_t limit = tutti_now() + patience;
    while (tutti_cu.stream_query(stream) == TUTTI_CUDA_ERROR_NOT_READY) {
        self->janitor.busy_since = tutti_now();
        if (tutti_now() >= limit)
            return false;
        tutti_sys_sleep(50 * TUTTI_US);
    }
    return true;
}

static void write_one(struct gpu_engine *self, _Atomic uint64_t *cell, cu_stream stream)
{
    struct gpu_batch batch;
    tutti_error ignored;
    gpu_batch_begin(&batch, self->site);
    gpu_batch_write(&batch, cell, 1);
    gpu_batch_queue(&batch, stream, &ignored);
}

/* A stream may share a hardware queue with a blocked one, and a fill can't be taken back. So each
 * candidate first sets the cancel word, which is set already. On a busy GPU none may answer at
 * once, so they get more time in each pass. */
static cu_stream find_free_stream(struct gpu_engine *self)
{
    const struct gpu_poison *poison = &self->poison;
    for (int64_t patience = trial_limit; poison->chore == ASKED; patience *= 2) {
        for (int i = 0; i < TUTTI_SPARE_STREAMS && poison->chore == ASKED; i++) {
            cu_stream stream = self->site->base.device->spare_streams[i];
            write_one(self, poison->cancel, stream);
            if (runs_dry(self, stream, patience))
                return stream;
        }
    }
    return NULL;
}

static void fill(struct gpu_engine *self)
{
    struct gpu_poison *poison = &self->poison;
    cu_stream stream = find_free_stream(self);
    uint32_t asked = ASKED;
    if (stream && atomic_compare_exchange_strong(&poison->chore, &asked, FILLING)) {
        for (const struct gpu_fill *part = poison->fills; part < poison->fills + 2; part++) {
            if (part->bytes)
                tutti_cu.fill_async(part->address, 0xff, part->bytes, stream);
        }
        runs_dry(self, stream, fill_limit);
    }
    poison->chore = NO_CHORE;
    tutti_sys_futex_wake(&poison->chore);
}

void gpu_poison_serve(struct gpu_engine *self)
{
    if (self->poison.chore)
        fill(self);
    else if (self->janitor.work_is_queued && tutti_team_failed(self->base.team))
        tutti_device_knock(self->site->base.device);
}

static bool ask_janitor(struct gpu_engine *self, bool has_other_way)
{
    struct gpu_poison *poison = &self->poison;
    const int64_t limit = tutti_now() + fill_limit;
    uint32_t chore;
    poison->chore = ASKED;
    cuda_janitor_ring(&self->janitor);
    while ((chore = poison->chore) && tutti_now() < limit &&
           !(has_other_way && chore == ASKED && cuda_janitor_is_stuck(&self->janitor)))
        tutti_sys_futex_wait(&poison->chore, chore, trial_limit);
    chore = ASKED;
    return !atomic_compare_exchange_strong(&poison->chore, &chore, WITHDRAWN) && !chore;
}

static void ask_filler(struct gpu_engine *self, const struct cuda_buffer *target, size_t bytes)
{
    struct gpu_poison *poison = &self->poison;
    tutti_error err;
    if (!poison->filler_has_failed &&
        tutti_filler_fill(&poison->filler, &self->site->base.device->uuid, &target->handle,
                          target->address - target->base, bytes, &err)) {
        tutti_error_prefix(&err, "rank %d can't fill a failed operation's output with NaNs",
                           self->rank);
        tutti_log_problem(NULL, err.text);
        poison->filler_has_failed = true;
    }
}

void gpu_poison_prepare(struct gpu_engine *self)
{
    tutti_error ignored;
    if (!self->base.team->one_process && !self->poison.filler_has_failed &&
        cuda_janitor_is_stuck(&self->janitor))
        tutti_filler_start(&self->poison.filler, &self->site->base.device->uuid, &ignored);
}

void gpu_poison(struct gpu_engine *self, const struct gpu_lane *lane,
                const struct gpu_record *record, _Atomic uint64_t *cancel)
{
    struct gpu_poison *poison = &self->poison;
    const struct cuda_buffer *target = &record->target;
    size_t blocks = tutti_shapes[record->call.kind].join ? lane->parties : 1;
    size_t bytes = blocks * tutti_call_bytes(&record->call);
    bool staged = record->traits & TUTTI_PARTY_TARGET_STAGED;
    size_t staged_bytes = staged ? blocks * gpu_chunk_bytes(lane, &record->call) : 0;
    if (!record->output || !bytes)
        return;
    if (!poison->chore) {
        poison->cancel = cancel;
        /* In this order, since the stream may still be copying a chunk from one to the other. */
        poison->fills[0] = (struct gpu_fill){target->address, staged_bytes};
        poison->fills[1] = (struct gpu_fill){record->output, bytes};
        if (ask_janitor(self, target->id))
            return;
    }
    if (target->id)
        ask_filler(self, target, staged ? staged_bytes : bytes);
}
