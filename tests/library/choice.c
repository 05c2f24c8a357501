/* Which engine serves CUDA memory in each kind of machine, and what is said if none can. */
#include "scenario.h"

#include "harness/gpu.h"
#include "harness/probe.h"
#include "tutti.h"

#include <stdlib.h>
#include <string.h>

enum {
    SHARED,
    PEER,
    RELAY,
};

/* The variant is the engine. */
static void chosen(struct tester *tester)
{
    static const char *const names[] = {"shared_gpu", "peer_gpu", "relay"};
    struct buffer buffer = buffer_alloc(MEMORY_PLAIN, 64);
    const char *name = "";
    require_success(tuttiCommGetEngine(tester->comm[0], buffer.base, &name));
    require(!strcmp(name, names[options.hosts > 1 ? RELAY : tester->variant]), "the engine is %s",
            name);
    buffer_free(&buffer);
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    add_each_kind(batch, tester, 200, 0);
    add_each_kind(batch, tester, 20000, 1);
    batch_run(batch);
    batch_close(batch);
}

static void first_rank_decides(struct tester *tester)
{
    setenv("TUTTI_GPU_ENGINE", tester->index ? "peer" : "relay", 1);
    tester_connect(tester, tester->comm);
    chosen(tester);
    tester_disconnect(tester, tester->comm);
}

/* All ranks but the first start CUDA only after init. */
static void started_late(struct tester *tester)
{
    gpu_open_double();
    if (tester->index == 0)
        gpu_enter();
    tester_connect(tester, tester->comm);
    gpu_enter();
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 4096);
    probe_require_sum(&probe, tester->comm[0]);
    probe_close(&probe);
    tester_disconnect(tester, tester->comm);
}

static void chooses_its_gpu_late(struct tester *tester)
{
    ncclUniqueId id = tester_share_id(tester, 0);
    require_cu(tutti_cu.context_set(NULL));
    require_success(ncclCommInitRank(tester->comm, tester->ranks, id, tester->index));
    gpu_enter();
    chosen(tester);
    tester_disconnect(tester, tester->comm);
}

/* As PyTorch before 2.8 leaves the rank on GPU 0. The variant is the engine. */
static void first_has_no_context(struct tester *tester)
{
    ncclUniqueId id = tester_share_id(tester, 0);
    if (tester->index == 0)
        require_cu(tutti_cu.context_set(NULL));
    require_success(ncclCommInitRank(tester->comm, tester->ranks, id, tester->index));
    gpu_enter();
    chosen(tester);
    tester_disconnect(tester, tester->comm);
}

/* Each process sees a GPU of its own, as under Slurm, and none has a context at init. */
static void one_visible_gpu_each(struct tester *tester)
{
    setenv("CUDA_VISIBLE_DEVICES", tester->index ? "1" : "0", 1);
    gpu_enter();
    chooses_its_gpu_late(tester);
}

/* The variant says that it gets a list of devices. */
static void init_all_comes_first(struct tester *tester)
{
    gpu_open_double();
    require_success(ncclCommInitAll(tester->comm, 2, tester->variant ? (int[]){0, 1} : NULL));
    gpu_enter();

    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    add_each_kind(batch, tester, 200, 0);
    batch_run(batch);
    batch_close(batch);
    tester_disconnect(tester, tester->comm);
}

/* Host memory is served all the same. A variant is the result. */
static void require_refusal(struct tester *tester, const char *words)
{
    tester_connect(tester, tester->comm);
    struct probe host = probe_open(tester, MEMORY_PAGEABLE, 64);
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    probe_require_sum(&host, tester->comm[0]);
    tester_barrier();
    probe_await_error(&probe, tester->comm[0], probe_sum(&probe, tester->comm[0]),
                      tester->variant ? tester->variant : ncclInvalidUsage, words);
    tester_barrier();
    require_success(ncclCommAbort(tester->comm[0]));
    probe_close(&probe);
    probe_close(&host);
}

static void peer_without_access(struct tester *tester)
{
    require_refusal(tester,
                    "TUTTI_GPU_ENGINE is peer: rank 0 has no peer access to the GPU of rank 1");
}

/* The harness would skip so many ranks if it started the driver itself. */
static void peer_overfull(struct tester *tester)
{
    gpu_enter();
    require_refusal(tester,
                    "TUTTI_GPU_ENGINE is peer: the kernels of 12 ranks don't fit on one GPU");
}

static void shared_on_two_gpus(struct tester *tester)
{
    require_refusal(tester, "ranks ? and ? are on different GPUs");
}

static void forced_without_sharing(struct tester *tester)
{
    require_refusal(tester, "rank 0 can't share device memory: device memory loses its contents");
}

static void old_gpu(struct tester *tester)
{
    require_refusal(
        tester,
        TUTTI_HAS_KERNELS
            ? "They need compute capability *. This CUDA double has 6.0, and a driver for CUDA 1"
            : "no GPU kernels");
}

static void no_64_bit_waits(struct tester *tester)
{
    require_refusal(tester, "can't wait for 64-bit values");
}

/* `links` is as CUDA_DOUBLE_LINKS takes it: none, access, or access and atomics. */
#define MACHINE(gpus, links, engine)                                     \
    "TEST_GPUS=all CUDA_DOUBLE_GPUS=" #gpus " CUDA_DOUBLE_LINKS=" #links \
    " TUTTI_GPU_ENGINE=" #engine " " SMALL_STEPS
#define FLAWED(flaw, gpus, engine) MACHINE(gpus, 2, engine) " CUDA_DOUBLE_FLAW=" #flaw
#define REFUSED (JOB_ALONE | JOB_ONE_HOST)

const struct scenario choice_scenarios[] = {
    {"one_gpu", chosen, ON_DOUBLE, "2p", MACHINE(1, 2, auto), JOB_FRESH, SHARED},
    {"a_gpu_each", chosen, ON_DOUBLE, "4p* 3t 4d* 2p2d", MACHINE(4, 2, auto), JOB_FRESH, PEER},
    {"fewer_gpus_than_ranks", chosen, ON_DOUBLE, "8p 3d*", MACHINE(2, 2, auto), JOB_FRESH, RELAY},
    {"no_access", chosen, ON_DOUBLE, "2p* 2d", MACHINE(2, 0, auto), JOB_FRESH, RELAY},
    {"no_atomics", chosen, ON_DOUBLE, "2p", MACHINE(2, 1, auto), JOB_FRESH, RELAY},
    {"peer_without_atomics", chosen, ON_DOUBLE, "4p", MACHINE(2, 1, peer), JOB_FRESH, PEER},
    {"first_rank_decides", first_rank_decides, ON_DOUBLE, "2p", MACHINE(1, 2, auto), JOB_ALONE,
     RELAY},
    {"started_late", started_late, ON_DOUBLE, "3p*", MACHINE(1, 2, auto), JOB_ALONE | JOB_NO_DRIVER,
     0},
    {"started_late_on_the_relay", started_late, ON_DOUBLE, "2p", MACHINE(1, 2, relay),
     JOB_ALONE | JOB_NO_DRIVER, 0},
    {"chooses_its_gpu_late", chooses_its_gpu_late, ON_DOUBLE, "2p", MACHINE(2, 2, auto), JOB_ALONE,
     RELAY},
    {"first_has_no_context", first_has_no_context, ON_DOUBLE, "2p", MACHINE(2, 2, auto), JOB_ALONE,
     PEER},
    {"no_context_on_one_gpu", chooses_its_gpu_late, ON_DOUBLE, "2p", MACHINE(1, 2, auto), JOB_ALONE,
     SHARED},
    {"one_visible_gpu_each", one_visible_gpu_each, ON_DOUBLE, "2p", MACHINE(2, 2, auto),
     JOB_ALONE | JOB_NO_DRIVER, RELAY},
    {"init_all_comes_first", init_all_comes_first, ON_DOUBLE, "2d", MACHINE(2, 2, auto),
     JOB_ALONE | JOB_NO_DRIVER, 0},
    {"init_all_with_a_list_comes_first", init_all_comes_first, ON_DOUBLE, "2d", MACHINE(2, 2, auto),
     JOB_ALONE | JOB_NO_DRIVER, true},
    {"export_fails", chosen, ON_DOUBLE, "2p 2p2t", FLAWED(export_fails, 1, auto), JOB_FRESH, RELAY},
    {"export_clears", chosen, ON_DOUBLE, "3p*", FLAWED(export_clears, 1, auto), JOB_FRESH, RELAY},
    {"import_fails", chosen, ON_DOUBLE, "2p", FLAWED(import_fails, 1, auto), JOB_FRESH, RELAY},
    {"import_fails_between_gpus", chosen, ON_DOUBLE, "2p", FLAWED(import_fails, 2, auto), JOB_FRESH,
     RELAY},
    {"threads_need_no_sharing", chosen, ON_DOUBLE, "2t", FLAWED(export_fails, 1, auto), JOB_FRESH,
     SHARED},
    {"forced_without_sharing", forced_without_sharing, ON_DOUBLE, "2p",
     FLAWED(export_clears, 1, shared), REFUSED, 0},
    {"old_gpu", old_gpu, ON_DOUBLE, "1p", FLAWED(old_gpu, 1, auto), REFUSED,
     TUTTI_HAS_KERNELS ? ncclUnhandledCudaError : 0},
    {"no_64_bit_waits", no_64_bit_waits, ON_DOUBLE, "1p", FLAWED(no_64_bit_waits, 1, auto), REFUSED,
     ncclUnhandledCudaError},
    {"peer_without_access", peer_without_access, ON_DOUBLE, "2p", MACHINE(2, 0, peer), REFUSED, 0},
    {"peer_overfull", peer_overfull, ON_DOUBLE, "12t", MACHINE(1, 2, peer), REFUSED | JOB_NO_DRIVER,
     0},
    {"shared_on_two_gpus", shared_on_two_gpus, ON_DOUBLE, "2p", MACHINE(2, 2, shared), REFUSED, 0},
    {0},
};
