/* A short way through a launch that is one small all-reduce. A kernel starts with cold caches, so
 * such a launch takes as long as its code is long, and the general code takes twice as long.
 *
 * It writes what the eager route would write, so a peer can't tell the two apart. It leaves all
 * trouble to that route: if a peer is late, has gone or disagrees, the block starts again there,
 * and writes the same bytes to the same places once more. */
#ifndef TUTTI_ENGINE_GPU_PEER_FAST_PATH_H
#define TUTTI_ENGINE_GPU_PEER_FAST_PATH_H

#include "engine/gpu/peer/protocol.h"

/* The includer defines these. The first two take the block's share to its slot on each member, and
 * from all its own slots to the target. It is at most a vector for each thread, or else a byte. */
PEER_CODE void peer_fill_slots(const struct peer_block *b, bool wanted);
PEER_CODE void peer_reduce_slots(const struct peer_block *b, const uint64_t *scalars);
/* Says that this block waits for no peer any more, so the stream's next kernel may take up room. */
PEER_CODE void peer_admit_next(void);

/* The acquire pairs with the release in peer_raise(). */
PEER_CODE bool peer_soon_agrees(const struct peer_block *b, unsigned member, uint64_t *scalars)
{
    const uint64_t post = peer_post(b, b->member, member),
                   header = peer_header(b, b->member, member);
    uint64_t flag;
    unsigned polls = 0;

    PEER_ROLLED
    while ((flag = peer_acquire(post, b->plan->geometry.one_gpu)) / 2 < b->round) {
        if (++polls == PEER_POLLS_PER_LOOK)
            return false;
        peer_pause(false);
    }

    const uint64_t first = peer_load(PEER_FIELD(header, header, signature[0]));
    const uint64_t second = peer_load(PEER_FIELD(header, header, signature[1]));
    scalars[member] = peer_load(PEER_FIELD(header, header, scalar));
    return flag != PEER_GONE && first == b->op->signature[0] && second == b->op->signature[1];
}

/* Returns whether the block has done its work. `scalars` is common to its threads. */
PEER_CODE bool peer_try_fast_path(const struct tutti_peer_plan *plan, unsigned block,
                                  uint64_t *scalars)
{
    struct peer_block own; /* each thread's, and kept in its registers */
    struct peer_block *b = &own;
    bool amiss = false;

    b->plan = plan;
    b->op = &plan->entries[0].op;
    b->lane = 0;
    b->index = block;
    b->members = plan->geometry.ranks;
    b->member = plan->rank;
    b->at = peer_min((uint64_t)block * plan->fast_path_share, b->op->bytes);
    b->end = peer_min(b->at + plan->fast_path_share, b->op->bytes);

    const bool failed = peer_load(PEER_FIELD(peer_control(b), control, failed));
    b->round = peer_load(peer_post(b, b->member, b->members)) + 1;
    peer_fill_slots(b, !failed);
    if (peer_any(failed))
        return false;

    PEER_EACH (member, b->members)
        peer_write_header(b, member);

    peer_raise(b, false);
    PEER_EACH (member, b->members)
        amiss |= !peer_soon_agrees(b, member, scalars);

    if (peer_any(amiss))
        return false;

    peer_admit_next();
    if (peer_thread() == 0)
        peer_store(peer_post(b, b->member, b->members), b->round);
    peer_reduce_slots(b, scalars);
    peer_leave(b, b->op->blocks, false);
    return true;
}

#endif
