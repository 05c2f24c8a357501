/* Collectives on a heap in GPU memory. */
#include "shmem/gpu.h"

void shmem_gpu_launch(struct tutti_shmem_caller here, nvshmem_team_t team, struct tutti_op *op)
{
    if (here.stream == TUTTI_SHMEM_FROM_HOST)
        shmem_gpu_check_own_stream(here.call);

    const struct tutti_gpu_scope scope = shmem_gpu_scope_begin(here);
    const struct tutti_comm *comm = shmem_comm(here.call, team, TUTTI_MEMORY_CUDA);
    tutti_error err;

    op->stream = scope.queue.stream;
    shmem_launch(here.call, team, TUTTI_MEMORY_CUDA, op);
    shmem_gpu_scope_end(here.call, &scope, 0, scope.from_host);

    /* After a failure an engine lets the stream go on, with no result. */
    if (scope.from_host && atomic_load(&comm->failure_matters) &&
        tutti_node_status(&comm->node, &err))
        shmem_fail_with_team(here.call, team, &err);
}

/* An operation with no data is only its flags: no kernel runs. */
void shmem_gpu_barrier(struct tutti_shmem_caller here, nvshmem_team_t team)
{
    if (here.stream != TUTTI_SHMEM_FROM_HOST) {
        tutti_shmem_quiet(shmem_from_host(here.call));
        tutti_shmem_quiet(here);
    }
    shmem_gpu_launch(here, team, &(struct tutti_op){.call.kind = TUTTI_BARRIER});
}

void shmem_gpu_reduce(struct tutti_shmem_caller here, nvshmem_team_t team,
                      struct tutti_shmem_reduction reduction)
{
    reduction.team = shmem_gpu_mirror_of(reduction.team);
    reduction.source = shmem_gpu_mirror_of(reduction.source);
    reduction.dest = shmem_gpu_mirror_of(reduction.dest);

    shmem_gpu_barrier(here, team);
    const struct tutti_gpu_scope scope = shmem_gpu_scope_begin(here);
    const cu_result result = tutti_gpu_scope_launch(
        &scope, (struct tutti_access_request){TUTTI_ACCESS_REDUCE, .reduction = reduction},
        reduction.count);
    shmem_gpu_scope_end(here.call, &scope, result, false);
    shmem_gpu_barrier(here, team);
}
