/* After a failure, each rank frees its own stream, one operation at a time as the stream reaches
 * them. An operation is either waited for or cancelled, so that no kernel writes into a buffer
 * that is the program's again. A cancelled one leaves NaNs, so that it never looks like a result.
 */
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

    return executor >= 0 && is_present(self, lane, executor);
}

static void flag_force(const struct gpu_lane *lane, uint64_t seq, enum gpu_flag kind, int member)
{
    if (!gpu_has_passed(lane, kind, member, seq, GPU_ALL_CHUNKS))
        atomic_store(gpu_flag_of(lane, seq, kind, member), gpu_flag_value(seq, GPU_FORCED));
}

static void release_executor(struct gpu_engine *self, struct gpu_lane *lane, uint64_t seq)
{
    if (!lane->grace_until)
        lane->grace_until = tutti_now() + TUTTI_DELAY(EXECUTOR_GRACE);

    for (int member = 0; member < lane->members; member++) {
        if (member != lane->member && is_present(self, lane, member) &&
            !gpu_has_passed(lane, GPU_DONE, member, seq, GPU_ALL_CHUNKS) &&
            tutti_now() < lane->grace_until)
            return;
    }

    for (int member = 0; member < lane->members; member++)
        flag_force(lane, seq, GPU_READY, member);
}

static uint64_t oldest_pending(const struct gpu_lane *lane)
{
    uint64_t newest = atomic_load_explicit(&lane->queued, memory_order_acquire);
    uint64_t seq = newest > (uint64_t)lane->depth ? newest - lane->depth + 1 : 1;
    while (seq <= newest && gpu_has_passed(lane, GPU_DONE, lane->member, seq, GPU_ALL_CHUNKS))
        seq++;
    return seq <= newest ? seq : 0;
}

void gpu_release(struct gpu_engine *self, struct gpu_lane *lane, bool due)
{
    uint64_t seq = oldest_pending(lane);
    if (!seq || !gpu_has_passed(lane, GPU_READY, lane->member, seq, 0) ||
        !(due || atomic_load(gpu_cancel_flag(lane, seq))) || kernel_may_be_running(self, lane, seq))
        return;

    /* A kernel that starts after this store does nothing; one that did before is seen next. */
    atomic_store(gpu_cancel_flag(lane, seq), 1);
    if (kernel_may_be_running(self, lane, seq))
        return;
    if (lane->nan_filled != seq &&
        !gpu_nan_fill(self, lane, gpu_own_record(lane, seq), gpu_cancel_flag(lane, seq)))
        return;

    lane->nan_filled = seq;
    if (executor_of(lane, seq) == lane->member)
        release_executor(self, lane, seq);
    else
        flag_force(lane, seq, GPU_DONE, lane->member);
}

static bool lane_find_stall(struct cuda_engine *engine, int index, struct tutti_stall *stall)
{
    const struct gpu_lane *lane = &((struct gpu_engine *)engine)->lanes[index];
    uint64_t seq = gpu_lane_is_pending(lane) ? oldest_pending(lane) : 0;
    if (!seq || !gpu_has_passed(lane, GPU_READY, lane->member, seq, 0))
        return false;

    *stall =
        (struct tutti_stall){gpu_own_record(lane, seq)->call, .peer = lane->pair[!lane->member]};

    for (int member = 0; member < lane->members; member++)
        stall->missing[gpu_rank_of(lane, member)] |=
            !gpu_has_passed(lane, GPU_READY, member, seq, 0);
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
