/* Send and receive. Each ordered pair of ranks has a ring of cells, each a letter with a tray for a
 * chunk of data. A send that fits in the ring returns without waiting for its receive. If the
 * receiver can reach the sender's buffer, a large message is one letter that names it.
 *
 * The two channels of a pair share their trays. A receiver keeps the last few that it has read, for
 * its own sends, and leaves spare ones in their cells. */
#include "engine/host/host.h"

enum phase {
    UNPOSTED,
    CHUNKED,
    DIRECT,
};

enum {
    TRAYS = HOST_CELLS + HOST_SPARES, /* that lie in one channel */
    TRAY_STAGGER = 2 * TUTTI_LINE,    /* over the cache sets */
};

struct channel {
    /* The receiver's. It stores `returned`, and then releases the count of the cells that it is
     * done with, which is_vacated() acquires. A cell's tray changes only once it is sent again. */
    alignas(2 * TUTTI_LINE) _Atomic uint64_t vacated;
    _Atomic uint64_t returned;
    alignas(2 * TUTTI_LINE) struct {
        struct host_letter letter;
        char data[TUTTI_LINE]; /* which is fetched with it, and so needs no tray */
    } cells[HOST_CELLS];
    char trays[];
};

_Static_assert(HOST_CELLS == sizeof(uint64_t), "`returned` has a byte for each cell");

static struct channel *channel_of(const struct host_engine *self, int sender, int receiver)
{
    return (struct channel *)(self->desks[sender].channels + receiver * self->channel_bytes);
}

/* The lower rank's channel holds the trays with the lower numbers. */
static int first_tray(int sender, int receiver)
{
    return sender > receiver ? TRAYS : 0;
}

static bool needs_tray(size_t bytes)
{
    return bytes > TUTTI_LINE;
}

static char *tray_of(const struct host_engine *self, int peer, unsigned tray)
{
    const bool is_own = (tray >= TRAYS) == (self->rank > peer);
    struct channel *channel =
        is_own ? channel_of(self, self->rank, peer) : channel_of(self, peer, self->rank);
    return channel->trays + tray % TRAYS * (self->tray_bytes + TRAY_STAGGER);
}

/* Returns the spare whose place `tray` takes. */
static uint8_t trade(uint8_t *spare, uint8_t tray)
{
    const uint8_t taken = *spare;
    *spare = tray;
    return taken;
}

void host_channels_plan(struct host_engine *self)
{
    const size_t unit = alignof(struct channel);
    self->channel_bytes = HOST_CHANNELS_BYTES / self->size / unit * unit;
    const size_t room = (self->channel_bytes - sizeof(struct channel)) / TRAYS / unit * unit;
    self->tray_bytes = tutti_min(self->chunk_bytes, room - TRAY_STAGGER);
    for (int peer = 0; peer < self->size; peer++) {
        struct host_pair *pair = &self->pairs[peer];
        for (int cell = 0; cell < HOST_CELLS; cell++) {
            pair->trays[cell] = first_tray(self->rank, peer) + cell;
            pair->returned[cell] = first_tray(peer, self->rank) + cell;
        }
        for (int spare = 0; spare < HOST_SPARES; spare++)
            pair->spares[spare] = first_tray(self->rank, peer) + HOST_CELLS + spare;
    }
}

static bool is_vacated(const struct channel *channel, struct host_pair *pair, uint64_t cells)
{
    if (pair->vacated >= cells)
        return true;
    const uint64_t vacated = atomic_load_explicit(&channel->vacated, memory_order_acquire);
    if (vacated < cells)
        return false;
    const uint64_t returned = atomic_load_explicit(&channel->returned, memory_order_relaxed);
    memcpy(pair->trays, &returned, sizeof(returned));
    pair->vacated = vacated;
    return true;
}

static void vacate(struct channel *channel, struct host_pair *pair, uint8_t tray)
{
    uint64_t returned;
    pair->returned[pair->received % HOST_CELLS] = tray;
    memcpy(&returned, pair->returned, sizeof(returned));
    atomic_store_explicit(&channel->returned, returned, memory_order_relaxed);
    atomic_store_explicit(&channel->vacated, ++pair->received, memory_order_release);
}

/* Returns the tray that it has filled in place of `tray`. */
static uint8_t fill_tray(struct host_engine *self, int peer, uint8_t tray, const char *from,
                         size_t bytes)
{
    struct host_pair *pair = &self->pairs[peer];
    if (!pair->warm) {
        host_courier_copy(&pair->courier, self->loops, tray_of(self, peer, tray), from, bytes);
        return tray;
    }
    tray = trade(&pair->spares[--pair->warm], tray);
    memcpy(tray_of(self, peer, tray), from, bytes);
    return tray;
}

tutti_step host_send_step(struct host_engine *self, struct tutti_op *op)
{
    const int peer = host_peer_of(self, op);
    struct host_pair *pair = &self->pairs[peer];
    struct channel *channel = channel_of(self, self->rank, peer);
    size_t total = tutti_call_bytes(&op->call);
    struct host_place place;
    if (op->phase == DIRECT)
        return is_vacated(channel, pair, pair->sent) ? TUTTI_STEP_DONE : TUTTI_STEP_BLOCKED;
    if (pair->sent >= HOST_CELLS && !is_vacated(channel, pair, pair->sent - HOST_CELLS + 1))
        return TUTTI_STEP_BLOCKED;

    struct host_letter *letter = &channel->cells[pair->sent % HOST_CELLS].letter;
    uint8_t tray = pair->trays[pair->sent % HOST_CELLS];
    bool direct = op->phase == UNPOSTED && total > self->eager_bytes &&
                  host_place_name(self, op->send, total, peer, &place);
    size_t bytes = direct ? 0 : tutti_min(total - op->cursor, self->tray_bytes);
    if (direct)
        letter->send = place;
    else if (needs_tray(bytes))
        tray = fill_tray(self, peer, tray, op->send + op->cursor, bytes);
    else if (bytes)
        memcpy(host_letter_data(letter, bytes), op->send + op->cursor, bytes);
    letter->direct = direct;
    letter->tray = tray;
    letter->call = op->call;
    atomic_store_explicit(&letter->ticket, ++pair->sent, memory_order_release);
    op->phase = direct ? DIRECT : CHUNKED;
    op->cursor += bytes;
    return op->cursor == total ? TUTTI_STEP_DONE : TUTTI_STEP_MOVED;
}

static tutti_step pull(struct host_engine *self, struct tutti_op *op,
                       const struct host_letter *letter, size_t total)
{
    size_t bytes = tutti_min(total - op->cursor, HOST_DIRECT_STEP);
    char *from;
    tutti_step step = host_place_reach(self, host_peer_of(self, op), &letter->send, total, &from);
    if (step != TUTTI_STEP_DONE)
        return step;
    if (!host_reach_begin(self))
        return TUTTI_STEP_FAILED;
    host_copy(self, op->recv + op->cursor, from + op->cursor, bytes,
              2 * total >= self->stream_bytes);
    host_reach_end(self);
    op->cursor += bytes;
    return TUTTI_STEP_MOVED;
}

tutti_step host_recv_step(struct host_engine *self, struct tutti_op *op)
{
    const int peer = host_peer_of(self, op);
    struct host_pair *pair = &self->pairs[peer];
    struct channel *channel = channel_of(self, peer, self->rank);
    struct host_letter *letter = &channel->cells[pair->received % HOST_CELLS].letter;
    size_t total = tutti_call_bytes(&op->call);
    tutti_error err;
    if (!host_letter_is_here(letter, pair->received + 1))
        return TUTTI_STEP_BLOCKED;
    if (!op->cursor &&
        tutti_pair_check(&letter->call, op->peer, &op->call, self->base.team->world.rank, &err))
        return tutti_step_fail(self->base.team, &err);
    uint8_t tray = letter->tray;
    if (letter->direct) {
        tutti_step result = pull(self, op, letter, total);
        if (op->cursor < total)
            return result;
    } else if (total) {
        size_t bytes = tutti_min(total - op->cursor, self->tray_bytes);
        host_copy(self, op->recv + op->cursor,
                  needs_tray(bytes) ? tray_of(self, peer, tray) : host_letter_data(letter, bytes),
                  bytes, 2 * total >= self->stream_bytes);
        op->cursor += bytes;
        if (needs_tray(bytes) && pair->warm < HOST_SPARES)
            tray = trade(&pair->spares[pair->warm++], tray);
    }
    vacate(channel, pair, tray);
    return op->cursor == total ? TUTTI_STEP_DONE : TUTTI_STEP_MOVED;
}
