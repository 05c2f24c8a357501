/* Many calls, run back to back and checked afterwards, bit for bit.
 *
 * A rank's buffers are cut from two arenas, one for sources and one for targets, with guard bytes
 * between them. An arena is filled by one copy before the first call, read by one copy after the
 * last, and then overwritten, all on the calls' stream with no wait on the host. So every batch
 * also checks stream order, that inputs stay as they were, and that nothing else is written. */
#ifndef TUTTI_TESTS_BATCH_H
#define TUTTI_TESTS_BATCH_H

#include "harness/buffer.h"
#include "harness/call.h"
#include "harness/tester.h"

struct batch_setup {
    const ncclComm_t *comms; /* by default the tester's */
    bool null_stream;        /* by default each rank has a new stream */
    /* Rank r has sources in memories[r] and targets in memories[r + turn], wrapping round. By
     * default all are MEMORY_PLAIN. */
    const enum memory *memories;
    int memory_count, turn;
};

struct batch;

/* Every tester makes the same calls with the same arguments. */
struct batch *batch_open(const struct tester *tester, struct batch_setup setup);
struct batch *batch_open_in(const struct tester *tester, enum memory memory);
void batch_add(struct batch *batch, struct call call);
/* Takes the five steps below. */
void batch_run(struct batch *batch);
/* Frees the arenas, so that the next run allocates new ones. */
void batch_free_arenas(struct batch *batch);
void batch_close(struct batch *batch);

/* Waits for all testers, which must have no work queued, and may allocate. */
void batch_prepare(struct batch *batch);
void batch_upload(struct batch *batch);
void batch_issue_all(struct batch *batch);
void batch_download(struct batch *batch);
/* Waits for the streams, compares, and empties the batch. */
void batch_check(struct batch *batch);

/* For running the same calls again, as a graph does. In place of batch_check(), it keeps them and
 * their buffers, and prepares new data. */
void batch_check_and_redraw(struct batch *batch);
/* Empties a prepared batch. */
void batch_clear(struct batch *batch);

/* Makes one call for each of the tester's ranks, regardless of `joins_next`. */
void batch_issue(struct batch *batch, size_t index);
cu_stream batch_stream(const struct batch *batch, int member);

#endif
