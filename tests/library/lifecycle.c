/* Making communicators from ids and from each other, and winding them down. */
#include "scenario.h"

#include "harness/census.h"
#include "harness/gpu.h"
#include "harness/probe.h"

static void use_and_destroy(const struct tester *tester, ncclComm_t *comms)
{
    struct tester child = tester_with(tester, comms);
    require_usable(&child);
    tester_disconnect(tester, comms);
}

/* Every rank makes an id, and none of their listeners may stay behind. */
static void scalable(struct tester *tester)
{
    ncclUniqueId ids[TUTTI_MAX_RANKS];
    ncclComm_t comm;
    require_usable(tester); /* whatever the process keeps for good is there by now */
    struct census before = census_take();
    for (int i = 0; i < tester->ranks; i++)
        ids[i] = tester_share_id(tester, i);
    require_error(ncclCommInitRankScalable(&comm, tester->ranks, tester->index, 0, ids, NULL),
                  ncclInvalidArgument, "nId");
    require_success(
        ncclCommInitRankScalable(&comm, tester->ranks, tester->index, tester->ranks, ids, NULL));
    use_and_destroy(tester, &comm);
    if (options.target == TARGET_HOST)
        census_require(before);
}

/* PyTorch 2.4 and 2.5 pass hashes, of which half are negative. */
static int color_of(int group)
{
    return group ? -2057847794 : 7;
}

static void split_by(const struct tester *tester, int colors, int key_step, ncclComm_t *children)
{
    tester_doing("split into %d", colors);
    require_success(ncclGroupStart());
    for (int i = 0; i < tester->driven; i++)
        require_success(ncclCommSplit(tester->comm[i], color_of(tester->rank[i] % colors),
                                      key_step * tester->rank[i], &children[i], NULL));
    require_success(ncclGroupEnd());
}

/* Equal keys keep the order of the ranks, and falling ones reverse it. */
static void split(struct tester *tester)
{
    ncclComm_t children[TUTTI_MAX_RANKS];
    for (int round = 0; round < 4; round++) {
        int colors = 1 + round / 2, size = tester->ranks / colors;
        split_by(tester, colors, -(round % 2), children);
        struct tester child = tester_with(tester, children);
        for (int i = 0; i < tester->driven; i++) {
            int place = tester->rank[i] / colors;
            require(child.ranks == size && child.rank[i] == (round % 2 ? size - 1 - place : place),
                    "rank %d became %d of %d", tester->rank[i], child.rank[i], child.ranks);
        }
        use_and_destroy(tester, children);
    }
    require_usable(tester);
}

static void child_outlives_parent(struct tester *tester)
{
    ncclComm_t child, grandchild;
    tester_connect(tester, tester->comm);
    split_by(tester, 1, 0, &child);
    tester_disconnect(tester, tester->comm);
    require_success(ncclCommSplit(child, tester->index % 2, 0, &grandchild, NULL));
    use_and_destroy(tester, &child);
    use_and_destroy(tester, &grandchild);
}

/* Rank 1 is left out: by a split, or with the variant by a shrink that it knows nothing of. */
static void without_rank_1(struct tester *tester)
{
    gpu_skip_neighbours_on("peer_gpu", "the kernel of one could hold up the init of another");
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    bool stays = tester->index != 1;
    ncclComm_t child = tester->comm[0];
    if (!tester->variant)
        require_success(ncclCommSplit(child, stays ? 0 : NCCL_SPLIT_NOCOLOR, 0, &child, NULL));
    else if (stays)
        require_success(ncclCommShrink(child, (int[]){1}, 1, &child, NULL, NCCL_SHRINK_DEFAULT));
    require(stays || tester->variant || !child, "a rank with no colour got a communicator");
    if (stays) {
        struct tester smaller = tester_with(tester, &child);
        require(smaller.ranks == tester->ranks - 1 &&
                    smaller.rank[0] == tester->index - !!tester->index,
                "it became rank %d of %d", smaller.rank[0], smaller.ranks);
        probe_require_sum(&probe, child);
        tester_disconnect(tester, &child);
    }
    probe_require_sum(&probe, tester->comm[0]);
    probe_close(&probe);
}

static void bad_arguments(struct tester *tester)
{
    const ncclResult_t bad = ncclInvalidArgument;
    ncclComm_t comm = tester->comm[0], child;
    int self = tester->index, other = 1 - self;
    require_error(ncclCommSplit(NULL, 0, 0, &child, NULL), bad, "comm");
    require_error(ncclCommSplit(comm, 0, 0, NULL, NULL), bad, "NULL");
    require_error(ncclCommShrink(comm, NULL, 1, &child, NULL, 0), bad, "NULL");
    require_error(ncclCommShrink(comm, &other, 0, &child, NULL, 0), bad, "empty");
    require_error(ncclCommShrink(comm, &self, 1, &child, NULL, 0), bad, "caller");
    require_error(ncclCommShrink(comm, (int[]){2}, 1, &child, NULL, 0), bad, "no rank");
    require_error(ncclCommShrink(comm, &other, 1, &child, NULL, 6), bad, "flags");
    require_error(ncclCommRevoke(comm, 1), bad, "flags");
    require_success(ncclCommFinalize(NULL));
    require_usable(tester);
}

/* A split or, with the variant, a shrink that counts on a rank which has gone. */
static void peer_is_gone(struct tester *tester)
{
    ncclComm_t child;
    tester_connect(tester, tester->comm);
    if (tester->index == 0)
        require_error(tester->variant
                          ? ncclCommShrink(tester->comm[0], (int[]){2}, 1, &child, NULL, 0)
                          : ncclCommSplit(tester->comm[0], 0, 0, &child, NULL),
                      ncclRemoteError, "rank 1 has ended, or has destroyed");
    require_success(ncclCommDestroy(tester->comm[0]));
}

/* On a GPU, rank 0 has an operation in flight that no peer joins. */
static void revoke_then_split(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    bool in_flight = tester->index == 0 && probe_is_stream_ordered(&probe);
    ncclComm_t child;
    if (in_flight)
        require_success(probe_sum(&probe, tester->comm[0]));
    tester_barrier();
    require_success(ncclCommRevoke(tester->comm[0], NCCL_REVOKE_DEFAULT));
    require_within(TUTTI_SECOND, probe_is_idle(&probe), "the stream is still held");
    probe_require(&probe, 0, 64, in_flight ? PROBE_NAN : PROBE_UNTOUCHED);
    require_error(probe_sum(&probe, tester->comm[0]), ncclInvalidUsage, "revoked");
    require_error(ncclCommRevoke(tester->comm[0], 0), ncclInvalidArgument, "already");
    probe_close(&probe);
    split_by(tester, 1, 0, &child);
    use_and_destroy(tester, &child);
}

static void finalize(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);

    /* A group that fails finalizes nothing. */
    require_success(ncclGroupStart());
    require_success(probe_sum(&probe, tester->comm[0]));
    require_error(ncclCommFinalize(tester->comm[0]), ncclInvalidUsage, "share a group");
    require_error(ncclGroupEnd(), ncclInvalidUsage, "share a group");

    usleep(tester->index * 10000);
    require_success(probe_sum(&probe, tester->comm[0]));
    require_success(ncclCommFinalize(tester->comm[0]));
    require_error(probe_sum(&probe, tester->comm[0]), ncclInvalidUsage, "finalized");
    require_error(ncclCommFinalize(tester->comm[0]), ncclInvalidArgument, "already");
    probe_require(&probe, 0, 64, tester->ranks);
    probe_close(&probe);
}

const struct scenario lifecycle_scenarios[] = {
    {"scalable", scalable, ON_ALL, .layouts = "1p 3p"},
    {"split", split, ON_ALL, .layouts = "2p* 6p 4t 4d 2p2d"},
    {"child_outlives_parent", child_outlives_parent, ON_ALL, "4p 2t", .flags = JOB_UNCONNECTED},
    {"split_without_colour", without_rank_1, ON_ALL, .layouts = "2p 4p 3t"},
    {"shrink", without_rank_1, ON_ALL, .layouts = "2p 4p 3t", .variant = true},
    {"bad_arguments", bad_arguments, ON_HOST, .layouts = "2p"},
    {"split_without_a_peer", peer_is_gone, ON_HOST, "2p", .flags = JOB_UNCONNECTED},
    {"shrink_without_a_peer", peer_is_gone, ON_HOST, "3p", .flags = JOB_UNCONNECTED, true},
    {"revoke", revoke_then_split, ON_ALL, .layouts = "3p"},
    {"finalize", finalize, ON_ALL, .layouts = "3p 3t"},
    {0},
};
