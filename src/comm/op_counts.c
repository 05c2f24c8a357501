#include "comm/op_counts.h"

#include <inttypes.h>

static size_t row_length(int ranks)
{
    return tutti_round_up(tutti_lane_count(ranks), (size_t)2 * TUTTI_LINE / sizeof(tutti_op_count));
}

size_t tutti_op_counts_bytes(int ranks_here, int ranks_in_all)
{
    return ranks_here * row_length(ranks_in_all) * sizeof(tutti_op_count);
}

void tutti_op_counts_open(struct tutti_op_counts *op_counts, struct tutti_node *node, char *shared)
{
    op_counts->node = node;
    op_counts->all = (tutti_op_count *)shared;
    op_counts->own = op_counts->all + node->rank * row_length(node->rank_map.size);
}

/* How far this rank is ahead of a peer in one lane. It is signed, since the counts wrap. */
struct lead {
    int lane;
    int32_t host, cuda;
    uint32_t their_count, their_cuda_count;
};

enum {
    SHARED_LANES = 3 /* of two ranks: the collectives, and one each way */
};

static struct lead op_counts_lead(const struct tutti_op_counts *op_counts, int lane,
                                  uint64_t theirs)
{
    const uint64_t mine = atomic_load(&op_counts->own[lane]);

    return (struct lead){.lane = lane,
                         .host = (int32_t)(mine - theirs),
                         .cuda = (int32_t)((mine >> 32) - (theirs >> 32)),
                         .their_count = (uint32_t)theirs + (uint32_t)(theirs >> 32),
                         .their_cuda_count = (uint32_t)(theirs >> 32)};
}

static void op_counts_compare(const struct tutti_op_counts *op_counts, int peer,
                              const struct tutti_peer_op_counts *theirs,
                              struct lead leads[SHARED_LANES])
{
    leads[0] = op_counts_lead(op_counts, 0, theirs->collectives);
    leads[1] = op_counts_lead(op_counts, tutti_lane(false, peer), theirs->receives);
    leads[2] = op_counts_lead(op_counts, tutti_lane(true, peer), theirs->sends);
}

/* Ranks that agree have called prefixes of one sequence, so neither leads on one kind of memory
 * while the other leads on the other. */
void tutti_op_counts_check(const struct tutti_op_counts *op_counts, int peer,
                           const struct tutti_peer_op_counts *theirs)
{
    const int rank = op_counts->node->rank_map.rank;
    struct lead leads[SHARED_LANES];
    tutti_error err;

    op_counts_compare(op_counts, peer, theirs, leads);
    for (const struct lead *lead = leads; lead < leads + SHARED_LANES; lead++) {
        if ((int64_t)lead->host * lead->cuda >= 0)
            continue;

        tutti_error_set(&err, TUTTI_E_USAGE, 0,
                        "%s %" PRIu32 ": %s passed host memory; %s passed CUDA memory",
                        lead->lane ? "message" : "operation",
                        lead->their_count + (lead->host < 0 ? lead->host : lead->cuda) + 1,
                        tutti_rank_name(lead->host > 0 ? rank : peer).text,
                        tutti_rank_name(lead->host > 0 ? peer : rank).text);
        tutti_node_fail(op_counts->node, &err);
    }
}

/* On host memory, a rank that only sends may have finished without the peer. */
static bool lead_needs_peer(const struct lead *lead, int waiting_lane)
{
    const bool receives = lead->lane && tutti_lane_receives(lead->lane);

    return lead->cuda > 0 || (lead->host > 0 && (receives || lead->lane == waiting_lane));
}

static bool lead_is_dropped(const struct lead *lead, int waiting_lane,
                            struct tutti_engine *for_cuda)
{
    return lead->host <= 0 && for_cuda && for_cuda->ops->drop_sends &&
           for_cuda->ops->drop_sends(for_cuda, lead->lane, lead->their_cuda_count, lead->cuda,
                                     waiting_lane >= 0);
}

void tutti_op_counts_check_departed(const struct tutti_op_counts *op_counts, int peer,
                                    const struct tutti_peer_op_counts *theirs, int waiting_lane,
                                    struct tutti_engine *for_cuda)
{
    struct tutti_node *node = op_counts->node;
    struct lead leads[SHARED_LANES];
    tutti_error err;

    op_counts_compare(op_counts, peer, theirs, leads);
    for (const struct lead *lead = leads; lead < leads + SHARED_LANES; lead++) {
        if (!lead_needs_peer(lead, waiting_lane) || lead_is_dropped(lead, waiting_lane, for_cuda))
            continue;

        tutti_error_set(&err, TUTTI_E_REMOTE, 0,
                        "%s %" PRIu32 ": %s waits for %s, which has destroyed its communicator",
                        lead->lane ? "message" : "operation", lead->their_count + 1,
                        tutti_rank_name(node->rank_map.rank).text, tutti_rank_name(peer).text);
        tutti_node_fail_for_lack_of(node, peer, &err);
    }
}

struct tutti_peer_op_counts tutti_op_counts_read(const struct tutti_op_counts *op_counts,
                                                 int local_rank, int other)
{
    const tutti_op_count *row =
        op_counts->all + local_rank * row_length(op_counts->node->rank_map.size);
    return (struct tutti_peer_op_counts){atomic_load(&row[0]),
                                         atomic_load(&row[tutti_lane(false, other)]),
                                         atomic_load(&row[tutti_lane(true, other)])};
}

bool tutti_peer_op_counts_lag(const struct tutti_peer_op_counts *theirs, int lane, uint32_t number)
{
    uint64_t count = theirs->collectives;

    if (lane)
        count = tutti_lane_receives(lane) ? theirs->sends : theirs->receives;
    return (int32_t)(number - (uint32_t)count - (uint32_t)(count >> 32)) > 0;
}
