/* The relay's pinned memory. */
#include "engine/relay/relay.h"

#include "boot/heap.h"
#include "cuda/memory.h"

#include <stdlib.h>

enum {
    SLOT_UNIT = 256,
    LEAST_PAIR_SLOT = 64 << 10,
};

/* It is from the heap, so that the ranks of a host read it where it lies. Unpinning waits for the
 * streams, so even what has failed halfway is left to release(). */
static tutti_status pin(const struct relay_site *site, size_t bytes, void **memory,
                        cu_address *address, tutti_error *err)
{
    if (tutti_heap_alloc(bytes, memory, err))
        return TUTTI_E_SYSTEM;
    struct tutti_visit before = tutti_device_enter(site->base.device);
    cu_result result = tutti_cuda_pin(*memory, tutti_round_up(bytes, TUTTI_PAGE), address);
    tutti_device_leave(site->base.device, before);
    return tutti_cu_check(result, "pin host memory for the relay", err);
}

static void unpin(void *memory)
{
    if (!memory)
        return;
    tutti_cu.host_unregister(memory);
    tutti_heap_free(memory);
}

/* It depends only on what all ranks know alike. The pairs share one allowance, but among many ranks
 * each gets more, and then only those that are used count. */
static size_t slot_bytes(const struct tutti_team *team, bool is_pair)
{
    const size_t quarter = team->agreed->value[TUTTI_SET_GPU_STAGING_BYTES] / 4;
    const size_t ranks = team->world.size;
    size_t bytes = is_pair ? quarter / ranks : quarter;
    size_t least = is_pair ? tutti_min(LEAST_PAIR_SLOT, quarter) : ranks * TUTTI_LINE;
    return tutti_round_up(bytes > least ? bytes : least, SLOT_UNIT);
}

tutti_status relay_lane_of(struct relay_engine *self, const struct tutti_op *op,
                           struct relay_lane **out, tutti_error *err)
{
    struct relay_site *site = self->site;
    const int index = tutti_op_lane(op);
    void *memory = NULL;
    if ((*out = site->lanes[index]))
        return TUTTI_OK;
    struct relay_lane *lane = tutti_sys_alloc(sizeof(*lane), err);
    if (!lane)
        return TUTTI_E_SYSTEM;
    *lane = (struct relay_lane){index, index ? op->peer : 0,
                                .slot_bytes = slot_bytes(self->base.team, index)};
    size_t bytes = index ? 2 * lane->slot_bytes : 4 * lane->slot_bytes + sizeof(uint64_t);
    tutti_status status = pin(site, bytes, &memory, &lane->device_memory, err);
    lane->memory = memory;
    *out = site->lanes[index] = lane; /* after a failure the team makes no more calls */
    return status;
}

static tutti_status admit(struct cuda_site *base, void *engine, tutti_error *err)
{
    struct relay_site *site = (struct relay_site *)base;
    struct relay_engine *self = engine;
    void *desk = NULL;
    site->lane_count = tutti_lane_count(self->base.team->world.size);
    size_t moves = tutti_round_up(relay_most_moves(site), TUTTI_MOVES_AT_ONCE);
    tutti_status status = pin(site, sizeof(*site->desk) + moves * sizeof(struct tutti_move), &desk,
                              &site->device_desk, err);
    site->desk = desk;
    if (status)
        return status;
    self->launch.joint = &site->joint;
    self->site = site;
    return TUTTI_OK;
}

/* A trip shows in each of these three before it leaves the one before, hence their order. */
bool relay_is_waiting(const struct cuda_site *base)
{
    const struct relay_site *site = (const struct relay_site *)base;
    return site->desk && (site->plain_trips != site->desk->plain_trips ||
                          (!site->closed && (*relay_unanswered(site->desk) || site->in_trip)));
}

static void release(struct cuda_site *base)
{
    struct relay_site *site = (struct relay_site *)base;
    unpin(site->desk);
    for (int i = 0; i < site->lane_count; i++) {
        if (site->lanes[i])
            unpin(site->lanes[i]->memory);
        free(site->lanes[i]);
    }
    cuda_baton_destroy(&site->baton);
    cuda_event_destroy(site->joint);
}

tutti_status relay_site_join(struct relay_engine *self, tutti_error *err)
{
    static const struct cuda_site_ops ops = {.common = false, admit, relay_is_waiting, release};
    const struct tutti_team *team = self->base.team;
    size_t lanes_bytes = tutti_lane_count(team->world.size) * sizeof(struct relay_lane *);
    return cuda_site_join(&ops, sizeof(struct relay_site) + lanes_bytes, team, self->ordinal, self,
                          err);
}
