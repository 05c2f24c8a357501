/* What every rank does in each round of a collective: it publishes, and later collects. */
#include "engine/network/network.h"

#include "boot/wait.h"

enum {
    HASH_BITS = 40
};

static uint64_t hash_of(const uint64_t *words)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t hash = words[0] * odd;
    hash = ((hash ^ hash >> 32) + words[1]) * odd;
    return (hash ^ hash >> 32) * odd >> (64 - HASH_BITS);
}

static void begin(struct net_engine *self, const struct tutti_op *op)
{
    struct net_desk *desk = &self->board->desks[self->base.team->rank];
    uint64_t words[2], scalar = tutti_op_host_scalar(op);
    memcpy(words, &op->call, sizeof(words));
    desk->ticket = 0;
    desk->call[0] = words[0];
    desk->call[1] = words[1];
    desk->scalar = scalar;
    desk->ticket = op->ticket;
    self->op = op;
    self->plan = net_plan_make(self->world, &op->call, self->limits);
    self->tag = hash_of(words);
    self->first_round = self->collected;
    self->end_round = self->first_round + tutti_div_up(self->plan.bytes, self->plan.stride);
}

struct net_window net_window_of(const struct net_engine *self, uint64_t round)
{
    const size_t offset = (round - self->first_round) * self->plan.stride;
    return (struct net_window){round, offset,
                               tutti_min(self->plan.stride, self->plan.bytes - offset)};
}

/* The rows of a reduction lie one behind the other, until they are folded into the first. */
static void fill_outbox(const struct net_engine *self, struct net_window window)
{
    const struct net_plan *plan = &self->plan;
    const struct tutti_world *world = self->world;
    const char *from = self->op->send + window.offset;
    const int seat = plan->shape->root_sends ? 0 : self->base.team->rank;
    const int row = plan->shape->reduces ? 0 : seat;
    char *out = net_area(self, window.round, NET_OUT) +
                (seat - row) * net_plan_outbox(plan, window.bytes, world->host);
    if (!plan->shape->split) {
        memcpy(out + row * window.bytes, from, window.bytes);
        return;
    }
    for (int host = 0; host < world->hosts; host++) {
        const int ranks = tutti_world_ranks_on(world, host);
        char *piece = out + net_plan_piece(plan, window.bytes, world->host, host).offset;
        for (int i = 0; i < ranks; i++)
            memcpy(piece + (row * ranks + i) * window.bytes,
                   from + tutti_world_rank(world, host, i) * plan->bytes, window.bytes);
    }
}

static bool publish(struct net_engine *self)
{
    const struct tutti_team *team = self->base.team;
    const uint64_t round = self->published;
    if (round == self->end_round)
        return false;
    for (int rank = 0; round >= NET_ROUNDS && rank < team->size; rank++) {
        if (!tutti_has_reached(&self->board->desks[rank].collected, round - NET_ROUNDS + 1))
            return false;
    }
    if (self->op->send && !net_reads_in_place(self, round))
        fill_outbox(self, net_window_of(self, round));
    tutti_advance(&self->board->desks[team->rank].published, ++self->published);
    return true;
}

static void divide(tutti_type type, char *sums, size_t bytes, int ranks)
{
    switch (type) {
#define X(name, size)                                              \
    case TUTTI_##name:                                             \
        for (size_t i = 0; i < bytes / size; i++)                  \
            ((name##_t *)sums)[i] = ((name##_t *)sums)[i] / ranks; \
        break;
        TUTTI_INTEGER_TYPES(X)
#undef X
    default:
        break;
    }
}

/* Each host has applied its ranks' scalars already. */
void net_fold_hosts(const struct net_engine *self, char *result, size_t bytes)
{
    const struct tutti_call *call = &self->op->call;
    const tutti_redop arithmetic = tutti_call_arithmetic(call);
    const bool sums = arithmetic == TUTTI_AVG || arithmetic == TUTTI_PREMULSUM;
    tutti_fold_run(
        self->loops->fold[call->type][sums ? TUTTI_SUM : arithmetic],
        &(struct tutti_fold){self->sources, &result, self->world->hosts, 1, .bytes = bytes});
    if (arithmetic == TUTTI_AVG)
        divide(call->type, result, bytes, self->world->size);
}

/* Points self->sources at this rank's block in the first row of each host's piece. */
static void find_pieces(const struct net_engine *self, struct net_window window)
{
    const struct net_plan *plan = &self->plan;
    const struct tutti_world *world = self->world;
    const size_t own = plan->shape->split ? self->base.team->rank * window.bytes : 0;
    const char *out = net_area(self, window.round, NET_OUT);
    const char *in = net_area(self, window.round, NET_IN);
    for (int step = 0; step < world->hosts; step++) {
        const int host = (world->host + step) % world->hosts;
        const struct net_span piece = net_plan_piece(plan, window.bytes, host, world->host);
        if (!step || plan->route == NET_SPREAD) {
            self->sources[host] = out + piece.offset + own;
            out += net_plan_outbox(plan, window.bytes, host);
        } else {
            self->sources[host] = in + own;
            in += piece.bytes;
        }
    }
    if (net_sends_in_place(self))
        self->sources[world->host] = self->op->send + window.offset;
}

static void take_pieces(const struct net_engine *self, struct net_window window)
{
    const struct net_plan *plan = &self->plan;
    const struct tutti_world *world = self->world;
    const size_t row = (plan->shape->split ? self->base.team->size : 1) * window.bytes;
    char *to = self->op->recv + window.offset;
    find_pieces(self, window);
    if (plan->shape->reduces)
        net_fold_hosts(self, to, window.bytes);
    else if (!plan->shape->join)
        memcpy(to, self->sources[plan->root_host], window.bytes);
    for (int rank = 0; plan->shape->join && rank < world->size; rank++)
        memcpy(to + rank * plan->bytes,
               self->sources[world->host_of[rank]] + tutti_world_seat(world, rank) * row,
               window.bytes);
}

static void take_slices(const struct net_engine *self, struct net_window window)
{
    const struct tutti_op *op = self->op;
    const bool arrived = net_plan_needs_slices(&self->plan, self->world->host);
    const char *from = !arrived && op->send
                           ? op->send + window.offset
                           : net_area(self, window.round, arrived ? NET_RESULT : NET_OUT);
    if (!(arrived && net_writes_in_place(self)) && from != op->recv + window.offset)
        memcpy(op->recv + window.offset, from, window.bytes);
}

static bool collect(struct net_engine *self)
{
    const uint64_t round = self->collected;
    if (round == self->published ||
        !tutti_has_reached(&self->board->carried[round % NET_ROUNDS], round + 1))
        return false;
    if (self->op->recv)
        (self->plan.route == NET_SLICE ? take_slices : take_pieces)(self,
                                                                    net_window_of(self, round));
    tutti_advance(&self->board->desks[self->base.team->rank].collected, ++self->collected);
    return true;
}

tutti_step net_collective_step(struct net_engine *self, const struct tutti_op *op)
{
    if (!self->op)
        begin(self, op);
    bool moved = publish(self);
    moved |= net_flights_advance(self);
    moved |= collect(self);
    if (moved)
        tutti_team_ring(self->base.team);
    if (self->collected == self->end_round) {
        self->op = NULL;
        return TUTTI_STEP_DONE;
    }
    return moved ? TUTTI_STEP_MOVED : net_is_flying(self) ? TUTTI_STEP_POLLING : TUTTI_STEP_BLOCKED;
}
