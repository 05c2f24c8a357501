/* The executor's side: compare the records, reach the buffers, and queue the kernel. */
#include "engine/shared_gpu/capture.h"

/* One kernel of an operation. */
struct turn {
    struct gpu_engine *engine;
    struct gpu_site *site;
    struct gpu_lane *lane;
    struct gpu_slot *slot;
    const struct tutti_op *op;
    size_t offset, bytes; /* in each block */
    bool last, captured;
    cu_stream stream;
};

static tutti_status compare_calls(const struct turn *turn, tutti_error *err)
{
    const struct gpu_lane *lane = turn->lane;
    const struct gpu_record *records = turn->slot->records;
    const struct tutti_call *calls[TUTTI_MAX_RANKS];
    bool agreed = true;
    if (lane->route_index)
        return tutti_pair_check(&records[0].call, lane->pair[0], &records[1].call, lane->pair[1],
                                err);
    for (int party = 0; party < lane->parties; party++) {
        calls[party] = &records[party].call;
        agreed &= tutti_calls_agree(calls[party], &turn->op->call);
    }
    return agreed ? TUTTI_OK : tutti_calls_mismatch(calls, lane->parties, err);
}

static tutti_status compare_captures(const struct turn *turn, tutti_error *err)
{
    for (int party = 0; party < turn->lane->parties; party++) {
        int ranks[] = {gpu_rank_of(turn->lane, party), turn->engine->rank};
        if ((turn->slot->records[party].replay != 0) != turn->captured)
            return tutti_fail(err, TUTTI_E_USAGE, 0,
                              "operation %u: rank %d is capturing a graph; rank %d is not",
                              turn->op->call.number, ranks[turn->captured], ranks[!turn->captured]);
    }
    return TUTTI_OK;
}

static tutti_status compare_gpus(const struct turn *turn, tutti_error *err)
{
    struct gpu_lane *lane = turn->lane;
    for (int party = 0; party < lane->parties && !lane->one_gpu_seen; party++) {
        int rank = gpu_rank_of(lane, party);
        if (memcmp(&turn->site->seats[rank].uuid, &turn->site->base.device->uuid,
                   sizeof(cu_uuid)) != 0)
            return tutti_fail(
                err, TUTTI_E_USAGE, 0,
                "ranks %d and %d are on different GPUs: choose each rank's GPU before "
                "init and unset TUTTI_GPU_ENGINE, or set that to relay",
                rank, turn->engine->rank);
    }
    lane->one_gpu_seen = true;
    return TUTTI_OK;
}

static bool party_is_staged(const struct turn *turn, int party)
{
    return party != turn->lane->party && gpu_is_staged(&turn->slot->records[party]);
}

static void cut_chunk(struct turn *turn)
{
    size_t total = tutti_call_bytes(&turn->op->call), chunk = total;
    for (int party = 0; party < turn->lane->parties && !turn->lane->local; party++) {
        if (party_is_staged(turn, party))
            chunk = gpu_chunk_bytes(turn->lane, &turn->op->call);
    }
    turn->offset = turn->op->cursor * chunk;
    turn->bytes = tutti_min(chunk, total - turn->offset);
    turn->last = turn->offset + turn->bytes == total;
}

static bool chunk_is_fed(const struct turn *turn)
{
    for (int party = 0; party < turn->lane->parties; party++) {
        if (party != turn->lane->party &&
            !gpu_has_passed(turn->lane, GPU_READY, party, turn->op->ticket, turn->op->cursor + 1))
            return false;
    }
    return true;
}

static tutti_status reach(const struct turn *turn, int party, const struct cuda_buffer *buffer,
                          bool staged, uint64_t *address, tutti_error *err)
{
    int rank = gpu_rank_of(turn->lane, party);
    cu_address found = buffer->address;
    tutti_status status =
        found && !tutti_team_is_local(turn->engine->base.team, rank)
            ? cuda_import(&turn->site->base.imports, rank, buffer, turn->captured, &found, err)
            : TUTTI_OK;
    *address = found && !staged ? found + turn->offset : found;
    return status;
}

static tutti_status plan_party(const struct turn *turn, int party, struct tutti_plan *plan,
                               tutti_error *err)
{
    const struct gpu_record *record = &turn->slot->records[party];
    const struct tutti_op *op = turn->op;
    struct tutti_plan_party *entry = &plan->party[party];
    entry->scalar = record->scalar;
    plan->traits[party] = record->traits;
    if (party == turn->lane->party) {
        /* It may have offered its staging area before it knew that it was last. */
        plan->traits[party] &= TUTTI_PARTY_SCALAR_INDIRECT;
        entry->source = op->send ? (uintptr_t)op->send + turn->offset : 0;
        entry->target = op->recv ? (uintptr_t)op->recv + turn->offset : 0;
        return TUTTI_OK;
    }
    if (record->traits & TUTTI_PARTY_SCALAR_INDIRECT && !turn->lane->local)
        entry->scalar = gpu_scalar_address(turn->site, turn->lane, op->ticket, party);
    tutti_status status = reach(turn, party, &record->source,
                                record->traits & TUTTI_PARTY_SOURCE_STAGED, &entry->source, err);
    return status ? status
                  : reach(turn, party, &record->target, record->traits & TUTTI_PARTY_TARGET_STAGED,
                          &entry->target, err);
}

static tutti_status make_plan(const struct turn *turn, struct tutti_plan *plan, tutti_error *err)
{
    const struct tutti_call *call = &turn->op->call;
    const struct tutti_shape *shape = &tutti_shapes[call->kind];
    const struct gpu_lane *lane = turn->lane;
    *plan = (struct tutti_plan){
        .bytes = turn->bytes,
        .stride = tutti_call_bytes(call),
        .staged_stride = gpu_chunk_bytes(lane, call),
        .parties = lane->parties,
        .first_sender = shape->root_sends ? call->root : 0,
        .shape = (shape->split ? TUTTI_PLAN_SPLIT : 0) | (shape->join ? TUTTI_PLAN_JOIN : 0),
        .redop = tutti_call_arithmetic(call),
    };
    if (turn->last && turn->op->recv) {
        plan->output = (uintptr_t)turn->op->recv;
        plan->output_bytes = plan->stride * (shape->join ? lane->parties : 1);
    }
    if (turn->captured)
        plan->cancel = turn->site->device_replay_cells;
    else if (!lane->local)
        plan->cancel = gpu_cell_address(turn->site, gpu_cancel_cell(lane, turn->op->ticket));
    tutti_status status = TUTTI_OK;
    for (int party = 0; party < lane->parties && turn->bytes && !status; party++)
        status = plan_party(turn, party, plan, err);
    return status;
}

/* The small pages of more than a couple of buffers outgrow the GPU's address translation caches. */
static bool has_small_pages(const struct turn *turn)
{
    int count = 0;
    for (int party = 0; party < turn->lane->parties && !turn->lane->local; party++) {
        const struct gpu_record *record = &turn->slot->records[party];
        if (party != turn->lane->party)
            count += record->source.small_pages + record->target.small_pages;
    }
    return count > 2;
}

static tutti_status launch(const struct turn *turn, struct tutti_plan *plan, tutti_error *err)
{
    const struct tutti_call *call = &turn->op->call;
    const struct tutti_shape *shape = &tutti_shapes[call->kind];
    int parties = turn->lane->parties;
    bool computes = tutti_call_computes(call, parties);
    if (!plan->bytes)
        return TUTTI_OK;
    const struct tutti_kernel_run how = {
        .type = computes ? call->type : TUTTI_TYPE_COUNT,
        .jobs = (computes ? shape->split : shape->join) ? parties : 1,
        .in_step = has_small_pages(turn),
        .captured = turn->captured,
        .stream = turn->stream,
    };
    return tutti_device_launch(turn->site->base.device, &how, plan, err);
}

static bool follows_on_same_stream(const struct turn *turn)
{
    return turn->op->ticket == 1 || (turn->lane->executed == turn->op->ticket - 1 &&
                                     turn->lane->executed_on == turn->stream);
}

static tutti_status run_by_events(const struct turn *turn, struct tutti_plan *plan,
                                  tutti_error *err)
{
    const struct gpu_lane *lane = turn->lane;
    cu_event *done = &turn->site->done[lane->route_index];
    tutti_status status =
        follows_on_same_stream(turn) ? TUTTI_OK : cuda_event_wait(*done, turn->stream, err);
    for (int party = 0; party < lane->parties && !status; party++) {
        if (party != lane->party)
            status = cuda_event_wait(turn->site->ranks[gpu_rank_of(lane, party)].ready,
                                     turn->stream, err);
    }
    if (!status)
        status = launch(turn, plan, err);
    return status ? status : cuda_event_record(done, turn->stream, err);
}

static tutti_status run_by_cells(const struct turn *turn, struct tutti_plan *plan, tutti_error *err)
{
    const struct gpu_lane *lane = turn->lane;
    const uint64_t ticket = turn->op->ticket;
    const uint64_t mark = gpu_mark(ticket, turn->last ? GPU_ALL_CHUNKS : turn->op->cursor + 1);
    struct gpu_batch batch;
    gpu_batch_begin(&batch, turn->site);
    if (!follows_on_same_stream(turn))
        gpu_batch_wait(&batch, gpu_cell_of(lane, ticket - 1, GPU_DONE, lane->party),
                       gpu_mark(ticket - 1, GPU_ALL_CHUNKS));
    gpu_batch_write(&batch, gpu_cell_of(lane, ticket, GPU_READY, lane->party), mark);
    for (int party = 0; party < lane->parties; party++) {
        if (party != lane->party)
            gpu_batch_wait(&batch, gpu_cell_of(lane, ticket, GPU_READY, party), mark);
    }
    /* Pairs with the loads in release.c, which must know of any kernel that may run. */
    _Atomic uint64_t *runner = turn->last ? &turn->slot->executor : &turn->slot->chunker;
    atomic_store(runner, gpu_mark(ticket, lane->party));
    tutti_status status = gpu_batch_queue(&batch, turn->stream, err);
    if (!status)
        status = launch(turn, plan, err);
    if (!turn->last)
        gpu_batch_write(&batch, gpu_chunk_cell(lane, ticket), mark);
    /* Nobody waits for its own, so that comes last. */
    for (int i = 1; turn->last && i <= lane->parties; i++)
        gpu_batch_write(
            &batch, gpu_cell_of(lane, ticket, GPU_DONE, (lane->party + i) % lane->parties), mark);
    if (!status)
        status = gpu_batch_queue(&batch, turn->stream, err);
    if (status)
        atomic_store(runner, 0);
    return status;
}

static tutti_status run_in_graph(const struct turn *turn, struct tutti_plan *plan, tutti_error *err)
{
    if (gpu_capture_bracket(turn->engine, turn->op, false, turn->last, err) ||
        launch(turn, plan, err))
        return TUTTI_E_CUDA;
    return gpu_capture_bracket(turn->engine, turn->op, true, turn->last, err);
}

static tutti_status run(struct turn *turn, tutti_error *err)
{
    struct tutti_plan plan;
    struct gpu_lane *lane = turn->lane;
    /* Under the site's lock: a rank of this process that gives up takes it too, and then either
     * finds the kernel queued or knows that it never will be. */
    tutti_status status = tutti_team_status(turn->engine->base.team, err);
    if (!status)
        status = make_plan(turn, &plan, err);
    if (!status)
        status = gpu_work_stream(turn->engine, turn->op, &turn->stream, err);
    if (!status)
        status = (turn->captured ? run_in_graph
                  : lane->local  ? run_by_events
                                 : run_by_cells)(turn, &plan, err);
    if (status || !turn->last)
        return status;
    lane->executed = turn->op->ticket;
    lane->executed_on = turn->stream;
    if (turn->captured)
        lane->executed = 0; /* the next plain operation follows nothing that is on its stream */
    else if (!lane->local)
        atomic_store_explicit(&lane->queued, turn->op->ticket, memory_order_release);
    atomic_store_explicit(&lane->route->launched, turn->op->ticket, memory_order_release);
    return TUTTI_OK;
}

/* First the mappings that are known to be stale go, and then all, since an owner may not yet have
 * told its other teams. */
static bool make_way(struct gpu_lane *lane)
{
    if (lane->sweeps_done < lane->sweeps_wanted &&
        cuda_sweep(lane->sweeps_done ? CUDA_SWEEP_ALL : CUDA_SWEEP_STALE))
        lane->sweeps_done++;
    return lane->sweeps_done == lane->sweeps_wanted;
}

static tutti_status run_locked(struct turn *turn, tutti_error *err)
{
    cuda_gate_enter();
    pthread_mutex_lock(&turn->site->base.lock);
    tutti_status status = run(turn, err);
    pthread_mutex_unlock(&turn->site->base.lock);
    cuda_gate_leave();
    return status;
}

tutti_step gpu_execute(struct gpu_engine *self, struct tutti_op *op)
{
    struct gpu_lane *lane = gpu_lane_of(self, op);
    struct turn turn = {self,     self->site,
                        lane,     gpu_slot_of(lane, op->ticket),
                        .op = op, .captured = self->launch.capture_id};
    tutti_error err;
    if (!gpu_is_launched(lane, op->ticket - 1))
        return TUTTI_STEP_BLOCKED;
    if (!op->cursor &&
        (compare_calls(&turn, &err) || compare_captures(&turn, &err) || compare_gpus(&turn, &err)))
        return tutti_step_fail(self->base.team, &err);
    cut_chunk(&turn);
    if (((turn.captured || op->cursor || !turn.last) && !chunk_is_fed(&turn)) || !make_way(lane))
        return TUTTI_STEP_POLLING;
    tutti_status status = run_locked(&turn, &err);
    if (status == TUTTI_E_USAGE && lane->sweeps_wanted++ < 2)
        return TUTTI_STEP_MOVED;
    if (status)
        return tutti_step_fail(self->base.team, &err);
    lane->sweeps_wanted = lane->sweeps_done = 0;
    op->cursor++;
    if (turn.last)
        op->phase = GPU_EXECUTED;
    return TUTTI_STEP_MOVED;
}
