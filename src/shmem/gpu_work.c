/* Puts, gets, atomics and collectives on a heap in GPU memory. */
#include "shmem/gpu.h"

/* The library's own stream may have work that no call has waited for. */
static bool unfinished;

static void gpu_path_transfer(struct tutti_shmem_caller here, const struct shmem_remote *remote,
                              const struct shmem_transfer *how)
{
    char *to = how->puts ? shmem_mapped(remote) : how->local;
    const char *from = how->puts ? how->local : shmem_mapped(remote);
    const struct shmem_gpu_scope scope = shmem_gpu_scope_begin(here);
    cu_result result = tutti_access_copy(&scope.outlet, to, from, &how->shape);
    if (scope.from_host)
        unfinished = !how->blocking;
    shmem_gpu_scope_end(&scope, result, scope.from_host && how->blocking);
}

/* The one that returns a value on a stream, a get, has to wait for it. */
static uint64_t gpu_path_atomic(struct tutti_shmem_caller here, const struct shmem_remote *remote,
                                const struct tutti_atomic *how)
{
    const struct shmem_gpu_scope scope = shmem_gpu_scope_begin(here);
    shmem_gpu_scope_end(&scope, tutti_access_atomic(&scope.outlet, shmem_mapped(remote), how),
                        scope.from_host || how->fetches);
    return how->fetches ? shmem_gpu_answer() : 0;
}

/* A stream's work is complete before its next begins, so only the host has anything to do. */
static void gpu_path_quiet(struct tutti_shmem_caller here)
{
    if (here.stream != TUTTI_SHMEM_FROM_HOST || !unfinished)
        return;
    const struct shmem_gpu_scope scope = shmem_gpu_scope_begin(here);
    shmem_gpu_scope_end(&scope, 0, true);
    unfinished = false;
}

const struct shmem_path shmem_gpu_path = {gpu_path_transfer, gpu_path_atomic, gpu_path_quiet};

void shmem_gpu_launch(struct tutti_shmem_caller here, nvshmem_team_t team, struct tutti_op *op)
{
    const struct shmem_gpu_scope scope = shmem_gpu_scope_begin(here);
    const struct tutti_comm *comm = shmem_comm(here.call, team, TUTTI_MEMORY_CUDA);
    tutti_error err;
    op->stream = scope.outlet.stream;
    shmem_launch(here.call, team, TUTTI_MEMORY_CUDA, op);
    shmem_gpu_scope_end(&scope, 0, scope.from_host);
    /* After a failure an engine lets the stream go on, with no result. */
    if (scope.from_host && comm->failure_matters && tutti_node_status(&comm->node, &err))
        shmem_fail_with_team(here.call, team, &err);
}

/* An operation with no data is only its flags: no kernel runs. */
void shmem_gpu_barrier(struct tutti_shmem_caller here, nvshmem_team_t team)
{
    if (here.stream != TUTTI_SHMEM_FROM_HOST)
        tutti_shmem_quiet(shmem_from_host(here.call));
    shmem_gpu_launch(here, team, &(struct tutti_op){.call.kind = TUTTI_ALL_GATHER});
}

void shmem_gpu_reduce(struct tutti_shmem_caller here, nvshmem_team_t team,
                      struct tutti_shmem_reduction reduction)
{
    shmem_gpu_barrier(here, team);
    const struct shmem_gpu_scope scope = shmem_gpu_scope_begin(here);
    shmem_gpu_scope_end(
        &scope,
        shmem_gpu_scope_request(
            &scope, (struct tutti_access_request){TUTTI_ACCESS_REDUCE, .reduction = reduction},
            reduction.count),
        false);
    shmem_gpu_barrier(here, team);
}
