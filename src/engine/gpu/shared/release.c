/* After a failure, each rank frees its own stream, one operation at a time as the stream reaches
 * them. An operation is either waited for or cancelled, so that no kernel writes into a buffer
 * that is the program's again. A cancelled one leaves NaNs, so that it never looks like a result.
 *
 * The executor's stream writes the done flags even after a cancelled kernel. So whoever cancels an
 * operation first holds them all, and each member opens its own once it has left the NaNs. */
#include "engine/gpu/shared/capture.h"

#include "runtime/timing.h"

/* The member that a slot's `executor` or `chunker` names for this sequence number, or -1. Pairs
 * with the store in run_by_flags(). */
static int member_in(const _Atomic uint64_t *word, uint64_t seq)
{
    uint64_t value = atomic_load(word);
    return value >> GPU_CHUNK_BITS == seq ? (int)(value - gpu_flag_value(seq, 0)) : -1;
}

static int executor_of(const struct gpu_lane *lane, uint64_t seq)
{
    return member_in(&gpu_slot_of(lane, seq)->executor, seq);
}

static bool is_present(struct gpu_engine *self, const struct gpu_lane *lane, int member)
{
    return tutti_node_probe(self->base.node, gpu_rank_of(lane, member)) == TUTTI_RANK_PRESENT;
}

/* Such a kernel follows its rank's ready value with no wait in between. */
static bool chunk_may_be_running(struct gpu_engine *self, const struct gpu_lane *lane, uint64_t seq)
{
    const int chunker = member_in(&gpu_slot_of(lane, seq)->chunker, seq);
    if (chunker < 0)
        return false;
    const uint64_t begun = atomic_load(gpu_flag_of(lane, seq, GPU_READY, chunker));
    return begun > gpu_flag_value(seq, 0) && begun < gpu_flag_value(seq, GPU_ALL_CHUNKS) &&
           atomic_load(gpu_chunk_flag(lane, seq)) < begun && is_present(self, lane, chunker);
}

/* Whether the executor's stream is past the last kernel, be the flag held or not. */
static bool kernel_has_run(const struct gpu_lane *lane, uint64_t seq)
{
    return (atomic_load(gpu_flag_of(lane, seq, GPU_DONE, lane->member)) & GPU_LOW_HALF) >=
           gpu_done_value(lane, seq);
}

static bool kernel_may_be_running(struct gpu_engine *self, const struct gpu_lane *lane,
                                  uint64_t seq)
{
    if (chunk_may_be_running(self, lane, seq))
        return true;

    int executor = executor_of(lane, seq);
    for (int member = 0; member < lane->members; member++) {
        if (atomic_load(gpu_flag_of(lane, seq, GPU_READY, member)) !=
            gpu_flag_value(seq, GPU_ALL_CHUNKS))
            return false;
    }

    return executor >= 0 && !kernel_has_run(lane, seq) && is_present(self, lane, executor);
}

/* A forced value is the executor's, and says nothing of this rank's stream. The last chunk's copy
 * into the staging area must not follow the NaNs there, since it would then be taken out as the
 * result. */
static bool stream_has_reached(const struct gpu_lane *lane, uint64_t seq)
{
    const uint64_t ready = atomic_load(gpu_flag_of(lane, seq, GPU_READY, lane->member));
    const uint64_t chunks = gpu_own_record(lane, seq)->is_fed ? GPU_ALL_CHUNKS : 0;

    return ready >= gpu_flag_value(seq, chunks) && ready != gpu_flag_value(seq, GPU_FORCED);
}

/* Replaces a flag that is below `value`, with `bits` and those of its own that `kept` has. */
static void flag_replace_below(_Atomic uint64_t *flag, uint64_t value, uint64_t kept, uint64_t bits)
{
    uint64_t found = atomic_load(flag);

    while (found < value && !atomic_compare_exchange_weak(flag, &found, (found & kept) | bits))
        continue;
}

/* A kernel that starts after this does nothing. The flag of a member that has not posted is still
 * that of an earlier operation. If it posts later, its call returns the error. */
static void op_cancel(const struct gpu_lane *lane, uint64_t seq)
{
    for (int member = 0; member < lane->members; member++) {
        /* Pairs with the store in write_record(). */
        if (atomic_load(&gpu_slot_of(lane, seq)->records[member].seq) == seq)
            flag_replace_below(gpu_flag_of(lane, seq, GPU_DONE, member), gpu_done_value(lane, seq),
                               GPU_LOW_HALF, GPU_HELD);
    }
    atomic_store(gpu_cancel_flag(lane, seq), 1);
}

static void done_flag_open(const struct gpu_lane *lane, uint64_t seq)
{
    atomic_store(gpu_flag_of(lane, seq, GPU_DONE, lane->member), gpu_done_value(lane, seq));
}

/* Its own kernel leaves the NaNs. Returns whether that is over. */
static bool executor_release(const struct gpu_lane *lane, uint64_t seq)
{
    for (int member = 0; member < lane->members; member++)
        flag_replace_below(gpu_flag_of(lane, seq, GPU_READY, member),
                           gpu_flag_value(seq, GPU_ALL_CHUNKS), 0, gpu_flag_value(seq, GPU_FORCED));
    return kernel_has_run(lane, seq);
}

static uint64_t oldest_pending(const struct gpu_lane *lane)
{
    uint64_t newest = atomic_load_explicit(&lane->queued, memory_order_acquire);
    uint64_t seq = newest > (uint64_t)lane->depth ? newest - lane->depth + 1 : 1;
    while (seq <= newest && gpu_is_done(lane, seq))
        seq++;
    return seq <= newest ? seq : 0;
}

/* An abort or a revoke does not wait for a stream that something else holds up, where the others
 * are done with the operation. The stream then gets no NaNs, but its program knows. */
static void lane_give_up_unreached(struct gpu_lane *lane, uint64_t seq)
{
    if (!lane->unreached_since)
        lane->unreached_since = tutti_now();
    if (tutti_now() - lane->unreached_since >= TUTTI_DELAY(STREAM_RELEASE) &&
        kernel_has_run(lane, seq))
        done_flag_open(lane, seq);
}

void gpu_release(struct gpu_engine *self, struct gpu_lane *lane, bool due, bool is_told)
{
    const uint64_t seq = oldest_pending(lane);
    if (!seq)
        return;
    if (!stream_has_reached(lane, seq)) {
        if (is_told)
            lane_give_up_unreached(lane, seq);
        return;
    }

    lane->unreached_since = 0;
    if (!(due || atomic_load(gpu_cancel_flag(lane, seq))) || kernel_may_be_running(self, lane, seq))
        return;

    /* Once more, for a kernel that has started meanwhile. */
    op_cancel(lane, seq);
    if (kernel_may_be_running(self, lane, seq) || gpu_is_done(lane, seq))
        return;

    if (executor_of(lane, seq) == lane->member ? executor_release(lane, seq)
                                               : gpu_nan_fill(self, lane, seq, is_told))
        done_flag_open(lane, seq);
}

/* One that fits NCCL's buffers ends there without its receivers, and programs count on that. */
static bool record_is_small_send(const struct gpu_engine *self, const struct gpu_record *record)
{
    const size_t nccl_buffer_bytes = 4 << 20;
    const struct tutti_call *call = &record->call;
    const bool is_root = call->kind == TUTTI_BROADCAST && call->root == self->rank;
    const bool leaves_output =
        !record->output || (record->output == record->source.address && !gpu_is_staged(record));

    return (call->kind == TUTTI_SEND || is_root) && leaves_output && !record->replay &&
           tutti_call_bytes(call) <= nccl_buffer_bytes;
}

/* A call is counted before it is queued. It needs its peer if the caller sleeps meanwhile for more
 * than a moment, but not if the driver is merely slow. */
static bool lane_may_yet_queue(struct gpu_lane *lane, bool caller_waits)
{
    if (!lane->unqueued_since || !caller_waits)
        lane->unqueued_since = tutti_now();
    return !lane->in_process && tutti_now() - lane->unqueued_since < 2 * TUTTI_DELAY(WATCHDOG);
}

/* No kernel will ever run for them, since a member never arrives. */
bool gpu_drop_sends(struct gpu_engine *self, struct gpu_lane *lane, uint32_t matched,
                    uint32_t count, bool caller_waits)
{
    const uint64_t last = atomic_load_explicit(&lane->queued, memory_order_acquire);
    const int32_t queued = (int32_t)((uint32_t)last - matched);

    if (queued >= (int32_t)count)
        lane->unqueued_since = 0;
    else if (!lane_may_yet_queue(lane, caller_waits))
        return false;
    if (queued <= 0)
        return true;

    bool may_drop = queued < lane->depth && !gpu_is_launched(lane, last - queued + 1);

    pthread_mutex_lock(&self->lock);
    for (int32_t i = 0; may_drop && i < queued; i++)
        may_drop = record_is_small_send(self, gpu_own_record(lane, last - i));
    pthread_mutex_unlock(&self->lock);

    /* Each in its turn, since a stream waits only for the last of a launch. */
    for (uint64_t seq = last - queued + 1; may_drop && seq <= last; seq++) {
        if (seq == 1 || gpu_is_done(lane, seq - 1))
            flag_replace_below(gpu_flag_of(lane, seq, GPU_DONE, lane->member),
                               gpu_done_value(lane, seq), 0, gpu_done_value(lane, seq));
    }
    return may_drop;
}

static bool lane_find_stall(struct cuda_engine *engine, int index, struct tutti_stall *stall)
{
    const struct gpu_lane *lane = &((struct gpu_engine *)engine)->lanes[index];
    uint64_t seq = gpu_lane_is_pending(lane) ? oldest_pending(lane) : 0;
    if (!seq || !gpu_is_ready(lane, lane->member, seq, 0))
        return false;

    *stall =
        (struct tutti_stall){gpu_own_record(lane, seq)->call, .peer = lane->pair[!lane->member]};

    for (int member = 0; member < lane->members; member++)
        stall->missing[gpu_rank_of(lane, member)] |= !gpu_is_ready(lane, member, seq, 0);
    return true;
}

bool gpu_find_stall(struct gpu_engine *self, struct tutti_stall *stall)
{
    pthread_mutex_lock(&self->lock);
    const bool found = gpu_replays_find_stall(self, stall) ||
                       cuda_engine_find_stall(&self->base, lane_find_stall, stall);
    pthread_mutex_unlock(&self->lock);
    return found;
}
