/* Getting at a peer's own buffers, and letting go of them. */
#include "engine/host/host.h"

#include "base/clock.h"

bool host_place_name(struct host_engine *self, const char *buffer, size_t bytes, int peer,
                     struct host_place *place)
{
    const struct tutti_team *team = self->base.team;
    *place = (struct host_place){buffer, TUTTI_NOT_IN_HEAP};
    if (!buffer || (peer < 0 ? team->one_process : tutti_team_is_local(team, peer)))
        return self->zero_copy;
    if (self->zero_copy)
        place->heap_offset = tutti_heap_locate(buffer, bytes);
    if (place->heap_offset == TUTTI_NOT_IN_HEAP)
        return false;
    if (!self->heap_published)
        self->own->heap = tutti_heap_address();
    self->heap_published = true;
    return true;
}

tutti_step host_place_reach(struct host_engine *self, int owner, const struct host_place *place,
                            size_t bytes, char **buffer)
{
    struct tutti_team *team = self->base.team;
    tutti_error err;
    char *base;
    if (!place->address || tutti_team_is_local(team, owner)) {
        *buffer = (char *)place->address;
        return TUTTI_STEP_DONE;
    }
    tutti_status status =
        tutti_heap_view_reach(&self->heaps[owner], &self->desks[owner].heap,
                              place->heap_offset + bytes, &team->board->failed_by, &base, &err);
    if (status == TUTTI_IN_PROGRESS)
        return TUTTI_STEP_POLLING;
    if (status == TUTTI_E_REMOTE)
        tutti_team_suspect(team, owner);
    if (status) {
        tutti_error_prefix(&err, "map the memory of rank %d", tutti_team_world_rank(team, owner));
        return tutti_step_fail(team, &err);
    }
    *buffer = base + place->heap_offset;
    return TUTTI_STEP_DONE;
}

bool host_reach_begin(struct host_engine *self)
{
    /* Sequentially consistent, as is the load in host_reach_drain(): either this rank sees the
     * failure, or the rank that is leaving sees this one at work. */
    atomic_store(&self->own->reaching.value, 1);
    if (!tutti_team_failed(self->base.team))
        return true;
    host_reach_end(self);
    return false;
}

void host_reach_end(struct host_engine *self)
{
    tutti_advance(&self->own->reaching, 0);
}

void host_reach_drain(struct host_engine *self)
{
    /* A bracket is one short step, so only a stopped process runs into the limit. */
    int64_t limit = tutti_now() + 5 * TUTTI_SECOND;
    for (int rank = 0; rank < self->size; rank++) {
        while (atomic_load(&self->desks[rank].reaching.value) && tutti_now() < limit &&
               tutti_team_probe(self->base.team, rank) == TUTTI_MEMBER_PRESENT)
            tutti_sys_sleep(100 * TUTTI_US);
    }
}
