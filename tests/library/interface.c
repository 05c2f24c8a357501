/* The calls round the operations, and what each bad argument is answered with. */
#include "scenario.h"

#include "harness/gpu.h"
#include "tutti.h"

#include <string.h>

static void queries(struct tester *tester)
{
    for (int i = 0; i < tester->driven; i++) {
        int count = -1, rank = -1, device = -1;
        require_success(ncclCommCount(tester->comm[i], &count));
        require_success(ncclCommUserRank(tester->comm[i], &rank));
        require_success(ncclCommCuDevice(tester->comm[i], &device));
        require(count == tester->ranks && rank == tester->rank[i], "it is rank %d of %d", rank,
                count);
        require(options.target == TARGET_HOST || device == gpu_of(rank), "the device is %d",
                device);
    }
}

static void versions_and_texts(struct tester *tester)
{
    int version = 0;
    (void)tester;
    require_success(ncclGetVersion(&version));
    require(version == NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH), "version %d", version);
    require(!strcmp(tuttiGetVersion(), TUTTI_VERSION), "Tutti %s", tuttiGetVersion());
    for (ncclResult_t a = 0; a <= ncclNumResults; a++)
        for (ncclResult_t b = 0; b < a; b++)
            require(strcmp(ncclGetErrorString(a), ncclGetErrorString(b)) != 0,
                    "results %d and %d have one text", a, b);
}

static void init_all(struct tester *tester)
{
    int devices[TUTTI_MAX_RANKS];
    for (int rank = 0; rank < tester->ranks; rank++)
        devices[rank] = gpu_of(rank);
    require_success(ncclCommInitAll(tester->comm, tester->ranks, tester->variant ? devices : NULL));
    queries(tester);
    require_usable(tester);
    tester_disconnect(tester, tester->comm);
}

static void bad_init(struct tester *tester)
{
    ncclComm_t *comms = tester->comm;
    ncclUniqueId id, junk;
    memset(&junk, 0, sizeof(junk));
    require_error(ncclGetVersion(NULL), ncclInvalidArgument, "NULL");
    require_error(ncclGetUniqueId(NULL), ncclInvalidArgument, "NULL");
    require_success(ncclGetUniqueId(&id));
    require_error(ncclCommInitRank(NULL, 1, id, 0), ncclInvalidArgument, "NULL");
    require_error(ncclCommInitRank(comms, 0, id, 0), ncclInvalidArgument, "rank");
    require_error(ncclCommInitRank(comms, 2, id, 2), ncclInvalidArgument, "rank");
    require_error(ncclCommInitRank(comms, 2, id, -1), ncclInvalidArgument, "-1");
    require_error(ncclCommInitRank(comms, TUTTI_MAX_WORLD + 1, id, 0), ncclInvalidArgument, "4096");
    require_error(ncclCommInitRank(comms, 2, junk, 0), ncclInvalidArgument, "id");
    require_error(ncclCommInitAll(NULL, 1, NULL), ncclInvalidArgument, "NULL");
    require_error(ncclCommInitAll(comms, -1, NULL), ncclInvalidArgument, "-1");
    require_error(ncclCommInitAll(comms, TUTTI_MAX_RANKS + 1, NULL), ncclInvalidArgument, "128");
    if (options.target != TARGET_HOST)
        require_error(ncclCommInitAll(comms, 2, (int[]){0, 99}), ncclInvalidArgument, "99");
    require_success(ncclCommDestroy(NULL));
    require_success(ncclCommAbort(NULL));
    require_success(ncclCommInitRank(comms, 1, id, 0));
    require_usable(tester);
    tester_disconnect(tester, comms);
}

static void bad_setting(struct tester *tester)
{
    require_error(ncclCommInitAll(tester->comm, 2, NULL), ncclInvalidArgument,
                  "TUTTI_HOST_CHUNK_BYTES");
}

static void bad_queries(struct tester *tester)
{
    ncclResult_t (*const asks[])(ncclComm_t, int *) = {ncclCommCount, ncclCommUserRank,
                                                       ncclCommCuDevice};
    void *memory;
    int answer;
    for (size_t i = 0; i < COUNT_OF(asks); i++) {
        require_error(asks[i](NULL, &answer), ncclInvalidArgument, "comm");
        require_error(asks[i](tester->comm[0], NULL), ncclInvalidArgument, "NULL");
    }
    require_error(ncclCommGetAsyncError(tester->comm[0], NULL), ncclInvalidArgument, "NULL");
    require_error(ncclMemAlloc(NULL, 8), ncclInvalidArgument, "NULL");
    require_success(ncclMemFree(NULL));
    require_error(ncclMemFree(&memory), ncclInvalidArgument, "ncclMemAlloc");
}

static void refuse_buffers(const struct tester *tester, void *good)
{
    const ncclResult_t bad = ncclInvalidArgument;
    ncclComm_t comm = tester->comm[0];
    int self = tester->rank[0];
    require_error(ncclAllReduce(NULL, good, 1, ncclInt, ncclSum, comm, NULL), bad, "NULL");
    require_error(ncclAllReduce(good, NULL, 1, ncclInt, ncclSum, comm, NULL), bad, "NULL");
    require_error(ncclReduce(good, NULL, 1, ncclInt, ncclSum, self, comm, NULL), bad, "NULL");
    require_error(ncclReduceScatter(NULL, good, 1, ncclInt, ncclSum, comm, NULL), bad, "NULL");
    require_error(ncclBroadcast(NULL, good, 1, ncclInt, self, comm, NULL), bad, "NULL");
    require_error(ncclBcast(NULL, 1, ncclInt, 0, comm, NULL), bad, "NULL");
    require_error(ncclAllGather(good, NULL, 1, ncclInt, comm, NULL), bad, "NULL");
    require_error(ncclGather(good, NULL, 1, ncclInt, self, comm, NULL), bad, "NULL");
    require_error(ncclScatter(NULL, good, 1, ncclInt, self, comm, NULL), bad, "NULL");
    require_error(ncclAlltoAll(good, NULL, 1, ncclInt, comm, NULL), bad, "NULL");
    require_error(ncclSend(NULL, 1, ncclInt, 1 - self, comm, NULL), bad, "NULL");
    require_error(ncclRecv(NULL, 1, ncclInt, 1 - self, comm, NULL), bad, "NULL");
}

static void refuse_numbers(const struct tester *tester, void *good)
{
    const ncclResult_t bad = ncclInvalidArgument;
    ncclComm_t comm = tester->comm[0];
    require_error(ncclAllReduce(good, good, 1, ncclInt, ncclSum, NULL, NULL), bad, "comm");
    require_error(ncclAllReduce(good, good, 1, ncclNumTypes, ncclSum, comm, NULL), bad, "type");
    require_error(ncclAllReduce(good, good, 0, -1, ncclSum, comm, NULL), bad, "type");
    require_error(ncclAllReduce(good, good, 1, ncclInt, 77, comm, NULL), bad, "77");
    require_error(ncclAllReduce(good, good, 1, ncclInt, -1, comm, NULL), bad, "-1");
    require_error(ncclAllReduce(good, good, SIZE_MAX / 2, ncclInt, ncclSum, comm, NULL), bad,
                  "count");
    require_error(ncclAllGather(good, good, SIZE_MAX / 2 + 1, ncclChar, comm, NULL), bad, "count");
    require_error(ncclReduce(good, good, 1, ncclInt, ncclSum, 2, comm, NULL), bad, "root");
    require_error(ncclBroadcast(good, good, 0, ncclInt, -1, comm, NULL), bad, "root");
    require_error(ncclGather(good, good, 1, ncclInt, 2, comm, NULL), bad, "root");
    require_error(ncclScatter(good, good, 1, ncclInt, -1, comm, NULL), bad, "root");
    require_error(ncclSend(good, 1, ncclInt, 2, comm, NULL), bad, "peer");
    require_error(ncclRecv(good, 1, ncclInt, -1, comm, NULL), bad, "peer");
}

static void refuse_operators(const struct tester *tester, void *good)
{
    const ncclResult_t bad = ncclInvalidArgument;
    const ncclScalarResidence_t host = ncclScalarHostImmediate;
    ncclComm_t comm = tester->comm[0];
    ncclRedOp_t op;
    float two = 2;
    require_error(ncclRedOpCreatePreMulSum(NULL, &two, ncclFloat, host, comm), bad, "NULL");
    require_error(ncclRedOpCreatePreMulSum(&op, NULL, ncclFloat, host, comm), bad, "NULL");
    require_error(ncclRedOpCreatePreMulSum(&op, &two, ncclNumTypes, host, comm), bad, "type");
    require_error(ncclRedOpCreatePreMulSum(&op, &two, ncclFloat, 2, comm), bad, "residence");
    require_error(ncclRedOpDestroy(ncclSum, comm), bad, "op");
    require_success(ncclRedOpCreatePreMulSum(&op, &two, ncclFloat, host, comm));
    require(op >= ncclNumOps, "a new operator is numbered %d", op);
    require_error(ncclAllReduce(good, good, 1, ncclInt, op, comm, NULL), bad, "float32");
    require_success(ncclRedOpDestroy(op, comm));
    require_error(ncclAllReduce(good, good, 1, ncclFloat, op, comm, NULL), bad, "op");
    require_error(ncclRedOpDestroy(op, comm), bad, "op");
}

static void refuse_groups(const struct tester *tester, void *good)
{
    ncclComm_t comm = tester->comm[0];
    require_error(ncclGroupEnd(), ncclInvalidUsage, "ncclGroupStart");
    require_error(ncclSend(good, 1, ncclInt, tester->rank[0], comm, NULL), ncclInvalidUsage,
                  "self");
    /* The bad call takes the whole group with it, or the good one would wait for its peer. */
    require_success(ncclGroupStart());
    require_success(ncclAllReduce(good, good, 1, ncclInt, ncclSum, comm, NULL));
    require_error(ncclBcast(good, 1, ncclInt, 9, comm, NULL), ncclInvalidArgument, "root");
    require_error(ncclGroupEnd(), ncclInvalidArgument, "root");
}

/* Only one rank makes these calls, so none of them may count as an operation. */
static void bad_operations(struct tester *tester)
{
    static void (*const refusals[])(const struct tester *, void *) = {
        refuse_buffers, refuse_numbers, refuse_operators, refuse_groups};
    struct buffer good = buffer_alloc(MEMORY_PLAIN, 64);
    tester_doing("make bad calls");
    if (tester->index == 1)
        refusals[tester->variant](tester, good.base);
    require_usable(tester);
    buffer_free(&good);
}

/* An empty collective does not synchronise, so one rank alone may call it. */
static void empty_alone(struct tester *tester)
{
    for (enum kind kind = 0; kind < TRANSFER && tester->index == 0; kind++)
        call_issue(&(struct call){.kind = kind}, 0, &(struct operands){.comm = tester->comm[0]});
    require_success(ncclGroupStart());
    require_success(ncclGroupEnd());
    require_usable(tester);
}

const struct scenario interface_scenarios[] = {
    {"queries", queries, ON_ALL, .layouts = "1p 2p2t2d"},
    {"versions_and_texts", versions_and_texts, ON_HOST, .layouts = "1p", .flags = JOB_UNCONNECTED},
    {"init_all", init_all, ON_CPU, .layouts = "1d 4d", .flags = JOB_UNCONNECTED},
    {"init_all_listed", init_all, ON_ALL, .layouts = "3d*", .flags = JOB_UNCONNECTED,
     .variant = true},
    {"bad_init", bad_init, ON_ALL, .layouts = "1p", .flags = JOB_UNCONNECTED},
    {"bad_setting", bad_setting, ON_HOST, .layouts = "1p", "TUTTI_HOST_CHUNK_BYTES=7",
     .flags = JOB_ALONE},
    {"bad_queries", bad_queries, ON_ALL, .layouts = "1p"},
    {"bad_buffers", bad_operations, ON_ALL, .layouts = "2p", .variant = 0},
    {"bad_numbers", bad_operations, ON_ALL, .layouts = "2p", .variant = 1},
    {"bad_operators", bad_operations, ON_ALL, .layouts = "2p", .variant = 2},
    {"bad_groups", bad_operations, ON_ALL, .layouts = "2p", .variant = 3},
    {"empty_alone", empty_alone, ON_ALL, .layouts = "2p"},
    {0},
};
