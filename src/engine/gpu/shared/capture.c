#include "engine/gpu/shared/capture.h"

/* Flags stay with their route, since a peer that aborts may be cancelling them by it. */
static struct gpu_capture *take_capture(struct gpu_engine *self, struct gpu_lane *lane,
                                        tutti_error *err)
{
    const struct gpu_resources *resources = gpu_resources_of(self);
    _Atomic uint32_t *used = &resources->rank_shared[self->rank].replay_flags_used;
    struct gpu_capture *capture = lane->spare_captures;

    if (capture) {
        lane->spare_captures = capture->next;
        return capture;
    }
    if (atomic_load(used) == gpu_replays_per_rank(self->size)) {
        tutti_error_set(
            err, TUTTI_E_SYSTEM, 0,
            "a rank's graphs have held %u operations of this communicator, which is the limit",
            atomic_load(used));
        return NULL;
    }

    capture = tutti_sys_alloc(sizeof(*capture), err);
    if (!capture)
        return NULL;
    capture->record.replay = gpu_first_replay(self->rank, self->size) + atomic_load(used);
    gpu_replay_of(resources, &capture->record)->route_index = lane->route_index;
    atomic_fetch_add(used, 1);
    return capture;
}

/* The rank's arrival publishes these stores. */
static void prepare_flags(const struct gpu_engine *self, const struct tutti_op *op,
                          const struct gpu_record *record)
{
    struct gpu_replay_flags *flags = gpu_replay_of(gpu_resources_of(self), record);
    uint64_t routes = gpu_route_count(self->size);
    atomic_store(&flags->done, 0);
    atomic_store(&flags->inside, (op->seq * routes + gpu_lane_of(self, op)->route_index) << 32);
}

static int resources_count_graphs(const struct gpu_resources *resources)
{
    int count = 0;

    for (int rank = 0; rank < resources->size; rank++) {
        int first = 0;
        while (resources->ranks[first].capture_id != resources->ranks[rank].capture_id)
            first++;
        count += first == rank && resources->ranks[rank].capture_id;
    }
    return count;
}

static tutti_status capture_check_queues(struct gpu_engine *self, tutti_error *err)
{
    struct gpu_resources *resources = gpu_resources_of(self);
    uint64_t *latest = &resources->ranks[self->rank].capture_id;
    int graphs = 0;

    pthread_mutex_lock(&resources->base.lock);
    if (*latest != self->base.launch.capture_id) {
        *latest = self->base.launch.capture_id;
        graphs = resources_count_graphs(resources);
    }
    pthread_mutex_unlock(&resources->base.lock);

    return cuda_check_graph_count(graphs, err);
}

tutti_status gpu_capture_begin(struct gpu_engine *self, struct tutti_op *op,
                               struct gpu_record *record, tutti_error *err)
{
    struct gpu_lane *lane = gpu_lane_of(self, op);
    if (capture_check_queues(self, err) || gpu_resources_prepare_capture(self, err))
        return err->status;

    pthread_mutex_lock(&self->lock);
    struct gpu_capture *capture = take_capture(self, lane, err);
    if (capture) {
        record->replay = capture->record.replay;
        *capture =
            (struct gpu_capture){2, tutti_op_lane(op), *record, lane->unawaited, self->captures};
        self->captures = op->state = capture;
        atomic_fetch_add(&gpu_resources_of(self)->base.captures, 1);
        prepare_flags(self, op, record);
    }

    pthread_mutex_unlock(&self->lock);
    if (!capture)
        return TUTTI_E_SYSTEM;

    lane->unawaited = NULL;
    return cuda_launch_tie(&self->base.launch, capture, gpu_capture_drop, err);
}

static struct gpu_replay_flags *own_flags(const struct gpu_engine *self, const struct tutti_op *op)
{
    return gpu_replay_of(gpu_resources_of(self), &((struct gpu_capture *)op->state)->record);
}

/* The stores of the hosts that stand in for streams pair with the load in gpu_flag_has_reached().
 */
static void capture_mark_ready(const struct gpu_lane *lane, const struct tutti_op *op, bool last)
{
    atomic_store(gpu_flag_of(lane, op->seq, GPU_READY, lane->member),
                 gpu_flag_value(op->seq, last ? GPU_ALL_CHUNKS : op->cursor + 1));
}

static void capture_mark_done(const struct gpu_lane *lane, const struct tutti_op *op, bool last)
{
    if (!last)
        atomic_store(gpu_chunk_flag(lane, op->seq), gpu_flag_value(op->seq, op->cursor + 1));
    for (int member = 0; last && member < lane->members; member++)
        atomic_store(gpu_flag_of(lane, op->seq, GPU_DONE, member), gpu_done_value(lane, op->seq));
}

/* For chunk op->cursor. */
static tutti_status set_ready(struct gpu_engine *self, const struct tutti_op *op, bool last,
                              tutti_error *err)
{
    const struct gpu_lane *lane = gpu_lane_of(self, op);
    struct gpu_batch batch;
    gpu_batch_begin(&batch, gpu_resources_of(self));
    if (!op->cursor)
        gpu_batch_set(&batch, &own_flags(self, op)->inside, true);
    gpu_batch_set(&batch, &own_flags(self, op)->ready, true);

    tutti_status status = gpu_batch_queue(&batch, self->base.launch.stream, err);
    if (!status)
        capture_mark_ready(lane, op, last);
    return status;
}

static tutti_status capture_guard(struct gpu_engine *self, const struct tutti_op *op,
                                  tutti_error *err)
{
    const struct gpu_resources *resources = gpu_resources_of(self);
    struct tutti_guard_plan plan = {
        .cancel = gpu_replay_cancel_address(resources, gpu_lane_of(self, op)->route_index),
        .output = (uintptr_t)op->recv,
        .output_bytes = tutti_call_buffer_bytes(&op->call, self->size, true),
    };

    if (!plan.output || !plan.output_bytes)
        return TUTTI_OK;
    return tutti_cu_check(tutti_device_run(resources->base.device, TUTTI_KERNEL_GUARD, 1,
                                           TUTTI_PLAN_COPY_THREADS, self->base.launch.stream,
                                           &plan),
                          "launch a kernel", err);
}

/* Waits for the result of the chunk before op->cursor, and takes it out if it is staged. */
static tutti_status await_done(struct gpu_engine *self, const struct tutti_op *op, bool last,
                               tutti_error *err)
{
    struct gpu_replay_flags *flags = own_flags(self, op);
    struct gpu_batch batch;

    gpu_batch_begin(&batch, gpu_resources_of(self));
    gpu_batch_await_set(&batch, &flags->done);
    if (gpu_batch_queue(&batch, self->base.launch.stream, err) ||
        (op->phase == GPU_FEEDING && gpu_copy_chunk(self, op, op->cursor - 1, true, err)) ||
        (last && capture_guard(self, op, err)))
        return TUTTI_E_CUDA;

    if (last)
        gpu_batch_set(&batch, &flags->inside, false);
    gpu_batch_set(&batch, &flags->done, false);
    return gpu_batch_queue(&batch, self->base.launch.stream, err);
}

/* The driver puts a wait into the hardware queue of the stream's last copy or kernel. In one of the
 * few for copies it could hold up a sibling's input, and a replay has no host to hold it back. A
 * rank with no sibling is spared the kernel, which would cost it a context switch. */
static tutti_status leave_copy_queue(struct gpu_engine *self, tutti_error *err)
{
    if (!self->may_follow_copy || !self->base.node->has_siblings)
        return TUTTI_OK;
    self->may_follow_copy = false;
    return tutti_cu_check(tutti_device_run(gpu_resources_of(self)->base.device, TUTTI_KERNEL_EMPTY,
                                           1, 1, self->base.launch.stream, NULL),
                          "launch a kernel", err);
}

tutti_status gpu_capture_arrive(struct gpu_engine *self, struct tutti_op *op, tutti_error *err)
{
    struct gpu_lane *lane = gpu_lane_of(self, op);
    struct gpu_capture *capture = op->state;
    tutti_status status = leave_copy_queue(self, err);
    if (status || op->phase == GPU_EXECUTING)
        return status;

    if (op->phase == GPU_FEEDING)
        return TUTTI_OK;

    lane->unawaited = capture;
    return set_ready(self, op, true, err);
}

/* Takes the result of the chunk before op->cursor out, and puts that chunk in. */
static bool capture_swap_chunk(struct gpu_engine *self, struct tutti_op *op, uint64_t chunks,
                               tutti_error *err)
{
    struct gpu_lane *lane = gpu_lane_of(self, op);
    if (op->cursor ? await_done(self, op, op->cursor == chunks, err)
                   : cuda_order_event_wait(&lane->staging, &self->base.launch, err))
        return false;
    if (op->cursor == chunks) {
        lane->staging_busy = false;
        return !cuda_order_event_record(&lane->staging, &self->base.launch, err);
    }

    return !gpu_copy_chunk(self, op, op->cursor, false, err) &&
           !set_ready(self, op, op->cursor + 1 == chunks, err);
}

tutti_step gpu_capture_stage(struct gpu_engine *self, struct tutti_op *op)
{
    struct gpu_lane *lane = gpu_lane_of(self, op);
    uint64_t chunks = tutti_div_up(tutti_call_bytes(&op->call), gpu_chunk_bytes(lane, &op->call));
    tutti_error err;
    if (op->cursor && !gpu_chunks_are_done(lane, op->seq, op->cursor))
        return TUTTI_STEP_BLOCKED;
    if (!capture_swap_chunk(self, op, chunks, &err))
        return tutti_step_fail(self->base.node, &err);

    if (op->cursor++ == chunks)
        op->phase = GPU_EXECUTED;
    return TUTTI_STEP_MOVED;
}

static void add_own_part(struct gpu_engine *self, const struct tutti_op *op, bool after,
                         struct gpu_batch *batch)
{
    const struct gpu_capture *follows = ((struct gpu_capture *)op->state)->follows;
    struct gpu_replay_flags *flags = own_flags(self, op);
    if (after) {
        atomic_fetch_or(&flags->done, GPU_ALWAYS_DONE); /* the graph's launch publishes it */
        gpu_batch_await_set(batch, &flags->done);
    }

    gpu_batch_set(batch, &flags->inside, !after);
    if (!after && follows)
        gpu_batch_await_set(batch, &gpu_replay_of(gpu_resources_of(self), &follows->record)->done);
}

tutti_status gpu_capture_bracket(struct gpu_engine *self, const struct tutti_op *op, bool after,
                                 bool last, tutti_error *err)
{
    const struct gpu_lane *lane = gpu_lane_of(self, op);
    const bool outermost = after ? last : !op->cursor;
    struct gpu_batch batch;

    gpu_batch_begin(&batch, gpu_resources_of(self));
    if (outermost)
        add_own_part(self, op, after, &batch);

    for (int member = 0; member < lane->members; member++) {
        const struct gpu_record *record = &gpu_slot_of(lane, op->seq)->records[member];
        struct gpu_replay_flags *flags = gpu_replay_of(gpu_resources_of(self), record);
        if (member == lane->member || !(outermost || gpu_is_staged(record)))
            continue;
        if (after) {
            gpu_batch_set(&batch, &flags->ready, false);
            gpu_batch_set(&batch, &flags->done, true);
        } else {
            gpu_batch_await_set(&batch, &flags->ready);
        }
    }

    tutti_status status = gpu_batch_queue(&batch, self->base.launch.stream, err);
    if (after && !status)
        capture_mark_done(lane, op, last);
    return status;
}

tutti_status gpu_capture_finish(struct gpu_engine *self, tutti_error *err)
{
    tutti_status status = TUTTI_OK;
    for (const struct tutti_op *op = self->base.launch.first; op; op = op->next) {
        gpu_lane_of(self, op)->unawaited = NULL;
        if (!status && op->phase == GPU_WAITING)
            status = await_done(self, op, true, err);
    }
    return status;
}
