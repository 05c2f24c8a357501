#include "control/split.h"

#include "base/clock.h"
#include "base/log.h"
#include "control/wait.h"

#include <string.h>

struct split_key {
    int color, key;
};

/* Mail. A split's round is the subject of its messages, and a child id's subject is 0. */
struct key_message {
    uint32_t subject;
    struct split_key split_key;
};

struct outcome_message {
    uint32_t subject;
    tutti_error failure;
    struct split_key split_keys[]; /* by rank */
};

struct child_id_message {
    uint64_t subject;
    struct tutti_id id;
};

/* What a rank waits for from another: a word of the node's shared state, a message, or a message's
 * delivery. */
struct awaited {
    int from;
    _Atomic uint32_t *word;
    uint32_t round;
    void *message;
    size_t size;
    const struct tutti_rpc_call *call;
};

tutti_status tutti_split_check_rank(struct tutti_node *node, int rank, struct tutti_ping *ping,
                                    tutti_error *err)
{
    if (!tutti_rank_map_is_local(&node->rank_map, rank))
        return tutti_ping(node->rpc, ping, rank, err);
    if (tutti_node_probe(node, tutti_rank_map_local_rank(&node->rank_map, rank)) ==
        TUTTI_RANK_PRESENT)
        return TUTTI_OK;
    return tutti_fail(err, TUTTI_E_REMOTE, 0,
                      "rank %d has ended, or has destroyed its communicator", rank);
}

static tutti_status split_check_timeout(struct tutti_node *node, int from, int64_t since,
                                        bool *reported, tutti_error *err)
{
    const uint64_t *limits = node->settings.value, seconds = (tutti_now() - since) / TUTTI_SECOND;
    bool timed_out = limits[TUTTI_SET_TIMEOUT] && seconds >= limits[TUTTI_SET_TIMEOUT];
    if (!timed_out && (*reported || !limits[TUTTI_SET_STALL_SECONDS] ||
                       seconds < limits[TUTTI_SET_STALL_SECONDS]))
        return TUTTI_OK;
    tutti_error_set(err, TUTTI_E_TIMEOUT, 0,
                    "rank %d has waited %d s in a split or shrink for rank %d%s",
                    node->rank_map.rank, (int)seconds, from, timed_out ? " (TUTTI_TIMEOUT)" : "");
    if (timed_out)
        return TUTTI_E_TIMEOUT;
    *reported = true;
    tutti_log_problem("stall", err->text);
    return TUTTI_OK;
}

static bool has_come(struct tutti_node *node, const struct awaited *awaited)
{
    if (awaited->word)
        return atomic_load(awaited->word) == awaited->round;
    if (awaited->call)
        return awaited->call->state != TUTTI_RPC_CALL_PENDING;
    return tutti_mailbox_take(&node->mailbox, awaited->from, awaited->message, awaited->size);
}

static tutti_status split_await(struct tutti_node *node, struct awaited awaited, tutti_stop *stop,
                                tutti_error *err)
{
    struct tutti_wait wait = {0};
    int64_t since = tutti_now();
    struct tutti_ping ping = {.next = since + 50 * TUTTI_MS};
    tutti_status status = TUTTI_OK;
    for (bool reported = false; !status; tutti_wait_pause(&wait, node, awaited.word)) {
        /* Looked at first: a rank may have its say and then leave. */
        if (wait.nap && !awaited.call)
            status = tutti_split_check_rank(node, awaited.from, &ping, err);
        if (has_come(node, &awaited)) {
            status = TUTTI_OK;
            break;
        }
        if (!status)
            status = tutti_stop_check(stop, err);
        if (!status && wait.nap)
            status = split_check_timeout(node, awaited.from, since, &reported, err);
    }
    tutti_ping_end(node->rpc, &ping);
    return status;
}

static tutti_status split_post(struct tutti_node *node, int to, const void *message, size_t size,
                               tutti_stop *stop, tutti_error *err)
{
    struct tutti_rpc_call *call =
        tutti_rpc_call_start(node->rpc, to, TUTTI_RPC_MAIL, message, size, err);
    if (!call)
        return TUTTI_E_SYSTEM;
    tutti_status status = split_await(node, (struct awaited){to, .call = call}, stop, err);
    if (!status && call->state != TUTTI_RPC_CALL_ANSWERED)
        status = tutti_fail(err, TUTTI_E_REMOTE, 0, "%s", call->failure.text);
    if (!status && !call->answer_size)
        status = tutti_fail(
            err, TUTTI_E_REMOTE, 0,
            "rank %d has ended, or has destroyed its communicator, or is out of memory", to);
    tutti_rpc_call_free(node->rpc, &call);
    return status;
}

static tutti_status split_exchange_in_memory(struct tutti_node *node,
                                             struct outcome_message *outcome, tutti_stop *stop,
                                             tutti_error *err)
{
    const uint32_t round = outcome->subject;
    struct tutti_split_key_slot *own = &node->shared->ranks[node->rank].split_keys[round % 2];
    own->color = outcome->split_keys[node->rank].color;
    own->key = outcome->split_keys[node->rank].key;
    atomic_store(&own->round, round);
    tutti_node_wake(node);
    for (int rank = 0; rank < node->size; rank++) {
        struct tutti_split_key_slot *slot = &node->shared->ranks[rank].split_keys[round % 2];
        tutti_status status =
            split_await(node, (struct awaited){rank, &slot->round, .round = round}, stop, err);
        if (status)
            return status;
        outcome->split_keys[rank] = (struct split_key){slot->color, slot->key};
    }
    return TUTTI_OK;
}

static size_t outcome_size(const struct tutti_node *node)
{
    return sizeof(struct outcome_message) + node->rank_map.size * sizeof(struct split_key);
}

/* Rank 0's part. A rank that goes before it has its message is missed by its new communicator. */
static tutti_status split_gather_keys(struct tutti_node *node, struct outcome_message *outcome,
                                      tutti_stop *stop, tutti_error *err)
{
    tutti_status status = TUTTI_OK;
    for (int rank = 1; rank < node->rank_map.size && !status; rank++) {
        struct key_message message = {.subject = outcome->subject};
        status = split_await(
            node, (struct awaited){rank, .message = &message, .size = sizeof(message)}, stop, err);
        outcome->split_keys[rank] = message.split_key;
    }
    if (status)
        tutti_error_set(&outcome->failure, status, 0, "%s", err->text);
    for (int rank = 1; rank < node->rank_map.size; rank++) {
        tutti_error unsent;
        tutti_status sent = split_post(node, rank, outcome, outcome_size(node), stop, &unsent);
        /* A passing want of memory at either end looks like that too. A second copy is harmless. */
        if (sent == TUTTI_E_REMOTE)
            sent = split_post(node, rank, outcome, outcome_size(node), stop, &unsent);
        if (sent == TUTTI_E_SYSTEM) {
            *err = unsent;
            status = TUTTI_E_SYSTEM;
        }
    }
    return status;
}

static tutti_status split_exchange_by_rpc(struct tutti_node *node, struct outcome_message *outcome,
                                          tutti_stop *stop, tutti_error *err)
{
    const struct key_message message = {outcome->subject, outcome->split_keys[node->rank_map.rank]};
    if (!node->rank_map.rank)
        return split_gather_keys(node, outcome, stop, err);
    tutti_status status = split_post(node, 0, &message, sizeof(message), stop, err);
    /* Rank 0 may have given up and left, with its reason. */
    const struct awaited awaited = {0, .message = outcome, .size = outcome_size(node)};
    if (!status || (status == TUTTI_E_REMOTE && has_come(node, &awaited)))
        status = status ? TUTTI_OK : split_await(node, awaited, stop, err);
    if (status || !outcome->failure.status)
        return status;
    *err = outcome->failure;
    tutti_text_make_printable(err->text, sizeof(err->text));
    return err->status;
}

static void rank_list_build(const struct split_key *split_keys,
                            const struct tutti_rank_map *rank_map,
                            struct tutti_rank_list *rank_list)
{
    const struct split_key own = split_keys[rank_map->rank];
    rank_list->size = rank_list->own = 0;
    for (int rank = 0; rank < rank_map->size; rank++) {
        const int key = split_keys[rank].key;
        if (split_keys[rank].color != own.color)
            continue;
        int place = rank_list->size++;
        for (; place && split_keys[rank_list->ranks[place - 1]].key > key; place--)
            rank_list->ranks[place] = rank_list->ranks[place - 1];
        rank_list->ranks[place] = rank;
        rank_list->own += key < own.key || (key == own.key && rank < rank_map->rank);
    }
}

tutti_status tutti_split_exchange_keys(struct tutti_node *node, int color, int key,
                                       tutti_stop *stop, struct tutti_rank_list *rank_list,
                                       tutti_error *err)
{
    union {
        struct outcome_message message;
        char room[sizeof(struct outcome_message) + TUTTI_MAX_WORLD * sizeof(struct split_key)];
    } outcome;
    memset(&outcome, 0, outcome_size(node));
    outcome.message.subject = ++node->splits;
    outcome.message.split_keys[node->rank_map.rank] = (struct split_key){color, key};
    tutti_status status = (node->rpc ? split_exchange_by_rpc
                                     : split_exchange_in_memory)(node, &outcome.message, stop, err);
    if (!status)
        rank_list_build(outcome.message.split_keys, &node->rank_map, rank_list);
    return status;
}

static tutti_status send_child_id(struct tutti_node *node, int to, const struct tutti_id *id,
                                  tutti_stop *stop, tutti_error *err)
{
    if (node->rpc)
        return split_post(node, to, &(struct child_id_message){0, *id},
                          sizeof(struct child_id_message), stop, err);
    struct tutti_child_id_slot *slot = &node->shared->ranks[to].child_ids[node->rank];
    slot->id = *id;
    slot->round++;
    tutti_node_wake(node);
    return TUTTI_OK;
}

/* An id that could not be made goes out empty, so that nobody is left waiting. */
static tutti_status split_send_child_ids(struct tutti_node *node,
                                         const struct tutti_rank_list *rank_list, tutti_stop *stop,
                                         struct tutti_id *id, tutti_error *err)
{
    tutti_status status = tutti_id_create(id, err);
    if (status)
        *id = (struct tutti_id){0};
    for (int place = 1; place < rank_list->size; place++) {
        tutti_error unsent;
        if (send_child_id(node, rank_list->ranks[place], id, stop, &unsent) && !status) {
            *err = unsent;
            status = err->status;
        }
    }
    if (status && id->magic)
        tutti_id_withdraw(id, err);
    return status;
}

static tutti_status await_child_id(struct tutti_node *node, int from, tutti_stop *stop,
                                   struct tutti_id *id, tutti_error *err)
{
    struct child_id_message message = {0};
    struct awaited awaited = {from, .message = &message, .size = sizeof(message)};
    const struct tutti_id *place = &message.id;
    if (!node->rpc) {
        struct tutti_child_id_slot *slot = &node->shared->ranks[node->rank].child_ids[from];
        awaited.word = &slot->round;
        awaited.round = ++node->child_ids_taken[from];
        place = &slot->id;
    }
    tutti_status status = split_await(node, awaited, stop, err);
    if (!status)
        *id = *place;
    return status;
}

tutti_status tutti_split_share_id(struct tutti_node *node, const struct tutti_rank_list *rank_list,
                                  tutti_stop *stop, struct tutti_id *id, tutti_error *err)
{
    const int first = rank_list->ranks[0];
    if (first == node->rank_map.rank)
        return split_send_child_ids(node, rank_list, stop, id, err);
    tutti_status status = await_child_id(node, first, stop, id, err);
    if (!status && !id->magic)
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "rank %d could not make a unique id", first);
    return status;
}
