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

/* Ranks that agree have called prefixes of one sequence, so neither leads on one kind of memory
 * while the other leads on the other. The counts wrap, hence the signed differences. */
static void op_counts_check_lane(const struct tutti_op_counts *op_counts, int lane, int peer,
                                 uint64_t theirs, bool peer_has_left)
{
    struct tutti_node *node = op_counts->node;
    uint64_t mine = atomic_load(&op_counts->own[lane]);
    int32_t host_lead = (int32_t)(mine - theirs),
            cuda_lead = (int32_t)((mine >> 32) - (theirs >> 32));
    uint32_t their_count = (uint32_t)theirs + (uint32_t)(theirs >> 32);
    const char *noun = lane ? "message" : "operation";
    tutti_error err;
    const int rank = node->rank_map.rank;

    if ((host_lead > 0 && cuda_lead < 0) || (host_lead < 0 && cuda_lead > 0))
        tutti_error_set(&err, TUTTI_E_USAGE, 0,
                        "%s %" PRIu32 ": %s passed host memory; %s passed CUDA memory", noun,
                        their_count + (host_lead < 0 ? host_lead : cuda_lead) + 1,
                        tutti_rank_name(host_lead > 0 ? rank : peer).text,
                        tutti_rank_name(host_lead > 0 ? peer : rank).text);
    else if (peer_has_left && (host_lead > 0 || cuda_lead > 0))
        tutti_error_set(&err, TUTTI_E_REMOTE, 0,
                        "%s %" PRIu32 ": %s waits for %s, which has destroyed its "
                        "communicator",
                        noun, their_count + 1, tutti_rank_name(rank).text,
                        tutti_rank_name(peer).text);
    else
        return;

    tutti_node_fail(node, &err);
}

void tutti_op_counts_check(const struct tutti_op_counts *op_counts, int peer,
                           const struct tutti_peer_op_counts *theirs, bool peer_has_left)
{
    op_counts_check_lane(op_counts, 0, peer, theirs->collectives, peer_has_left);
    op_counts_check_lane(op_counts, tutti_lane(false, peer), peer, theirs->receives, peer_has_left);
    op_counts_check_lane(op_counts, tutti_lane(true, peer), peer, theirs->sends, peer_has_left);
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
