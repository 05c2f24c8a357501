/* The executor's side: compare the records, reach the buffers, and queue the kernel. */
#include "engine/gpu/shared/capture.h"

/* One kernel of an operation. */
struct execution {
    struct gpu_engine *engine;
    struct gpu_resources *resources;
    struct gpu_lane *lane;
    struct gpu_slot *slot;
    const struct tutti_op *op;
    size_t offset, bytes; /* in each block */
    bool last, captured;
    cu_stream stream;
};

static tutti_status compare_calls(const struct execution *exec, tutti_error *err)
{
    const struct gpu_lane *lane = exec->lane;
    const struct gpu_record *records = exec->slot->records;
    const struct tutti_call *calls[TUTTI_MAX_RANKS];
    bool agreed = true;
    if (lane->route_index)
        return tutti_pair_check(&records[0].call, lane->pair[0], &records[1].call, lane->pair[1],
                                err);

    for (int member = 0; member < lane->members; member++) {
        calls[member] = &records[member].call;
        agreed &= tutti_calls_agree(calls[member], &exec->op->call);
    }
    return agreed ? TUTTI_OK : tutti_calls_mismatch(calls, lane->members, err);
}

static tutti_status compare_captures(const struct execution *exec, tutti_error *err)
{
    for (int member = 0; member < exec->lane->members; member++) {
        int ranks[] = {gpu_rank_of(exec->lane, member), exec->engine->rank};
        if ((exec->slot->records[member].replay != 0) != exec->captured)
            return tutti_fail(err, TUTTI_E_USAGE, 0,
                              "operation %u: %s is capturing a graph; %s is not",
                              exec->op->call.number, tutti_rank_name(ranks[exec->captured]).text,
                              tutti_rank_name(ranks[!exec->captured]).text);
    }

    return TUTTI_OK;
}

static tutti_status compare_gpus(const struct execution *exec, tutti_error *err)
{
    struct gpu_lane *lane = exec->lane;
    for (int member = 0; member < lane->members && !lane->one_gpu_seen; member++) {
        int rank = gpu_rank_of(lane, member);
        if (memcmp(&exec->resources->rank_shared[rank].uuid, &exec->resources->base.device->uuid,
                   sizeof(cu_uuid)) != 0)
            return tutti_fail(
                err, TUTTI_E_USAGE, 0,
                "ranks %d and %d are on different GPUs: choose each rank's GPU before "
                "init and unset TUTTI_GPU_ENGINE, or set that to relay",
                rank, exec->engine->rank);
    }

    lane->one_gpu_seen = true;
    return TUTTI_OK;
}

static bool member_is_staged(const struct execution *exec, int member)
{
    return member != exec->lane->member && gpu_is_staged(&exec->slot->records[member]);
}

static void cut_chunk(struct execution *exec)
{
    size_t total = tutti_call_bytes(&exec->op->call), chunk = total;
    for (int member = 0; member < exec->lane->members && !exec->lane->in_process; member++) {
        if (member_is_staged(exec, member))
            chunk = gpu_chunk_bytes(exec->lane, &exec->op->call);
    }

    exec->offset = exec->op->cursor * chunk;
    exec->bytes = tutti_min(chunk, total - exec->offset);
    exec->last = exec->offset + exec->bytes == total;
}

static bool chunk_is_fed(const struct execution *exec)
{
    for (int member = 0; member < exec->lane->members; member++) {
        if (member != exec->lane->member &&
            !gpu_is_ready(exec->lane, member, exec->op->seq, exec->op->cursor + 1))
            return false;
    }
    return true;
}

static tutti_status buffer_map(const struct execution *exec, int member,
                               const struct cuda_buffer *buffer, bool staged, uint64_t *address,
                               tutti_error *err)
{
    int rank = gpu_rank_of(exec->lane, member);
    cu_address found = buffer->address;
    tutti_status status =
        found && !tutti_node_is_same_process(exec->engine->base.node, rank)
            ? cuda_import(&exec->resources->base.imports, rank, buffer, &found, err)
            : TUTTI_OK;
    if (status == TUTTI_E_REMOTE)
        tutti_node_suspect(exec->engine->base.node, rank);
    *address = found && !staged ? found + exec->offset : found;
    return status;
}

static tutti_status plan_member(const struct execution *exec, int member, struct tutti_plan *plan,
                                tutti_error *err)
{
    const struct gpu_record *record = &exec->slot->records[member];
    const struct tutti_op *op = exec->op;
    struct tutti_plan_member *entry = &plan->member[member];

    entry->scalar = record->scalar;
    plan->traits[member] = record->traits;
    if (member == exec->lane->member) {
        /* It may have offered its staging area before it knew that it was last. */
        plan->traits[member] &= TUTTI_MEMBER_SCALAR_INDIRECT;
        entry->source = op->send ? (uintptr_t)op->send + exec->offset : 0;
        entry->target = op->recv ? (uintptr_t)op->recv + exec->offset : 0;
        return TUTTI_OK;
    }

    if (record->traits & TUTTI_MEMBER_SCALAR_INDIRECT && !exec->lane->in_process)
        entry->scalar = gpu_scalar_address(exec->resources, exec->lane, op->seq, member);
    tutti_status status =
        buffer_map(exec, member, &record->source, record->traits & TUTTI_MEMBER_SOURCE_STAGED,
                   &entry->source, err);
    return status ? status
                  : buffer_map(exec, member, &record->target,
                               record->traits & TUTTI_MEMBER_TARGET_STAGED, &entry->target, err);
}

static tutti_status make_plan(const struct execution *exec, struct tutti_plan *plan,
                              tutti_error *err)
{
    const struct tutti_call *call = &exec->op->call;
    const struct tutti_shape *shape = &tutti_shapes[call->kind];
    const struct gpu_lane *lane = exec->lane;

    *plan = (struct tutti_plan){
        .bytes = exec->bytes,
        .stride = tutti_call_bytes(call),
        .staged_stride = gpu_chunk_bytes(lane, call),
        .members = lane->members,
        .first_sender = shape->root_sends ? call->root : 0,
        .shape = (shape->split ? TUTTI_PLAN_SPLIT : 0) | (shape->join ? TUTTI_PLAN_JOIN : 0),
        .redop = tutti_call_arithmetic(call),
    };
    if (exec->last && exec->op->recv) {
        plan->output = (uintptr_t)exec->op->recv;
        plan->output_bytes = plan->stride * (shape->join ? lane->members : 1);
    }

    if (exec->captured)
        plan->cancel = gpu_replay_cancel_address(exec->resources, lane->route_index);
    else if (!lane->in_process)
        plan->cancel = gpu_flag_address(exec->resources, gpu_cancel_flag(lane, exec->op->seq));

    tutti_status status = TUTTI_OK;
    for (int member = 0; member < lane->members && exec->bytes && !status; member++)
        status = plan_member(exec, member, plan, err);
    return status;
}

static tutti_status exec_launch(const struct execution *exec, struct tutti_plan *plan,
                                tutti_error *err)
{
    const struct tutti_call *call = &exec->op->call;
    const struct tutti_shape *shape = &tutti_shapes[call->kind];
    int members = exec->lane->members;
    bool computes = tutti_call_computes(call, members);
    if (!plan->bytes)
        return TUTTI_OK;

    const struct tutti_kernel_run how = {
        .type = computes ? call->type : TUTTI_TYPE_COUNT,
        .jobs = (computes ? shape->split : shape->join) ? members : 1,
        .captured = exec->captured,
        .stream = exec->stream,
    };
    return tutti_device_launch(exec->resources->base.device, &how, plan, err);
}

static bool follows_on_same_stream(const struct execution *exec)
{
    return exec->op->seq == 1 ||
           (exec->lane->executed == exec->op->seq - 1 && exec->lane->executed_on == exec->stream);
}

static tutti_status run_by_events(const struct execution *exec, struct tutti_plan *plan,
                                  tutti_error *err)
{
    const struct gpu_lane *lane = exec->lane;
    cu_event *done = &exec->resources->done[lane->route_index];
    tutti_status status =
        follows_on_same_stream(exec) ? TUTTI_OK : cuda_event_wait(*done, exec->stream, err);

    for (int member = 0; member < lane->members && !status; member++) {
        if (member != lane->member)
            status = cuda_event_wait(exec->resources->ranks[gpu_rank_of(lane, member)].ready,
                                     exec->stream, err);
    }

    if (!status)
        status = exec_launch(exec, plan, err);
    return status ? status : cuda_event_record(done, exec->stream, err);
}

static tutti_status run_by_flags(const struct execution *exec, struct tutti_plan *plan,
                                 tutti_error *err)
{
    const struct gpu_lane *lane = exec->lane;
    const uint64_t seq = exec->op->seq;
    const uint64_t value = gpu_flag_value(seq, exec->last ? GPU_ALL_CHUNKS : exec->op->cursor + 1);
    struct gpu_batch batch;

    gpu_batch_begin(&batch, exec->resources);
    if (!follows_on_same_stream(exec))
        gpu_batch_wait(&batch, gpu_flag_of(lane, seq - 1, GPU_DONE, lane->member),
                       gpu_done_value(lane, seq - 1));
    gpu_batch_write(&batch, gpu_flag_of(lane, seq, GPU_READY, lane->member), value);

    for (int member = 0; member < lane->members; member++) {
        if (member != lane->member)
            gpu_batch_wait(&batch, gpu_flag_of(lane, seq, GPU_READY, member), value);
    }

    /* Pairs with the loads in release.c, which must know of any kernel that may run. */
    _Atomic uint64_t *runner = exec->last ? &exec->slot->executor : &exec->slot->chunker;
    atomic_store(runner, gpu_flag_value(seq, lane->member));

    tutti_status status = gpu_batch_queue(&batch, exec->stream, err);
    if (!status)
        status = exec_launch(exec, plan, err);
    if (!exec->last)
        gpu_batch_write(&batch, gpu_chunk_flag(lane, seq), value);

    /* Nobody waits for its own, so that comes last. */
    for (int i = 1; exec->last && i <= lane->members; i++)
        gpu_batch_set(&batch, gpu_flag_of(lane, seq, GPU_DONE, (lane->member + i) % lane->members),
                      gpu_done_value(lane, seq));

    if (!status)
        status = gpu_batch_queue(&batch, exec->stream, err);
    if (status)
        atomic_store(runner, 0);
    return status;
}

static tutti_status run_in_graph(const struct execution *exec, struct tutti_plan *plan,
                                 tutti_error *err)
{
    if (gpu_capture_bracket(exec->engine, exec->op, false, exec->last, err) ||
        exec_launch(exec, plan, err))
        return TUTTI_E_CUDA;
    return gpu_capture_bracket(exec->engine, exec->op, true, exec->last, err);
}

static tutti_status exec_queue_kernel(const struct execution *exec, struct tutti_plan *plan,
                                      tutti_error *err)
{
    if (exec->captured)
        return run_in_graph(exec, plan, err);
    if (exec->lane->in_process)
        return run_by_events(exec, plan, err);
    return run_by_flags(exec, plan, err);
}

static tutti_status exec_run(struct execution *exec, tutti_error *err)
{
    struct tutti_plan plan;
    struct gpu_lane *lane = exec->lane;

    /* Under the resource set's lock: a rank of this process that gives up takes it too, and then
     * either finds the kernel queued or knows that it never will be. */
    tutti_status status = tutti_node_status(exec->engine->base.node, err);
    if (!status)
        status = make_plan(exec, &plan, err);
    if (!status)
        status = gpu_work_stream(exec->engine, exec->op, &exec->stream, err);
    if (!status)
        status = exec_queue_kernel(exec, &plan, err);
    if (status || !exec->last)
        return status;

    lane->executed = exec->op->seq;
    lane->executed_on = exec->stream;
    if (exec->captured)
        lane->executed = 0; /* the next plain operation follows nothing that is on its stream */
    else if (!lane->in_process)
        atomic_store_explicit(&lane->queued, exec->op->seq, memory_order_release);

    atomic_store_explicit(&lane->route->launched, exec->op->seq, memory_order_release);
    return TUTTI_OK;
}

static tutti_status run_locked(struct execution *exec, tutti_error *err)
{
    cuda_unmap_lock_enter();
    pthread_mutex_lock(&exec->resources->base.lock);
    tutti_status status = exec_run(exec, err);
    pthread_mutex_unlock(&exec->resources->base.lock);
    cuda_unmap_lock_leave();
    return status;
}

tutti_step gpu_execute(struct gpu_engine *self, struct tutti_op *op)
{
    struct gpu_lane *lane = gpu_lane_of(self, op);
    struct execution exec = {self,     gpu_resources_of(self),
                             lane,     gpu_slot_of(lane, op->seq),
                             .op = op, .captured = self->base.launch.capture_id};
    tutti_error err;
    if (!gpu_is_launched(lane, op->seq - 1))
        return TUTTI_STEP_BLOCKED;
    if (!op->cursor &&
        (compare_calls(&exec, &err) || compare_captures(&exec, &err) || compare_gpus(&exec, &err)))
        return tutti_step_fail(self->base.node, &err);

    cut_chunk(&exec);
    if ((exec.captured || op->cursor || !exec.last) && !chunk_is_fed(&exec))
        return TUTTI_STEP_POLLING;

    tutti_status status = run_locked(&exec, &err);
    if (status == TUTTI_IN_PROGRESS) /* a peer is handing its memory over */
        return TUTTI_STEP_POLLING;
    if (status)
        return tutti_step_fail(self->base.node, &err);

    op->cursor++;
    if (exec.last)
        op->phase = GPU_EXECUTED;
    return TUTTI_STEP_MOVED;
}
