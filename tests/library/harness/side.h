/* What the tests of one-sided calls give each rank: a window, and the source of its puts. */
#ifndef TUTTI_TESTS_SIDE_H
#define TUTTI_TESTS_SIDE_H

#include "harness/buffer.h"
#include "harness/call.h"
#include "harness/tester.h"

enum {
    MOST_DRIVEN = 4,
};

struct side {
    int rank;
    ncclComm_t comm;
    cu_stream stream;
    struct buffer source, target, image;
    ncclWindow_t window;
};

/* Every tester makes these calls, with a side for each rank that it drives. sides_free() is for
 * windows that have gone already. */
void sides_open(const struct tester *tester, struct side *sides, enum memory memory, size_t bytes);
void sides_close(const struct tester *tester, struct side *sides);
void sides_free(const struct tester *tester, struct side *sides);

/* Gives the source the bytes of that round. It starts with those of round 0. */
void side_fill(const struct side *side, int round);
/* Copies the target into the image. */
void side_download(const struct side *side);
/* After a download: the target has, at `offset`, the first bytes of a rank's source. */
void side_require(const struct side *side, size_t offset, size_t bytes, int from, int round);

/* Most scenarios need puts to work, which a machine that can't share device memory rules out. */
void side_require_window(const struct side *side);
ncclResult_t side_put(const struct side *side, int peer, size_t offset, size_t bytes);
ncclResult_t side_wait(const struct side *side, int peer, int count);

/* Each makes a communicator of testers that drive one rank. */
ncclComm_t connect_with(const struct tester *tester, ncclConfig_t *config);
ncclComm_t connect_nonblocking(const struct tester *tester);

#endif
