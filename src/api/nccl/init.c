/* Making and ending communicators. */
#include "api/nccl/api.h"

#include "base/config.h"
#include "base/log.h"
#include "comm/handle.h"
#include "cuda/program_device.h"

_Static_assert(sizeof(struct tutti_id) <= sizeof(ncclUniqueId), "the id fits");

TUTTI_API(ncclResult_t, ncclGetUniqueId, (ncclUniqueId * uniqueId))
{
    struct tutti_id id;
    tutti_error err;
    tutti_api_announce();

    /* With NVIDIA's library it lets every rank make its own id, and here those would never meet. */
    if (tutti_config_get("NCCL_COMM_ID"))
        tutti_log_problem(NULL, "NCCL_COMM_ID has no effect: one rank must make the unique id, and "
                                "give it to all others");

    tutti_status status = tutti_api_require(uniqueId, "uniqueId", &err);
    if (!status)
        status = tutti_id_create(&id, TUTTI_ID_FOR_ANY_HOST, &err);
    if (!status) {
        memset(uniqueId, 0, sizeof(*uniqueId));
        memcpy(uniqueId, &id, sizeof(id));
    }

    return tutti_api_result("ncclGetUniqueId", status, &err);
}

static tutti_status check_size(int size, int most, tutti_error *err)
{
    if (size >= 1 && size <= most)
        return TUTTI_OK;
    return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the number of ranks is %d, and must be 1 to %d",
                      size, most);
}

tutti_status tutti_api_init_rank(ncclComm_t *comm, const struct tutti_init_request *request,
                                 tutti_error *err)
{
    struct tutti_comm **handle = (struct tutti_comm **)comm;
    const int rank = request->rank, size = request->size;
    tutti_api_announce();
    if (check_size(size, TUTTI_MAX_WORLD, err))
        return TUTTI_E_ARGUMENT;
    if (rank < 0 || rank >= size)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "rank %d is not in 0 to %d", rank, size - 1);

    tutti_status status = tutti_comm_create(&request->id, rank, size, request->device,
                                            &request->options, handle, err);
    if (status == TUTTI_E_SYSTEM) /* as its init thread would have */
        tutti_id_withdraw(&request->id, err);
    return status ? status : tutti_group_submit_init(handle, err);
}

static ncclResult_t init_by_id(const char *function, ncclComm_t *comm, int size,
                               const ncclUniqueId *id, int rank, const ncclConfig_t *config)
{
    struct tutti_init_request request = {.rank = rank,
                                         .size = size,
                                         .device = -1,
                                         .options = {.blocking = true, .init_call = function}};
    tutti_error err;

    if (comm)
        *comm = NULL;
    if (tutti_api_require(comm, "comm", &err) || tutti_api_require(id, "commIds", &err) ||
        tutti_api_read_config(config, &request.options, &err))
        return tutti_api_grouped_result(function, TUTTI_E_ARGUMENT, &err);

    memcpy(&request.id, id, sizeof(request.id));
    return tutti_api_grouped_result(function, tutti_api_init_rank(comm, &request, &err), &err);
}

TUTTI_API(ncclResult_t, ncclCommInitRank,
          (ncclComm_t * comm, int nranks, ncclUniqueId commId, int rank))
{
    return init_by_id("ncclCommInitRank", comm, nranks, &commId, rank, NULL);
}

TUTTI_API(ncclResult_t, ncclCommInitRankConfig,
          (ncclComm_t * comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t *config))
{
    return init_by_id("ncclCommInitRankConfig", comm, nranks, &commId, rank, config);
}

TUTTI_API(ncclResult_t, ncclCommInitRankScalable,
          (ncclComm_t * newcomm, int nranks, int myrank, int nId, ncclUniqueId *commIds,
           ncclConfig_t *config))
{
    const char *function = "ncclCommInitRankScalable";
    tutti_error err;
    if (nId < 1 || nId > nranks)
        return tutti_api_grouped_result(
            function,
            tutti_fail(&err, TUTTI_E_ARGUMENT, 0, "nId is %d, and must be 1 to the number of ranks",
                       nId),
            &err);

    /* The first id serves all. Each spare one ends if its maker is among the ranks. */
    for (int i = 1; commIds && i < nId; i++) {
        struct tutti_id spare;
        memcpy(&spare, &commIds[i], sizeof(spare));
        tutti_error_set(&err, TUTTI_E_USAGE, 0, "the ranks passed their ids in different orders");
        if (memcmp(&commIds[i], commIds, sizeof(*commIds)) != 0)
            tutti_id_withdraw(&spare, &err);
    }

    return init_by_id(function, newcomm, nranks, commIds, myrank, config);
}

/* `gpus` is 0 if the process has not started CUDA, and then any list may turn out right. */
static tutti_status check_devices(const int *devices, int count, int gpus, tutti_error *err)
{
    for (int i = 0; devices && i < count; i++) {
        if (devices[i] < 0 || (gpus && devices[i] >= gpus))
            return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "devlist[%d] is %d, which is no device", i,
                              devices[i]);
    }
    return TUTTI_OK;
}

static tutti_status init_all(ncclComm_t *comms, const int *devices,
                             struct tutti_init_request *request, tutti_error *err)
{
    const int size = request->size;
    const int gpus = tutti_driver_in_use(true) ? tutti_program_device_count() : 0;
    if (tutti_api_require(comms, "comms", err) || check_size(size, TUTTI_MAX_RANKS, err) ||
        check_devices(devices, size, gpus, err) ||
        tutti_api_read_config(NULL, &request->options, err))
        return TUTTI_E_ARGUMENT;

    memset(comms, 0, size * sizeof(ncclComm_t));
    tutti_status status = tutti_id_create(&request->id, TUTTI_ID_FOR_THIS_HOST, err);
    for (int rank = 0; rank < size && !status; rank++) {
        request->rank = rank;
        request->device = gpus ? rank % gpus : -1;
        if (devices)
            request->device = devices[rank];
        status = tutti_api_init_rank(&comms[rank], request, err);
    }

    return status;
}

TUTTI_API(ncclResult_t, ncclCommInitAll, (ncclComm_t * comms, int ndev, const int *devlist))
{
    struct tutti_init_request request = {
        .size = ndev, .options = {.blocking = true, .init_call = "ncclCommInitAll"}};
    tutti_error err;

    tutti_group_start();
    tutti_status status = init_all(comms, devlist, &request, &err);
    if (status)
        tutti_group_spoil(&err);

    tutti_status ended = tutti_group_end(&err);
    status = status ? status : ended;
    if (status && status != TUTTI_IN_PROGRESS)
        tutti_id_withdraw(&request.id, &err);
    return tutti_api_result("ncclCommInitAll", status, &err);
}

static ncclResult_t close_comm(const char *function, ncclComm_t comm, tutti_close_mode close_mode)
{
    tutti_error err;

    /* A child of fork() also inherits the destructors and exit handlers that close one. */
    if (!comm || tutti_handle_is_inherited(tutti_api_comm(comm)))
        return ncclSuccess;

    tutti_status status = tutti_handle_enter(tutti_api_comm(comm), &err);
    if (!status)
        tutti_comm_close(tutti_api_comm(comm), close_mode);
    return tutti_api_result(function, status, &err);
}

TUTTI_API(ncclResult_t, ncclCommDestroy, (ncclComm_t comm))
{
    return close_comm("ncclCommDestroy", comm, TUTTI_DRAIN);
}

TUTTI_API(ncclResult_t, ncclCommAbort, (ncclComm_t comm))
{
    return close_comm("ncclCommAbort", comm, TUTTI_ABORT);
}
