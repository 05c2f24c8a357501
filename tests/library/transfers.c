/* Sends and receives. The variant, where there is one, is a message's size. */
#include "scenario.h"

enum {
    SHORT = 100,
    LONG = 300 << 10 /* more than SMALL_STEPS lets the library buffer */
};

static void add_transfer(struct batch *batch, const struct tester *tester, int from, int to,
                         size_t bytes, bool joins_next)
{
    struct call call = random_call(tester, TRANSFER, bytes, hash(bytes, from * tester->ranks + to));
    call.root = from % tester->ranks;
    call.peer = to % tester->ranks;
    call.joins_next = joins_next;
    batch_add(batch, call);
}

static void ring(struct tester *tester)
{
    static const size_t sizes[] = {0, 1, SHORT, 4097, LONG};
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (int rank = 0; rank < tester->ranks; rank++)
            add_transfer(batch, tester, rank, rank + 1, sizes[i], rank + 1 < tester->ranks);
    batch_run(batch);
    batch_close(batch);
}

/* One group, in which each pair has a size of its own, and each rank also sends to itself. */
static void all_pairs(struct tester *tester)
{
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    for (int pair = 0; pair < tester->ranks * tester->ranks; pair++)
        add_transfer(batch, tester, pair / tester->ranks, pair, hash(pair, 0) % 4 * 1500, true);
    batch_run(batch);
    batch_close(batch);
}

/* Messages have no tags, so only their order tells them apart, empty ones included. */
static void many_to_one_peer(struct tester *tester)
{
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    for (int grouped = 0; grouped < 2; grouped++) {
        for (int from = 0; from < 2; from++)
            for (int i = 0; i < 150; i++)
                add_transfer(batch, tester, from, 1 - from, i % 29 ? i % 5 * 8 : 9000, grouped);
        batch_run(batch);
    }
    batch_close(batch);
}

/* The two directions share their buffers, so each must stay right whichever has more to carry. */
static void uneven_both_ways(struct tester *tester)
{
    static const size_t sizes[] = {0, 32, 33, 64, 65, 1500, 4096, 9000, 70000};
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    for (int round = 0; round < 6; round++) {
        for (int i = 0; i < 40; i++) {
            const int from = hash(round, i) % 5 < (unsigned)round;
            add_transfer(batch, tester, from, 1 - from, sizes[hash(i, round) % COUNT_OF(sizes)],
                         i % 8 < 6);
        }
        batch_run(batch);
    }
    batch_close(batch);
}

/* Each rank posts all its sends before any receive, which only a group makes legal. */
static void sends_first(struct tester *tester)
{
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    int rank = tester->rank[0], each = tester->variant == SHORT ? 70 : 2;
    for (int i = 0; i < 2 * each; i++)
        add_transfer(batch, tester, i / each, 1 - i / each, tester->variant + i, false);
    batch_prepare(batch);
    batch_upload(batch);
    require_success(ncclGroupStart());
    for (int i = 0; i < 2 * each; i++)
        batch_issue(batch, (i + rank * each) % (2 * each));
    require_success(ncclGroupEnd());
    batch_download(batch);
    batch_check(batch);
    batch_close(batch);
}

/* A message goes round a ring, and all ranks but the first pass it on with plain calls. The first
 * has its send and its receive in one group, so it deadlocks if it waits for the receive first,
 * or for both at once. Every start, direction and order of posting is tried. */
static void relay(struct tester *tester)
{
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    int ranks = tester->ranks;
    for (int round = 0; round < 4 * ranks; round++) {
        int first = round / 4, step = round & 1 ? 1 : ranks - 1;
        bool leads = tester->rank[0] == first;
        for (int hop = 0; hop < ranks; hop++)
            add_transfer(batch, tester, first + hop * step, first + (hop + 1) * step,
                         tester->variant, false);
        batch_prepare(batch);
        batch_upload(batch);
        if (leads)
            require_success(ncclGroupStart());
        for (int hop = 0; hop < ranks; hop++)
            batch_issue(batch, leads && round & 2 ? ranks - 1 - hop : hop);
        if (leads)
            require_success(ncclGroupEnd());
        batch_download(batch);
        batch_check(batch);
    }
    batch_close(batch);
}

static void to_self(struct tester *tester)
{
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    for (int i = 0; i < 6 * tester->ranks; i++)
        batch_add(batch, (struct call){.kind = TRANSFER,
                                       .type = TUTTI_float16,
                                       .count = (size_t[]){0, SHORT, LONG}[i % 3],
                                       .root = i / 6,
                                       .peer = i / 6,
                                       .in_place = i % 2,
                                       .joins_next = i % 6 > 2});
    batch_run(batch);
    batch_close(batch);
}

const struct scenario transfers_scenarios[] = {
    {"ring", ring, ON_ALL, .layouts = "1p 2p* 3p 8p 17p 3t 8d 2p2t2d", SMALL_STEPS},
    {"ring_staged", ring, ON_CUDA, .layouts = "2p 3p 2p2d", SMALL_STEPS " " NO_ZERO_COPY},
    {"all_pairs", all_pairs, ON_ALL, .layouts = "2p 3p 8p 17p 8t 3d* 17d 2p2t2d"},
    {"all_pairs_staged", all_pairs, ON_CUDA, .layouts = "3p 8p", SMALL_STEPS " " NO_ZERO_COPY},
    {"many_to_one_peer", many_to_one_peer, ON_ALL, .layouts = "2p 2t 2d"},
    {"uneven_both_ways", uneven_both_ways, ON_HOST, .layouts = "2p 2t",
     SMALL_STEPS " " NO_ZERO_COPY},
    {"short_sends_first", sends_first, ON_ALL, .layouts = "2p 2t", .variant = SHORT},
    {"long_sends_first", sends_first, ON_ALL, .layouts = "2p 2t", SMALL_STEPS " " NO_ZERO_COPY,
     .variant = LONG},
    {"short_relay", relay, ON_ALL, .layouts = "2p 3p 4p 3t", .variant = SHORT},
    {"long_relay", relay, ON_ALL, .layouts = "3p 3t 2p2t", SMALL_STEPS, .variant = LONG},
    {"staged_relay", relay, ON_CUDA, .layouts = "3p", SMALL_STEPS " " NO_ZERO_COPY,
     .variant = LONG},
    {"to_self", to_self, ON_ALL, .layouts = "1p 2p 2d"},
    {0},
};
