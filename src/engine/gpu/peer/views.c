/* Getting a rank's own buffers into its peers' view, with no rank waiting for long. */
#include "engine/gpu/peer/peer.h"

#include "base/clock.h"
#include "cuda/memory.h"
#include "cuda/vmm.h"

/* Peers map an offer in their next call, or else in their CUDA worker's next round. A graph keeps
 * the route that it was captured with, so a new offer is worth waiting for, once. */
static const int64_t offer_timeout = 150 * TUTTI_MS;

static void views_offer(struct peer_engine *self, const struct cuda_buffer *buffer, uint32_t wanted)
{
    struct peer_rank_shared *entry = &self->rank_shared[self->rank];
    struct peer_offer *own = &entry->offers[buffer->export_index];
    if (atomic_load(&own->id) != buffer->id) {
        atomic_store(&own->id, 0);
        atomic_store(&own->wanted, 0);
        own->buffer = *buffer;
        atomic_store(&own->id, buffer->id);
    }

    if ((atomic_load(&own->wanted) & wanted) == wanted)
        return;

    atomic_fetch_or(&own->wanted, wanted);
    atomic_fetch_add(&entry->offer_count, 1);
    self->offered_at[buffer->export_index] = tutti_now();
}

static uint32_t ranks_elsewhere(const struct peer_engine *self, int lane)
{
    uint32_t ranks = 0;
    for (int member = 0; member < peer_members(self, lane); member++) {
        int rank = peer_member_rank(self, lane, member);
        ranks |= (uint32_t)!tutti_node_is_same_process(self->base.node, rank) << rank;
    }
    return ranks;
}

/* Peer access covers only plain memory. Shareable memory has rights of its own. */
static bool neighbours_can_use(const struct peer_engine *self, int lane, cu_address address,
                               size_t bytes)
{
    for (int member = 0; member < peer_members(self, lane); member++) {
        const struct tutti_device *neighbour =
            self->resources->neighbours[peer_member_rank(self, lane, member)];
        if (!neighbour)
            continue;

        const struct tutti_allocation allocation = tutti_cuda_allocation(address);
        if (!allocation.is_plain &&
            (!allocation.is_shareable || bytes > allocation.base + allocation.size - address ||
             !tutti_vmm_is_granted(address, neighbour->ordinal)))
            return false;
    }
    return true;
}

/* Fills in one of the two fields of each view. */
static enum peer_visibility views_show(struct peer_engine *self, const struct tutti_op *op,
                                       bool target, struct tutti_peer_view *views)
{
    const int lane = tutti_op_lane(op);
    const size_t bytes = tutti_call_buffer_bytes(&op->call, self->size, target);
    struct cuda_buffer buffer = {.address = (uintptr_t)(target ? op->recv : op->send)};
    const uint32_t elsewhere = buffer.address ? ranks_elsewhere(self, lane) : 0;

    if ((buffer.address && !neighbours_can_use(self, lane, buffer.address, bytes)) ||
        (elsewhere && !cuda_export(&self->exports, buffer.address, bytes, true, &buffer)))
        return PEER_HIDDEN;

    if (elsewhere)
        views_offer(self, &buffer, elsewhere);

    for (int member = 0; member < peer_members(self, lane); member++) {
        const int rank = peer_member_rank(self, lane, member);
        const struct peer_mapping *mapping =
            &self->rank_shared[rank].mappings[self->rank][buffer.export_index];
        const bool mapped = elsewhere >> rank & 1;
        if (mapped && atomic_load(&mapping->id) != buffer.id)
            return tutti_now() - self->offered_at[buffer.export_index] < offer_timeout
                       ? PEER_SOON
                       : PEER_HIDDEN;
        *(target ? &views[member].target : &views[member].source) =
            mapped ? mapping->base + (buffer.address - buffer.base) : buffer.address;
    }

    return PEER_VISIBLE;
}

enum peer_visibility peer_find_views(struct peer_engine *self, const struct tutti_op *op,
                                     struct tutti_peer_view *views)
{
    /* With aliased buffers, peers would write blocks of an all-to-all that are still to be read. */
    if (!self->base.node->settings.value[TUTTI_SET_ZERO_COPY] ||
        (op->call.kind == TUTTI_ALLTOALL && op->send == op->recv))
        return PEER_HIDDEN;

    enum peer_visibility source = views_show(self, op, false, views);
    if (source == PEER_HIDDEN)
        return PEER_HIDDEN;

    enum peer_visibility target = views_show(self, op, true, views);
    return target == PEER_VISIBLE ? source : target;
}

/* Returns whether its owner has yet to hand it over. One that can't be mapped stays staged. */
static bool map_offer(struct peer_engine *self, int owner, unsigned index)
{
    const struct peer_offer *offered = &self->rank_shared[owner].offers[index];
    struct peer_mapping *mapping = &self->rank_shared[self->rank].mappings[owner][index];
    const uint64_t id = atomic_load(&offered->id);
    tutti_error ignored;
    if (!id || id == atomic_load(&mapping->id) ||
        !(atomic_load(&offered->wanted) >> self->rank & 1) ||
        id != atomic_load(&peer_export_tables(self)[owner].ids[index]))
        return false;

    struct cuda_buffer buffer = offered->buffer;
    if (atomic_fetch_add((_Atomic uint64_t *)&offered->id, 0) != id) /* orders the copy before it */
        return false;

    buffer.address = buffer.base;
    const tutti_status status =
        cuda_import(&self->resources->base.imports, owner, &buffer, &mapping->base, &ignored);
    if (!status)
        atomic_store(&mapping->id, id);
    return status == TUTTI_IN_PROGRESS;
}

bool peer_map_offers(struct peer_engine *self)
{
    bool is_fetching = false;

    pthread_mutex_lock(&self->resources->base.lock);
    for (int owner = 0; owner < self->size; owner++) {
        const uint64_t offer_count = atomic_load(&self->rank_shared[owner].offer_count);
        if ((offer_count == self->offers_seen[owner] && !self->fetching_since) ||
            tutti_node_is_same_process(self->base.node, owner))
            continue;
        self->offers_seen[owner] = offer_count;
        for (unsigned index = 0; index < CUDA_EXPORTS; index++)
            is_fetching |= map_offer(self, owner, index);
    }

    if (!is_fetching)
        self->fetching_since = 0;
    else if (!self->fetching_since)
        self->fetching_since = tutti_now();
    is_fetching = is_fetching && tutti_now() - self->fetching_since < offer_timeout;
    pthread_mutex_unlock(&self->resources->base.lock);
    return is_fetching;
}
