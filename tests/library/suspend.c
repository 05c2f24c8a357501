/* Suspending and resuming, and the statistics of device memory. */
#include "scenario.h"

#include "harness/probe.h"

static uint64_t stat_of(ncclComm_t comm, ncclCommMemStat_t stat)
{
    uint64_t value = UINT64_MAX;

    require_success(ncclCommMemStats(comm, stat, &value));
    return value;
}

static void refuses_operations(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_PLAIN, 64);
    ncclComm_t comm = tester->comm[0];
    uint64_t value;

    require_error(ncclCommResume(comm), ncclInvalidUsage, "not suspended");
    require_error(ncclCommSuspend(comm, 2), ncclInvalidArgument, "no flags 2");
    require_error(ncclCommMemStats(comm, 4, &value), ncclInvalidArgument, "no statistic 4");
    require_success(ncclCommSuspend(comm, 0));

    /* A group that fails suspends nothing. */
    require_success(ncclGroupStart());
    require_success(probe_sum(&probe, comm));
    require_error(ncclCommSuspend(comm, NCCL_SUSPEND_MEM), ncclInvalidUsage, "share a group");
    require_error(ncclGroupEnd(), ncclInvalidUsage, "share a group");
    require_success(probe_sum(&probe, comm));

    require_success(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    require(stat_of(comm, ncclStatGpuMemSuspended) == 1, "it is not said to be suspended");
    require_error(probe_sum(&probe, comm), ncclInvalidUsage, "has been suspended");
    require_error(ncclSignal(0, 0, 0, 0, comm, NULL), ncclInvalidUsage, "has been suspended");
    require_error(ncclCommSuspend(comm, NCCL_SUSPEND_MEM), ncclInvalidUsage, "has been suspended");
    probe_require(&probe, 0, 64, tester->ranks);

    require_success(ncclCommResume(comm));
    require(stat_of(comm, ncclStatGpuMemSuspended) == 0, "it is said to be suspended");
    require(options.target != TARGET_HOST || !stat_of(comm, ncclStatGpuMemTotal),
            "it has device memory");
    probe_require_sum(&probe, comm);
    probe_close(&probe);
}

/* Rank 0 comes early, so that it is the one that stages. */
static void sum_with_rank_0_early(const struct probe *probe, ncclComm_t comm)
{
    if (probe->rank)
        usleep(20000);
    probe_require_sum(probe, comm);
}

static void gives_memory_back(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_POOL, 4096);
    ncclComm_t comm = tester->comm[0];

    for (int round = 0; round < 2; round++) {
        sum_with_rank_0_early(&probe, comm);
        const uint64_t bytes = stat_of(comm, ncclStatGpuMemSuspend);
        const uint64_t lasting = stat_of(comm, ncclStatGpuMemPersist);
        const size_t in_use = gpu_bytes_in_use();
        require(stat_of(comm, ncclStatGpuMemTotal) == bytes + lasting, "the sum is wrong");
        require(!gpu_engine_is("peer_gpu") || lasting, "the arena is not counted");

        tester_barrier();
        require_success(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
        require(stat_of(comm, ncclStatGpuMemTotal) == lasting, "memory is left");
        require_within(2 * TUTTI_SECOND, gpu_bytes_in_use() + bytes <= in_use,
                       "%zu bytes have not come back", (size_t)bytes);

        tester_barrier();
        require_success(ncclCommResume(comm));
        require(probe.rank || bytes || !gpu_engine_is("shared_gpu"), "staging is not counted");
    }
    probe_close(&probe);
}

/* A graph that stages has the area's address in it. */
static void graph_outlasts_it(struct tester *tester)
{
    struct probe probe = probe_open(tester, MEMORY_POOL, 4096);
    ncclComm_t comm = tester->comm[0];
    cu_graph_exec graph = probe_capture_sum(&probe, comm);

    require_success(ncclCommSuspend(comm, NCCL_SUSPEND_MEM));
    require_success(ncclCommResume(comm));
    graph_launch(graph, probe.stream);
    probe_require(&probe, 0, 4096, tester->ranks);
    graph_destroy(graph);
    probe_close(&probe);
}

const struct scenario suspend_scenarios[] = {
    {"refuses_operations", refuses_operations, ON_ALL, .layouts = "2p*"},
    {"gives_memory_back", gives_memory_back, ON_CUDA, .layouts = "2p*"},
    {"graph_outlasts_it", graph_outlasts_it, ON_CUDA, .layouts = "2p"},
    {0},
};
