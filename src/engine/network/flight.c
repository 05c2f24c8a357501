/* The carrier's part of a round. It posts all the round's receives at once, and then each send as
 * soon as its data is there. */
#include "engine/network/network.h"

enum stage {
    PIECES, /* or the steps of a spread */
    SLICES,
    LANDING,
};

static bool carries(const struct net_engine *self, uint64_t round)
{
    return (int)((round - self->first_round) % self->carriers) == self->base.team->rank;
}

bool net_writes_in_place(const struct net_engine *self)
{
    return self->base.team->size == 1 && self->plan.route == NET_SLICE && self->op->recv;
}

bool net_sends_in_place(const struct net_engine *self)
{
    const struct net_plan *plan = &self->plan;
    return self->base.team->size == 1 && self->op->send &&
           tutti_call_arithmetic(&self->op->call) != TUTTI_PREMULSUM &&
           (plan->route == NET_SLICE ||
            (self->world->hosts == 2 && plan->shape->reduces && !plan->shape->split));
}

bool net_reads_in_place(const struct net_engine *self, uint64_t round)
{
    const struct tutti_shape *shape = self->plan.shape;
    return shape->reduces && !shape->split ? carries(self, round) : net_sends_in_place(self);
}

static int host_at(const struct net_engine *self, int distance)
{
    return (self->world->host + self->world->hosts + distance) % self->world->hosts;
}

static uint64_t tag_of(const struct net_engine *self, const struct net_flight *flight,
                       enum stage stage)
{
    return self->tag << 10 | (flight->window.round & 0x1ff) << 1 | stage;
}

/* Empty messages go only in the first stage of a first round, where all must hear from all. */
static bool is_due(const struct net_engine *self, const struct net_flight *flight, enum stage stage,
                   size_t bytes)
{
    return bytes || (stage == PIECES && flight->window.round == self->first_round);
}

static void receive(struct net_engine *self, struct net_flight *flight, int host, enum stage stage,
                    char *to, size_t bytes)
{
    if (is_due(self, flight, stage, bytes))
        net_receive(self, tutti_world_rank(self->world, host, self->base.team->rank),
                    NET_TAG_COLLECTIVE, tag_of(self, flight, stage), to, bytes,
                    &flight->received[flight->receives++]);
}

static bool send_to(struct net_engine *self, struct net_flight *flight, int host, const char *from,
                    size_t bytes)
{
    const int peer = tutti_world_rank(self->world, host, self->base.team->rank);
    if (!is_due(self, flight, flight->stage, bytes))
        return true;
    bool sent = net_send(self, peer, NET_TAG_COLLECTIVE, tag_of(self, flight, flight->stage), from,
                         bytes, false, &flight->sent[flight->sends]);
    flight->sends += sent;
    flight->unconnected = sent ? -1 : peer;
    return sent;
}

/* In the step of `distance`, a host passes on this many of the outboxes that it has. */
static size_t spread_bytes(const struct net_engine *self, const struct net_flight *flight, int host,
                           int distance)
{
    return net_plan_outboxes(&self->plan, flight->window.bytes, host,
                             (int)tutti_min(distance, self->world->hosts - distance));
}

/* The others' outboxes arrive behind this host's own. */
static void expect_spread(struct net_engine *self, struct net_flight *flight)
{
    char *to = net_area(self, flight->window.round, NET_OUT) +
               net_plan_outbox(&self->plan, flight->window.bytes, self->world->host);
    for (int distance = 1; distance < self->world->hosts; distance *= 2) {
        size_t bytes = spread_bytes(self, flight, host_at(self, distance), distance);
        receive(self, flight, host_at(self, distance), PIECES, to, bytes);
        to += bytes;
    }
}

static bool spread(struct net_engine *self, struct net_flight *flight)
{
    for (int distance; (distance = 1 << flight->cursor) < self->world->hosts; flight->cursor++) {
        if (net_unfinished(flight->received, flight->cursor) ||
            !send_to(self, flight, host_at(self, -distance), flight->out,
                     spread_bytes(self, flight, self->world->host, distance)))
            return false;
    }
    return true;
}

static void expect_pieces(struct net_engine *self, struct net_flight *flight)
{
    char *to = net_area(self, flight->window.round, NET_IN);
    for (int distance = 1; distance < self->world->hosts; distance++) {
        const int host = host_at(self, distance);
        size_t bytes =
            net_plan_piece(&self->plan, flight->window.bytes, host, self->world->host).bytes;
        receive(self, flight, host, PIECES, to, bytes);
        to += bytes;
    }
}

/* In place this is safe: a host has read a slice of the input before it sends that of the result.
 */
static void expect_slices(struct net_engine *self, struct net_flight *flight)
{
    for (int distance = 1; distance < self->world->hosts; distance++) {
        const int host = host_at(self, distance);
        const struct net_span slice = net_plan_slice(&self->plan, flight->window.bytes, host);
        receive(self, flight, host, SLICES, flight->result + slice.offset, slice.bytes);
    }
}

static bool deal(struct net_engine *self, struct net_flight *flight)
{
    const struct net_plan *plan = &self->plan;
    const size_t window = flight->window.bytes;
    for (; flight->cursor + 1 < self->world->hosts; flight->cursor++) {
        const int own = self->world->host, host = host_at(self, -1 - flight->cursor);
        struct net_span span = flight->stage == PIECES ? net_plan_piece(plan, window, own, host)
                                                       : net_plan_slice(plan, window, own);
        if ((flight->stage == PIECES || net_plan_needs_slices(plan, host)) &&
            !send_to(self, flight, host, flight->out + span.offset, span.bytes))
            return false;
    }
    return true;
}

/* Works out this host's slice of the result, and makes that what is sent next. */
static void fold_slice(struct net_engine *self, struct net_flight *flight)
{
    const struct net_plan *plan = &self->plan;
    const struct net_span slice = net_plan_slice(plan, flight->window.bytes, self->world->host);
    const char *in = net_area(self, flight->window.round, NET_IN);
    if (!plan->shape->reduces && self->world->host == plan->root_host)
        return;
    self->sources[self->world->host] = flight->out + slice.offset;
    for (int distance = 1; distance < self->world->hosts; distance++)
        self->sources[host_at(self, distance)] = in + (distance - 1) * slice.bytes;
    if (plan->shape->reduces)
        net_fold_hosts(self, flight->result + slice.offset, slice.bytes);
    else
        memcpy(flight->result + slice.offset, in, slice.bytes);
    flight->out = flight->result;
}

static void advance(struct net_engine *self, struct net_flight *flight)
{
    const net_route route = self->plan.route;
    if (flight->stage == PIECES && (route == NET_SPREAD ? spread : deal)(self, flight) &&
        !net_unfinished(flight->received, flight->first_receives)) {
        if (route == NET_SLICE)
            fold_slice(self, flight);
        flight->stage = route == NET_SLICE ? SLICES : LANDING;
        flight->cursor = 0;
    }
    if (flight->stage == SLICES && deal(self, flight))
        flight->stage = LANDING;
    if (flight->stage == LANDING && !net_unfinished(flight->received, flight->receives) &&
        !net_unfinished(flight->sent, flight->sends)) {
        flight->is_aloft = false;
        tutti_advance(&self->board->carried[flight->window.round % NET_ROUNDS],
                      flight->window.round + 1);
    }
}

/* Returns where the host's contribution is. */
static const char *fold_outbox(struct net_engine *self, struct net_window window)
{
    const struct tutti_team *team = self->base.team;
    const struct tutti_op *op = self->op;
    const tutti_redop arithmetic = tutti_call_arithmetic(&op->call);
    const bool is_own = net_reads_in_place(self, window.round);
    const size_t bytes = net_plan_outbox(&self->plan, window.bytes, self->world->host);
    char *out = net_area(self, window.round, NET_OUT);
    uint64_t scalars[TUTTI_MAX_RANKS];
    if (self->plan.shape->reduces && (team->size > 1 || arithmetic == TUTTI_PREMULSUM)) {
        for (int rank = 0; rank < team->size; rank++) {
            self->sources[rank] =
                is_own && rank == team->rank ? op->send + window.offset : out + rank * bytes;
            scalars[rank] = self->board->desks[rank].scalar;
        }
        tutti_fold_run(
            self->loops->fold[op->call.type][arithmetic == TUTTI_AVG ? TUTTI_SUM : arithmetic],
            &(struct tutti_fold){self->sources, &out, team->size, 1, 0, bytes, scalars});
    } else if (net_sends_in_place(self)) {
        return op->send + window.offset;
    } else if (is_own && op->send) {
        memcpy(out, op->send + window.offset, bytes);
    }
    return out;
}

static void take_off(struct net_engine *self, uint64_t round)
{
    struct net_flight *flight = &self->flights[round % NET_ROUNDS];
    const struct net_window window = net_window_of(self, round);
    *flight = (struct net_flight){
        .is_aloft = true,
        .window = window,
        .out = fold_outbox(self, window),
        .result = net_writes_in_place(self) ? self->op->recv + window.offset
                                            : net_area(self, round, NET_RESULT),
        .unconnected = -1,
        .received = flight->received,
        .sent = flight->sent,
    };
    (self->plan.route == NET_SPREAD ? expect_spread : expect_pieces)(self, flight);
    flight->first_receives = flight->receives;
    if (self->plan.route == NET_SLICE && net_plan_needs_slices(&self->plan, self->world->host))
        expect_slices(self, flight);
    advance(self, flight);
}

/* Whether all ranks of the host have published the round, for the same call. */
static bool is_loaded(const struct net_engine *self, uint64_t round)
{
    const struct net_desk *desks = self->board->desks, *own = &desks[self->base.team->rank];
    for (const struct net_desk *desk = desks; desk < desks + self->base.team->size; desk++) {
        if (!tutti_has_reached(&desk->published, round + 1) || desk->call[0] != own->call[0] ||
            desk->call[1] != own->call[1])
            return false;
    }
    return true;
}

bool net_is_flying(const struct net_engine *self)
{
    for (int i = 0; i < NET_ROUNDS; i++) {
        if (self->flights[i].is_aloft)
            return true;
    }
    return false;
}

bool net_flights_advance(struct net_engine *self)
{
    bool moved = false;
    while (self->launched < self->published && !carries(self, self->launched))
        self->launched++;
    if (self->launched < self->published && is_loaded(self, self->launched)) {
        take_off(self, self->launched++);
        moved = true;
    }
    moved |= net_is_flying(self) && tutti_ucx_progress(self->ucx);
    for (uint64_t round = self->collected; round < self->launched; round++) {
        struct net_flight *flight = &self->flights[round % NET_ROUNDS];
        if (!flight->is_aloft)
            continue;
        advance(self, flight);
        moved |= !flight->is_aloft;
    }
    return moved;
}
