/* A rank's arena: how it is divided, its life, and how its peers get at it. */
#include "engine/gpu/peer/peer.h"

#include "cuda/vmm.h"

_Static_assert(sizeof(union tutti_peer_entry) == 64, "entries are packed into arguments");
_Static_assert(sizeof(struct tutti_peer_post) == TUTTI_PEER_GRAIN, "a post is one line");
_Static_assert(sizeof(struct tutti_peer_control) % TUTTI_PEER_GRAIN == 0, "posts follow it");
_Static_assert(sizeof(struct tutti_peer_report) <= TUTTI_PAGE, "a report has one page");

enum {
    /* Enough to fill a link between GPUs, while the program keeps the other processors. */
    LINK_BLOCKS = 32,
    MOST_PAIR_BLOCKS = 16,
};

/* Blocks wait for each other, so all those of all ranks on a GPU must run at once. */
static int blocks_that_fit(const struct cuda_gpu_info *topology, int ranks)
{
    int processors = topology[0].processors;
    for (int rank = 1; rank < ranks; rank++)
        processors = (int)tutti_min(processors, topology[rank].processors);
    return processors / cuda_most_on_one_gpu(topology, ranks) * TUTTI_PEER_BLOCKS_PER_PROCESSOR;
}

tutti_status tutti_peer_gpu_check(const struct cuda_gpu_info *topology, int ranks, cuda_link needed,
                                  tutti_error *err)
{
    if (ranks > TUTTI_PEER_RANKS)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "that engine takes at most %d ranks",
                          TUTTI_PEER_RANKS);

    for (int rank = 0; rank < ranks && !cuda_all_are_placed(topology, ranks); rank++) {
        if (!cuda_gpu_is_known(&topology[rank]))
            return tutti_fail(err, TUTTI_E_USAGE, 0, "%s had chosen no GPU at init",
                              tutti_rank_name(rank).text);
    }

    for (int pair = 0; pair < ranks * ranks; pair++) {
        if (cuda_link_between(&topology[pair / ranks], &topology[pair % ranks]) < needed)
            return tutti_fail(
                err, TUTTI_E_USAGE, 0, "%s has no peer access to the GPU of %s, or can't see it",
                tutti_rank_name(pair / ranks).text, tutti_rank_name(pair % ranks).text);
    }

    if (blocks_that_fit(topology, ranks) < tutti_lane_count(ranks))
        return tutti_fail(err, TUTTI_E_USAGE, 0, "the kernels of %d ranks don't fit on one GPU",
                          cuda_most_on_one_gpu(topology, ranks));
    return TUTTI_OK;
}

static size_t slot_bytes(size_t area, size_t slots)
{
    size_t grains = area / slots / TUTTI_PEER_GRAIN;
    return (grains ? grains : 1) * TUTTI_PEER_GRAIN;
}

/* Returns the arena's size. Collectives get half of the blocks and two thirds of the slots' room.
 */
static size_t lay_out(const struct peer_engine *self, struct tutti_peer_geometry *geometry)
{
    const uint64_t *settings = self->base.node->agreed->value;
    const size_t ranks = self->size, staging = cuda_engine_staging_bytes(self->base.node, 0);
    const size_t fit = blocks_that_fit(self->base.topology, self->size);
    const bool one_gpu = cuda_most_on_one_gpu(self->base.topology, self->size) == self->size;
    size_t blocks = settings[TUTTI_SET_GPU_BLOCKS];

    if (!blocks)
        blocks = one_gpu ? fit / 2 : tutti_min(fit / 2, LINK_BLOCKS);
    blocks = tutti_min(blocks, fit - 2 * ranks);

    const size_t pair_blocks = tutti_min((fit - blocks) / (2 * ranks), MOST_PAIR_BLOCKS);
    const size_t posts = blocks * (ranks + 1) + 2 * ranks * pair_blocks * 3;
    const size_t slots = 2 * blocks * ranks, pair_slots = 2 * pair_blocks * ranks;
    *geometry = (struct tutti_peer_geometry){
        .ranks = ranks,
        .one_gpu = one_gpu,
        .blocks = blocks,
        .pair_blocks = pair_blocks,
        .slot = slot_bytes(staging / 3 * 2, slots),
        .pair_slot = slot_bytes(staging / 3, pair_slots),
        .slots = sizeof(struct tutti_peer_control) + posts * sizeof(struct tutti_peer_post),
    };
    geometry->pair_slots = geometry->slots + slots * geometry->slot;
    return tutti_round_up(geometry->pair_slots + pair_slots * geometry->pair_slot,
                          TUTTI_VMM_GRANULE);
}

/* Now, since it may wait for the GPUs, where a kernel may later be waiting for us. */
static tutti_status open_neighbours(struct peer_resources *resources,
                                    const struct peer_engine *self, tutti_error *err)
{
    for (int rank = 0; rank < self->size; rank++) {
        if (!tutti_node_is_same_process(self->base.node, rank) ||
            self->base.topology[rank].ordinal == resources->base.device->ordinal)
            continue;
        tutti_status status =
            tutti_device_open(self->base.topology[rank].ordinal, &resources->neighbours[rank], err);
        if (status)
            return status;
        cu_result result = tutti_cu.peer_enable(resources->neighbours[rank]->context, 0);
        if (!result || result == TUTTI_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
            result = tutti_vmm_grant(resources->arena, resources->arena_bytes,
                                     self->base.topology[rank].ordinal);
        if (result)
            return tutti_cu_fail(result, "enable peer access", err);
    }

    return TUTTI_OK;
}

static tutti_status arena_clear(const struct peer_resources *resources, size_t from, size_t to,
                                tutti_error *err)
{
    cu_stream stream = resources->base.device->spare_streams[0];
    cu_result result = tutti_cu.fill_async(resources->arena + from, 0, to - from, stream);
    return tutti_cu_check(result ? result : tutti_cu.stream_synchronize(stream), "clear the arena",
                          err);
}

static tutti_status resources_create(struct peer_resources *resources, struct peer_engine *self,
                                     tutti_error *err)
{
    struct cuda_buffer *arena = &self->rank_shared[self->rank].arena;

    resources->arena_bytes = lay_out(self, &self->plan.geometry);
    if (cuda_resources_register(&resources->base, peer_report_of(self, self->rank), TUTTI_PAGE,
                                &resources->device_report, err))
        return TUTTI_E_CUDA;

    resources->report = peer_report_of(self, self->rank);
    if (tutti_cu_check(tutti_vmm_alloc(&tutti_cu, resources->base.device->ordinal,
                                       resources->arena_bytes, &resources->arena),
                       "allocate the arena", err) ||
        arena_clear(resources, 0, offsetof(struct tutti_peer_control, entries), err) ||
        arena_clear(resources, sizeof(struct tutti_peer_control), self->plan.geometry.slots, err))
        return TUTTI_E_CUDA;

    arena->address = resources->arena;
    if (!self->base.node->one_process &&
        cuda_export_own(&self->exports, resources->arena, arena, err))
        return err->status;
    return open_neighbours(resources, self, err);
}

static tutti_status resources_add_rank(struct cuda_resources *base, void *engine, tutti_error *err)
{
    struct peer_resources *resources = (struct peer_resources *)base;
    struct peer_engine *self = engine;
    base->imports.export_tables = peer_export_tables(self);
    base->imports.ranks = self->size;

    struct tutti_saved_context before = tutti_device_enter(base->device);
    tutti_status status = resources_create(resources, self, err);
    tutti_device_leave(base->device, before);
    if (status)
        return status;

    self->base.launch.joint = &resources->joint;
    self->resources = resources;
    return TUTTI_OK;
}

/* A replay shows only once it has waited for a while. */
bool peer_is_waiting(const struct cuda_resources *base)
{
    const struct peer_resources *resources = (const struct peer_resources *)base;
    if (!resources->report)
        return false;

    bool waiting =
        atomic_load(&resources->issued) != atomic_load(peer_word(&resources->report->finished));
    for (int lane = 0; atomic_load(&base->captures) && lane < tutti_lane_count(base->imports.ranks);
         lane++)
        waiting |= atomic_load(peer_word(&resources->report->lanes[lane].missing)) != 0;
    return waiting;
}

static void arena_release(struct cuda_resources *base)
{
    struct peer_resources *resources = (struct peer_resources *)base;
    if (resources->report)
        tutti_cu.host_unregister(resources->report);
    if (resources->arena)
        tutti_vmm_unmap(&tutti_cu, resources->arena, resources->arena_bytes);
    cuda_order_event_destroy(&resources->order_event);
    cuda_event_destroy(resources->joint);

    for (int rank = 0; rank < TUTTI_PEER_RANKS; rank++) {
        if (resources->neighbours[rank])
            tutti_device_close(resources->neighbours[rank]);
    }
}

tutti_status peer_resources_join(struct peer_engine *self, tutti_error *err)
{
    static const struct cuda_resources_ops ops = {
        .common = false, resources_add_rank, peer_is_waiting, arena_release};
    return cuda_resources_join(&ops, sizeof(struct peer_resources), self->base.node,
                               self->base.topology[self->rank].ordinal, self, err);
}

static tutti_status import_arena(struct peer_engine *self, int rank, tutti_error *err)
{
    struct cuda_resources *resources = &self->resources->base;
    const struct cuda_buffer *arena = &self->rank_shared[rank].arena;
    cu_address address = 0;

    pthread_mutex_lock(&resources->lock);
    tutti_status status = cuda_import(&resources->imports, rank, arena, &address, err);
    if (!status && self->base.launch.capture_id)
        cuda_import_keep(&resources->imports, rank, arena);
    pthread_mutex_unlock(&resources->lock);
    self->plan.arenas[rank] = address;
    return status;
}

/* A rank that has closed is left to the watchdog, which says best what that means. */
static tutti_status arena_map(struct peer_engine *self, int rank, tutti_error *err)
{
    const struct peer_rank_shared *entry = &self->rank_shared[rank];
    const uint32_t state = atomic_load(&entry->state);
    if (state == PEER_UNABLE) {
        *err = entry->inability;
        return tutti_error_prefix(err, "set up the GPU of %s", tutti_rank_name(rank).text);
    }
    if (state != PEER_READY)
        return TUTTI_IN_PROGRESS;

    if (tutti_node_is_same_process(self->base.node, rank))
        self->plan.arenas[rank] = entry->arena.address;
    if (self->plan.arenas[rank] &&
        (!self->base.launch.capture_id || tutti_node_is_same_process(self->base.node, rank)))
        return TUTTI_OK;

    tutti_status status = import_arena(self, rank, err);
    if (status == TUTTI_E_REMOTE)
        tutti_node_suspect(self->base.node, rank);
    return status && atomic_load(&entry->state) == PEER_CLOSED ? TUTTI_IN_PROGRESS : status;
}

tutti_status peer_map_arenas(struct peer_engine *self, tutti_error *err)
{
    uint32_t needed = 1U << self->rank;
    for (const struct tutti_op *op = self->base.launch.first; op; op = op->next)
        needed |= tutti_op_lane(op) ? 1U << op->peer : ~0U;

    tutti_status status = TUTTI_OK;
    for (int rank = 0; rank < self->size && !status; rank++)
        status = needed >> rank & 1 ? arena_map(self, rank, err) : TUTTI_OK;
    return status;
}
