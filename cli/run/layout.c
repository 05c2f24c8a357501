#include "run/layout.h"

#include "base/message.h"
#include "base/text.h"
#include "run/virtual.h"

/* Without Tutti's NCCL, or past their number, virtual GPUs can't give each rank a device. */
static void ranks_become_nodes(struct run_job *job)
{
    job->nodes = job->ranks;
    tutti_say("%d ranks share %s, so each is presented as its own node: code guarded by "
              "`local_rank == 0` runs on every rank",
              job->ranks, tutti_plural(job->gpus.count, "GPU"));
}

static int count_virtual_gpus(const struct run_job *job)
{
    if (job->virtual_gpus)
        return job->virtual_gpus;

    const int wanted = job->ranks ? job->ranks : job->gpus.count;
    return wanted < VIRTUAL_MAX_GPUS ? wanted : VIRTUAL_MAX_GPUS;
}

static tutti_status nodes_check_fit(const struct run_job *job, int node_ranks, tutti_error *err)
{
    if (job->no_preload)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "with --no-preload a node can't have more ranks than the %s here: use "
                          "more --nodes",
                          tutti_plural(job->gpus.count, "GPU"));
    if (node_ranks > VIRTUAL_MAX_GPUS)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "a node has at most %d virtual GPUs: use more --nodes", VIRTUAL_MAX_GPUS);
    return TUTTI_OK;
}

tutti_status run_layout_choose(struct run_job *job, tutti_error *err)
{
    const bool asks_for_virtual = run_job_asks_for_virtual(job);
    const bool is_implicit = !job->virtual_gpus && !job->nodes;

    /* MPS renumbers the GPUs that its daemon sees, so under it they go by UUID. */
    if ((job->ranks > 1 || job->use_mps || asks_for_virtual) &&
        run_gpus_find(&job->gpus, job->use_mps, err))
        return err->status;
    if (asks_for_virtual && !job->gpus.count)
        return tutti_fail(err, TUTTI_E_CUDA, 0,
                          "virtual GPUs need a real one (%s). `tutti doctor` says what is missing. "
                          "With no GPU, `tutti run -n N` runs ranks on host memory",
                          job->gpus.absence);

    const bool ranks_share = job->gpus.count && job->ranks > job->gpus.count;
    if (is_implicit && ranks_share && (job->no_preload || job->ranks > VIRTUAL_MAX_GPUS))
        ranks_become_nodes(job);
    if (!job->nodes)
        job->nodes = 1;

    const int node_ranks = job->ranks / job->nodes;
    const bool lacks_gpus = ranks_share && node_ranks > job->gpus.count && !job->virtual_gpus;
    if (lacks_gpus && nodes_check_fit(job, node_ranks, err))
        return err->status;

    if (job->virtual_gpus && job->ranks > job->virtual_gpus)
        tutti_say("%d ranks have %s, so a rank that selects its local rank's device may find none",
                  job->ranks, tutti_plural(job->virtual_gpus, "virtual GPU"));

    if (job->nodes > 1 && job->gpus.count)
        job->node_gpus = job->virtual_gpus ? job->virtual_gpus / job->nodes : node_ranks;
    if (asks_for_virtual || lacks_gpus)
        return run_virtual_create(job, count_virtual_gpus(job), is_implicit, err);
    return TUTTI_OK;
}
