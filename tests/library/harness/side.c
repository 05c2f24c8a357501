#include "harness/side.h"

#include <stdlib.h>
#include <string.h>

static unsigned char byte_of(int rank, int round, size_t at)
{
    return (unsigned char)(1 + rank * 31 + round * 7 + at + at / 251);
}

static void side_upload(const struct side *side, const struct buffer *buffer)
{
    buffer_copy(buffer, buffer->base, side->image.base, side->image.size, side->stream);
    stream_wait(side->stream);
}

void side_fill(const struct side *side, int round)
{
    for (size_t at = 0; at < side->image.size; at++)
        side->image.base[at] = (char)byte_of(side->rank, round, at);
    side_upload(side, &side->source);
}

void side_download(const struct side *side)
{
    buffer_copy(&side->target, side->image.base, side->target.base, side->image.size, side->stream);
    stream_wait(side->stream);
}

void side_require(const struct side *side, size_t offset, size_t bytes, int from, int round)
{
    for (size_t at = 0; at < bytes; at++)
        require((unsigned char)side->image.base[offset + at] == byte_of(from, round, at),
                "rank %d lacks byte %zu from rank %d in round %d", side->rank, at, from, round);
}

void sides_open(const struct tester *tester, struct side *sides, enum memory memory, size_t bytes)
{
    require(tester->driven > 0 && tester->driven <= MOST_DRIVEN, "the layout does not fit");
    tester_barrier();
    for (int i = 0; i < tester->driven; i++) {
        tester_turn_to(tester, i);
        sides[i] = (struct side){tester->rank[i],
                                 tester->comm[i],
                                 stream_create(),
                                 buffer_alloc(memory, bytes),
                                 buffer_alloc(memory, bytes),
                                 .image = buffer_alloc_image(bytes)};
        memset(sides[i].image.base, 0, bytes);
        side_upload(&sides[i], &sides[i].target);
        side_fill(&sides[i], 0);
    }
    tester_barrier();

    tester_doing("register windows");
    require_success(ncclGroupStart());
    for (int i = 0; i < tester->driven; i++)
        require_success(ncclCommWindowRegister(tester->comm[i], sides[i].target.base, bytes,
                                               &sides[i].window, NCCL_WIN_COLL_SYMMETRIC));
    require_success(outcome_of(tester->comm[0], ncclGroupEnd()));
}

void sides_free(const struct tester *tester, struct side *sides)
{
    tester_barrier();
    for (int i = 0; i < tester->driven; i++) {
        tester_turn_to(tester, i);
        buffer_free(&sides[i].source);
        buffer_free(&sides[i].target);
        buffer_free(&sides[i].image);
        stream_destroy(sides[i].stream);
    }
    tester_barrier();
}

void sides_close(const struct tester *tester, struct side *sides)
{
    tester_barrier();
    for (int i = 0; i < tester->driven; i++)
        require_success(ncclCommWindowDeregister(sides[i].comm, sides[i].window));
    sides_free(tester, sides);
}

void side_require_window(const struct side *side)
{
    if (!side->window && getenv("TEST_NO_SHARING"))
        tester_end(SKIPPED, "device memory can't be shared");
    require(side->window, "the window is NULL");
}

ncclResult_t side_put(const struct side *side, int peer, size_t offset, size_t bytes)
{
    tester_doing("put to rank %d", peer);
    side_require_window(side);
    return ncclPutSignal(side->source.base, bytes, ncclUint8, peer, side->window, offset, 0, 0, 0,
                         side->comm, side->stream);
}

ncclResult_t side_wait(const struct side *side, int peer, int count)
{
    tester_doing("wait for rank %d", peer);
    return ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = count, .peer = peer}, side->comm,
                          side->stream);
}

ncclComm_t connect_with(const struct tester *tester, ncclConfig_t *config)
{
    ncclComm_t comm;
    const ncclResult_t result = ncclCommInitRankConfig(
        &comm, tester->ranks, tester_share_id(tester, 0), tester->index, config);

    require_success(outcome_of(comm, result));
    return comm;
}

ncclComm_t connect_nonblocking(const struct tester *tester)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

    config.blocking = 0;
    return connect_with(tester, &config);
}
