/* Planning a launch, and queuing its copy rounds. */
#include "engine/gpu/relay/relay.h"

#include <stdlib.h>

enum {
    /* A stream takes about a thousand calls, and then blocks the host where no abort reaches it. */
    COPY_ROUNDS_AHEAD = 128,
    /* A few blocks fill the bus, and each reads the copy list from the host in its turn. */
    BYTES_PER_BLOCK = 64 << 10,
    MOST_BLOCKS = 12,
};

static void drop_launch(void *launch)
{
    if ((atomic_fetch_sub(&((struct relay_launch *)launch)->references, 1) - 1) == 0)
        free(launch);
}

void relay_launch_retire(struct relay_engine *self, struct relay_launch *launch)
{
    pthread_mutex_lock(&self->lock);
    struct relay_launch **link = &self->launches;
    while (*link != launch)
        link = &(*link)->next;

    *link = launch->next;
    pthread_mutex_unlock(&self->lock);
    if (launch->replayed)
        atomic_fetch_sub(&relay_resources_of(self)->base.captures, 1);
    drop_launch(launch);
}

/* Returns the most that it moves in one direction in a step. */
static size_t cut_into_pieces(const struct relay_engine *self, struct relay_op *op)
{
    const struct tutti_shape *shape = &tutti_shapes[op->call.kind];
    size_t blocks = relay_blocks(self, shape->split || shape->join);
    size_t bytes = tutti_call_bytes(&op->call);
    op->piece = op->lane->slot_bytes / blocks / TUTTI_LINE * TUTTI_LINE;
    op->pieces = bytes ? tutti_div_up(bytes, op->piece) : 1;
    return blocks * tutti_min(bytes, op->piece);
}

/* Copy round 0 holds the first step of every lane. */
static void link_and_count(struct relay_engine *self, struct relay_launch *launch)
{
    size_t bytes = 1;
    uint64_t copy_rounds = 1;
    for (struct relay_op *op = launch->ops; op < launch->ops + launch->count; op++) {
        bytes += cut_into_pieces(self, op);
        op->leads = !op->lane->latest;
        if (op->lane->latest)
            op->lane->latest->next = op;
        op->lane->latest = op;
        copy_rounds += op->pieces + !op->leads;
    }

    for (struct relay_op *op = launch->ops; op < launch->ops + launch->count; op++)
        op->lane->latest = NULL;

    atomic_store(&launch->copy_rounds, copy_rounds);
    self->blocks = tutti_min(tutti_div_up(bytes, BYTES_PER_BLOCK), MOST_BLOCKS);
}

static tutti_status launch_plan(struct relay_engine *self, struct relay_launch **out,
                                tutti_error *err)
{
    size_t count = 0;
    for (const struct tutti_op *op = self->base.launch.first; op; op = op->next)
        count++;

    struct relay_launch *launch =
        tutti_sys_alloc(sizeof(*launch) + count * sizeof(*launch->ops), err);
    if (!launch)
        return TUTTI_E_SYSTEM;

    for (const struct tutti_op *op = self->base.launch.first; op; op = op->next) {
        struct relay_op *copy = &launch->ops[launch->count++];
        *copy = (struct relay_op){op->call, (uintptr_t)op->send, (uintptr_t)op->recv, op->scalar,
                                  .scalar_is_address = op->scalar_is_address};
        tutti_status status = relay_lane_of(self, op, &copy->lane, err);
        if (status) {
            free(launch);
            return status;
        }
    }

    launch->replayed = self->base.launch.capture_id;
    atomic_store(&launch->references, 2 + launch->replayed);
    link_and_count(self, launch);
    *out = launch;
    return TUTTI_OK;
}

/* The lock also publishes the launch to the proxy, which takes it before it looks at one. */
static void launch_enlist(struct relay_engine *self, struct relay_launch *launch)
{
    cuda_unmap_lock_enter();
    if (launch->replayed)
        atomic_fetch_add(&relay_resources_of(self)->base.captures, 1);
    else
        atomic_fetch_add(&relay_resources_of(self)->plain_launches, 1);

    cuda_unmap_lock_leave();
    pthread_mutex_lock(&self->lock);
    launch->next = self->launches;
    self->launches = self->queuing = launch;
    pthread_mutex_unlock(&self->lock);
    self->queued = 0;
    tutti_worker_wake(&self->proxy.thread);
}

static cu_mem_op flag_op(const struct relay_resources *resources, unsigned operation, size_t offset,
                         uint64_t value)
{
    return (cu_mem_op){
        .operation = operation, .address = resources->device_control + offset, .value = value};
}

#define FLAG_OP(resources, operation, member, value)                                               \
    flag_op(resources, TUTTI_CU_STREAM_MEM_OP_##operation, offsetof(struct relay_control, member), \
            value)

static tutti_status launch_announce(struct relay_engine *self, tutti_error *err)
{
    struct relay_resources *resources = relay_resources_of(self);
    cu_mem_op ops[] = {
        FLAG_OP(resources, WRITE_VALUE_32, go, 0), FLAG_OP(resources, WRITE_VALUE_64, passed, 0),
        FLAG_OP(resources, WRITE_VALUE_64, copy_list.unanswered, (uintptr_t)self->queuing),
        FLAG_OP(resources, WRITE_VALUE_64, plain_launches,
                atomic_load(&resources->plain_launches))};
    const unsigned count = self->queuing->replayed ? 3 : 4;
    if (cuda_order_event_wait(&resources->order_event, &self->base.launch, err))
        return TUTTI_E_CUDA;

    self->order_event_awaited = true;
    return tutti_cu_check(tutti_cu.stream_mem_ops(self->base.launch.stream, count, ops, 0),
                          "queue flag operations", err);
}

static tutti_status launch_begin(struct relay_engine *self, tutti_error *err)
{
    struct relay_launch *launch;
    tutti_status status = launch_plan(self, &launch, err);
    if (status)
        return status;

    launch_enlist(self, launch);
    if (launch->replayed)
        status = cuda_launch_tie(&self->base.launch, launch, drop_launch, err);
    if (!status)
        status = launch_announce(self, err);
    if (status && !launch->replayed) { /* the proxy will never hear of it */
        atomic_fetch_sub(&relay_resources_of(self)->plain_launches, 1);
        relay_launch_retire(self, launch);
    }

    return status;
}

/* There are more copy rounds than operations, so each output has one that fills it if the launch is
 * replayed with no proxy left. */
static tutti_status queue_copy_round(struct relay_engine *self, tutti_error *err)
{
    const struct relay_resources *resources = relay_resources_of(self);
    const uint64_t copy_round = self->queued;
    cu_stream stream = self->base.launch.stream;
    cu_mem_op wait = FLAG_OP(resources, WAIT_VALUE_64, go, copy_round + 1);
    cu_mem_op pass = FLAG_OP(resources, WRITE_VALUE_64, passed, copy_round + 1);
    struct tutti_move_plan plan = {resources->device_control +
                                       offsetof(struct relay_control, copy_list),
                                   .copy_round = copy_round};

    if (copy_round < self->queuing->count) {
        plan.output = self->queuing->ops[copy_round].recv;
        plan.output_bytes = relay_output_bytes(self, &self->queuing->ops[copy_round]);
    }

    cu_result result = tutti_cu.stream_mem_ops(stream, 1, &wait, 0);
    if (!result)
        result = tutti_device_run(resources->base.device, TUTTI_KERNEL_RELAY, self->blocks,
                                  TUTTI_MOVE_THREADS, stream, &plan);
    if (!result)
        result = tutti_cu.stream_mem_ops(stream, 1, &pass, 0);
    return tutti_cu_check(result, "queue a copy through host memory", err);
}

static bool may_queue_copy_round(const struct relay_engine *self)
{
    int64_t ahead =
        (int64_t)(self->copy_rounds_queued - atomic_load(&self->proxy.copy_rounds_opened));
    return self->queuing->replayed || ahead < (self->host_waits ? 0 : COPY_ROUNDS_AHEAD);
}

tutti_step relay_launch_queue(struct relay_engine *self)
{
    tutti_step result = self->queuing ? TUTTI_STEP_POLLING : TUTTI_STEP_MOVED;
    tutti_error err;
    if (!self->queuing && launch_begin(self, &err))
        return tutti_step_fail(self->base.node, &err);

    for (; self->queued < atomic_load(&self->queuing->copy_rounds);
         self->queued++, result = TUTTI_STEP_MOVED) {
        if (!may_queue_copy_round(self))
            return result;
        if (queue_copy_round(self, &err))
            return tutti_step_fail(self->base.node, &err);
        self->copy_rounds_queued += !self->queuing->replayed;
    }

    return TUTTI_STEP_DONE;
}

tutti_status relay_launch_end(struct relay_engine *self, tutti_error *err)
{
    const bool order_event_awaited = self->order_event_awaited;
    if (self->queuing) {
        atomic_store(&self->queuing->copy_rounds, self->queued);
        drop_launch(self->queuing);
    }

    self->queuing = NULL;
    self->order_event_awaited = false;
    return order_event_awaited ? cuda_order_event_record(&relay_resources_of(self)->order_event,
                                                         &self->base.launch, err)
                               : TUTTI_OK;
}
