/* What a thread block of tutti_peer does. The GPU and the driver's double compile this same text.
 *
 * A block works on its share of each operation of one lane, with the block of the same number on
 * each other member. They advance in rounds: each writes what it has for the others, raises its
 * flag on all of them, and waits for theirs. Slots and headers alternate between two places. A
 * member can only start round r + 2 when all have raised r + 1, and so are done with what came in
 * round r.
 *
 * An operation's first round carries the headers, which are compared before any buffer of a peer is
 * touched or any result is written. The data then takes one of three routes:
 *
 *   eager    it is in the slots already, and each receiver reduces or copies all of it
 *   direct   if all can reach all buffers, each does a slice for everybody; one more round ends it
 *   staged   otherwise it passes through the slots, as a reduce-scatter and an all-gather
 *
 * A block that fails sets its flags to GONE, waits until the host releases it and no peer is at its
 * buffers, and the last block out fills the outputs with NaNs. Only loads and stores cross a link.
 *
 * The includer supplies the following, after plan.h:
 *
 *   PEER_CODE, PEER_CODE_APART   what a function starts with; the second is not worth inlining
 *   PEER_ROLLED                  before a loop that is not worth unrolling
 *   PEER_POLLS_PER_LOOK          how often a waiting block looks at the host
 *   peer_thread, peer_threads    within the block
 *   peer_sync, peer_any          barriers of the block; the second returns the "or" of its argument
 *   peer_load, peer_store        relaxed, on words that others use at the same time
 *   peer_acquire, peer_publish, peer_add, peer_fence    the same with an order; an add
 *                                acquires and releases within the GPU, and a fence is sequentially
 *                                consistent
 *   peer_read                    the address of device memory as a pointer
 *   peer_pause, peer_now         between two polls; nanoseconds
 *
 * and defines the four functions that are declared below. */
#ifndef TUTTI_ENGINE_GPU_PEER_PROTOCOL_H
#define TUTTI_ENGINE_GPU_PEER_PROTOCOL_H

#include "engine/gpu/peer/rounds.h"

/* peer_reduce() and peer_broadcast() write to the first `targets` of the work. */
PEER_CODE void peer_reduce(const struct peer_work *work, unsigned sources, uint64_t bytes,
                           unsigned type, unsigned redop);
PEER_CODE void peer_broadcast(const struct peer_work *work, uint64_t bytes);
PEER_CODE void peer_copy_each(const struct peer_work *work, unsigned count);
PEER_CODE void peer_fill(uint64_t address, uint64_t bytes);

/* ---- Moving data: `bytes` from b->at in a block of the buffers ---- */

PEER_CODE void peer_aim(struct peer_work *work, unsigned i, uint64_t source, uint64_t target,
                        uint64_t bytes)
{
    work->source[i] = source;
    work->target[i] = target;
    work->bytes[i] = bytes;
}

PEER_CODE void peer_combine(struct peer_block *b, uint64_t bytes, unsigned targets, bool reduces)
{
    if (peer_thread() == 0)
        b->work.targets = targets;
    peer_sync();
    if (reduces)
        peer_reduce(&b->work, b->op->senders, bytes, b->op->type, b->op->redop);
    else
        peer_broadcast(&b->work, bytes);
}

/* Gives each receiver what this rank has for it: in its slot, or in its own buffer. */
PEER_CODE void peer_give(struct peer_block *b, uint64_t bytes, bool direct)
{
    const struct tutti_peer_op *op = b->op;
    if (!op->source)
        return;

    peer_sync();
    PEER_EACH (i, op->receivers) {
        const unsigned member = op->first_receiver + i;
        peer_aim(&b->work, i,
                 op->source + (op->shape & TUTTI_PEER_SPLIT ? member * op->bytes : 0) + b->at,
                 direct ? b->work.view[member].target + b->member * op->bytes + b->at
                        : peer_slot(b, member, b->member, b->round + 1),
                 bytes);
    }

    if (op->shape & TUTTI_PEER_SPLIT) {
        peer_sync();
        peer_copy_each(&b->work, op->receivers);
    } else {
        peer_combine(b, bytes, op->receivers, false);
    }
}

/* Makes this rank's result from what each sender has for it. */
PEER_CODE void peer_take(struct peer_block *b, uint64_t bytes, bool direct)
{
    const struct tutti_peer_op *op = b->op;
    if (!op->target)
        return;

    peer_sync();
    PEER_EACH (i, op->senders) {
        const unsigned member = op->first_sender + i;
        peer_aim(&b->work, i,
                 direct ? b->work.view[member].source + b->member * op->bytes + b->at
                        : peer_slot(b, b->member, member, b->round),
                 op->target + (op->shape & TUTTI_PEER_JOIN ? member * op->bytes : 0) + b->at,
                 bytes);
    }

    if (op->shape & TUTTI_PEER_JOIN) {
        peer_sync();
        peer_copy_each(&b->work, op->senders);
    } else {
        peer_combine(b, bytes, 1, op->shape & TUTTI_PEER_REDUCES);
    }
}

/* Makes this rank's slice of the range for all receivers. Each element is read and then written by
 * one thread only, so in place is safe. */
PEER_CODE void peer_serve(struct peer_block *b, uint64_t bytes, bool direct)
{
    const struct tutti_peer_op *op = b->op;
    const uint64_t slice = peer_share(bytes, b->members),
                   start = peer_min(b->member * slice, bytes);

    peer_sync();
    PEER_EACH (i, op->senders) {
        const unsigned member = op->first_sender + i;
        b->work.source[i] = direct ? b->work.view[member].source + b->at + start
                                   : peer_slot(b, b->member, member, b->round);
    }

    PEER_EACH (i, op->receivers) {
        const unsigned member = op->first_receiver + i;
        b->work.target[i] = direct ? b->work.view[member].target + b->at + start
                                   : peer_slot(b, member, b->member, b->round + 1);
    }
    peer_combine(b, peer_min(slice, bytes - start), op->receivers, op->shape & TUTTI_PEER_REDUCES);
}

/* Hands the range's slices out to the members' slots, or collects their results. */
PEER_CODE void peer_scatter_or_gather(struct peer_block *b, uint64_t bytes, bool collects)
{
    const uint64_t slice = peer_share(bytes, b->members);
    if (collects && !b->op->target)
        return;

    peer_sync();
    PEER_EACH (member, b->members) {
        const uint64_t start = peer_min(member * slice, bytes),
                       size = peer_min(slice, bytes - start);
        if (collects)
            peer_aim(&b->work, member, peer_slot(b, b->member, member, b->round),
                     b->op->target + b->at + start, size);
        else
            peer_aim(&b->work, member, b->op->source + b->at + start,
                     peer_slot(b, member, b->member, b->round + 1), size);
    }

    peer_sync();
    peer_copy_each(&b->work, b->members);
}

/* ---- Routes ---- */

PEER_CODE uint64_t peer_next_bytes(const struct peer_block *b, unsigned slots)
{
    return peer_min(slots * b->slot, b->end - b->at);
}

PEER_CODE bool peer_run_direct(struct peer_block *b)
{
    if (b->op->shape & TUTTI_PEER_JOIN)
        peer_give(b, b->end - b->at, true);
    else if (b->op->shape & TUTTI_PEER_SPLIT)
        peer_take(b, b->end - b->at, true);
    else
        peer_serve(b, b->end - b->at, true);
    return peer_exchange_flags(b);
}

PEER_CODE bool peer_run_sliced(struct peer_block *b)
{
    do {
        peer_scatter_or_gather(b, peer_next_bytes(b, b->members), false);
        if (!peer_exchange_flags(b))
            return false;
        peer_serve(b, peer_next_bytes(b, b->members), false);
        if (!peer_exchange_flags(b))
            return false;
        peer_scatter_or_gather(b, peer_next_bytes(b, b->members), true);
        PEER_SET(b->at, b->at + peer_next_bytes(b, b->members));
    } while (b->at < b->end);

    return true;
}

PEER_CODE bool peer_run_whole(struct peer_block *b, bool agreed)
{
    do {
        peer_give(b, peer_next_bytes(b, 1), false);
        if (agreed ? !peer_exchange_flags(b) : peer_agree(b) == PEER_FAILED)
            return false;
        peer_take(b, peer_next_bytes(b, 1), false);
        PEER_SET(b->at, b->at + peer_next_bytes(b, 1));
        agreed = true;
    } while (b->at < b->end);

    return true;
}

/* Each route has a round even with no bytes, which takes back a flag that exposes buffers. */
PEER_CODE bool peer_run_op(struct peer_block *b)
{
    const bool eager = b->op->shape & TUTTI_PEER_EAGER;
    if (!eager) {
        const enum peer_verdict verdict = peer_agree(b);
        if (verdict != PEER_AGREED)
            return verdict == PEER_ALL_IN_VIEW && peer_run_direct(b);
    }

    if (b->op->shape == TUTTI_PEER_REDUCES && b->members > 2)
        return peer_run_sliced(b);
    return peer_run_whole(b, !eager);
}

/* For thread 0. */
PEER_CODE void peer_begin_op(struct peer_block *b, unsigned entry)
{
    const struct tutti_peer_op *op = b->op = &peer_entry(b, entry)->op;
    const uint64_t share = peer_share(op->bytes, op->blocks);
    b->at = peer_min(b->index * share, op->bytes);
    b->end = peer_min(b->at + share, op->bytes);
}

/* A lane's next operation may use any result of the one before. */
PEER_CODE bool peer_await_own_blocks(struct peer_block *b)
{
    const uint64_t passed =
        PEER_FIELD(peer_control(b), control, passed) + b->lane * sizeof(uint64_t);
    bool failed = false;

    peer_sync();
    if (peer_thread() == 0 && b->blocks > 1) { /* only then is the count reset at the end */
        peer_add(passed, 1);
        b->arrivals += b->blocks;
        while (peer_load(passed) < b->arrivals && !failed) {
            peer_pause(false);
            failed = peer_load(PEER_FIELD(peer_control(b), control, failed));
        }
        peer_fence(true);
    }

    return !peer_any(failed);
}

PEER_CODE bool peer_run_lane(struct peer_block *b)
{
    for (;;) {
        if (b->index < b->op->blocks && !peer_run_op(b))
            return false;
        if (!b->op->next)
            break;
        if (!peer_await_own_blocks(b))
            return false;
        if (peer_thread() == 0)
            peer_begin_op(b, b->op->next);
        peer_sync();
    }

    if (peer_thread() == 0)
        peer_store(peer_post(b, b->member, b->members), b->round);
    return true;
}

PEER_CODE void peer_spoil_outputs(const struct peer_block *b)
{
    for (unsigned i = 0; i < b->plan->lane_count; i++) {
        unsigned entry = b->plan->lanes[i].first_entry;
        do {
            const struct tutti_peer_op *op = &peer_entry(b, entry)->op;
            if (op->target)
                peer_fill(op->target, op->bytes * (op->shape & TUTTI_PEER_JOIN ? op->senders : 1));
            entry = op->next;
        } while (entry);
    }
}

/* Returns whether this block is the launch's last, and then whether any has failed. */
PEER_CODE bool peer_is_last_out(const struct peer_block *b, unsigned blocks, bool *failed)
{
    const uint64_t blocks_out = PEER_FIELD(peer_control(b), control, blocks_out);
    const uint64_t own = 1 + ((uint64_t)*failed << 32); /* failures count in the upper half */
    peer_sync();

    const uint64_t all = peer_thread() == 0 ? peer_add(blocks_out, own) + own : 0;
    if (!peer_any((uint32_t)all == blocks))
        return false;

    *failed = peer_any(all >> 32);
    PEER_EACH (word, 1U + TUTTI_PEER_LANES)
        peer_store(blocks_out + word * sizeof(uint64_t), 0);
    return true;
}

PEER_CODE void peer_leave(const struct peer_block *b, unsigned blocks, bool failed)
{
    if (blocks > 1 && !peer_is_last_out(b, blocks, &failed))
        return;
    if (failed)
        peer_spoil_outputs(b);
    if (peer_thread() == 0 && b->plan->seq)
        peer_store(PEER_FIELD(b->plan->report, report, finished), b->plan->seq);
}

/* For thread 0. Returns whether an earlier launch has failed. */
PEER_CODE bool peer_begin_block(struct peer_block *b, const struct tutti_peer_plan *plan,
                                unsigned block)
{
    unsigned i = plan->lane_count - 1;
    while (block < plan->lanes[i].first_block)
        i--;

    const unsigned lane = plan->lanes[i].lane;
    b->plan = plan;
    b->lane = lane;
    b->index = block - plan->lanes[i].first_block;
    b->blocks = plan->lanes[i].blocks;
    b->members = lane ? 2 : plan->geometry.ranks;
    b->member = lane ? (lane - 1) % 2 : plan->rank;
    b->slot = lane ? plan->geometry.pair_slot : plan->geometry.slot;
    b->arrivals = b->pulse = b->pulse_seen = 0;

    const uint64_t failed = peer_load(PEER_FIELD(peer_control(b), control, failed));
    b->round = peer_load(peer_post(b, b->member, b->members));
    peer_begin_op(b, plan->lanes[i].first_entry);
    return failed;
}

PEER_CODE void peer_run_block(struct peer_block *b, const struct tutti_peer_plan *plan,
                              unsigned block, unsigned blocks)
{
    const bool failed =
        peer_any(peer_thread() == 0 && peer_begin_block(b, plan, block)) || !peer_run_lane(b);
    if (failed)
        peer_withdraw(b);
    peer_leave(b, blocks, failed);
}

#endif
