/* Buffers and a stream for calls that may fail, where a batch would end the job. It serves a thread
 * that drives one rank. Every byte of the source is 1. */
#ifndef TUTTI_TESTS_PROBE_H
#define TUTTI_TESTS_PROBE_H

#include "harness/buffer.h"
#include "harness/call.h"
#include "harness/graph.h"
#include "harness/tester.h"

enum {
    PROBE_UNTOUCHED = 0xa5, /* what the target holds at first */
    PROBE_NAN = 0xff,
};

struct probe {
    int rank;
    cu_stream stream;
    struct buffer source, target, image;
};

/* Every tester makes these two calls. `bytes` is a multiple of 8. */
struct probe probe_open(const struct tester *tester, enum memory memory, size_t bytes);
void probe_close(struct probe *probe);

ncclResult_t probe_call(const struct probe *probe, struct call call, ncclComm_t comm);
/* An all_reduce of the whole source, after which each byte of the target is the number of ranks. */
ncclResult_t probe_sum(const struct probe *probe, ncclComm_t comm);
/* A graph of that sum, which the caller destroys. */
cu_graph_exec probe_capture_sum(const struct probe *probe, ncclComm_t comm);
/* Does that sum and checks it. */
void probe_require_sum(const struct probe *probe, ncclComm_t comm);

bool probe_is_stream_ordered(const struct probe *probe);
bool probe_is_idle(const struct probe *probe);
/* Once the stream is idle, requires bytes `from` to `to` of the target to be `value`, and the
 * source to be intact. */
void probe_require(const struct probe *probe, size_t from, size_t to, unsigned char value);

/* Requires the communicator to get this error within a second, and to keep it. `returned` is what
 * the call in question gave, which may be success. */
void probe_await_error(const struct probe *probe, ncclComm_t comm, ncclResult_t returned,
                       ncclResult_t expected, const char *words);

#endif
