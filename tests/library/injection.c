/* Two ranks run one program again and again. In the first process, call 1 to libc or to the driver
 * fails, then call 2, and so on until there is no such call. Each time both ranks must get the
 * right results or an error, and give everything back. */
#include "scenario.h"

#include "harness/census.h"
#include "harness/gpu.h"
#include "harness/probe.h"
#include "harness/sabotage.h"

#include <string.h>

/* Bits of a variant. */
enum {
    DRIVER = 1,
    BLOCKING = 2,
    STAGED = 4,
};

enum {
    BYTES = 80000, /* several chunks, with SMALL_STEPS */
};

/* The other builds try every call. */
#ifdef __SANITIZE_THREAD__
#define STRIDE 5
#else
#define STRIDE 1
#endif

struct run {
    const struct tester *tester;
    struct probe probe;
    ncclUniqueId id;
    ncclComm_t comm, child;
};

static ncclResult_t init(struct run *run)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = !!(run->tester->variant & BLOCKING);
    return ncclCommInitRankConfig(&run->comm, 2, run->id, run->tester->index, &config);
}

/* Each rank has a turn at being last. */
static ncclResult_t sums(struct run *run)
{
    ncclResult_t result = ncclSuccess;
    for (int last = 0; last < 2 && !result; last++) {
        usleep(run->tester->index == last ? 1500 : 0);
        result = outcome_of(run->comm, probe_sum(&run->probe, run->comm));
    }
    return result;
}

static ncclResult_t exchange(struct run *run)
{
    int messages = run->tester->variant & DRIVER ? 4 : 18; /* which a group must allocate for */
    require_success(ncclGroupStart());
    for (int i = 0; i < messages; i++)
        probe_call(&run->probe, (struct call){TRANSFER, .count = 8, i % 2, 1 - i % 2}, run->comm);
    return ncclGroupEnd();
}

static ncclResult_t reduction(struct run *run)
{
    ncclRedOp_t op;
    ncclResult_t result =
        ncclRedOpCreatePreMulSum(&op, &(int){2}, ncclInt, ncclScalarHostImmediate, run->comm);
    return result ? result : ncclRedOpDestroy(op, run->comm);
}

/* Freeing waits for all of the process's streams, so it comes once they wait for no rank. */
static ncclResult_t memory(struct run *run)
{
    void *block;
    ncclResult_t result = ncclMemAlloc(&block, BYTES);
    (void)run;
    return result ? result : ncclMemFree(block);
}

static ncclResult_t split(struct run *run)
{
    return ncclCommSplit(run->comm, 0, 0, &run->child, NULL);
}

static ncclResult_t finalize(struct run *run)
{
    return ncclCommFinalize(run->comm);
}

static ncclResult_t run_program(struct run *run)
{
    static ncclResult_t (*const steps[])(struct run *) = {init,  sums,     exchange, reduction,
                                                          split, finalize, memory};
    ncclResult_t result = ncclSuccess;
    memset(&run->id, 0, sizeof(run->id));
    if (run->tester->index == 0)
        result = ncclGetUniqueId(&run->id);
    tester_share(run->tester, 0, &run->id, sizeof(run->id));
    if (!result && !memcmp(&run->id, &(ncclUniqueId){0}, sizeof(run->id)))
        result = ncclRemoteError;
    for (size_t i = 0; i < COUNT_OF(steps) && !result; i++) {
        result = steps[i](run);
        result = outcome_of(run->comm, result);
    }
    require_success((result ? ncclCommAbort : ncclCommDestroy)(run->child));
    require_success((result ? ncclCommAbort : ncclCommDestroy)(run->comm));
    run->comm = run->child = NULL;
    return result;
}

/* Returns whether the `nth` call came, and so failed. */
static bool attempt(struct run *run, int nth)
{
    int (*choose)(int) = run->tester->variant & DRIVER ? test_double.fail_call : sabotage_libc;
    bool leads = run->tester->index == 0, came = false;
    buffer_scribble(&run->probe.target, BYTES, run->probe.stream);
    stream_wait(run->probe.stream);
    tester_barrier();
    if (leads)
        choose(nth);
    ncclResult_t result = run_program(run);
    tester_barrier();
    if (leads)
        came = nth && !choose(0);
    tester_share(run->tester, 0, &came, sizeof(came));
    tester_doing("fail call %d", nth);
    require(!result || (came && (result == ncclRemoteError || result == ncclSystemError ||
                                 result == ncclUnhandledCudaError)),
            "the program ended with %d: %s", result, ncclGetLastError(NULL));
    probe_require(&run->probe, 0, result ? 0 : 8, 1);
    probe_require(&run->probe, 8, result ? 8 : BYTES, 2);
    return came;
}

static void every_call(struct tester *tester)
{
    struct run run = {tester,
                      .probe = probe_open(
                          tester, tester->variant & STAGED ? other_memory() : MEMORY_PLAIN, BYTES)};
    int nth = 1;
    attempt(&run, 0);
    usleep(20000); /* for the service thread to end */
    struct census before = census_take();
    for (; attempt(&run, nth); nth += STRIDE) {
        tester_doing("look for leaks after call %d failed", nth);
        census_require(before);
    }
    require(nth > 20, "only %d calls were made to fail", nth - 1);
    probe_close(&run.probe);
}

/* Hundreds of the attempts wait for a peer to be missed. */
#define SETTINGS SMALL_STEPS " TEST_DELAY_PERCENT=10"

const struct scenario injection_scenarios[] = {
    {"libc", every_call, ON_CPU, "2p", SETTINGS, JOB_ALONE, BLOCKING | STAGED},
    {"libc_without_blocking", every_call, ON_HOST, "2p 2t", SETTINGS, JOB_ALONE, 0},
    {"driver", every_call, ON_DOUBLE, "2p", SETTINGS, JOB_ALONE, DRIVER | BLOCKING},
    {"driver_staged", every_call, ON_DOUBLE, "2p", SETTINGS, JOB_ALONE, DRIVER | STAGED},
    {"driver_threads", every_call, ON_DOUBLE, "2t", SETTINGS, JOB_ALONE, DRIVER},
    {0},
};
