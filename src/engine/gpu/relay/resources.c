/* The relay's pinned memory. */
#include "engine/gpu/relay/relay.h"

#include "cuda/memory.h"
#include "mem/host_heap.h"

#include <stdlib.h>

enum {
    SLOT_UNIT = 256,
    LEAST_PAIR_SLOT = 64 << 10,
};

/* It is from the heap, so that the ranks of a host read it where it lies. Unpinning waits for the
 * streams, so even what has failed halfway is left to resources_release(). */
static tutti_status resources_pin(const struct relay_resources *resources, size_t bytes,
                                  void **memory, cu_address *address, tutti_error *err)
{
    if (tutti_heap_alloc(bytes, memory, err))
        return TUTTI_E_SYSTEM;
    struct tutti_saved_context before = tutti_device_enter(resources->base.device);
    cu_result result = tutti_cuda_pin(*memory, tutti_round_up(bytes, TUTTI_PAGE), address);
    tutti_device_leave(resources->base.device, before);
    return tutti_cu_check(result, "pin host memory for the relay", err);
}

static void resources_unpin(void *memory)
{
    if (!memory)
        return;
    tutti_cu.host_unregister(memory);
    tutti_heap_free(memory);
}

/* It depends only on what all ranks know alike. The pairs share one allowance, but among many ranks
 * each gets more, and then only those that are used count. */
static size_t slot_bytes(const struct tutti_node *node, bool is_pair)
{
    const size_t quarter = cuda_engine_staging_bytes(node, 0) / 4;
    const size_t ranks = node->rank_map.size;
    size_t bytes = is_pair ? quarter / ranks : quarter;
    size_t least = is_pair ? tutti_min(LEAST_PAIR_SLOT, quarter) : ranks * TUTTI_LINE;
    return tutti_round_up(bytes > least ? bytes : least, SLOT_UNIT);
}

tutti_status relay_lane_of(struct relay_engine *self, const struct tutti_op *op,
                           struct relay_lane **out, tutti_error *err)
{
    struct relay_resources *resources = relay_resources_of(self);
    const int index = tutti_op_lane(op);
    void *memory = NULL;
    if ((*out = resources->lanes[index]))
        return TUTTI_OK;

    struct relay_lane *lane = tutti_sys_alloc(sizeof(*lane), err);
    if (!lane)
        return TUTTI_E_SYSTEM;

    *lane = (struct relay_lane){index, index ? op->peer : 0,
                                .slot_bytes = slot_bytes(self->base.node, index)};
    size_t bytes = index ? 2 * lane->slot_bytes : 4 * lane->slot_bytes + sizeof(uint64_t);
    tutti_status status = resources_pin(resources, bytes, &memory, &lane->device_memory, err);
    lane->memory = memory;
    *out = resources->lanes[index] =
        lane; /* after a failure the communicator makes no more calls */
    return status;
}

static tutti_status resources_add_rank(struct cuda_resources *base, void *engine, tutti_error *err)
{
    struct relay_resources *resources = (struct relay_resources *)base;
    struct relay_engine *self = engine;
    void *control = NULL;

    resources->lane_count = tutti_lane_count(self->base.node->rank_map.size);
    size_t moves = tutti_round_up(relay_most_moves(resources), TUTTI_MOVES_AT_ONCE);
    tutti_status status =
        resources_pin(resources, sizeof(*resources->control) + moves * sizeof(struct tutti_move),
                      &control, &resources->device_control, err);
    resources->control = control;
    if (status)
        return status;

    self->base.launch.joint = &resources->joint;
    atomic_store(&self->resources, resources);
    return TUTTI_OK;
}

/* A launch shows in each of these three before it leaves the one before, hence their order. */
bool relay_is_waiting(const struct cuda_resources *base)
{
    const struct relay_resources *resources = (const struct relay_resources *)base;
    return resources->control && (atomic_load(&resources->plain_launches) !=
                                      atomic_load(&resources->control->plain_launches) ||
                                  (!atomic_load(&resources->closed) &&
                                   (atomic_load(relay_unanswered(resources->control)) ||
                                    atomic_load(&resources->in_launch))));
}

static void resources_release(struct cuda_resources *base)
{
    struct relay_resources *resources = (struct relay_resources *)base;
    resources_unpin(resources->control);

    for (int i = 0; i < resources->lane_count; i++) {
        if (resources->lanes[i])
            resources_unpin(resources->lanes[i]->memory);
        free(resources->lanes[i]);
    }

    cuda_order_event_destroy(&resources->order_event);
    cuda_event_destroy(resources->joint);
}

tutti_status relay_resources_join(struct relay_engine *self, tutti_error *err)
{
    static const struct cuda_resources_ops ops = {
        .common = false, resources_add_rank, relay_is_waiting, resources_release};
    const struct tutti_node *node = self->base.node;
    size_t lanes_bytes = tutti_lane_count(node->rank_map.size) * sizeof(struct relay_lane *);
    return cuda_resources_join(&ops, sizeof(struct relay_resources) + lanes_bytes, node,
                               self->base.ordinal, self, err);
}
