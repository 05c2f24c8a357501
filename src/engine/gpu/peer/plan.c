/* Turning a launch into the kernel's plan, and queuing it. */
#include "engine/gpu/peer/peer.h"

#include <stdlib.h>

enum {
    /* A stream takes about a thousand calls, and then blocks the host where no abort reaches it. */
    LAUNCHES_AHEAD = 200,
};

static size_t view_entries(const struct peer_engine *self, const struct tutti_op *op)
{
    return tutti_div_up(peer_members(self, tutti_op_lane(op)), TUTTI_PEER_VIEWS_PER_ENTRY);
}

/* This and the number of blocks depend only on what the members agree on. */
static bool is_eager(const struct peer_engine *self, const struct tutti_op *op)
{
    return tutti_call_bytes(&op->call) <=
           self->base.node->agreed->value[TUTTI_SET_GPU_EAGER_BYTES] /
               peer_members(self, tutti_op_lane(op));
}

static struct tutti_peer_op plan_describe(const struct peer_engine *self, const struct tutti_op *op)
{
    const struct tutti_call *call = &op->call;
    const struct tutti_shape *shape = &tutti_shapes[call->kind];
    const struct tutti_peer_geometry *geometry = &self->plan.geometry;
    const struct cuda_op_signature signature =
        cuda_op_signature_of(call, self->base.launch.capture_id);
    const bool is_pair = tutti_op_lane(op);
    const size_t bytes = tutti_call_bytes(call);

    return (struct tutti_peer_op){
        .signature = {signature.words[0], signature.words[1]},
        .source = (uintptr_t)op->send,
        .target = (uintptr_t)op->recv,
        .scalar = op->scalar,
        .bytes = bytes,
        .blocks = tutti_min(bytes ? tutti_div_up(bytes, TUTTI_PEER_BLOCK_BYTES) : 1,
                            is_pair ? geometry->pair_blocks : geometry->blocks),
        .first_sender = shape->root_sends ? call->root : 0,
        .senders = is_pair || shape->root_sends ? 1 : self->size,
        .first_receiver = shape->root_receives ? call->root : is_pair,
        .receivers = is_pair || shape->root_receives ? 1 : self->size,
        .shape = (shape->split ? TUTTI_PEER_SPLIT : 0) | (shape->join ? TUTTI_PEER_JOIN : 0) |
                 (tutti_call_computes(call, self->size) ? TUTTI_PEER_REDUCES : 0) |
                 (is_eager(self, op) ? TUTTI_PEER_EAGER : 0),
        .type = call->type,
        .redop = tutti_call_arithmetic(call),
        .scalar_bytes = op->scalar_is_address ? tutti_types[call->type].size : 0,
    };
}

static tutti_status make_room(struct peer_engine *self, tutti_error *err)
{
    size_t ops = 0, entries = 0;
    for (const struct tutti_op *op = self->base.launch.first; op; op = op->next, ops++)
        entries += 1 + view_entries(self, op);

    if (ops > TUTTI_PEER_ENTRIES)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "a group has %zu operations, and the peer engine takes at most %d", ops,
                          TUTTI_PEER_ENTRIES);

    entries = tutti_round_up(entries, TUTTI_PEER_NOTE_ENTRIES);
    if (entries <= self->entry_room)
        return TUTTI_OK;

    free(self->entries);
    self->entries = tutti_sys_alloc(entries * sizeof(*self->entries), err);
    self->entry_room = self->entries ? entries : 0;
    return self->entries ? TUTTI_OK : TUTTI_E_SYSTEM;
}

/* The operations take the first entries, in their order. */
static void list_ops(struct peer_engine *self)
{
    struct tutti_peer_plan *plan = &self->plan;
    struct {
        struct tutti_peer_op *latest;
        unsigned place; /* in the plan */
    } lanes[TUTTI_PEER_LANES] = {0};

    plan->entry_count = plan->lane_count = 0;
    for (const struct tutti_op *op = self->base.launch.first; op; op = op->next) {
        const unsigned lane = tutti_op_lane(op), entry = plan->entry_count++;
        if (lanes[lane].latest) {
            lanes[lane].latest->next = entry;
        } else {
            lanes[lane].place = plan->lane_count++;
            plan->lanes[lanes[lane].place] = (struct tutti_peer_lane){lane, .first_entry = entry};
        }
        struct tutti_peer_op *described = lanes[lane].latest = &self->entries[entry].op;
        *described = plan_describe(self, op);
        if (described->blocks > plan->lanes[lanes[lane].place].blocks)
            plan->lanes[lanes[lane].place].blocks = described->blocks;
    }
}

/* Returns false if some are worth waiting for. */
static bool list_views(struct peer_engine *self)
{
    struct tutti_peer_plan *plan = &self->plan;
    union tutti_peer_entry *entry = self->entries;
    bool is_final = true;

    for (const struct tutti_op *op = self->base.launch.first; op; op = op->next, entry++) {
        struct tutti_peer_view views[TUTTI_PEER_RANKS] = {0};
        const size_t count = view_entries(self, op);
        if (entry->op.shape & TUTTI_PEER_EAGER || plan->entry_count + count > TUTTI_PEER_ENTRIES)
            continue;
        enum peer_visibility visibility = peer_find_views(self, op, views);
        is_final &= visibility != PEER_SOON;
        if (visibility != PEER_VISIBLE)
            continue;
        entry->op.views = plan->entry_count;
        memcpy(&self->entries[plan->entry_count], views, count * sizeof(*entry));
        plan->entry_count += count;
    }

    return is_final;
}

/* The share must be the one that peer_share() gives. */
static size_t fast_path_share(const struct peer_engine *self)
{
    const struct tutti_peer_op *op = &self->entries[0].op;
    const size_t share = tutti_round_up(tutti_div_up(op->bytes, op->blocks), TUTTI_PEER_GRAIN);
    const bool aligned = (op->source | op->target) % TUTTI_PEER_VECTOR == 0;
    const bool suits = self->plan.entry_count == 1 && op->receivers == self->size &&
                       op->shape == (TUTTI_PEER_REDUCES | TUTTI_PEER_EAGER) &&
                       share <= self->plan.geometry.slot &&
                       share <= (aligned ? TUTTI_PEER_BLOCK_BYTES : TUTTI_PEER_THREADS);
    return suits ? share : 0;
}

static cu_result hand_over_entries(struct peer_engine *self)
{
    const struct peer_resources *resources = self->resources;
    const size_t count = self->plan.entry_count;
    cu_result result = 0;

    memcpy(self->plan.entries, self->entries, sizeof(self->plan.entries));
    for (size_t first = 0; count > TUTTI_PEER_INLINE_ENTRIES && first < count && !result;
         first += TUTTI_PEER_NOTE_ENTRIES) {
        struct tutti_peer_note note = {resources->arena +
                                           offsetof(struct tutti_peer_control, entries) +
                                           first * sizeof(*self->entries),
                                       .count = tutti_min(count - first, TUTTI_PEER_NOTE_ENTRIES)};
        memcpy(note.entries, self->entries + first, sizeof(note.entries));
        result = tutti_device_run(resources->base.device, TUTTI_KERNEL_NOTE, 1,
                                  TUTTI_PEER_NOTE_ENTRIES, self->base.launch.stream, &note);
    }

    return result;
}

void peer_drop_holder(void *holders)
{
    if ((atomic_fetch_sub((_Atomic int *)holders, 1) - 1) == 0)
        free(holders);
}

static tutti_status tie_to_graph(struct peer_engine *self, tutti_error *err)
{
    atomic_fetch_add(self->holders, 1);
    atomic_store(&self->resources->base.captures, 1);
    return cuda_launch_tie(&self->base.launch, self->holders, peer_drop_holder, err);
}

static tutti_status plan_launch(struct peer_engine *self, tutti_error *err)
{
    struct peer_resources *resources = self->resources;
    struct tutti_peer_plan *plan = &self->plan;
    const bool captured = self->base.launch.capture_id;
    unsigned blocks = 0;

    for (unsigned i = 0; i < plan->lane_count; blocks += plan->lanes[i++].blocks)
        plan->lanes[i].first_block = blocks;

    if ((captured && tie_to_graph(self, err)) ||
        cuda_order_event_wait(&resources->order_event, &self->base.launch, err))
        return TUTTI_E_CUDA;

    self->order_event_awaited = true;
    plan->seq = captured ? 0 : (atomic_fetch_add(&resources->issued, 1) + 1);
    plan->fast_path_share = fast_path_share(self);

    cu_result result = hand_over_entries(self);
    if (!result)
        result = (captured ? tutti_device_run : tutti_device_run_early)(
            resources->base.device, TUTTI_KERNEL_PEER, blocks, TUTTI_PEER_THREADS,
            self->base.launch.stream, plan);
    if (result && !captured)
        atomic_fetch_sub(&resources->issued, 1);
    return tutti_cu_check(result, "launch a kernel", err);
}

static tutti_status try_to_launch(struct peer_engine *self, tutti_error *err)
{
    tutti_status status = peer_map_arenas(self, err);
    if (!status)
        status = make_room(self, err);
    if (status)
        return status;

    list_ops(self);
    /* Offering comes first. So a peer that finds its own offer taken also finds ours. */
    const bool is_final = list_views(self);
    const bool is_mapping = peer_map_offers(self);
    return is_final && !is_mapping ? plan_launch(self, err) : TUTTI_IN_PROGRESS;
}

tutti_step peer_queue(struct tutti_engine *engine)
{
    struct peer_engine *self = (struct peer_engine *)engine;
    const struct peer_resources *resources = self->resources;
    tutti_error err;
    if (!self->base.launch.capture_id &&
        atomic_load(&resources->issued) - atomic_load(peer_word(&resources->report->finished)) >=
            LAUNCHES_AHEAD)
        return TUTTI_STEP_POLLING;

    cuda_unmap_lock_enter();

    tutti_status status = try_to_launch(self, &err);
    cuda_unmap_lock_leave();
    if (status == TUTTI_IN_PROGRESS)
        return TUTTI_STEP_POLLING;
    return status ? tutti_step_fail(engine->node, &err) : TUTTI_STEP_DONE;
}
