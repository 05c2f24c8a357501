#include "control/split.h"

#include "runtime/control_lock.h"
#include "runtime/timing.h"

#include <stdlib.h>
#include <string.h>

enum split_step {
    STEP_KEYS,
    STEP_ID,
    STEP_SHRINK_ID, /* apart, so that a split which some ranks gave up does not disturb it */
    STEP_COUNT
};

struct split_key {
    int32_t color, key;
};

/* A shrink involves only some ranks, so each pair of ranks counts its own steps. */
struct question {
    uint32_t step, seq;
    struct split_key split_key;
};

struct answer {
    tutti_error failure;
    alignas(8) char result[]; /* each rank's key, or the id */
};

/* Another rank, in one kind of step. */
struct split_member {
    uint32_t asked; /* the latest step that this rank has called it for */
    /* The other way round. */
    uint32_t answered;
    struct question question;
    struct tutti_session session; /* open while the question waits for its answer */
};

/* Fills in the result, once all members have asked. */
typedef tutti_status result_maker(const struct tutti_split *split,
                                  const struct tutti_rank_list *rank_list, void *result,
                                  tutti_error *err);

/* One all-gather. */
struct exchange {
    enum split_step step;
    struct split_key split_key;
    const struct tutti_rank_list *rank_list;
    const struct tutti_wait_limit *limit;
    result_maker *make_result;
    void *result;
    size_t result_bytes;
};

/* ---- Watching the members ---- */

static tutti_status watch_look(struct tutti_member_watch *watch, struct tutti_node *node,
                               const struct tutti_rank_list *rank_list, tutti_error *err)
{
    const struct tutti_rank_map *rank_map = &node->rank_map;

    for (int place = 0; place < rank_list->size; place++) {
        const int rank = rank_list->ranks[place];
        if (tutti_rank_map_is_local(rank_map, rank) &&
            tutti_node_probe(node, tutti_rank_map_local_rank(rank_map, rank)) != TUTTI_RANK_PRESENT)
            return tutti_fail(err, TUTTI_E_REMOTE, 0,
                              "%s has ended, or has destroyed its communicator",
                              tutti_rank_name(rank).text);
    }
    if (rank_list->own)
        return TUTTI_OK;

    for (int tried = 0; tried < rank_list->size && !watch->ping.call; tried++) {
        watch->pinged = (watch->pinged + 1) % rank_list->size;
        if (!tutti_rank_map_is_local(rank_map, rank_list->ranks[watch->pinged]))
            break;
    }
    if (tutti_rank_map_is_local(rank_map, rank_list->ranks[watch->pinged]))
        return TUTTI_OK;
    watch->ping.next = 0;
    return tutti_ping(&node->rpc, &watch->ping, rank_list->ranks[watch->pinged], err);
}

tutti_status tutti_member_watch_check(struct tutti_member_watch *watch, struct tutti_node *node,
                                      const struct tutti_rank_list *rank_list, tutti_error *err)
{
    const int64_t now = tutti_now();
    const bool is_due = watch->next_look && now >= watch->next_look;

    if (!rank_list->ignores_failure && tutti_node_status(node, err))
        return err->status;
    if (is_due || !watch->next_look)
        watch->next_look = now + TUTTI_DELAY(PING_FIRST);
    if (!is_due || !watch_look(watch, node, rank_list, err))
        return TUTTI_OK;

    if (!watch->gone_since)
        watch->gone_since = now;
    return now - watch->gone_since >= 2 * TUTTI_DELAY(PROVISIONAL) ? err->status : TUTTI_OK;
}

void tutti_member_watch_end(struct tutti_member_watch *watch)
{
    tutti_ping_end(&watch->ping);
}

/* ---- The first rank's side ---- */

static struct split_member *split_members(const struct tutti_split *split, enum split_step step)
{
    return split->members + (size_t)step * split->node->rank_map.size;
}

static void member_on_message(struct tutti_session *session, struct tutti_message *message)
{
    (void)message;
    tutti_session_close(session);
}

/* Its session is closed, so the member counts as missing again. */
static void member_on_close(struct tutti_session *session, int errnum)
{
    (void)session, (void)errnum;
}

static void split_on_request(struct tutti_rpc_handler *handler,
                             const struct tutti_rpc_request *request)
{
    const struct tutti_split *split = (struct tutti_split *)handler;
    const struct question *question = request->question;

    if (request->size != sizeof(*question) || question->step >= STEP_COUNT)
        return;

    struct split_member *member = &split_members(split, question->step)[request->from];
    if ((int32_t)(question->seq - member->answered) <= 0) {
        tutti_session_answer(request->session, &split->last_failure, sizeof(split->last_failure));
        return;
    }

    tutti_session_close(&member->session);
    member->question = *question;
    member->session =
        (struct tutti_session){.on_message = member_on_message, .on_close = member_on_close};
    tutti_session_accept(&member->session, request->session);
}

/* Returns whether any member has yet to ask. */
static bool exchange_note_missing(const struct tutti_split *split, const struct exchange *exchange)
{
    const struct split_member *members = split_members(split, exchange->step);
    bool missing[TUTTI_MAX_WORLD] = {false}, any = false;

    for (int place = 1; place < exchange->rank_list->size; place++) {
        const int rank = exchange->rank_list->ranks[place];
        missing[rank] = !tutti_session_is_open(&members[rank].session);
        any |= missing[rank];
    }
    tutti_wait_set_peers(exchange->limit->waiter, missing);
    return any;
}

static tutti_status exchange_gather(struct tutti_split *split, const struct exchange *exchange,
                                    tutti_error *err)
{
    struct tutti_member_watch watch = {0};
    tutti_status status = TUTTI_OK;

    while (!status && exchange_note_missing(split, exchange)) {
        status = tutti_wait_limit_check(exchange->limit, err);
        if (!status)
            status = tutti_member_watch_check(&watch, split->node, exchange->rank_list, err);
        if (!status)
            tutti_control_sleep(TUTTI_DELAY(LIMIT_CHECK));
    }
    tutti_member_watch_end(&watch);
    return status;
}

/* With no `payload`, the answer is the last failure. */
static void exchange_answer(struct tutti_split *split, const struct exchange *exchange,
                            struct tutti_payload *payload)
{
    for (int place = 1; place < exchange->rank_list->size; place++) {
        struct split_member *member =
            &split_members(split, exchange->step)[exchange->rank_list->ranks[place]];
        const bool has_asked = tutti_session_is_open(&member->session);

        member->answered = has_asked ? member->question.seq : member->answered + 1;
        if (payload)
            tutti_session_send_payload(&member->session, payload);
        else
            tutti_session_send(&member->session, &split->last_failure, sizeof(split->last_failure));
        tutti_session_close(&member->session);
    }
}

static tutti_status exchange_lead(struct tutti_split *split, const struct exchange *exchange,
                                  tutti_error *err)
{
    const struct tutti_rank_map *rank_map = &split->node->rank_map;
    struct split_member *members = split_members(split, exchange->step);

    members[rank_map->rank].question.split_key = exchange->split_key;
    struct tutti_payload *payload =
        tutti_payload_create(sizeof(struct answer) + exchange->result_bytes, err);
    tutti_status status = payload ? exchange_gather(split, exchange, err) : TUTTI_E_SYSTEM;
    if (!status)
        status = exchange->make_result(split, exchange->rank_list, exchange->result, err);

    if (!status)
        memcpy(payload->bytes + sizeof(struct answer), exchange->result, exchange->result_bytes);
    else if (status == TUTTI_E_REMOTE || status == TUTTI_E_TIMEOUT)
        tutti_error_set(&split->last_failure, status, 0, "%s", err->text);
    else
        tutti_error_set(&split->last_failure, TUTTI_E_REMOTE, 0, "%s failed: %s",
                        tutti_rank_name(rank_map->rank).text, err->text);

    exchange_answer(split, exchange, status ? NULL : payload);
    tutti_payload_release(payload);
    tutti_sessions_flush(exchange->limit);
    return status;
}

/* ---- The other ranks' side ---- */

static tutti_status exchange_read_answer(const struct exchange *exchange,
                                         const struct tutti_rpc_call *call, tutti_error *err)
{
    const struct answer *answer = call->answer;

    if (tutti_rpc_call_poll(call) != TUTTI_RPC_CALL_ANSWERED) {
        *err = call->failure;
        return err->status;
    }
    if (call->answer_size >= sizeof(*answer) && answer->failure.status) {
        *err = answer->failure;
        tutti_text_make_printable(err->text, sizeof(err->text));
        return err->status;
    }
    if (call->answer_size != sizeof(*answer) + exchange->result_bytes)
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "%s has destroyed its communicator",
                          tutti_rank_name(call->rank).text);

    memcpy(exchange->result, answer->result, exchange->result_bytes);
    return TUTTI_OK;
}

static tutti_status exchange_follow(struct tutti_split *split, const struct exchange *exchange,
                                    tutti_error *err)
{
    const int first = exchange->rank_list->ranks[0];
    const struct question question = {.step = exchange->step,
                                      .seq = ++split_members(split, exchange->step)[first].asked,
                                      .split_key = exchange->split_key};
    struct tutti_member_watch watch = {0};

    struct tutti_rpc_call *call = tutti_rpc_call_start(&split->node->rpc, first, TUTTI_RPC_SPLIT,
                                                       &question, sizeof(question), err);
    tutti_status status = call ? TUTTI_OK : TUTTI_E_SYSTEM;
    tutti_wait_set_peer(exchange->limit->waiter, first);

    while (!status && tutti_rpc_call_poll(call) == TUTTI_RPC_CALL_PENDING) {
        status = tutti_wait_limit_check(exchange->limit, err);
        if (!status)
            status = tutti_member_watch_check(&watch, split->node, exchange->rank_list, err);
        if (!status)
            tutti_control_sleep(TUTTI_DELAY(LIMIT_CHECK));
    }

    if (!status)
        status = exchange_read_answer(exchange, call, err);
    tutti_member_watch_end(&watch);
    tutti_rpc_call_free(&call);
    return status;
}

static tutti_status exchange_run(struct tutti_split *split, const struct exchange *exchange,
                                 tutti_error *err)
{
    tutti_control_lock();
    tutti_status status = exchange->rank_list->own ? exchange_follow(split, exchange, err)
                                                   : exchange_lead(split, exchange, err);
    tutti_control_unlock();
    return status;
}

/* ---- The two steps ---- */

static tutti_status keys_collect(const struct tutti_split *split,
                                 const struct tutti_rank_list *rank_list, void *result,
                                 tutti_error *err)
{
    const struct split_member *members = split_members(split, STEP_KEYS);
    struct split_key *split_keys = result;

    (void)err;
    for (int rank = 0; rank < rank_list->size; rank++)
        split_keys[rank] = members[rank].question.split_key;
    return TUTTI_OK;
}

static int ranks_compare_by_key(const void *first, const void *second, void *arg)
{
    const struct split_key *split_keys = arg;
    const int a = *(const int *)first, b = *(const int *)second;

    if (split_keys[a].key != split_keys[b].key)
        return split_keys[a].key < split_keys[b].key ? -1 : 1;
    return a - b;
}

static void rank_list_keep_color(struct tutti_rank_list *rank_list, struct split_key *split_keys,
                                 const struct tutti_rank_map *rank_map)
{
    rank_list->size = 0;
    for (int rank = 0; rank < rank_map->size; rank++) {
        if (split_keys[rank].color == split_keys[rank_map->rank].color)
            rank_list->ranks[rank_list->size++] = rank;
    }
    qsort_r(rank_list->ranks, rank_list->size, sizeof(int), ranks_compare_by_key, split_keys);

    rank_list->own = 0;
    while (rank_list->ranks[rank_list->own] != rank_map->rank)
        rank_list->own++;
}

tutti_status tutti_split_exchange_keys(struct tutti_split *split, int color, int key,
                                       const struct tutti_wait_limit *limit,
                                       struct tutti_rank_list *rank_list, tutti_error *err)
{
    const struct tutti_rank_map *rank_map = &split->node->rank_map;
    struct split_key split_keys[TUTTI_MAX_WORLD];
    const struct exchange exchange = {.step = STEP_KEYS,
                                      .split_key = {color, key},
                                      .rank_list = rank_list,
                                      .limit = limit,
                                      .make_result = keys_collect,
                                      .result = split_keys,
                                      .result_bytes = rank_map->size * sizeof(*split_keys)};

    rank_list->size = rank_map->size;
    rank_list->own = rank_map->rank;
    for (int rank = 0; rank < rank_map->size; rank++)
        rank_list->ranks[rank] = rank;

    tutti_status status = exchange_run(split, &exchange, err);
    if (!status)
        rank_list_keep_color(rank_list, split_keys, rank_map);
    return status;
}

static tutti_status id_make(const struct tutti_split *split,
                            const struct tutti_rank_list *rank_list, void *result, tutti_error *err)
{
    tutti_id_reach reach = TUTTI_ID_FOR_THIS_HOST;

    for (int place = 0; place < rank_list->size; place++) {
        if (!tutti_rank_map_is_local(&split->node->rank_map, rank_list->ranks[place]))
            reach = TUTTI_ID_FOR_ANY_HOST;
    }
    return tutti_id_create_locked(result, reach, err);
}

tutti_status tutti_split_share_id(struct tutti_split *split,
                                  const struct tutti_rank_list *rank_list,
                                  const struct tutti_wait_limit *limit, struct tutti_id *id,
                                  tutti_error *err)
{
    const struct exchange exchange = {.step = rank_list->is_shrink ? STEP_SHRINK_ID : STEP_ID,
                                      .rank_list = rank_list,
                                      .limit = limit,
                                      .make_result = id_make,
                                      .result = id,
                                      .result_bytes = sizeof(*id)};

    return exchange_run(split, &exchange, err);
}

tutti_status tutti_split_open(struct tutti_split *split, struct tutti_node *node, tutti_error *err)
{
    split->members =
        tutti_sys_alloc((size_t)STEP_COUNT * node->rank_map.size * sizeof(*split->members), err);
    if (!split->members)
        return TUTTI_E_SYSTEM;

    split->node = node;
    split->handler =
        (struct tutti_rpc_handler){.on_request = split_on_request, .number = TUTTI_RPC_SPLIT};
    tutti_rpc_register(&node->rpc, &split->handler);
    return TUTTI_OK;
}

void tutti_split_close(struct tutti_split *split)
{
    if (!split->members)
        return;

    tutti_control_lock();
    tutti_rpc_unregister(&split->node->rpc, &split->handler);
    for (int i = 0; i < STEP_COUNT * split->node->rank_map.size; i++)
        tutti_session_close(&split->members[i].session);
    tutti_control_unlock();

    free(split->members);
    split->members = NULL;
}
