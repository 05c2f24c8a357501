/* Rank 0 disagrees with the others about the second call. All must learn how, even by polling, and
 * nothing may be written beyond what a rank itself asked for. */
#include "scenario.h"

#include "harness/probe.h"

#include <stdio.h>

enum {
    SMALL = 8,
    LARGE = 20000, /* elements; with SMALL_STEPS it takes several steps */
};

/* A count is a multiple of the size under test. In the words, each %zu is such a count. */
static const struct mismatch {
    struct call odd, others;
    const char *words;
} mismatches[] = {
    {{ALL_GATHER, .count = 1},
     {ALL_REDUCE, .count = 1},
     "operation 2: rank 0 called all_gather; rank* called all_reduce"},
    {{ALL_REDUCE, .count = 1},
     {ALL_REDUCE, .count = 2},
     "operation 2: rank 0 called all_reduce with count %zu; rank* with %zu"},
    {{ALL_TO_ALL, .count = 2},
     {ALL_TO_ALL, .count = 1},
     "operation 2: rank 0 called alltoall with count %zu; rank* with %zu"},
    {{BROADCAST, .count = 2},
     {BROADCAST, .count = 1},
     "operation 2: rank 0 called broadcast with count %zu; rank* with %zu"},
    {{ALL_GATHER, TUTTI_float32, .count = 1},
     {ALL_GATHER, TUTTI_float16, .count = 1},
     "operation 2: rank 0 called all_gather with type float32; rank* with float16"},
    {{REDUCE_SCATTER, .op = TUTTI_MAX, .count = 1},
     {REDUCE_SCATTER, .op = TUTTI_SUM, .count = 1},
     "operation 2: rank 0 called reduce_scatter with reduction max; rank* with sum"},
    /* Two roots, neither of which needs anything from the other. */
    {{BROADCAST, .count = 1, .root = 0},
     {BROADCAST, .count = 1, .root = 1},
     "operation 2: rank 0 called broadcast with root 0; rank* with 1"},
    /* No root at all. */
    {{REDUCE, .count = 1, .root = 1},
     {REDUCE, .count = 1, .root = 0},
     "operation 2: rank 0 called reduce with root 1; rank* with 0"},
    {{TRANSFER, .count = 2, .peer = 1},
     {TRANSFER, .count = 1, .peer = 1},
     "message 1: rank 0 called send with count %zu of int8; rank 1 called recv with count %zu of"},
    {{TRANSFER, TUTTI_int32, .count = 1, .peer = 1},
     {TRANSFER, TUTTI_float32, .count = 1, .peer = 1},
     "message 1: rank 0 called send with count %zu of int32; rank 1 * %zu of float32"},
};

static size_t output_bytes(const struct tester *tester, const struct call *call)
{
    if (!call_has_target(call, tester->rank[0]))
        return 0;
    return call->count * formats[call->type].size * (shapes[call->kind].joins ? tester->ranks : 1);
}

/* A queued operation has told the program of no error, so its output must not look like a result.
 */
static void call_and_fail(const struct tester *tester, const struct probe *probe, struct call call,
                          const char *words)
{
    size_t output = output_bytes(tester, &call);
    ncclResult_t result = probe_call(probe, call, tester->comm[0]);
    probe_await_error(probe, tester->comm[0], result, ncclInvalidUsage, words);
    require_success(ncclCommAbort(tester->comm[0]));
    probe_require(probe, output, probe->image.size, PROBE_UNTOUCHED);
    if (!result && probe_is_stream_ordered(probe))
        probe_require(probe, 0, output, PROBE_NAN);
}

static void provoke(struct tester *tester, const struct mismatch *row, size_t size)
{
    struct call call = tester->index ? row->others : row->odd;
    char words[256];
    snprintf(words, sizeof(words), row->words, row->odd.count * size, row->others.count * size);
    call.count *= size;
    tester_connect(tester, tester->comm);
    struct probe probe = probe_open(tester, tester->variant, 5 * size * tester->ranks);
    probe_require_sum(&probe, tester->comm[0]);
    tester_barrier();
    call_and_fail(tester, &probe, call, words);
    probe_close(&probe);
}

/* The variant is the kind of memory. */
static void small_calls(struct tester *tester)
{
    for (size_t i = 0; i < COUNT_OF(mismatches); i++)
        provoke(tester, &mismatches[i], SMALL);
}

static void large_calls(struct tester *tester)
{
#ifdef __SANITIZE_THREAD__
    if (options.hosts > 1 && tester->ranks > options.hosts)
        tester_end(SKIPPED,
                   "ranks that disagree write over each other in an outbox that none reads");
#endif
    for (size_t i = 0; i < COUNT_OF(mismatches); i++)
        provoke(tester, &mismatches[i], LARGE);
}

/* The variant is the kind of call. */
static void host_against_cuda(struct tester *tester)
{
    char words[128];
    snprintf(words, sizeof(words), "%s 1: rank 0 passed host memory; rank ? passed CUDA memory",
             tester->variant == TRANSFER ? "message" : "operation");
    for (size_t size = SMALL; size <= LARGE; size += LARGE - SMALL) {
        tester_connect(tester, tester->comm);
        struct probe probe =
            probe_open(tester, tester->index ? MEMORY_PLAIN : MEMORY_PAGEABLE, 2 * size);
        call_and_fail(tester, &probe, (struct call){tester->variant, .count = size, .peer = 1},
                      words);
        probe_close(&probe);
    }
}

#define FAULT SMALL_STEPS, JOB_UNCONNECTED

const struct scenario mismatches_scenarios[] = {
    {"small", small_calls, ON_ALL, "2p* 3p 3t", FAULT, MEMORY_PLAIN},
    {"large", large_calls, ON_ALL, "3p 2t 2p2t", FAULT, MEMORY_PLAIN},
    {"large_shared", large_calls, ON_HOST, "3p", FAULT, MEMORY_NCCL},
    {"small_staged", small_calls, ON_CUDA, "2p", FAULT, MEMORY_POOL},
    {"large_staged", large_calls, ON_CUDA, "3p", FAULT, MEMORY_POOL},
    {"memory_of_a_collective", host_against_cuda, ON_CUDA, "3p 2t", FAULT, ALL_REDUCE},
    {"memory_of_a_message", host_against_cuda, ON_CUDA, "2p 2t", FAULT, TRANSFER},
    {0},
};
