/* Barriers and collectives by the host and on streams, as operations of the team's engines. */
#include "shmem/gpu.h"

#include <stdlib.h>

static struct shmem_job *const job = &tutti_shmem_job;

void tutti_shmem_barrier(struct tutti_shmem_caller here, nvshmem_team_t team)
{
    shmem_team(here.call, team);
    if (!job->has_heap) {
        bool all_have_gpus =
            shmem_checked_barrier(here.call, team, SHMEM_BARRIER, 0, shmem_gpu_chosen() >= 0);
        if (!all_have_gpus || team != NVSHMEM_TEAM_WORLD)
            return;
        shmem_place_heap(here.call);
    }

    shmem_modules_publish(here.call, NULL);
    if (shmem_is_queued(here))
        shmem_gpu_barrier(here, team);
    else
        shmem_checked_barrier(here.call, team, SHMEM_BARRIER, 0, 0);
}

static tutti_type type_of(const struct tutti_shmem_collective *call)
{
    static const tutti_type types[][9] = {
        [TUTTI_SHMEM_UNSIGNED] =
            {[1] = TUTTI_uint8, TUTTI_uint16, [4] = TUTTI_uint32, [8] = TUTTI_uint64},
        [TUTTI_SHMEM_SIGNED] =
            {[1] = TUTTI_int8, TUTTI_int16, [4] = TUTTI_int32, [8] = TUTTI_int64},
        [TUTTI_SHMEM_REAL] = {[2] = TUTTI_float16, [4] = TUTTI_float32, [8] = TUTTI_float64},
        [TUTTI_SHMEM_BFLOAT] = {[2] = TUTTI_bfloat16},
    };
    return types[call->kind][call->size];
}

/* What is only moved, or combined bit by bit, goes as bytes. */
static struct tutti_call collective_translate(const struct tutti_shmem_collective *call)
{
    static const uint8_t kinds[] = {
        [TUTTI_SHMEM_BROADCAST] = TUTTI_BROADCAST,
        [TUTTI_SHMEM_FCOLLECT] = TUTTI_ALL_GATHER,
        [TUTTI_SHMEM_ALLTOALL] = TUTTI_ALLTOALL,
        [TUTTI_SHMEM_REDUCE] = TUTTI_ALL_REDUCE,
        [TUTTI_SHMEM_REDUCESCATTER] = TUTTI_REDUCE_SCATTER,
    };
    static const uint8_t redops[] = {
        [TUTTI_SHMEM_ADD] = TUTTI_SUM, [TUTTI_SHMEM_PROD] = TUTTI_PROD,
        [TUTTI_SHMEM_MIN] = TUTTI_MIN, [TUTTI_SHMEM_MAX] = TUTTI_MAX,
        [TUTTI_SHMEM_AND] = TUTTI_AND, [TUTTI_SHMEM_OR] = TUTTI_OR,
        [TUTTI_SHMEM_XOR] = TUTTI_XOR,
    };
    const bool as_bytes = call->pattern < TUTTI_SHMEM_REDUCE || redops[call->op] >= TUTTI_AND;

    return (struct tutti_call){.count = call->count * (as_bytes ? call->size : 1),
                               .root = call->root,
                               .kind = kinds[call->pattern],
                               .type = as_bytes ? TUTTI_uint8 : type_of(call),
                               .redop = redops[call->op]};
}

static const struct tutti_shmem_segment *check_buffer(const char *name,
                                                      const struct tutti_shmem_collective *call,
                                                      const void *buffer, size_t blocks)
{
    const size_t bytes = tutti_shmem_bytes(tutti_shmem_bytes(call->count, call->size), blocks);
    const struct tutti_shmem_segment *segment = shmem_segment_of(name, buffer, bytes);
    if ((uintptr_t)buffer & (call->size - 1))
        tutti_shmem_fail(name, "%p is not aligned to its %u-byte elements", buffer, call->size);
    return segment;
}

/* Threads come to their teams in any order. Were their collectives to wait on the GPU, two that
 * share a hardware queue could stand in it in opposite orders on two PEs. */
static void collect_through_host(struct tutti_shmem_caller here, nvshmem_team_t team,
                                 struct tutti_op op)
{
    const int pes = shmem_team(here.call, team)->size;
    const size_t dest_bytes = tutti_call_buffer_bytes(&op.call, pes, true);
    const size_t source_bytes = op.send ? tutti_call_buffer_bytes(&op.call, pes, false) : 0;
    char *dest = op.recv, *copies = malloc(dest_bytes + source_bytes);

    if (!copies)
        tutti_shmem_fail(here.call, "out of host memory");
    if (op.send) {
        tutti_shmem_get(here, copies + dest_bytes, op.send, source_bytes, job->view.pe, true);
        op.send = copies + dest_bytes;
    }
    op.recv = copies;

    shmem_launch(here.call, team, TUTTI_MEMORY_HOST, &op);
    tutti_shmem_put(here, dest, copies, dest_bytes, job->view.pe, true);
    free(copies);
}

void tutti_shmem_collect(struct tutti_shmem_caller here, struct tutti_shmem_collective call)
{
    const struct tutti_shmem_team *team = shmem_team(here.call, call.team);
    if (call.root < 0 || call.root >= team->size)
        shmem_refuse(here.call, TUTTI_SHMEM_BAD_ROOT, call.root);
    if (!call.count) {
        tutti_shmem_barrier(here, call.team);
        return;
    }

    struct tutti_op op = {.call = collective_translate(&call), .recv = call.dest};
    const struct tutti_shape *shape = &tutti_shapes[op.call.kind];
    const struct tutti_shmem_segment *dest =
        check_buffer(here.call, &call, call.dest, shape->join ? team->size : 1);
    const struct tutti_shmem_segment *source = dest; /* unused by a PE that sends nothing */
    if (tutti_call_sends(&op.call, team->own)) {
        source = check_buffer(here.call, &call, call.source, shape->split ? team->size : 1);
        op.send = call.source;
    }

    shmem_follow_default_stream(here);

    /* Between hosts the CPU does the arithmetic, and it has every type and operation. */
    if (!shmem_on_gpu())
        shmem_launch(here.call, call.team, TUTTI_MEMORY_HOST, &op);
    else if (job->rma.has_threads && !shmem_is_queued(here))
        collect_through_host(here, call.team, op);
    else if (team->has_unmapped ||
             (op.call.type < TUTTI_TYPE_COUNT && op.call.redop < TUTTI_REDOP_COUNT))
        shmem_gpu_launch(here, call.team, &op);
    else
        shmem_gpu_reduce(here, call.team, tutti_shmem_plan_reduction(&call, team, source, dest));
}
