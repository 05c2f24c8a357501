#include "comm/async.h"

#include "comm/handle.h"
#include "comm/watchdog.h"
#include "runtime/timing.h"

#include <stdlib.h>

tutti_status tutti_async_drain(struct tutti_async_call *async_call, tutti_error *err)
{
    (void)err;
    tutti_watchdog_drain(async_call->comm);
    return TUTTI_OK;
}

tutti_status tutti_async_finalize(struct tutti_async_call *async_call, tutti_error *err)
{
    atomic_store(&async_call->comm->finalized, true);
    atomic_store(&async_call->comm->refuses_operations, true);
    tutti_watchdog_drain(async_call->comm);

    /* A peer that has finished first and gone is no failure of this call. */
    return atomic_load(&async_call->comm->failure_matters)
               ? tutti_node_status(&async_call->comm->node, err)
               : TUTTI_OK;
}

tutti_status tutti_async_suspend(struct tutti_async_call *async_call, tutti_error *err)
{
    struct tutti_comm *comm = async_call->comm;
    struct tutti_engine *engine = comm->engines.for_memory[TUTTI_MEMORY_CUDA];

    atomic_store(&comm->suspended, true);
    atomic_store(&comm->refuses_operations, true);
    tutti_watchdog_drain(comm);
    if (tutti_node_status(&comm->node, err))
        return err->status;

    if (engine && engine->ops->release_memory)
        engine->ops->release_memory(engine);
    return TUTTI_OK;
}

/* A rank that goes before it has said hello to the new communicator is missed only by the old one.
 */
static tutti_status async_await_child(const struct tutti_async_call *async_call,
                                      struct tutti_comm *child, tutti_error *err)
{
    struct tutti_comm *parent = async_call->comm;
    const struct tutti_wait_limit limit = {.stop = &parent->aborted};
    struct tutti_member_watch watch = {0};
    tutti_status status = TUTTI_OK;

    while (!status && atomic_load(&child->state) == TUTTI_COMM_JOINING) {
        tutti_sys_futex_wait(&child->state, TUTTI_COMM_JOINING, TUTTI_DELAY(LIMIT_CHECK));
        if (atomic_load(&child->has_joined))
            continue;
        status = tutti_wait_limit_check(&limit, err);
        if (!status)
            status = tutti_member_watch_check(&watch, &parent->node, &async_call->rank_list, err);
    }
    tutti_member_watch_end(&watch);

    if (!status && atomic_load(&child->state) == TUTTI_COMM_REFUSED)
        status = tutti_comm_status(child, err);
    return status;
}

static tutti_status async_join_child(struct tutti_async_call *async_call, const struct tutti_id *id,
                                     tutti_error *err)
{
    const struct tutti_comm *parent = async_call->comm;
    const struct tutti_rank_list *rank_list = &async_call->rank_list;
    struct tutti_comm_options *options = &async_call->options;
    struct tutti_comm *child;
    tutti_error ignored;

    options->init_call = async_call->name;
    options->has_job_rank = true;
    options->job_rank = tutti_wait_scope_job_rank(&parent->node.scope, parent->node.rank_map.rank);
    options->prints_own_failure = parent->options.prints_own_failure;
    options->default_timeout = parent->options.default_timeout;
    if (tutti_comm_create(id, rank_list->own, rank_list->size, parent->device, options, &child,
                          err)) {
        tutti_id_withdraw(id, err);
        return err->status;
    }

    tutti_status status = async_await_child(async_call, child, err);
    if (!status) /* pairs with the program's polling, or its look at the parent's status */
        __atomic_store_n(async_call->child, child, __ATOMIC_RELEASE);
    else if (!tutti_handle_enter(child, &ignored))
        tutti_comm_close(child, TUTTI_ABORT);
    return status;
}

static tutti_status async_form_child(struct tutti_async_call *async_call, bool is_split,
                                     tutti_error *err)
{
    struct tutti_comm *parent = async_call->comm;
    const bool takes_part = !is_split || async_call->has_color;
    struct tutti_waiter waiter;
    const struct tutti_wait_limit limit = {.stop = &parent->aborted, .waiter = &waiter};
    tutti_status status = TUTTI_OK;
    struct tutti_id id;

    async_call->rank_list.is_shrink = !is_split;
    async_call->rank_list.ignores_failure = !is_split || atomic_load(&parent->revoked);
    tutti_wait_begin(&waiter, &parent->node.scope,
                     &(struct tutti_wait_call){.name = async_call->name});
    if (is_split)
        status = tutti_split_exchange_keys(&parent->split, async_call->color, async_call->key,
                                           &limit, &async_call->rank_list, err);
    if (!status && takes_part && atomic_load(&parent->revoked))
        tutti_watchdog_drain(parent);
    if (!status && takes_part)
        status = tutti_split_share_id(&parent->split, &async_call->rank_list, &limit, &id, err);
    tutti_wait_end(&waiter);

    return status || !takes_part ? status : async_join_child(async_call, &id, err);
}

tutti_status tutti_async_shrink(struct tutti_async_call *async_call, tutti_error *err)
{
    return async_form_child(async_call, false, err);
}

tutti_status tutti_async_split(struct tutti_async_call *async_call, tutti_error *err)
{
    return async_form_child(async_call, true, err);
}

static void async_await_earlier(const struct tutti_async_call *async_call)
{
    for (uint32_t ended; (ended = atomic_load(&async_call->comm->async_ended)) != async_call->seq;)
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
    atomic_fetch_add(&comm->async_ended, 1);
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
    if (async_call->outcome.status && !atomic_load(&comm->async_failed)) {
        comm->async_failure = async_call->outcome;
        atomic_store(&comm->async_failed, true);
    }

    async_mark_ended(comm);
    free(async_call);
    atomic_fetch_sub(&comm->unfinished, 1);
    tutti_handle_leave(comm);
    return NULL;
}

static void run_without_blocking(struct tutti_async_call *async_calls)
{
    for (struct tutti_async_call *async_call = async_calls, *next; async_call; async_call = next) {
        next = async_call->next;
        atomic_fetch_add(&async_call->comm->unfinished, 1);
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
