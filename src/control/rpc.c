#include "control/rpc.h"

#include "base/assert.h"
#include "runtime/control_lock.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_QUESTION = 256
};

/* The first message of a session. */
struct question {
    int32_t handler, from;
    alignas(8) char bytes[LONGEST_QUESTION];
};

/* ---- Answering ---- */

static void rpc_on_request(struct tutti_listener *listener, struct tutti_session_request *session)
{
    const struct tutti_rpc *rpc = (struct tutti_rpc *)listener;
    const struct question *question = session->message.bytes;
    const size_t header = offsetof(struct question, bytes);

    if (session->message.size < header || question->from < 0 ||
        question->from >= rpc->rank_map->size)
        return;

    struct tutti_rpc_handler *handler = rpc->handlers;
    while (handler && handler->number != question->handler)
        handler = handler->next;

    const struct tutti_rpc_request request = {.from = question->from,
                                              .question = question->bytes,
                                              .size = session->message.size - header,
                                              .session = session};
    if (handler)
        handler->on_request(handler, &request);
    if (!session->was_accepted)
        tutti_session_answer(session, NULL, 0);
}

tutti_status tutti_rpc_open(struct tutti_rpc *rpc, const struct tutti_rank_map *rank_map,
                            int silence, struct tutti_process_address *process, tutti_error *err)
{
    rpc->rank_map = rank_map;
    rpc->silence = silence;
    rpc->peer_addresses = tutti_sys_alloc(rank_map->size * sizeof(*rpc->peer_addresses), err);
    if (!rpc->peer_addresses)
        return TUTTI_E_SYSTEM;

    rpc->listener = (struct tutti_listener){.target = rank_map->rank, .on_request = rpc_on_request};
    tutti_control_lock();
    tutti_status status = tutti_listener_open(&rpc->listener, process, err);
    tutti_control_unlock();
    return status;
}

tutti_status tutti_rpc_listen(struct tutti_rpc *rpc, uint64_t key, struct tutti_endpoint *endpoint,
                              tutti_error *err)
{
    const bool needs_tcp = rpc->rank_map->hosts > 1;
    tutti_status status = TUTTI_OK;

    if (needs_tcp && tutti_interface_choose(&rpc->interface, err))
        return err->status;

    tutti_control_lock();
    rpc->listener.key = key;
    if (needs_tcp)
        status =
            tutti_listener_open_tcp(&rpc->listener, &rpc->interface, rpc->silence, endpoint, err);
    tutti_control_unlock();
    return status;
}

void tutti_rpc_close(struct tutti_rpc *rpc)
{
    tutti_control_lock();
    tutti_listener_close(&rpc->listener);
    tutti_control_unlock();

    free(rpc->peer_addresses);
    rpc->peer_addresses = NULL;
}

void tutti_rpc_register(struct tutti_rpc *rpc, struct tutti_rpc_handler *handler)
{
    tutti_control_lock();
    if (handler->number == TUTTI_RPC_ENGINES)
        handler->number += rpc->engine_handlers++;
    handler->next = rpc->handlers;
    rpc->handlers = handler;
    tutti_control_unlock();
}

void tutti_rpc_unregister(struct tutti_rpc *rpc, struct tutti_rpc_handler *handler)
{
    struct tutti_rpc_handler **place = &rpc->handlers;

    tutti_control_lock();
    while (*place && *place != handler)
        place = &(*place)->next;
    if (*place)
        *place = handler->next;
    tutti_control_unlock();
}

/* ---- Asking ---- */

tutti_status tutti_rpc_explain(const struct tutti_rpc *rpc, int rank, const char *cause,
                               tutti_error *err)
{
    const struct tutti_rank_name own = tutti_rank_name(rpc->rank_map->rank);

    if (tutti_rank_map_is_local(rpc->rank_map, rank))
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "%s can't reach %s on its own host: %s", own.text,
                          tutti_rank_name(rank).text, cause);
    return tutti_fail(err, TUTTI_E_REMOTE, 0, "%s at %s (interface %s) can't reach %s at %s: %s",
                      own.text, tutti_endpoint_print(&rpc->interface.address).text,
                      rpc->interface.name, tutti_rank_name(rank).text,
                      tutti_endpoint_print(&rpc->peer_addresses[rank].endpoint).text, cause);
}

tutti_status tutti_rpc_explain_silence(const struct tutti_rpc *rpc,
                                       const struct tutti_endpoint *remote, tutti_error *err)
{
    const struct tutti_rank_map *rank_map = rpc->rank_map;
    bool is_there[TUTTI_MAX_WORLD];

    for (int rank = 0; rank < rank_map->size; rank++)
        is_there[rank] = !tutti_rank_map_is_local(rank_map, rank) &&
                         tutti_endpoints_share_address(&rpc->peer_addresses[rank].endpoint, remote);

    tutti_error_set(err, TUTTI_E_REMOTE, 0, "%s at %s (interface %s) can't reach ",
                    tutti_rank_name(rank_map->rank).text,
                    tutti_endpoint_print(&rpc->interface.address).text, rpc->interface.name);
    if (memchr(is_there, true, rank_map->size))
        tutti_error_append_ranks(err, is_there, rank_map->size);
    else
        tutti_error_append(err, "a peer");
    tutti_error_append(err,
                       " at %s: its data has gone unacknowledged for over %d s. The likely cause "
                       "is an MTU that the path can't carry (%s has %d), or a firewall",
                       tutti_endpoint_print(remote).text, rpc->silence, rpc->interface.name,
                       tutti_interface_mtu(&rpc->interface));
    return TUTTI_E_REMOTE;
}

tutti_status tutti_rpc_explain_errno(const struct tutti_rpc *rpc, int rank, int errnum,
                                     tutti_error *err)
{
    char words[128];

    tutti_rpc_explain(rpc, rank, strerror_r(errnum, words, sizeof(words)), err);
    tutti_socket_explain_timeout(errnum, err);
    if (tutti_errnum_is_lack(errnum))
        err->status = TUTTI_E_SYSTEM;
    return err->status;
}

tutti_status tutti_rpc_session_open(const struct tutti_rpc *rpc, struct tutti_session *session,
                                    int rank, int handler, const void *question, size_t size,
                                    tutti_error *err)
{
    const struct tutti_peer_address *peer = &rpc->peer_addresses[rank];
    struct tutti_destination destination = {
        .process = peer->process, .key = rpc->listener.key, .target = rank};
    struct question message = {.handler = handler, .from = rpc->rank_map->rank};

    if (!tutti_rank_map_is_local(rpc->rank_map, rank)) {
        destination.endpoint = peer->endpoint;
        destination.interface_index = rpc->interface.index;
        destination.silence = rpc->silence;
    }

    TUTTI_ASSERT(size <= sizeof(message.bytes));
    if (size)
        memcpy(message.bytes, question, size);
    return tutti_session_open(session, &destination, &message,
                              offsetof(struct question, bytes) + size, err);
}

static void call_end(struct tutti_rpc_call *call, tutti_rpc_call_state state)
{
    void (*on_end)(struct tutti_rpc_call *) = call->on_end;

    /* Pairs with the load in tutti_rpc_call_poll(). */
    atomic_store(&call->state, state);
    if (on_end)
        on_end(call);
}

static void call_on_close(struct tutti_session *session, int errnum)
{
    struct tutti_rpc_call *call = (struct tutti_rpc_call *)session;

    if (errnum && !tutti_socket_is_hang_up(errnum)) {
        tutti_rpc_explain_errno(call->rpc, call->rank, errnum, &call->failure);
        call_end(call, TUTTI_RPC_CALL_FAILED);
        return;
    }

    tutti_error_set(&call->failure, TUTTI_E_REMOTE, 0,
                    "%s has ended, or has destroyed its communicator",
                    tutti_rank_name(call->rank).text);
    call_end(call, TUTTI_RPC_CALL_GONE);
}

static void call_on_message(struct tutti_session *session, struct tutti_message *message)
{
    struct tutti_rpc_call *call = (struct tutti_rpc_call *)session;

    tutti_session_close(session);
    call->answer = tutti_sys_alloc(message->size + 1, &call->failure);
    if (!call->answer) {
        call_end(call, TUTTI_RPC_CALL_FAILED);
        return;
    }

    memcpy(call->answer, message->bytes, message->size);
    call->answer_size = message->size;
    call_end(call, TUTTI_RPC_CALL_ANSWERED);
}

struct tutti_rpc_call *tutti_rpc_call_start(const struct tutti_rpc *rpc, int rank, int handler,
                                            const void *question, size_t size, tutti_error *err)
{
    struct tutti_rpc_call *call = tutti_sys_alloc(sizeof(*call), err);
    if (!call)
        return NULL;

    call->session =
        (struct tutti_session){.on_message = call_on_message, .on_close = call_on_close};
    call->rpc = rpc;
    call->rank = rank;

    tutti_control_lock();
    if (tutti_rpc_session_open(rpc, &call->session, rank, handler, question, size, err)) {
        free(call);
        call = NULL;
    }
    tutti_control_unlock();
    return call;
}

void tutti_rpc_call_free(struct tutti_rpc_call **call)
{
    if (!*call)
        return;

    tutti_control_lock();
    tutti_session_close(&(*call)->session);
    tutti_control_unlock();

    free((*call)->answer);
    free(*call);
    *call = NULL;
}
