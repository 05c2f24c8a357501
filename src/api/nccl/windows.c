/* Registration, windows and the one-sided calls. */
#include "api/nccl/api.h"

#include "comm/handle.h"
#include "window/calls.h"
#include "window/register.h"
#include "window/windows.h"

/* Every buffer is shared as soon as it is used, so a registration is only counted. */
static ncclResult_t count_registration(const char *function, ncclComm_t comm, int change)
{
    struct tutti_comm *self = tutti_api_comm(comm);
    tutti_error err;
    if (tutti_handle_enter(self, &err))
        return tutti_api_failure(function, &err);

    tutti_status status = TUTTI_OK;
    if (atomic_fetch_add(&self->registrations, change) + change < 0) {
        atomic_fetch_sub(&self->registrations, change);
        status = tutti_fail(&err, TUTTI_E_USAGE, 0, "the handle is not registered");
    }

    tutti_handle_leave(self);
    return tutti_api_result(function, status, &err);
}

TUTTI_API(ncclResult_t, ncclCommRegister, (ncclComm_t comm, void *buff, size_t size, void **handle))
{
    tutti_error err;
    if (tutti_api_require(handle, "handle", &err) ||
        (size && tutti_api_require(buff, "buff", &err)))
        return tutti_api_failure("ncclCommRegister", &err);
    ncclResult_t result = count_registration("ncclCommRegister", comm, buff != NULL);
    *handle = result ? NULL : buff;
    return result;
}

TUTTI_API(ncclResult_t, ncclCommDeregister, (ncclComm_t comm, void *handle))
{
    return count_registration("ncclCommDeregister", comm, handle ? -1 : 0);
}

static tutti_status window_register(struct tutti_async_call *async_call, tutti_error *err)
{
    if (tutti_api_require(async_call->window, "win", err) ||
        tutti_api_require(async_call->buffer, "buff", err))
        return TUTTI_E_ARGUMENT;
    if (!async_call->size)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "size is 0");

    const tutti_status status = tutti_comm_require_usable(async_call->comm, err);
    return status ? status : tutti_group_submit_async(async_call, err);
}

TUTTI_API(ncclResult_t, ncclCommWindowRegister,
          (ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win, int winFlags))
{
    struct tutti_async_call async_call = {.run = tutti_async_register,
                                          .comm = tutti_api_comm(comm),
                                          .name = "ncclCommWindowRegister",
                                          .allows_operations = true,
                                          .buffer = buff,
                                          .size = size,
                                          .window = (struct tutti_window **)win};
    tutti_error err;

    (void)winFlags;
    if (win)
        *win = NULL;

    tutti_status status = tutti_handle_enter(async_call.comm, &err);
    if (!status) {
        status = window_register(&async_call, &err);
        tutti_handle_leave(async_call.comm);
    }
    return tutti_api_grouped_result(async_call.name, status, &err);
}

TUTTI_API(ncclResult_t, ncclCommWindowDeregister, (ncclComm_t comm, ncclWindow_t win))
{
    struct tutti_comm *self = tutti_api_comm(comm);
    tutti_error err;

    tutti_status status = tutti_handle_enter(self, &err);
    if (!status) {
        status = win ? tutti_window_deregister(self, (struct tutti_window *)win, &err) : TUTTI_OK;
        tutti_handle_leave(self);
    }
    return tutti_api_result("ncclCommWindowDeregister", status, &err);
}

/* A NULL window gives NULL, as on a communicator of NCCL's that has no windows. */
TUTTI_API(ncclResult_t, ncclWinGetUserPtr, (ncclComm_t comm, ncclWindow_t win, void **outUserPtr))
{
    struct tutti_comm *self = tutti_api_comm(comm);
    const struct tutti_window *window = (struct tutti_window *)win;
    tutti_error err;
    if (tutti_api_require(outUserPtr, "outUserPtr", &err) || tutti_handle_enter(self, &err))
        return tutti_api_failure("ncclWinGetUserPtr", &err);

    const tutti_status status = window ? tutti_window_check(self, window, &err) : TUTTI_OK;
    *outUserPtr = window && !status ? window->parts[self->node.rank_map.rank].at : NULL;
    tutti_handle_leave(self);
    return tutti_api_result("ncclWinGetUserPtr", status, &err);
}

static tutti_status check_index(const char *name, int index, int count, const char *field,
                                tutti_error *err)
{
    if (index >= 0 && index < count)
        return TUTTI_OK;
    return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "%s is %d, and the config's %s allows 0 to %d",
                      name, index, field, count - 1);
}

/* Fills in the call's slot, and adds the call to the open group. */
static tutti_status call_record(struct tutti_window_call *call, int sigIdx, int ctx, unsigned flags,
                                tutti_error *err)
{
    const struct tutti_comm_options *options = &call->comm->options;
    const struct tutti_node *node = &call->comm->node;
    const int ranks = node->rank_map.size;

    if (tutti_comm_require_usable(call->comm, err) ||
        check_index("sigIdx", sigIdx, node->signals_per_context, "numRmaSig", err) ||
        check_index("ctx", ctx, options->contexts ? options->contexts : 1, "numRmaCtx", err))
        return err->status;

    /* The ranks' configs may differ, and all must give a signal the same slot. */
    const uint64_t slot = ctx * node->agreed_config.signals_per_context + sigIdx;
    if (slot >= TUTTI_SIGNAL_SLOTS)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "Tutti has %d signals in all, and ctx * numRmaSig + sigIdx is %llu",
                          TUTTI_SIGNAL_SLOTS, (unsigned long long)slot);
    if (call->peer < 0 || call->peer >= ranks)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "peer %d is not in 0 to %d", call->peer,
                          ranks - 1);
    if (flags)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "there are no flags %u", flags);

    call->slot = (int)slot;
    return tutti_window_call_record(call, err);
}

static tutti_status call_enter_and_record(struct tutti_window_call *call, int sigIdx, int ctx,
                                          unsigned flags, tutti_error *err)
{
    tutti_status status = tutti_handle_enter(call->comm, err);
    if (!status) {
        status = call_record(call, sigIdx, ctx, flags, err);
        tutti_handle_leave(call->comm);
    }
    return status;
}

/* Each call is a group of its own. This ends that, once recording the call has given `status`. */
static ncclResult_t call_end(const char *function, tutti_status status, tutti_error *err)
{
    if (status)
        tutti_group_spoil(err);

    tutti_error ending;
    const tutti_status ended = tutti_group_end(&ending);
    return status ? tutti_api_failure(function, err) : tutti_api_result(function, ended, &ending);
}

static tutti_status put_check(const void *source, size_t count, ncclDataType_t type,
                              ncclWindow_t window, tutti_error *err)
{
    if (tutti_api_check_type(type, err) || (count && tutti_api_require(source, "localbuff", err)))
        return TUTTI_E_ARGUMENT;
    if (count > SIZE_MAX / tutti_types[type].size)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "count %zu is too large", count);
    if (!window)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "peerWin is NULL. ncclCommWindowRegister gives that if puts can't reach "
                          "some rank's buffer: allocate it with ncclMemAlloc");
    return TUTTI_OK;
}

TUTTI_API(ncclResult_t, ncclPutSignal,
          (const void *localbuff, size_t count, ncclDataType_t datatype, int peer,
           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx, unsigned flags,
           ncclComm_t comm, cudaStream_t stream))
{
    struct tutti_window_call call = {.comm = tutti_api_comm(comm),
                                     .stream = stream,
                                     .verb = WINDOW_PUT,
                                     .peer = peer,
                                     .window = (struct tutti_window *)peerWin,
                                     .offset = peerWinOffset,
                                     .source = localbuff};
    tutti_error err;

    tutti_group_start();
    tutti_status status = put_check(localbuff, count, datatype, peerWin, &err);
    if (!status) {
        call.count = count * tutti_types[datatype].size;
        status = call_enter_and_record(&call, sigIdx, ctx, flags, &err);
    }
    return call_end("ncclPutSignal", status, &err);
}

TUTTI_API(ncclResult_t, ncclSignal,
          (int peer, int sigIdx, int ctx, unsigned flags, ncclComm_t comm, cudaStream_t stream))
{
    struct tutti_window_call call = {
        .comm = tutti_api_comm(comm), .stream = stream, .verb = WINDOW_SIGNAL, .peer = peer};
    tutti_error err;

    tutti_group_start();
    return call_end("ncclSignal", call_enter_and_record(&call, sigIdx, ctx, flags, &err), &err);
}

TUTTI_API(ncclResult_t, ncclWaitSignal,
          (int nDesc, ncclWaitSignalDesc_t *signalDescs, ncclComm_t comm, cudaStream_t stream))
{
    tutti_error err;

    tutti_group_start();
    tutti_status status = nDesc < 1 ? tutti_fail(&err, TUTTI_E_ARGUMENT, 0, "nDesc is %d", nDesc)
                                    : tutti_api_require(signalDescs, "signalDescs", &err);

    for (int i = 0; i < nDesc && !status; i++) {
        const ncclWaitSignalDesc_t *desc = &signalDescs[i];
        struct tutti_window_call call = {.comm = tutti_api_comm(comm),
                                         .stream = stream,
                                         .verb = WINDOW_WAIT,
                                         .peer = desc->peer,
                                         .count = desc->opCnt};
        status = desc->opCnt < 1 ? tutti_fail(&err, TUTTI_E_ARGUMENT, 0,
                                              "signalDescs[%d].opCnt is %d", i, desc->opCnt)
                                 : call_enter_and_record(&call, desc->sigIdx, desc->ctx, 0, &err);
    }
    return call_end("ncclWaitSignal", status, &err);
}
