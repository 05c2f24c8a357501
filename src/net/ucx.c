#include "net/ucx.h"

#include "base/clock.h"
#include "net/ucx_calls.h"
#include "net/ucx_sockets.h"
#include "runtime/exit_hook.h"
#include "runtime/timing.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const int64_t closing_time = TUTTI_SECOND;
static const char exiting[] = "the process is exiting";

struct tutti_ucx_peer {
    struct tutti_ucx *ucx;
    ucp_ep_h endpoint;
    bool is_connecting;
    bool takes_sends; /* it is no longer connecting, and no send to it is held */
    const char *failure;
    struct tutti_transfer closing;
    struct tutti_ucx_peer *next;
};

struct tutti_ucx {
    struct tutti_ucx_context *context;
    ucp_worker_h worker; /* NULL once the exit has closed it */
    void *address;       /* a copy, which outlives the worker */
    size_t address_size;
    int events;    /* an epoll descriptor: the worker's own, or the context's listing */
    uint64_t mark; /* of its entries in the listing, or 0 */
    struct tutti_ucx_peer *peers;
    struct tutti_transfer *sends, *receives; /* that are busy */
    /* The sends that UCX has not been given, oldest first. */
    struct tutti_transfer *held, **held_end;
    bool has_connected; /* a peer has stopped connecting since held_start() last ran */
    bool has_lost_a_peer;
    struct tutti_transfer unread;
    bool may_be_unacknowledged; /* something has happened since the sockets were last found idle */
    int64_t next_socket_check;
    int64_t unanswered_since; /* at every check; or 0 */
    struct tutti_ucx_owner *owner;
    struct tutti_exit_hook exit_hook;
};

static void transfer_complete(struct tutti_transfer *transfer, ucs_status_t status)
{
    *transfer->link = transfer->next;
    if (transfer->next)
        transfer->next->link = transfer->link;
    transfer->state = status == UCS_OK ? TUTTI_TRANSFER_DONE : TUTTI_TRANSFER_FAILED;
    if (status != UCS_OK)
        transfer->failure = tutti_ucx()->ucs_status_string(status);
}

static void on_sent(void *request, ucs_status_t status, void *arg)
{
    transfer_complete(arg, status);
    tutti_ucx()->ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *arg)
{
    struct tutti_transfer *transfer = arg;
    if (status == UCS_OK)
        transfer->received = info->length;
    on_sent(request, status, arg);
}

static ucp_request_param_t transfer_param(struct tutti_transfer *transfer)
{
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .cb.send = on_sent,
        .user_data = transfer,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
}

/* The callback may run before the call that it belongs to returns, so the transfer is listed first.
 */
static ucp_request_param_t ucx_begin(struct tutti_transfer **list, struct tutti_transfer *transfer)
{
    *transfer = (struct tutti_transfer){.state = TUTTI_TRANSFER_BUSY, .next = *list, .link = list};
    if (*list)
        (*list)->link = &transfer->next;
    *list = transfer;
    return transfer_param(transfer);
}

static void ucx_follow(struct tutti_transfer *transfer, ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request))
        transfer->request = request;
    else
        transfer_complete(transfer, UCS_PTR_STATUS(request));
}

/* UCX would queue a send until its connection is up, and make it in the middle of the handshake. If
 * the peer has gone by then, its TCP transport fails an assertion on the rest of the handshake. So
 * such sends are held here, and so is a flush that comes after them. */
static void send_start_or_hold(struct tutti_ucx *ucx, struct tutti_transfer *transfer)
{
    const struct tutti_send *send = &transfer->send;
    const ucp_request_param_t param = transfer_param(transfer);

    if (send->peer ? !send->peer->takes_sends : ucx->held != NULL) {
        transfer->next_held = NULL;
        *ucx->held_end = transfer;
        ucx->held_end = &transfer->next_held;
    } else if (send->peer) {
        ucx_follow(transfer, tutti_ucx()->ucp_tag_send_nbx(send->peer->endpoint, send->buffer,
                                                           send->bytes, send->tag, &param));
    } else {
        ucx_follow(transfer, tutti_ucx()->ucp_worker_flush_nbx(ucx->worker, &param));
    }
}

static struct tutti_transfer *held_take(struct tutti_ucx *ucx)
{
    struct tutti_transfer *held = ucx->held;

    ucx->held = NULL;
    ucx->held_end = &ucx->held;
    return held;
}

/* Called outside UCX's callbacks. A connection that has failed takes sends too, and fails them. */
static void held_start(struct tutti_ucx *ucx)
{
    for (struct tutti_ucx_peer *peer = ucx->peers; peer; peer = peer->next)
        peer->takes_sends = !peer->is_connecting;

    for (struct tutti_transfer *transfer = held_take(ucx), *next; transfer; transfer = next) {
        next = transfer->next_held;
        send_start_or_hold(ucx, transfer);
    }
}

static void held_cancel(struct tutti_ucx *ucx)
{
    for (struct tutti_transfer *transfer = held_take(ucx); transfer; transfer = transfer->next_held)
        transfer_complete(transfer, UCS_ERR_CANCELED);
}

void tutti_ucx_send(struct tutti_ucx *ucx, struct tutti_ucx_peer *peer, uint64_t tag,
                    const void *buffer, size_t bytes, struct tutti_transfer *transfer)
{
    ucx_begin(&ucx->sends, transfer);
    ucx->may_be_unacknowledged = true;
    transfer->send = (struct tutti_send){peer, tag, buffer, bytes};
    if (ucx->worker)
        send_start_or_hold(ucx, transfer);
}

void tutti_ucx_receive(struct tutti_ucx *ucx, uint64_t tag, uint64_t mask, void *buffer,
                       size_t bytes, struct tutti_transfer *transfer)
{
    ucp_request_param_t param = ucx_begin(&ucx->receives, transfer);
    /* Older releases don't always say what they received unless they go through the callback. */
    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    param.cb.recv = on_received;
    if (ucx->worker)
        ucx_follow(transfer,
                   tutti_ucx()->ucp_tag_recv_nbx(ucx->worker, buffer, bytes, tag, mask, &param));
}

static void fail_all(struct tutti_ucx *ucx, const char *failure)
{
    while (ucx->sends || ucx->receives) {
        struct tutti_transfer *transfer = ucx->sends ? ucx->sends : ucx->receives;
        transfer_complete(transfer, UCS_ERR_CANCELED);
        transfer->failure = failure;
    }
}

bool tutti_ucx_progress(struct tutti_ucx *ucx)
{
    if (!ucx->worker) {
        fail_all(ucx, exiting);
        return false;
    }

    const bool has_progressed = tutti_ucx()->ucp_worker_progress(ucx->worker);
    ucx->may_be_unacknowledged |= has_progressed;
    if (!ucx->has_connected)
        return has_progressed;

    ucx->has_connected = false;
    held_start(ucx);
    return true;
}

bool tutti_ucx_has_exited(const struct tutti_ucx *ucx)
{
    return !ucx->worker;
}

int tutti_ucx_arm(struct tutti_ucx *ucx)
{
    if (!ucx->worker || ucx->has_connected)
        return -1;
    return tutti_ucx()->ucp_worker_arm(ucx->worker) == UCS_OK ? ucx->events : -1;
}

void tutti_ucx_flush(struct tutti_ucx *ucx, struct tutti_transfer *transfer)
{
    ucx_begin(&ucx->sends, transfer);
    if (ucx->worker)
        send_start_or_hold(ucx, transfer);
}

static void on_connected(void *request, ucs_status_t status, void *arg)
{
    struct tutti_ucx_peer *peer = arg;

    peer->ucx->has_connected = true;
    peer->is_connecting = false;
    (void)status;
    tutti_ucx()->ucp_request_free(request);
}

/* A flush of a new endpoint sends nothing, and ends when the connection is up or has failed. */
static void peer_await_connection(struct tutti_ucx_peer *peer)
{
    const ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = on_connected,
        .user_data = peer,
    };

    peer->is_connecting = true;
    if (!UCS_PTR_IS_PTR(tutti_ucx()->ucp_ep_flush_nbx(peer->endpoint, &param))) {
        peer->is_connecting = false;
        peer->takes_sends = true;
    }
}

static void on_lost(void *arg, ucp_ep_h endpoint, ucs_status_t status)
{
    struct tutti_ucx_peer *peer = arg;

    (void)endpoint;
    peer->failure = tutti_ucx()->ucs_status_string(status);
    peer->ucx->has_lost_a_peer = true;
}

bool tutti_ucx_has_lost_a_peer(const struct tutti_ucx *ucx)
{
    return ucx->has_lost_a_peer;
}

const char *tutti_ucx_peer_failure(const struct tutti_ucx_peer *peer)
{
    return peer->failure;
}

bool tutti_ucx_find_silent(struct tutti_ucx *ucx, int silence, struct tutti_endpoint *remote)
{
    if (!silence || !ucx->worker || !ucx->may_be_unacknowledged ||
        tutti_now() < ucx->next_socket_check)
        return false;

    const int64_t now = tutti_now();
    const int64_t waited = ucx->unanswered_since ? now - ucx->unanswered_since : 0;
    const tutti_sockets_state state =
        tutti_ucx_check_sockets(ucx->events, ucx->mark, waited, remote);

    ucx->may_be_unacknowledged = state != TUTTI_SOCKETS_IDLE;
    ucx->next_socket_check = now + TUTTI_SECOND;
    ucx->unanswered_since = state == TUTTI_SOCKETS_UNANSWERED ? now - waited : 0;

    /* Half as long again, so that the heartbeat is the first to report a host that is cut off. */
    return ucx->unanswered_since && waited >= silence * TUTTI_SECOND * 3 / 2;
}

tutti_status tutti_ucx_connect(struct tutti_ucx *ucx, const void *address,
                               struct tutti_ucx_peer **out, tutti_error *err)
{
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler.cb = on_lost,
    };
    if (!ucx->worker)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "%s", exiting);

    struct tutti_ucx_peer *peer = calloc(1, sizeof(*peer));
    if (!peer)
        return tutti_fail(err, TUTTI_E_SYSTEM, ENOMEM, "allocate a connection");

    peer->ucx = ucx;
    params.err_handler.arg = peer;
    ucs_status_t status = tutti_ucx()->ucp_ep_create(ucx->worker, &params, &peer->endpoint);
    if (status != UCS_OK) {
        free(peer);
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "%s", tutti_ucx()->ucs_status_string(status));
    }

    peer->next = ucx->peers;
    *out = ucx->peers = peer;
    peer_await_connection(peer);
    return TUTTI_OK;
}

/* UCX 1.13 has no query for it. A line reads "# lane[0]: 1:tcp/eth0.0 md[1] -> ...". */
void tutti_ucx_describe(struct tutti_ucx_peer *peer, char *text, size_t size)
{
    char report[8192] = "", lane[64];
    FILE *stream = fmemopen(report, sizeof(report) - 1, "w");
    *text = '\0';
    if (!stream)
        return;

    tutti_ucx()->ucp_ep_print_info(peer->endpoint, stream);
    fclose(stream);

    for (const char *line = report; (line = strstr(line, "lane[")); line++) {
        if (sscanf(line, "lane[%*d]: %*d:%63s", lane) != 1)
            continue;
        char *path = strrchr(lane, '.');
        size_t used = strlen(text);
        if (path)
            *path = '\0';
        if (!strstr(text, lane))
            snprintf(text + used, size - used, "%s%s", used ? ", " : "", lane);
    }
}

const void *tutti_ucx_address(const struct tutti_ucx *ucx, size_t *size)
{
    *size = ucx->address_size;
    return ucx->address;
}

/* A receive that has met its message can't be cancelled. It ends with its connection, or else
 * with the worker. */
static void drop_transfers(struct tutti_ucx *ucx)
{
    held_cancel(ucx);

    /* A send that is under way may yet fill a socket that has room. */
    tutti_ucx_shut_sockets(ucx->events, ucx->mark, ucx->sends ? TUTTI_SHUT_ALL : TUTTI_SHUT_FULL);

    for (struct tutti_transfer *transfer = ucx->receives, *next; transfer; transfer = next) {
        next = transfer->next;
        tutti_ucx()->ucp_request_cancel(ucx->worker, transfer->request);
    }

    for (struct tutti_ucx_peer *peer = ucx->peers; peer; peer = peer->next) {
        ucp_request_param_t param = ucx_begin(&ucx->sends, &peer->closing);
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        param.flags = UCP_EP_CLOSE_FLAG_FORCE;
        ucx_follow(&peer->closing, tutti_ucx()->ucp_ep_close_nbx(peer->endpoint, &param));
    }

    for (int64_t limit = tutti_now() + closing_time; ucx->sends && tutti_now() < limit;)
        tutti_ucx_progress(ucx);
}

/* UCX would warn of each. */
static void drop_unread_messages(struct tutti_ucx *ucx)
{
    ucp_tag_recv_info_t info;
    while (ucx->unread.state != TUTTI_TRANSFER_BUSY &&
           tutti_ucx()->ucp_tag_probe_nb(ucx->worker, 0, 0, false, &info))
        tutti_ucx_receive(ucx, 0, 0, &info, 0, &ucx->unread);
}

/* Gives back all that is UCX's. */
static void ucx_stop(struct tutti_ucx *ucx)
{
    if (ucx->owner)
        atomic_store(&ucx->owner->is_closed, true);
    if (ucx->worker) {
        drop_transfers(ucx);
        drop_unread_messages(ucx);
        tutti_ucx()->ucp_worker_destroy(ucx->worker);
    }

    if (ucx->context)
        tutti_ucx_context_release(ucx->context);
    ucx->worker = NULL;
    ucx->context = NULL;
}

/* UCX's destructors free tables that an open worker uses, from our threads and from UCX's own. */
static void stop_at_exit(void *arg, int exit_status)
{
    static int64_t limit; /* for all workers together */
    struct tutti_ucx *ucx = arg;
    struct tutti_transfer flush;

    if (!limit)
        limit = tutti_now() + (exit_status ? TUTTI_DELAY(FLUSH_BRIEFLY) : TUTTI_DELAY(FLUSH));
    tutti_ucx_flush(ucx, &flush);

    while (flush.state == TUTTI_TRANSFER_BUSY && !atomic_load(ucx->owner->has_failed) &&
           tutti_now() < limit) {
        if (!tutti_ucx_progress(ucx))
            usleep(100);
    }

    ucx_stop(ucx);
    fail_all(ucx, exiting);
}

void tutti_ucx_close(struct tutti_ucx *ucx)
{
    ucx_stop(ucx);
    fail_all(ucx, tutti_ucx()->ucs_status_string(UCS_ERR_CANCELED));

    for (struct tutti_ucx_peer *peer = ucx->peers, *next; peer; peer = next) {
        next = peer->next;
        free(peer);
    }

    tutti_exit_hook_remove(&ucx->exit_hook);
    free(ucx->address);
    free(ucx);
}

static ucs_status_t copy_address(struct tutti_ucx *ucx)
{
    ucp_address_t *address;
    ucs_status_t status =
        tutti_ucx()->ucp_worker_get_address(ucx->worker, &address, &ucx->address_size);
    if (status != UCS_OK)
        return status;

    if ((ucx->address = malloc(ucx->address_size)))
        memcpy(ucx->address, address, ucx->address_size);
    tutti_ucx()->ucp_worker_release_address(ucx->worker, address);
    return ucx->address ? UCS_OK : UCS_ERR_NO_MEMORY;
}

static ucs_status_t ucx_start_worker(struct tutti_ucx *ucx, bool sleeps)
{
    static _Atomic uint64_t marks; /* only a counter */
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};

    if (!sleeps) {
        ucx->events = ucx->context->listing;
        ucx->mark = atomic_fetch_add(&marks, 1) + 1;
        params.field_mask |= UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA;
        params.event_fd = ucx->events;
        params.user_data = (void *)(uintptr_t)ucx->mark;
    }

    ucs_status_t status =
        tutti_ucx()->ucp_worker_create(ucx->context->handle, &params, &ucx->worker);
    if (status == UCS_OK)
        status = copy_address(ucx);
    if (status == UCS_OK && sleeps)
        status = tutti_ucx()->ucp_worker_get_efd(ucx->worker, &ucx->events);
    return status;
}

tutti_status tutti_ucx_open(const struct tutti_interface *interface, struct tutti_ucx_owner *owner,
                            bool sleeps, struct tutti_ucx **out, tutti_error *err)
{
    struct tutti_ucx *ucx = calloc(1, sizeof(*ucx));
    if (!ucx)
        return tutti_fail(err, TUTTI_E_SYSTEM, ENOMEM, "allocate a UCX worker");

    ucx->events = -1;
    ucx->held_end = &ucx->held;
    ucx->owner = owner;
    ucx->exit_hook =
        (struct tutti_exit_hook){stop_at_exit, ucx, .lock = owner ? owner->lock : NULL};
    if (owner && !tutti_exit_hook_add(&ucx->exit_hook)) {
        free(ucx);
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "start UCX: %s", exiting);
    }

    ucx->context = tutti_ucx_context_retain(interface, owner && owner->uses_cuda, err);
    if (!ucx->context) {
        tutti_exit_hook_remove(&ucx->exit_hook);
        free(ucx);
        return TUTTI_E_SYSTEM;
    }

    ucs_status_t status = ucx_start_worker(ucx, sleeps);
    if (status != UCS_OK) {
        tutti_ucx_close(ucx);
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "start a UCX worker on interface %s: %s",
                          interface->name, tutti_ucx()->ucs_status_string(status));
    }

    *out = ucx;
    return TUTTI_OK;
}
