/* Turning a launch into a trip, and queuing its turns. */
#include "engine/relay/relay.h"

#include <stdlib.h>

enum {
    /* A stream takes about a thousand calls, and then blocks the host where no abort reaches it. */
    TURNS_AHEAD = 128,
    /* A few blocks fill the bus, and each reads the orders from the host in its turn. */
    BYTES_PER_BLOCK = 64 << 10,
    MOST_BLOCKS = 12,
};

static void drop_trip(void *trip)
{
    if (--((struct relay_trip *)trip)->references == 0)
        free(trip);
}

void relay_trip_retire(struct relay_engine *self, struct relay_trip *trip)
{
    pthread_mutex_lock(&self->lock);
    struct relay_trip **link = &self->trips;
    while (*link != trip)
        link = &(*link)->next;
    *link = trip->next;
    pthread_mutex_unlock(&self->lock);
    if (trip->replayed)
        self->site->base.captures--;
    drop_trip(trip);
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

/* Turn 0 holds the first step of every lane. */
static void link_and_count(struct relay_engine *self, struct relay_trip *trip)
{
    size_t bytes = 1;
    uint64_t turns = 1;
    for (struct relay_op *op = trip->ops; op < trip->ops + trip->count; op++) {
        bytes += cut_into_pieces(self, op);
        op->leads = !op->lane->latest;
        if (op->lane->latest)
            op->lane->latest->next = op;
        op->lane->latest = op;
        turns += op->pieces + !op->leads;
    }
    for (struct relay_op *op = trip->ops; op < trip->ops + trip->count; op++)
        op->lane->latest = NULL;
    trip->turns = turns;
    self->blocks = tutti_min(tutti_div_up(bytes, BYTES_PER_BLOCK), MOST_BLOCKS);
}

static tutti_status plan(struct relay_engine *self, struct relay_trip **out, tutti_error *err)
{
    size_t count = 0;
    for (const struct tutti_op *op = self->launch.first; op; op = op->next)
        count++;
    struct relay_trip *trip = tutti_sys_alloc(sizeof(*trip) + count * sizeof(*trip->ops), err);
    if (!trip)
        return TUTTI_E_SYSTEM;
    for (const struct tutti_op *op = self->launch.first; op; op = op->next) {
        struct relay_op *copy = &trip->ops[trip->count++];
        *copy = (struct relay_op){op->call, (uintptr_t)op->send, (uintptr_t)op->recv, op->scalar,
                                  .scalar_is_address = op->scalar_is_address};
        tutti_status status = relay_lane_of(self, op, &copy->lane, err);
        if (status) {
            free(trip);
            return status;
        }
    }
    trip->replayed = self->launch.capture_id;
    trip->references = 2 + trip->replayed;
    link_and_count(self, trip);
    *out = trip;
    return TUTTI_OK;
}

/* The lock also publishes the trip to the pilot, which takes it before it looks at one. */
static void enlist(struct relay_engine *self, struct relay_trip *trip)
{
    cuda_gate_enter();
    if (trip->replayed)
        self->site->base.captures++;
    else
        self->site->plain_trips++;
    cuda_gate_leave();
    pthread_mutex_lock(&self->lock);
    trip->next = self->trips;
    self->trips = self->trip = trip;
    pthread_mutex_unlock(&self->lock);
    self->queued = 0;
    relay_pilot_ring(&self->pilot);
}

static cu_mem_op flag_op(const struct relay_site *site, unsigned operation, size_t offset,
                         uint64_t value)
{
    return (cu_mem_op){
        .operation = operation, .address = site->device_desk + offset, .value = value};
}

#define FLAG_OP(site, operation, member, value) \
    flag_op(site, TUTTI_CU_STREAM_MEM_OP_##operation, offsetof(struct relay_desk, member), value)

static tutti_status announce(struct relay_engine *self, tutti_error *err)
{
    struct relay_site *site = self->site;
    cu_mem_op ops[] = {FLAG_OP(site, WRITE_VALUE_32, go, 0),
                       FLAG_OP(site, WRITE_VALUE_64, passed, 0),
                       FLAG_OP(site, WRITE_VALUE_64, orders.unanswered, (uintptr_t)self->trip),
                       FLAG_OP(site, WRITE_VALUE_64, plain_trips, site->plain_trips)};
    const unsigned count = self->trip->replayed ? 3 : 4;
    if (cuda_baton_take(&site->baton, &self->launch, err))
        return TUTTI_E_CUDA;
    self->baton_taken = true;
    return tutti_cu_check(tutti_cu.stream_mem_ops(self->launch.stream, count, ops, 0),
                          "queue flag operations", err);
}

static tutti_status begin(struct relay_engine *self, tutti_error *err)
{
    struct relay_trip *trip;
    tutti_status status = plan(self, &trip, err);
    if (status)
        return status;
    enlist(self, trip);
    if (trip->replayed)
        status = cuda_launch_tie(&self->launch, trip, drop_trip, err);
    if (!status)
        status = announce(self, err);
    if (status && !trip->replayed) { /* the pilot will never hear of it */
        self->site->plain_trips--;
        relay_trip_retire(self, trip);
    }
    return status;
}

/* There are more turns than operations, so each output has one that fills it if the trip is
 * replayed with no pilot left. */
static tutti_status queue_turn(struct relay_engine *self, tutti_error *err)
{
    const struct relay_site *site = self->site;
    const uint64_t turn = self->queued;
    cu_stream stream = self->launch.stream;
    cu_mem_op wait = FLAG_OP(site, WAIT_VALUE_64, go, turn + 1);
    cu_mem_op pass = FLAG_OP(site, WRITE_VALUE_64, passed, turn + 1);
    struct tutti_move_plan plan = {site->device_desk + offsetof(struct relay_desk, orders),
                                   .turn = turn};
    if (turn < self->trip->count) {
        plan.output = self->trip->ops[turn].recv;
        plan.output_bytes = relay_output_bytes(self, &self->trip->ops[turn]);
    }
    cu_result result = tutti_cu.stream_mem_ops(stream, 1, &wait, 0);
    if (!result)
        result = tutti_device_run(site->base.device, TUTTI_KERNEL_RELAY, self->blocks,
                                  TUTTI_MOVE_THREADS, stream, &plan);
    if (!result)
        result = tutti_cu.stream_mem_ops(stream, 1, &pass, 0);
    return tutti_cu_check(result, "queue a copy through host memory", err);
}

static bool may_queue_turn(const struct relay_engine *self)
{
    int64_t ahead = (int64_t)(self->turns_queued - self->pilot.turns_opened);
    return self->trip->replayed || ahead < (self->host_waits ? 0 : TURNS_AHEAD);
}

tutti_step relay_trip_queue(struct relay_engine *self)
{
    tutti_step result = self->trip ? TUTTI_STEP_POLLING : TUTTI_STEP_MOVED;
    tutti_error err;
    if (!self->trip && begin(self, &err))
        return tutti_step_fail(self->base.team, &err);
    for (; self->queued < self->trip->turns; self->queued++, result = TUTTI_STEP_MOVED) {
        if (!may_queue_turn(self))
            return result;
        if (queue_turn(self, &err))
            return tutti_step_fail(self->base.team, &err);
        self->turns_queued += !self->trip->replayed;
    }
    return TUTTI_STEP_DONE;
}

tutti_status relay_trip_end(struct relay_engine *self, tutti_error *err)
{
    const bool baton_taken = self->baton_taken;
    if (self->trip) {
        self->trip->turns = self->queued;
        drop_trip(self->trip);
    }
    self->trip = NULL;
    self->baton_taken = false;
    return baton_taken ? cuda_baton_pass(&self->site->baton, &self->launch, err) : TUTTI_OK;
}
