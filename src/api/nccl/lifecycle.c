/* Splitting, shrinking, revoking, suspending and finalizing. */
#include "api/nccl/api.h"

#include "comm/handle.h"

/* A call's arguments, as far as it has them. */
struct request {
    ncclComm_t *child;
    const ncclConfig_t *config;
    const int *excluded;
    int color, key, excluded_count, flags;
};

/* Checks the arguments and fills in the async call, whose communicator has been entered. */
typedef tutti_status preparation(struct tutti_async_call *async_call, const struct request *request,
                                 tutti_error *err);

static ncclResult_t request_submit(const char *function, ncclComm_t comm, preparation *prepare,
                                   const struct request *request)
{
    struct tutti_async_call async_call = {.comm = tutti_api_comm(comm), .name = function};
    tutti_error err;
    if (request->child)
        *request->child = NULL;

    tutti_status status = tutti_handle_enter(async_call.comm, &err);
    if (status)
        return tutti_api_grouped_result(function, status, &err);

    status = prepare(&async_call, request, &err);
    if (!status)
        status = tutti_group_submit_async(&async_call, &err);
    tutti_handle_leave(async_call.comm);
    return tutti_api_grouped_result(function, status, &err);
}

static tutti_status prepare_child(struct tutti_async_call *async_call,
                                  const struct request *request, tutti_error *err)
{
    async_call->child = (struct tutti_comm **)request->child;
    tutti_api_inherit_config(async_call->comm, &async_call->options);
    if (tutti_api_require(request->child, "newcomm", err))
        return TUTTI_E_ARGUMENT;
    return tutti_api_read_config(request->config, &async_call->options, err);
}

static tutti_status prepare_split(struct tutti_async_call *async_call,
                                  const struct request *request, tutti_error *err)
{
    struct tutti_comm *comm = async_call->comm;
    async_call->run = tutti_async_split;
    async_call->color = request->color;
    async_call->key = request->key;
    async_call->has_color = request->color != NCCL_SPLIT_NOCOLOR;

    tutti_status status = prepare_child(async_call, request, err);
    if (!status)
        status = tutti_comm_require_idle(comm, err);
    return status || atomic_load(&comm->revoked) ? status : tutti_node_status(&comm->node, err);
}

static tutti_status list_survivors(struct tutti_async_call *async_call,
                                   const struct request *request, tutti_error *err)
{
    const struct tutti_rank_map *rank_map = &async_call->comm->node.rank_map;
    bool excluded[TUTTI_MAX_WORLD] = {false};
    if (!request->excluded || request->excluded_count < 1)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "excludeRanksList is NULL or empty");

    for (int i = 0; i < request->excluded_count; i++) {
        int rank = request->excluded[i];
        if (rank < 0 || rank >= rank_map->size || rank == rank_map->rank)
            return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "excludeRanksList holds %d, which is %s",
                              rank, rank == rank_map->rank ? "the caller" : "no rank");
        excluded[rank] = true;
    }

    for (int rank = 0; rank < rank_map->size; rank++) {
        if (rank == rank_map->rank)
            async_call->rank_list.own = async_call->rank_list.size;
        if (!excluded[rank])
            async_call->rank_list.ranks[async_call->rank_list.size++] = rank;
    }

    return TUTTI_OK;
}

static tutti_status check_flags(int flags, int known, tutti_error *err)
{
    return flags & ~known ? tutti_fail(err, TUTTI_E_ARGUMENT, 0, "there are no flags %d", flags)
                          : TUTTI_OK;
}

/* What is in progress may be just what the program wants to end, so only init must be over. */
static tutti_status begin_revoking(struct tutti_comm *comm, tutti_error *err)
{
    if (atomic_load(&comm->state) != TUTTI_COMM_READY)
        return tutti_comm_require_idle(comm, err);
    tutti_comm_revoke(comm);
    return TUTTI_OK;
}

static tutti_status prepare_shrink(struct tutti_async_call *async_call,
                                   const struct request *request, tutti_error *err)
{
    async_call->run = tutti_async_shrink;
    if (prepare_child(async_call, request, err) || list_survivors(async_call, request, err) ||
        check_flags(request->flags, NCCL_SHRINK_ABORT, err))
        return TUTTI_E_ARGUMENT;
    return (request->flags ? begin_revoking : tutti_comm_require_idle)(async_call->comm, err);
}

static tutti_status prepare_revoke(struct tutti_async_call *async_call,
                                   const struct request *request, tutti_error *err)
{
    async_call->run = tutti_async_drain;
    if (check_flags(request->flags, NCCL_REVOKE_DEFAULT, err))
        return TUTTI_E_ARGUMENT;
    if (atomic_load(&async_call->comm->revoked) || atomic_load(&async_call->comm->finalized))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "the communicator has already been revoked or finalized");
    return begin_revoking(async_call->comm, err);
}

static tutti_status prepare_finalize(struct tutti_async_call *async_call,
                                     const struct request *request, tutti_error *err)
{
    (void)request;
    async_call->run = tutti_async_finalize;
    if (tutti_comm_require_idle(async_call->comm, err))
        return err->status;
    if (atomic_load(&async_call->comm->finalized))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the communicator has already been finalized");
    return TUTTI_OK;
}

static tutti_status prepare_suspend(struct tutti_async_call *async_call,
                                    const struct request *request, tutti_error *err)
{
    async_call->run = tutti_async_suspend;
    if (check_flags(request->flags, NCCL_SUSPEND_MEM, err))
        return TUTTI_E_ARGUMENT;
    return tutti_comm_require_usable(async_call->comm, err);
}

/* The engine allocates its memory again when it next needs it. */
static tutti_status comm_resume(struct tutti_comm *comm, tutti_error *err)
{
    if (tutti_comm_require_idle(comm, err))
        return err->status;
    if (!atomic_exchange(&comm->suspended, false))
        return tutti_fail(err, TUTTI_E_USAGE, 0, "the communicator is not suspended");

    atomic_store(&comm->refuses_operations,
                 atomic_load(&comm->revoked) || atomic_load(&comm->finalized));
    return TUTTI_OK;
}

TUTTI_API(ncclResult_t, ncclCommSplit,
          (ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config))
{
    return request_submit("ncclCommSplit", comm, prepare_split,
                          &(struct request){newcomm, config, .color = color, .key = key});
}

TUTTI_API(ncclResult_t, ncclCommShrink,
          (ncclComm_t comm, int *excludeRanksList, int excludeRanksCount, ncclComm_t *newcomm,
           ncclConfig_t *config, int shrinkFlags))
{
    return request_submit("ncclCommShrink", comm, prepare_shrink,
                          &(struct request){newcomm, config, excludeRanksList,
                                            .excluded_count = excludeRanksCount,
                                            .flags = shrinkFlags});
}

TUTTI_API(ncclResult_t, ncclCommRevoke, (ncclComm_t comm, int revokeFlags))
{
    return comm ? request_submit("ncclCommRevoke", comm, prepare_revoke,
                                 &(struct request){.flags = revokeFlags})
                : ncclSuccess;
}

TUTTI_API(ncclResult_t, ncclCommFinalize, (ncclComm_t comm))
{
    return comm ? request_submit("ncclCommFinalize", comm, prepare_finalize, &(struct request){0})
                : ncclSuccess;
}

/* With no flags there is nothing to suspend, as in NCCL. */
TUTTI_API(ncclResult_t, ncclCommSuspend, (ncclComm_t comm, int flags))
{
    return flags || !comm ? request_submit("ncclCommSuspend", comm, prepare_suspend,
                                           &(struct request){.flags = flags})
                          : ncclSuccess;
}

TUTTI_API(ncclResult_t, ncclCommResume, (ncclComm_t comm))
{
    tutti_error err;
    tutti_status status = tutti_handle_enter(tutti_api_comm(comm), &err);
    if (!status) {
        status = comm_resume(tutti_api_comm(comm), &err);
        tutti_handle_leave(tutti_api_comm(comm));
    }
    return tutti_api_grouped_result("ncclCommResume", status, &err);
}
