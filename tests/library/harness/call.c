#include "harness/call.h"

#include "harness/tester.h"

#include <stdio.h>

const struct shape shapes[KIND_COUNT] = {
    [ALL_REDUCE] = {"all_reduce", .reduces = true},
    [REDUCE] = {"reduce", .reduces = true, .to_one = true},
    [REDUCE_SCATTER] = {"reduce_scatter", .reduces = true, .splits = true},
    [BROADCAST] = {"broadcast", .from_one = true},
    [ALL_GATHER] = {"all_gather", .joins = true},
    [GATHER] = {"gather", .joins = true, .to_one = true},
    [SCATTER] = {"scatter", .splits = true, .from_one = true},
    [ALL_TO_ALL] = {"alltoall", .splits = true, .joins = true},
    [TRANSFER] = {"send/recv", .from_one = true, .to_one = true},
};

void call_describe(const struct call *call, char *text, size_t size)
{
    snprintf(text, size, "%s %s of %zu %s, root %d, peer %d%s%s", shapes[call->kind].name,
             shapes[call->kind].reduces ? tutti_redop_names[call->op] : "copy", call->count,
             formats[call->type].name, call->root, call->peer, call->in_place ? ", in place" : "",
             call->unaligned ? ", unaligned" : "");
}

bool call_has_source(const struct call *call, int rank)
{
    return !shapes[call->kind].from_one || rank == call->root;
}

bool call_has_target(const struct call *call, int rank)
{
    return !shapes[call->kind].to_one || rank == (call->kind == TRANSFER ? call->peer : call->root);
}

static ncclResult_t transfer(const struct call *call, int rank, const struct operands *with)
{
    ncclDataType_t type = (ncclDataType_t)call->type;
    ncclResult_t result = ncclSuccess;
    if (rank == call->root)
        result = ncclSend(with->source, call->count, type, call->peer, with->comm, with->stream);
    if (rank == call->peer && !result)
        result = ncclRecv(with->target, call->count, type, call->root, with->comm, with->stream);
    return result;
}

static ncclResult_t dispatch(const struct call *call, int rank, const struct operands *with,
                             ncclRedOp_t op)
{
    ncclDataType_t type = (ncclDataType_t)call->type;
    void *from = with->source, *to = with->target;
    size_t count = call->count;
    switch (call->kind) {
    case ALL_REDUCE:
        return ncclAllReduce(from, to, count, type, op, with->comm, with->stream);
    case REDUCE:
        return ncclReduce(from, to, count, type, op, call->root, with->comm, with->stream);
    case REDUCE_SCATTER:
        return ncclReduceScatter(from, to, count, type, op, with->comm, with->stream);
    case BROADCAST:
        if (call->in_place && call->null_unused)
            return ncclBcast(to, count, type, call->root, with->comm, with->stream);
        return ncclBroadcast(from, to, count, type, call->root, with->comm, with->stream);
    case ALL_GATHER:
        return ncclAllGather(from, to, count, type, with->comm, with->stream);
    case GATHER:
        return ncclGather(from, to, count, type, call->root, with->comm, with->stream);
    case SCATTER:
        return ncclScatter(from, to, count, type, call->root, with->comm, with->stream);
    case ALL_TO_ALL:
        return ncclAlltoAll(from, to, count, type, with->comm, with->stream);
    default:
        return transfer(call, rank, with);
    }
}

ncclResult_t call_try(const struct call *call, int rank, const struct operands *operands)
{
    return dispatch(call, rank, operands, (ncclRedOp_t)call->op);
}

/* The operator and a host scalar are gone before an enclosing group ends, as NCCL allows. */
void call_issue(const struct call *call, int rank, const struct operands *operands)
{
    bool scales = shapes[call->kind].reduces && call->op == TUTTI_PREMULSUM;
    ncclRedOp_t op = (ncclRedOp_t)call->op;
    uint64_t scalar;
    if (scales) {
        element_store(call->type, &scalar, 0, call_scalar(call, rank));
        require_success(ncclRedOpCreatePreMulSum(
            &op, call->scalar_in_memory ? operands->scalar : &scalar, (ncclDataType_t)call->type,
            call->scalar_in_memory ? ncclScalarDevice : ncclScalarHostImmediate, operands->comm));
        element_store(call->type, &scalar, 0, 0);
    }
    require_success(dispatch(call, rank, operands, op));
    if (scales)
        require_success(ncclRedOpDestroy(op, operands->comm));
}
