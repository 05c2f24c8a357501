/* After a failure, each rank frees its own stream, one operation at a time as the stream reaches
 * them. An operation is either waited for or cancelled, so that no kernel writes into a buffer
 * that is the program's again. A cancelled one leaves NaNs, so that it never looks like a result.
 */
#include "engine/shared_gpu/capture.h"

#include "base/clock.h"

/* The executor's stream goes on to write every party's done mark, so it is freed last. */
static const int64_t executor_grace = 300 * TUTTI_MS;

/* The party that a slot's `executor` or `chunker` names for this ticket, or -1. Pairs with the
 * store in run_by_cells(). */
static int party_in(const _Atomic uint64_t *word, uint64_t ticket)
{
    uint64_t mark = atomic_load(word);
    return mark >> GPU_CHUNK_BITS == ticket ? (int)(mark - gpu_mark(ticket, 0)) : -1;
}

static int executor_of(const struct gpu_lane *lane, uint64_t ticket)
{
    return party_in(&gpu_slot_of(lane, ticket)->executor, ticket);
}

static bool is_present(struct gpu_engine *self, const struct gpu_lane *lane, int party)
{
    return tutti_team_probe(self->base.team, gpu_rank_of(lane, party)) == TUTTI_MEMBER_PRESENT;
}

/* Such a kernel follows its rank's ready mark with no wait in between. */
static bool chunk_may_be_running(struct gpu_engine *self, const struct gpu_lane *lane,
                                 uint64_t ticket)
{
    const int chunker = party_in(&gpu_slot_of(lane, ticket)->chunker, ticket);
    if (chunker < 0)
        return false;
    const uint64_t begun = atomic_load(gpu_cell_of(lane, ticket, GPU_READY, chunker));
    return begun > gpu_mark(ticket, 0) && begun < gpu_mark(ticket, GPU_ALL_CHUNKS) &&
           atomic_load(gpu_chunk_cell(lane, ticket)) < begun && is_present(self, lane, chunker);
}

static bool kernel_may_be_running(struct gpu_engine *self, const struct gpu_lane *lane,
                                  uint64_t ticket)
{
    if (chunk_may_be_running(self, lane, ticket))
        return true;
    int executor = executor_of(lane, ticket);
    for (int party = 0; party < lane->parties; party++) {
        if (atomic_load(gpu_cell_of(lane, ticket, GPU_READY, party)) !=
            gpu_mark(ticket, GPU_ALL_CHUNKS))
            return false;
    }
    return executor >= 0 && is_present(self, lane, executor);
}

static void force(const struct gpu_lane *lane, uint64_t ticket, enum gpu_cell kind, int party)
{
    if (!gpu_has_passed(lane, kind, party, ticket, GPU_ALL_CHUNKS))
        atomic_store(gpu_cell_of(lane, ticket, kind, party), gpu_mark(ticket, GPU_FORCED));
}

static void release_executor(struct gpu_engine *self, struct gpu_lane *lane, uint64_t ticket)
{
    if (!lane->grace_until)
        lane->grace_until = tutti_now() + executor_grace;
    for (int party = 0; party < lane->parties; party++) {
        if (party != lane->party && is_present(self, lane, party) &&
            !gpu_has_passed(lane, GPU_DONE, party, ticket, GPU_ALL_CHUNKS) &&
            tutti_now() < lane->grace_until)
            return;
    }
    for (int party = 0; party < lane->parties; party++)
        force(lane, ticket, GPU_READY, party);
}

static uint64_t oldest_pending(const struct gpu_lane *lane)
{
    uint64_t newest = atomic_load_explicit(&lane->queued, memory_order_acquire);
    uint64_t ticket = newest > (uint64_t)lane->depth ? newest - lane->depth + 1 : 1;
    while (ticket <= newest && gpu_has_passed(lane, GPU_DONE, lane->party, ticket, GPU_ALL_CHUNKS))
        ticket++;
    return ticket <= newest ? ticket : 0;
}

void gpu_release(struct gpu_engine *self, struct gpu_lane *lane, bool due)
{
    uint64_t ticket = oldest_pending(lane);
    if (!ticket || !gpu_has_passed(lane, GPU_READY, lane->party, ticket, 0) ||
        !(due || atomic_load(gpu_cancel_cell(lane, ticket))) ||
        kernel_may_be_running(self, lane, ticket))
        return;
    /* A kernel that starts after this store does nothing; one that did before is seen next. */
    atomic_store(gpu_cancel_cell(lane, ticket), 1);
    if (kernel_may_be_running(self, lane, ticket))
        return;
    if (lane->poisoned != ticket)
        gpu_poison(self, lane, gpu_own_record(lane, ticket), gpu_cancel_cell(lane, ticket));
    lane->poisoned = ticket;
    if (executor_of(lane, ticket) == lane->party)
        release_executor(self, lane, ticket);
    else
        force(lane, ticket, GPU_DONE, lane->party);
}

static bool find_in_lane(const struct gpu_lane *lane, struct tutti_stall *stall)
{
    uint64_t ticket = gpu_lane_is_pending(lane) ? oldest_pending(lane) : 0;
    if (!ticket || !gpu_has_passed(lane, GPU_READY, lane->party, ticket, 0))
        return false;
    *stall =
        (struct tutti_stall){gpu_own_record(lane, ticket)->call, .peer = lane->pair[!lane->party]};
    for (int party = 0; party < lane->parties; party++)
        stall->missing[gpu_rank_of(lane, party)] |=
            !gpu_has_passed(lane, GPU_READY, party, ticket, 0);
    return true;
}

bool gpu_find_stall(struct gpu_engine *self, struct tutti_stall *stall)
{
    const int lanes = tutti_lane_count(self->size);
    pthread_mutex_lock(&self->lock);
    bool found = gpu_replays_find_stall(self, stall);
    for (int tried = 0; tried < lanes && !found; tried++) {
        found = find_in_lane(&self->lanes[self->stalled_lane], stall);
        self->stalled_lane = (self->stalled_lane + !found) % lanes;
    }
    pthread_mutex_unlock(&self->lock);
    return found;
}
