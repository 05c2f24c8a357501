/* Getting a rank's own buffers into its peers' view, with no rank waiting for long. */
#include "engine/gpu/peer/peer.h"

#include "base/clock.h"
#include "cuda/memory.h"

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

/* Peer access within a process covers the same memory as IPC handles do. */
static bool neighbours_can_use(const struct peer_engine *self, int lane, cu_address address)
{
    for (int member = 0; member < peer_members(self, lane); member++) {
        if (self->resources->neighbours[peer_member_rank(self, lane, member)])
            return tutti_cuda_allocation(address).exportable;
    }
    return true;
}

/* Fills in one of the two fields of each view. */
static enum peer_visibility views_show(struct peer_engine *self, int lane, const void *memory,
                                       bool target, struct tutti_peer_view *views)
{
    const uint32_t elsewhere = memory ? ranks_elsewhere(self, lane) : 0;
    struct cuda_buffer buffer = {.address = (uintptr_t)memory};
    if (elsewhere ? !cuda_export(&self->exports, buffer.address, true, &buffer)
                  : memory && !neighbours_can_use(self, lane, buffer.address))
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

    enum peer_visibility source = views_show(self, tutti_op_lane(op), op->send, false, views);
    if (source == PEER_HIDDEN)
        return PEER_HIDDEN;

    enum peer_visibility target = views_show(self, tutti_op_lane(op), op->recv, true, views);
    return target == PEER_VISIBLE ? source : target;
}

static void map_offer(struct peer_engine *self, int owner, unsigned index)
{
    const struct peer_offer *offered = &self->rank_shared[owner].offers[index];
    struct peer_mapping *mapping = &self->rank_shared[self->rank].mappings[owner][index];
    const uint64_t id = atomic_load(&offered->id);
    tutti_error ignored;
    if (!id || id == atomic_load(&mapping->id) ||
        !(atomic_load(&offered->wanted) >> self->rank & 1) ||
        id != atomic_load(&peer_export_tables(self)[owner].ids[index]))
        return;

    struct cuda_buffer buffer = offered->buffer;
    if (atomic_fetch_add((_Atomic uint64_t *)&offered->id, 0) != id) /* orders the copy before it */
        return;

    buffer.address = buffer.base;
    if (cuda_import(&self->resources->base.imports, owner, &buffer, true, &mapping->base, &ignored))
        self->mapping_failed = true;
    else
        atomic_store(&mapping->id, id);
}

void peer_map_offers(struct peer_engine *self, bool retry)
{
    pthread_mutex_lock(&self->resources->base.lock);
    retry &= self->mapping_failed;
    self->mapping_failed &= !retry;

    for (int owner = 0; owner < self->size; owner++) {
        const uint64_t offer_count = atomic_load(&self->rank_shared[owner].offer_count);
        if ((offer_count == self->offers_seen[owner] && !retry) ||
            tutti_node_is_same_process(self->base.node, owner))
            continue;
        self->offers_seen[owner] = offer_count;
        for (unsigned index = 0; index < CUDA_EXPORTS; index++)
            map_offer(self, owner, index);
    }

    pthread_mutex_unlock(&self->resources->base.lock);
}
