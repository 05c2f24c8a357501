/* Stream order, several streams and communicators, and what may block the host. */
#include "scenario.h"

#include "harness/gpu.h"

enum {
    LANES = 3,
    OWN_COMMS = 1, /* bits of a variant */
    GROUPED = 2,
};

/* Each lane has streams of its own, and perhaps communicators. */
static void lanes(struct tester *tester)
{
    ncclComm_t comms[LANES][TUTTI_MAX_RANKS];
    struct batch *batches[LANES];
    bool own = tester->variant & OWN_COMMS;
    gpu_skip_neighbours_on("peer_gpu", "their many streams could share a hardware queue");
    for (int lane = 0; lane < LANES; lane++) {
        if (own)
            tester_connect(tester, comms[lane]);
        batches[lane] = batch_open(tester, (struct batch_setup){.comms = own ? comms[lane] : NULL});
        add_each_kind(batches[lane], tester, 90, lane);
        add_each_kind(batches[lane], tester, 20000, LANES + lane);
        batch_prepare(batches[lane]);
    }
    batches_run_in_turns(batches, LANES, 2 * (size_t)KIND_COUNT, tester->variant & GROUPED);
    for (int lane = 0; lane < LANES; lane++) {
        batch_close(batches[lane]);
        if (own)
            tester_disconnect(tester, comms[lane]);
    }
}

static void null_stream(struct tester *tester)
{
    gpu_skip_neighbours_on("peer_gpu", "their kernels would be in one stream");
    struct batch *batch = batch_open(tester, (struct batch_setup){.null_stream = true});
    add_each_kind(batch, tester, 3000, 0);
    batch_run(batch);
    batch_close(batch);
}

/* Every call must return while the streams stand still, before its inputs are there. The gates
 * then open in turn. The variant is the kind of memory. */
static void blocked(struct tester *tester)
{
    enum memory memory = tester->variant;
    gpu_skip_neighbours_on("relay", "a call waits for its stream");
    struct batch *batch = batch_open_in(tester, memory);
    struct gate gate = gate_create();
    add_each_kind(batch, tester, 4096 / tester->ranks, 0);
    batch_prepare(batch);
    for (int i = 0; i < tester->driven; i++)
        gate_block(gate, batch_stream(batch, i));
    batch_upload(batch);
    batch_issue_all(batch);
    batch_download(batch);
    tester_doing("wait until all calls have returned");
    for (int turn = 0; turn < tester->ranks / tester->driven; turn++) {
        tester_barrier();
        if (turn == tester->index)
            gate_open(gate);
    }
    batch_check(batch);
    batch_close(batch);
    gate_destroy(gate);
}

/* A process makes all its calls before the next makes any, so none may wait for a peer on the
 * host. Each takes a turn at being last, which is the one that does the work. A process with
 * several ranks may wait, so each has one here. */
static void one_at_a_time(struct tester *tester)
{
    enum memory memory = tester->variant;
    struct batch *batch = batch_open_in(tester, memory);
    int testers = tester->ranks / tester->driven;
    for (int first = 0; first < testers; first++) {
        add_each_kind(batch, tester, 2000, first);
        batch_prepare(batch);
        for (int turn = 0; turn < testers; turn++) {
            if ((first + turn) % testers == tester->index) {
                batch_upload(batch);
                batch_issue_all(batch);
                batch_download(batch);
                tester_doing("wait for the later ranks to call");
            }
            tester_barrier();
        }
        batch_check(batch);
    }
    batch_close(batch);
}

/* The scalars are uploaded with the inputs, so they can only be read in stream order. */
static void device_scalars(struct tester *tester)
{
    enum memory memory = tester->variant;
    struct batch *batch = batch_open_in(tester, memory);
    for (int i = 0; i < 3 * TUTTI_TYPE_COUNT; i++) {
        struct call call = random_call(tester, ALL_REDUCE + i % 3, 0, i);
        call.type = i / 3;
        call.op = TUTTI_PREMULSUM;
        call.count = 77;
        call.scalar_in_memory = true;
        batch_add(batch, call);
    }
    batch_run(batch);
    batch_close(batch);
}

/* The library must find its own context, and leave the caller's choice as it was. */
static void no_current_context(struct tester *tester)
{
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    cu_context after;
    add_each_kind(batch, tester, 500, 0);
    batch_prepare(batch);
    batch_upload(batch);
    require_cu(tutti_cu.context_set(NULL));
    batch_issue_all(batch);
    require_cu(tutti_cu.context_get(&after));
    require(!after, "the library left a context current");
    gpu_enter();
    batch_download(batch);
    batch_check(batch);
    batch_close(batch);
}

/* Destroying a communicator waits for its queued work, whose results stay good. */
static void destroy_while_queued(struct tester *tester)
{
    struct batch *batch;
    tester_connect(tester, tester->comm);
    batch = batch_open(tester, (struct batch_setup){0});
    add_each_kind(batch, tester, 9000, 0);
    batch_prepare(batch);
    batch_upload(batch);
    batch_issue_all(batch);
    tester_disconnect(tester, tester->comm);
    batch_download(batch);
    batch_check(batch);
    batch_close(batch);
}

const struct scenario streams_scenarios[] = {
    {"several", lanes, ON_CUDA, .layouts = "2p 3p 3t 3d"},
    {"several_in_a_group", lanes, ON_CUDA, .layouts = "2p* 3p 3t 3d 2p2d", .variant = GROUPED},
    {"communicators", lanes, ON_ALL, .layouts = "3p 3t 2p2d", .variant = OWN_COMMS},
    {"communicators_in_a_group", lanes, ON_ALL, .layouts = "3p 3t 3d 2p2d",
     .variant = OWN_COMMS | GROUPED},
    {"null", null_stream, ON_CUDA, .layouts = "1p 3p 3t 3d 2p2d"},
    {"blocked", blocked, ON_CUDA, .layouts = "1p 3p 8d 64t 2p8t 2p2t2d"},
    {"blocked_staged", blocked, ON_CUDA, .layouts = "3p 2p2t", .variant = MEMORY_POOL},
    {"one_at_a_time", one_at_a_time, ON_CUDA, .layouts = "2p 3p"},
    {"one_at_a_time_staged", one_at_a_time, ON_CUDA, .layouts = "3p", .variant = MEMORY_VMM},
    {"device_scalars", device_scalars, ON_CUDA, .layouts = "1p 3p 2d*"},
    {"device_scalars_staged", device_scalars, ON_CUDA, .layouts = "2p", .variant = MEMORY_POOL},
    {"no_current_context", no_current_context, ON_CUDA, .layouts = "2p 2d"},
    {"destroy_while_queued", destroy_while_queued, ON_ALL, .layouts = "3p 3t 2p2d",
     .flags = JOB_UNCONNECTED},
    {0},
};
