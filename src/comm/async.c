#include "comm/async.h"

#include "base/clock.h"
#include "comm/handle.h"

#include <stdlib.h>

tutti_status tutti_async_drain(struct tutti_async_call *async_call, tutti_error *err)
{
    (void)err;
    tutti_comm_drain(async_call->comm);
    return TUTTI_OK;
}

tutti_status tutti_async_finalize(struct tutti_async_call *async_call, tutti_error *err)
{
    tutti_comm_drain(async_call->comm);
    /* A peer that has finished first and gone is no failure of this call. */
    return async_call->comm->failure_matters ? tutti_node_status(&async_call->comm->node, err)
                                             : TUTTI_OK;
}

/* A rank that goes before it has said hello to the new communicator is missed only by the old one.
 * The first rank, whose rendezvous server the others hear from, asks after those of other hosts in
 * turn. */
static tutti_status check_rank_list(const struct tutti_async_call *async_call,
                                    struct tutti_ping *ping, int *next_pinged, tutti_error *err)
{
    struct tutti_node *node = &async_call->comm->node;
    const struct tutti_rank_list *rank_list = &async_call->rank_list;
    tutti_status status = tutti_stop_check(&async_call->comm->aborted, err);
    if (!ping->call)
        *next_pinged = (*next_pinged + 1) % rank_list->size;
    for (int place = 0; place < rank_list->size && !status; place++) {
        if (tutti_rank_map_is_local(&node->rank_map, rank_list->ranks[place]) ||
            (!rank_list->own && place == *next_pinged))
            status = tutti_split_check_rank(node, rank_list->ranks[place], ping, err);
    }
    ping->next = 0;
    return status;
}

static tutti_status await_child(const struct tutti_async_call *async_call, struct tutti_comm *child,
                                tutti_error *err)
{
    /* One that has just left may have been let in first, so the failure stays provisional for a
     * little time. */
    const int64_t period = 50 * TUTTI_MS, timeout = 10 * period;
    struct tutti_ping ping = {0};
    bool gave_up = false;
    int next_pinged = 0;
    for (int64_t provisional_for = 0; child->state == TUTTI_COMM_JOINING && !gave_up;) {
        tutti_sys_futex_wait(&child->state, TUTTI_COMM_JOINING, period);
        gave_up = !child->has_joined && check_rank_list(async_call, &ping, &next_pinged, err) &&
                  (async_call->comm->aborted || (provisional_for += period) >= timeout);
    }
    tutti_ping_end(async_call->comm->node.rpc, &ping);
    if (gave_up)
        return TUTTI_E_REMOTE;
    return child->state == TUTTI_COMM_REFUSED ? tutti_comm_status(child, err) : TUTTI_OK;
}

tutti_status tutti_async_shrink(struct tutti_async_call *async_call, tutti_error *err)
{
    struct tutti_comm *parent = async_call->comm, *child;
    struct tutti_id id;
    tutti_error ignored;
    if (parent->revoked)
        tutti_comm_drain(parent);
    tutti_status status =
        tutti_split_share_id(&parent->node, &async_call->rank_list, &parent->aborted, &id, err);
    if (status)
        return status;
    status = tutti_comm_create(&id, async_call->rank_list.own, async_call->rank_list.size,
                               parent->device, &async_call->options, &child, err);
    if (status) {
        tutti_id_withdraw(&id, err);
        return status;
    }
    status = await_child(async_call, child, err);
    if (!status) /* pairs with the program's polling, or its look at the parent's status */
        __atomic_store_n(async_call->child, child, __ATOMIC_RELEASE);
    else if (!tutti_handle_enter(child, &ignored))
        tutti_comm_close(child, TUTTI_ABORT);
    return status;
}

tutti_status tutti_async_split(struct tutti_async_call *async_call, tutti_error *err)
{
    struct tutti_comm *parent = async_call->comm;
    tutti_status status =
        tutti_split_exchange_keys(&parent->node, async_call->color, async_call->key,
                                  &parent->aborted, &async_call->rank_list, err);
    return status || async_call->color < 0 ? status : tutti_async_shrink(async_call, err);
}

static void async_await_earlier(const struct tutti_async_call *async_call)
{
    for (uint32_t ended; (ended = async_call->comm->async_ended) != async_call->seq;)
        tutti_sys_futex_wait(&async_call->comm->async_ended, ended, TUTTI_SECOND);
}

static void async_run_in_order(struct tutti_async_call *async_call)
{
    async_await_earlier(async_call);
    if (!async_call->outcome.status)
        async_call->outcome.status = async_call->run(async_call, &async_call->outcome);
}

static void async_mark_ended(struct tutti_comm *comm)
{
    comm->async_ended++;
    tutti_sys_futex_wake(&comm->async_ended);
}

static void *async_run(void *arg)
{
    struct tutti_async_call *async_call = arg;
    async_run_in_order(async_call);
    async_mark_ended(async_call->comm);
    tutti_handle_leave(async_call->comm);
    return NULL;
}

/* Nobody looks at this async call again, so its communicator gets the outcome. */
static void *run_detached(void *arg)
{
    struct tutti_async_call *async_call = arg;
    struct tutti_comm *comm = async_call->comm;
    async_run_in_order(async_call);
    if (async_call->outcome.status && !comm->async_failed) {
        comm->async_failure = async_call->outcome;
        comm->async_failed = true;
    }
    async_mark_ended(comm);
    free(async_call);
    comm->unfinished--;
    tutti_handle_leave(comm);
    return NULL;
}

static void run_without_blocking(struct tutti_async_call *async_calls)
{
    for (struct tutti_async_call *async_call = async_calls, *next; async_call; async_call = next) {
        next = async_call->next;
        async_call->comm->unfinished++;
        if (tutti_sys_thread(NULL, "tutti-async", run_detached, async_call, &async_call->outcome))
            run_detached(async_call);
    }
}

tutti_status tutti_async_calls_run(struct tutti_async_call *async_calls, tutti_error *err)
{
    tutti_status status = TUTTI_OK;
    for (struct tutti_async_call *async_call = async_calls; async_call;
         async_call = async_call->next)
        async_call->seq = async_call->comm->async_begun++;
    if (async_calls && !async_calls->comm->options.blocking) {
        run_without_blocking(async_calls);
        return TUTTI_IN_PROGRESS;
    }
    for (struct tutti_async_call *async_call = async_calls; async_call;
         async_call = async_call->next) {
        async_call->has_thread =
            async_call->next && !tutti_sys_thread(&async_call->thread, "tutti-async", async_run,
                                                  async_call, &async_call->outcome);
        if (!async_call->has_thread)
            async_run(async_call);
    }
    for (struct tutti_async_call *async_call = async_calls, *next; async_call; async_call = next) {
        next = async_call->next;
        if (async_call->has_thread)
            pthread_join(async_call->thread, NULL);
        if (!status && async_call->outcome.status) {
            *err = async_call->outcome;
            status = err->status;
        }
        free(async_call);
    }
    return status;
}
