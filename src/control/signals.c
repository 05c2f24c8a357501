#include "control/signals.h"

#include "control/backoff.h"
#include "runtime/control_lock.h"

#include <stdlib.h>
#include <string.h>

/* A session that stays open, since a call for each signal would make a connection for each. The
 * sender's messages are slots, and the receiver sends each back once it has counted it. */
struct signal_link {
    struct tutti_session session;
    struct tutti_signals *signals;
    int rank;
    /* The sender's. */
    uint64_t sent;
    _Atomic uint64_t counted; /* guards no data */
    atomic_bool has_ended;    /* its store publishes `errnum` to the load in link_await() */
    int errnum;
};

static size_t threads_bytes(int ranks_here)
{
    return tutti_round_up(ranks_here * sizeof(pid_t), TUTTI_LINE);
}

size_t tutti_signals_bytes(int ranks_here, int ranks_in_all)
{
    return threads_bytes(ranks_here) +
           (size_t)ranks_here * TUTTI_SIGNAL_SLOTS * (ranks_here + ranks_in_all) * sizeof(uint64_t);
}

static _Atomic uint64_t *signals_find(const struct tutti_signals *signals, int local_rank, int slot,
                                      int sender)
{
    const size_t row = (size_t)local_rank * TUTTI_SIGNAL_SLOTS + slot;

    return &signals->counts[row * signals->node->rank_map.size + sender];
}

static void signals_add(const struct tutti_signals *signals, int local_rank, int slot, int sender)
{
    /* Pairs with the load in tutti_signals_count(). */
    atomic_fetch_add(signals_find(signals, local_rank, slot, sender), 1);
    tutti_node_wake(signals->node);
}

uint64_t tutti_signals_count(const struct tutti_signals *signals, int rank, int slot)
{
    return atomic_load(signals_find(signals, signals->node->rank, slot, rank));
}

static _Atomic uint64_t *signals_find_queued(const struct tutti_signals *signals, int receiver,
                                             int slot, int sender)
{
    const struct tutti_rank_map *rank_map = &signals->node->rank_map;
    const size_t row =
        (size_t)tutti_rank_map_local_rank(rank_map, receiver) * TUTTI_SIGNAL_SLOTS + slot;

    return &signals
                ->queued[row * signals->node->size + tutti_rank_map_local_rank(rank_map, sender)];
}

void tutti_signals_note_queued(const struct tutti_signals *signals, int rank, int slot,
                               bool is_captured)
{
    const struct tutti_rank_map *rank_map = &signals->node->rank_map;

    if (!tutti_rank_map_is_local(rank_map, rank))
        return;

    _Atomic uint64_t *queued = signals_find_queued(signals, rank, slot, rank_map->rank);
    if (is_captured)
        atomic_fetch_or(queued, UINT64_C(1) << 63);
    else
        atomic_fetch_add(queued, 1);
}

uint64_t tutti_signals_count_queued(const struct tutti_signals *signals, int rank, int slot)
{
    return atomic_load(signals_find_queued(signals, signals->node->rank_map.rank, slot, rank));
}

static void link_on_close(struct tutti_session *session, int errnum)
{
    struct signal_link *link = (struct signal_link *)session;

    link->errnum = errnum;
    atomic_store(&link->has_ended, true);
}

/* ---- The receiver's side ---- */

static void link_receive(struct signal_link *link, const void *bytes, size_t size)
{
    uint32_t slot = TUTTI_SIGNAL_SLOTS;

    if (size == sizeof(slot))
        memcpy(&slot, bytes, size);
    if (slot >= TUTTI_SIGNAL_SLOTS) {
        tutti_session_close(&link->session);
        return;
    }

    signals_add(link->signals, link->signals->node->rank, (int)slot, link->rank);
    tutti_session_send(&link->session, &slot, sizeof(slot));
}

static void link_on_signal(struct tutti_session *session, struct tutti_message *message)
{
    link_receive((struct signal_link *)session, message->bytes, message->size);
}

static void signals_on_request(struct tutti_rpc_handler *handler,
                               const struct tutti_rpc_request *request)
{
    struct tutti_signals *signals = (struct tutti_signals *)handler;
    struct signal_link *link = &signals->links[signals->node->rank_map.size + request->from];

    tutti_session_close(&link->session);
    link->session = (struct tutti_session){.on_message = link_on_signal, .on_close = link_on_close};
    link->signals = signals;
    link->rank = request->from;
    tutti_session_accept(&link->session, request->session);
    link_receive(link, request->question, request->size);
}

/* ---- The sender's side ---- */

static void link_on_answer(struct tutti_session *session, struct tutti_message *message)
{
    struct signal_link *link = (struct signal_link *)session;

    (void)message;
    atomic_fetch_add(&link->counted, 1);
    tutti_node_wake(link->signals->node);
}

/* Needs the control lock. */
static tutti_status link_send(struct tutti_signals *signals, int rank, uint32_t slot,
                              tutti_error *err)
{
    struct signal_link *link = &signals->links[rank];

    if (link->sent++) {
        tutti_session_send(&link->session, &slot, sizeof(slot));
        return TUTTI_OK;
    }

    link->session = (struct tutti_session){.on_message = link_on_answer, .on_close = link_on_close};
    link->signals = signals;
    link->rank = rank;
    return tutti_rpc_session_open(&signals->node->rpc, &link->session, rank, TUTTI_RPC_SIGNAL,
                                  &slot, sizeof(slot), err);
}

/* After a hang-up. Unless its rank has gone, only the connection has, and a signal with it. */
static tutti_status link_require_departure(const struct signal_link *link, const char *call,
                                           tutti_error *err)
{
    struct tutti_node *node = link->signals->node;
    const struct tutti_wait_call wait_call = {.name = call, .object = "an answer to a ping"};
    struct tutti_peer_wait wait;

    struct tutti_rpc_call *ping =
        tutti_rpc_call_start(&node->rpc, link->rank, TUTTI_RPC_PING, NULL, 0, err);
    tutti_status status = ping ? TUTTI_OK : TUTTI_E_SYSTEM;

    tutti_peer_wait_init(&wait);
    while (!status && tutti_rpc_call_poll(ping) == TUTTI_RPC_CALL_PENDING) {
        status = tutti_peer_wait_pause(&wait, node, &wait_call, err);
        if (!status)
            status = tutti_node_status(node, err);
    }
    tutti_peer_wait_end(&wait);

    if (!status && tutti_rpc_call_poll(ping) != TUTTI_RPC_CALL_GONE)
        status = tutti_rpc_explain_errno(&node->rpc, link->rank, link->errnum, err);
    tutti_rpc_call_free(&ping);
    return status;
}

static tutti_status link_await(const struct signal_link *link, const char *call, uint64_t sent,
                               tutti_error *err)
{
    struct tutti_node *node = link->signals->node;
    struct tutti_peer_wait wait;
    tutti_status status = TUTTI_OK;
    tutti_error object = {0};

    tutti_peer_wait_init(&wait);
    while (!status && atomic_load(&link->counted) < sent && !atomic_load(&link->has_ended)) {
        /* Its service thread answers whatever its program waits for, so it is no awaited peer. */
        if (wait.backoff.nap && !*object.text)
            tutti_error_set(&object, TUTTI_OK, 0, "an answer from %s",
                            tutti_rank_name(link->rank).text);
        status = tutti_peer_wait_pause(
            &wait, node, &(struct tutti_wait_call){.name = call, .object = object.text}, err);
        if (!status)
            status = tutti_node_status(node, err);
    }
    tutti_peer_wait_end(&wait);

    if (atomic_load(&link->counted) >= sent)
        return TUTTI_OK;
    if (status || !link->errnum)
        return status;
    if (tutti_socket_is_hang_up(link->errnum))
        return link_require_departure(link, call, err);
    return tutti_rpc_explain_errno(&node->rpc, link->rank, link->errnum, err);
}

tutti_status tutti_signals_send(struct tutti_signals *signals, const char *call, int rank, int slot,
                                tutti_error *err)
{
    const struct tutti_rank_map *rank_map = &signals->node->rank_map;

    if (tutti_rank_map_is_local(rank_map, rank)) {
        signals_add(signals, tutti_rank_map_local_rank(rank_map, rank), slot, rank_map->rank);
        return TUTTI_OK;
    }

    tutti_control_lock();
    const tutti_status status = link_send(signals, rank, slot, err);
    const uint64_t sent = signals->links[rank].sent;
    tutti_control_unlock();
    return status ? status : link_await(&signals->links[rank], call, sent, err);
}

tutti_status tutti_signals_open(struct tutti_signals *signals, struct tutti_node *node,
                                char *shared, tutti_error *err)
{
    signals->node = node;
    signals->threads = (_Atomic pid_t *)shared;
    signals->counts = (_Atomic uint64_t *)(shared + threads_bytes(node->size));
    signals->queued = signals_find(signals, node->size, 0, 0);
    if (!tutti_node_spans_hosts(node))
        return TUTTI_OK;

    signals->links = tutti_sys_alloc(2 * sizeof(*signals->links) * node->rank_map.size, err);
    if (!signals->links)
        return TUTTI_E_SYSTEM;

    signals->handler =
        (struct tutti_rpc_handler){.on_request = signals_on_request, .number = TUTTI_RPC_SIGNAL};
    tutti_rpc_register(&node->rpc, &signals->handler);
    return TUTTI_OK;
}

void tutti_signals_close(struct tutti_signals *signals)
{
    if (!signals->links)
        return;

    tutti_control_lock();
    tutti_rpc_unregister(&signals->node->rpc, &signals->handler);
    for (int i = 0; i < 2 * signals->node->rank_map.size; i++)
        tutti_session_close(&signals->links[i].session);
    tutti_control_unlock();

    free(signals->links);
    signals->links = NULL;
}
