/* An operation as a series of inner ones. The first compares the program's own calls, which the
 * inner engine never sees, and each of the rest carries a piece. */
#include "engine/gpu/relay/relay.h"

#include "control/backoff.h"

static bool is_receive(const struct relay_lane *lane)
{
    return lane->op->call.kind == TUTTI_RECV;
}

static size_t slot_offset(const struct relay_lane *lane, bool for_result, uint64_t piece)
{
    return (piece % 2 + (for_result && !lane->index ? 2 : 0)) * lane->slot_bytes;
}

static size_t scalar_offset(const struct relay_lane *lane)
{
    return 4 * lane->slot_bytes;
}

static size_t piece_bytes(const struct relay_op *op, uint64_t piece)
{
    return tutti_min(op->piece, tutti_call_bytes(&op->call) - piece * op->piece);
}

static void start_inner(struct relay_engine *self, struct relay_lane *lane, struct tutti_op op)
{
    lane->inner = op;
    lane->inner.call.number = ++lane->inner_calls;
    lane->inner.peer = lane->index ? lane->peer : op.call.root;
    lane->inner.engine = atomic_load(&self->inner);
    atomic_load(&self->inner)->ops->start(&lane->inner);
}

static struct tutti_op words_op(tutti_kind kind, size_t signatures, const void *send, void *recv)
{
    const struct tutti_call call = {signatures * 2, .kind = kind, .type = TUTTI_uint64,
                                    .redop = kind == TUTTI_ALL_REDUCE ? TUTTI_MAX : 0};
    return (struct tutti_op){call, .send = kind == TUTTI_RECV ? NULL : send,
                             .recv = kind == TUTTI_SEND ? NULL : recv};
}

/* The largest of the ranks' signatures, and of their complements, is each rank's own only if all
 * agree. */
static void start_comparing(struct relay_engine *self, struct relay_lane *lane)
{
    const struct cuda_op_signature own =
        cuda_op_signature_of(&lane->op->call, self->proxy.launch->replayed);
    lane->signatures[0] = own;
    lane->signatures[1] = (struct cuda_op_signature){{~own.words[0], ~own.words[1]}};
    start_inner(self, lane,
                lane->index ? words_op(lane->op->call.kind, 1, lane->signatures, lane->answer)
                            : words_op(TUTTI_ALL_REDUCE, 2, lane->signatures, lane->answer));
}

static void start_piece(struct relay_engine *self, struct relay_lane *lane)
{
    const struct relay_op *op = lane->op;
    const uint64_t piece = lane->pieces_done;
    struct tutti_op inner = {
        .call = op->call,
        .send = op->send ? lane->memory + slot_offset(lane, false, piece) : NULL,
        .recv = op->recv ? lane->memory + slot_offset(lane, true, piece) : NULL,
        .scalar =
            op->scalar_is_address ? (uintptr_t)lane->memory + scalar_offset(lane) : op->scalar,
        .scalar_is_address = op->scalar_is_address,
    };
    inner.call.count = piece_bytes(op, piece) / tutti_types[op->call.type].size;
    start_inner(self, lane, inner);
}

void relay_lane_begin(struct relay_engine *self, struct relay_lane *lane, const struct relay_op *op)
{
    _Atomic uint32_t *reached = relay_reached(self, self->base.node->rank, lane->index);

    lane->op = op;
    lane->phase = RELAY_COMPARING;
    lane->steps_listed = lane->steps_passed = lane->pieces_done = 0;
    if (op && reached)
        atomic_store(reached, ++lane->ops_begun);
}

/* Piece p is loaded, and its slot for the result is emptied, by step p - 1. */
static bool start_next(struct relay_engine *self, struct relay_lane *lane)
{
    if (lane->phase == RELAY_COMPARING)
        start_comparing(self, lane);
    else if (lane->phase == RELAY_GATHERING)
        start_inner(self, lane,
                    words_op(TUTTI_ALL_GATHER, 1, lane->signatures, self->all_signatures));
    else if (lane->pieces_done < lane->op->pieces && lane->steps_passed &&
             lane->steps_passed >= lane->pieces_done)
        start_piece(self, lane);

    return lane->inner.engine;
}

static tutti_status lane_conclude(struct relay_engine *self, struct relay_lane *lane,
                                  tutti_error *err)
{
    const struct tutti_rank_map *rank_map = &self->base.node->rank_map;
    if (lane->phase == RELAY_CARRYING) {
        lane->pieces_done++;
        return TUTTI_OK;
    }
    if (lane->phase == RELAY_GATHERING)
        return cuda_op_signatures_mismatch(self->all_signatures, rank_map->size, NULL, err);
    if (is_receive(lane) && memcmp(lane->answer, lane->signatures, sizeof(*lane->signatures)) != 0)
        return cuda_op_signatures_mismatch(
            (struct cuda_op_signature[]){lane->answer[0], lane->signatures[0]}, 2,
            (int[]){lane->peer, rank_map->rank}, err);

    bool agreed = lane->index || !memcmp(lane->answer, lane->signatures, sizeof(lane->signatures));
    lane->phase = agreed ? RELAY_CARRYING : RELAY_GATHERING;
    lane->pieces_done = !lane->op->call.count; /* an empty message has nothing to carry */
    return TUTTI_OK;
}

void relay_lane_abandon(struct relay_lane *lane)
{
    if (lane->inner.engine)
        lane->inner.engine->ops->finish(&lane->inner);
    lane->inner.engine = NULL;
}

/* After a failure it goes on for as long as it need not wait, since a peer that has ended may have
 * done its whole part. */
tutti_step relay_lane_advance(struct relay_engine *self, struct relay_lane *lane)
{
    struct tutti_node *node = self->base.node;
    const bool failed = tutti_node_failed(node);
    tutti_error err;
    if (!lane->op || (!lane->inner.engine && !start_next(self, lane)))
        return TUTTI_STEP_BLOCKED;

    tutti_step result = lane->inner.engine->ops->step(&lane->inner);
    if (result < TUTTI_STEP_MOVED)
        return failed ? TUTTI_STEP_FAILED : result;

    tutti_node_wake(node);
    if (result != TUTTI_STEP_DONE)
        return result;

    relay_lane_abandon(lane);
    return lane_conclude(self, lane, &err) ? tutti_step_fail(node, &err) : TUTTI_STEP_MOVED;
}

static void add_move(struct relay_engine *self, struct tutti_move move)
{
    struct relay_control *control = relay_resources_of(self)->control;
    control->moves[control->copy_list.count++] = move;
}

/* In a slot, the blocks of a piece lie end to end. */
static void lane_list_piece(struct relay_engine *self, const struct relay_lane *lane, bool unload,
                            uint64_t piece)
{
    const struct relay_op *op = lane->op;
    const struct tutti_shape *shape = &tutti_shapes[op->call.kind];
    if (piece >= op->pieces || !(unload ? op->recv : op->send))
        return;

    const cu_address own = (unload ? op->recv : op->send) + piece * op->piece;
    const cu_address slot = lane->device_memory + slot_offset(lane, unload, piece);
    const size_t bytes = piece_bytes(op, piece), stride = tutti_call_bytes(&op->call);
    const size_t rows = relay_blocks(self, unload ? shape->join : shape->split);
    add_move(self, unload ? (struct tutti_move){own, slot, bytes, rows, stride, bytes}
                          : (struct tutti_move){slot, own, bytes, rows, bytes, stride});
}

bool relay_lane_list_step(struct relay_engine *self, struct relay_lane *lane)
{
    const struct relay_op *op = lane->op;
    const uint64_t step = lane->steps_listed;
    if (!op || lane->pieces_done < step)
        return false;

    if (!step && op->scalar_is_address)
        add_move(self, (struct tutti_move){lane->device_memory + scalar_offset(lane), op->scalar,
                                           tutti_types[op->call.type].size, .rows = 1});
    lane_list_piece(self, lane, step != 0, step ? step - 1 : 0);
    lane_list_piece(self, lane, false, step + 1);
    if (lane->steps_listed++ == op->pieces)
        relay_lane_begin(self, lane, op->next);
    return true;
}
