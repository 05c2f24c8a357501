/* What every rank does in each round of a collective: it publishes, and later collects. */
#include "engine/network/network.h"

#include "base/hash.h"
#include "control/backoff.h"

enum {
    HASH_BITS = 40
};

static void collective_begin(struct net_engine *self, const struct tutti_op *op)
{
    struct net_rank_area *area = &self->shared->rank_areas[self->base.node->rank];
    uint64_t words[2], scalar = tutti_op_host_scalar(op);
    memcpy(words, &op->call, sizeof(words));
    atomic_store(&area->seq, 0);
    atomic_store(&area->call[0], words[0]);
    atomic_store(&area->call[1], words[1]);
    area->scalar = scalar;
    atomic_store(&area->seq, op->seq);
    self->op = op;
    self->plan = net_plan_make(self->rank_map, &op->call, self->limits);
    self->tag = tutti_hash_pair(words[0], words[1]) >> (64 - HASH_BITS);
    self->first_round = self->collected;
    self->end_round = self->first_round + tutti_div_up(self->plan.bytes, self->plan.stride);
}

/* The rows of a reduction lie one behind the other, until they are reduced into the first. */
static void fill_outbox(const struct net_engine *self, struct net_chunk chunk)
{
    const struct net_plan *plan = &self->plan;
    const struct tutti_rank_map *rank_map = self->rank_map;
    const char *from = self->op->send + chunk.offset;
    const int local_rank = plan->shape->root_sends ? 0 : self->base.node->rank;
    const int row = plan->shape->reduces ? 0 : local_rank;
    char *out = net_area(self, chunk.round, NET_OUT) +
                (local_rank - row) * net_plan_outbox(plan, chunk.bytes, rank_map->host);
    if (!plan->shape->split) {
        memcpy(out + row * chunk.bytes, from, chunk.bytes);
        return;
    }

    for (int host = 0; host < rank_map->hosts; host++) {
        const int ranks = tutti_rank_map_ranks_on(rank_map, host);
        char *piece = out + net_plan_piece(plan, chunk.bytes, rank_map->host, host).offset;
        for (int i = 0; i < ranks; i++)
            memcpy(piece + (row * ranks + i) * chunk.bytes,
                   from + tutti_rank_map_rank(rank_map, host, i) * plan->bytes, chunk.bytes);
    }
}

static bool collective_publish(struct net_engine *self)
{
    const struct tutti_node *node = self->base.node;
    const uint64_t round = self->published;
    if (round == self->end_round)
        return false;

    for (int rank = 0; round >= NET_ROUNDS && rank < node->size; rank++) {
        if (!tutti_has_reached(&self->shared->rank_areas[rank].collected, round - NET_ROUNDS + 1))
            return false;
    }

    if (self->op->send && !net_reads_in_place(self, round))
        fill_outbox(self, net_chunk_of(self, round));
    tutti_advance(&self->shared->rank_areas[node->rank].published, ++self->published);
    return true;
}

/* Points self->sources at this rank's block in the first row of each host's piece. */
static void find_pieces(const struct net_engine *self, struct net_chunk chunk)
{
    const struct net_plan *plan = &self->plan;
    const struct tutti_rank_map *rank_map = self->rank_map;
    const size_t own = plan->shape->split ? self->base.node->rank * chunk.bytes : 0;
    const char *out = net_area(self, chunk.round, NET_OUT);
    const char *in = net_area(self, chunk.round, NET_IN);

    for (int step = 0; step < rank_map->hosts; step++) {
        const int host = (rank_map->host + step) % rank_map->hosts;
        const struct net_span piece = net_plan_piece(plan, chunk.bytes, host, rank_map->host);
        if (!step || plan->route == NET_BRUCK) {
            self->sources[host] = out + piece.offset + own;
            out += net_plan_outbox(plan, chunk.bytes, host);
        } else {
            self->sources[host] = in + own;
            in += piece.bytes;
        }
    }

    if (net_sends_in_place(self))
        self->sources[rank_map->host] = self->op->send + chunk.offset;
}

static void take_pieces(const struct net_engine *self, struct net_chunk chunk)
{
    const struct net_plan *plan = &self->plan;
    const struct tutti_rank_map *rank_map = self->rank_map;
    const size_t row = (plan->shape->split ? self->base.node->size : 1) * chunk.bytes;
    char *to = self->op->recv + chunk.offset;

    find_pieces(self, chunk);
    if (plan->shape->reduces)
        net_reduce_hosts(self, to, chunk.bytes);
    else if (!plan->shape->join)
        memcpy(to, self->sources[plan->root_host], chunk.bytes);

    for (int rank = 0; plan->shape->join && rank < rank_map->size; rank++)
        memcpy(to + rank * plan->bytes,
               self->sources[rank_map->host_of[rank]] +
                   tutti_rank_map_local_rank(rank_map, rank) * row,
               chunk.bytes);
}

static void take_slices(const struct net_engine *self, struct net_chunk chunk)
{
    const struct tutti_op *op = self->op;
    const bool arrived = net_plan_needs_slices(&self->plan, self->rank_map->host);
    const char *from = net_area(self, chunk.round, arrived ? NET_RESULT : NET_OUT);
    if (!arrived && op->send)
        from = op->send + chunk.offset;
    if (!(arrived && net_writes_in_place(self)) && from != op->recv + chunk.offset)
        memcpy(op->recv + chunk.offset, from, chunk.bytes);
}

static bool collective_collect(struct net_engine *self)
{
    const uint64_t round = self->collected;
    if (round == self->published ||
        !tutti_has_reached(&self->shared->exchanged[round % NET_ROUNDS], round + 1))
        return false;

    if (self->op->recv)
        (self->plan.route == NET_REDUCE_SCATTER_GATHER ? take_slices : take_pieces)(
            self, net_chunk_of(self, round));
    tutti_advance(&self->shared->rank_areas[self->base.node->rank].collected, ++self->collected);
    return true;
}

tutti_step net_collective_step(struct net_engine *self, const struct tutti_op *op)
{
    if (!self->op)
        collective_begin(self, op);
    bool moved = collective_publish(self);
    moved |= net_rounds_advance(self);
    moved |= collective_collect(self);
    if (moved)
        tutti_node_wake(self->base.node);
    if (self->collected == self->end_round) {
        self->op = NULL;
        return TUTTI_STEP_DONE;
    }
    if (moved)
        return TUTTI_STEP_MOVED;
    return net_has_active_round(self) ? TUTTI_STEP_POLLING : TUTTI_STEP_BLOCKED;
}
