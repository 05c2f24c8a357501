#include "comm/group.h"

#include "base/clock.h"
#include "base/inline.h"
#include "comm/handle.h"

#include <stdlib.h>

struct init {
    struct tutti_comm **handle, *comm;
    uint32_t generation;
};

enum {
    /* Small groups take no allocation. */
    INLINE_TASKS = 16,
};

static _Thread_local struct group {
    int depth;
    size_t task_count, task_room, init_count, init_room;
    struct tutti_task *tasks; /* inline_tasks, or allocated */
    struct init *inits;
    struct tutti_async_call *async_calls; /* newest first */
    tutti_group_part *part;
    bool has_blocking, has_nonblocking;
    bool refuses_operations; /* it has an init, or an async call that they can't follow */
    tutti_error spoiled;
    struct tutti_task inline_tasks[INLINE_TASKS];
} group;

/* In a shared library, each use of a thread's variable is a call. The data path makes just one. */
TUTTI_NOINLINE static struct group *group_of_thread(void)
{
    return &group;
}

void tutti_group_start(void)
{
    if (group.depth++)
        return;
    group.tasks = group.inline_tasks;
    group.task_room = INLINE_TASKS;
}

void tutti_group_spoil(const tutti_error *err)
{
    if (group.depth && !group.spoiled.status)
        group.spoiled = *err;
}

/* A larger copy of a full array, or NULL. */
static void *array_grow(const void *items, size_t *room, size_t item_size, tutti_error *err)
{
    size_t larger = 2 * *room + INLINE_TASKS;
    void *copy = tutti_sys_alloc(larger * item_size, err);
    if (!copy)
        return NULL;

    if (*room)
        memcpy(copy, items, *room * item_size);
    *room = larger;
    return copy;
}

static void free_tasks(struct group *self)
{
    if (self->tasks != self->inline_tasks)
        free(self->tasks);
}

TUTTI_NOINLINE static tutti_status grow_tasks(struct group *self, tutti_error *err)
{
    struct tutti_task *tasks = array_grow(self->tasks, &self->task_room, sizeof(*tasks), err);
    if (!tasks)
        return TUTTI_E_SYSTEM;

    free_tasks(self);
    self->tasks = tasks;
    return TUTTI_OK;
}

static tutti_status refuse_mixing(tutti_error *err)
{
    return tutti_fail(err, TUTTI_E_USAGE, 0, "init and communication can't share a group");
}

static tutti_status refuse_gone(tutti_error *err)
{
    return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                      "a communicator was destroyed or aborted before its group ended");
}

static tutti_status note_mode(struct group *self, const struct tutti_comm *comm, tutti_error *err)
{
    *(comm->options.blocking ? &self->has_blocking : &self->has_nonblocking) = true;
    if (self->has_blocking && self->has_nonblocking)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "blocking and non-blocking communicators can't share a group");
    return TUTTI_OK;
}

inline tutti_status tutti_group_submit(struct tutti_task *task, tutti_error *err)
{
    struct group *self = group_of_thread();

    if (!self->depth)
        return tutti_launch_one(task, err);
    if (self->refuses_operations)
        return refuse_mixing(err);
    if (note_mode(self, task->comm, err))
        return TUTTI_E_USAGE;
    if (self->task_count == self->task_room && grow_tasks(self, err))
        return TUTTI_E_SYSTEM;

    struct tutti_task *copy = &self->tasks[self->task_count++];
    copy->op = task->op;
    copy->comm = task->comm;
    copy->memory = task->memory;
    copy->generation = tutti_handle_generation(task->comm);
    return TUTTI_OK;
}

tutti_status tutti_group_submit_part(const struct tutti_comm *comm, tutti_group_part *part,
                                     tutti_error *err)
{
    if (group.refuses_operations)
        return refuse_mixing(err);
    group.part = part;
    return note_mode(&group, comm, err);
}

tutti_status tutti_group_enter_again(struct tutti_comm *comm, uint32_t generation, tutti_error *err)
{
    if (!tutti_handle_enter(comm, err)) {
        if (tutti_handle_generation(comm) == generation)
            return TUTTI_OK;
        tutti_handle_leave(comm);
    }
    return refuse_gone(err);
}

/* Waits a little. Sets *joining if that was not enough. */
static tutti_status poll_init(const struct init *init, bool *joining, tutti_error *err)
{
    tutti_status status = tutti_group_enter_again(init->comm, init->generation, err);
    if (status)
        return status;

    if (!*joining)
        tutti_sys_futex_wait(&init->comm->state, TUTTI_COMM_JOINING, 20 * TUTTI_MS);
    if (init->comm->state == TUTTI_COMM_JOINING)
        *joining = true;
    else if (init->comm->state == TUTTI_COMM_REFUSED && tutti_comm_status(init->comm, err))
        status =
            tutti_error_prefix(err, "%s", tutti_rank_name(init->comm->node.rank_map.rank).text);

    tutti_handle_leave(init->comm);
    return status;
}

/* Ends at any refusal, since the others may be waiting for that rank. Reports the first real error,
 * and not the ones that it caused on other ranks. */
static tutti_status await_inits(const struct init *inits, size_t count, tutti_error *err)
{
    tutti_status status = TUTTI_OK;
    for (bool joining = true; joining && !status;) {
        joining = false;
        for (size_t i = 0; i < count && (!status || status == TUTTI_E_REMOTE); i++) {
            tutti_status outcome = poll_init(&inits[i], &joining, err);
            status = outcome ? outcome : status;
        }
    }

    return status;
}

static void drop_init(const struct init *init)
{
    tutti_error ignored;
    if (!tutti_group_enter_again(init->comm, init->generation, &ignored))
        tutti_comm_close(init->comm, TUTTI_ABORT);
    *init->handle = NULL;
}

static tutti_status record_init(const struct init *init, tutti_error *err)
{
    if (group.task_count || group.part)
        return refuse_mixing(err);
    if (note_mode(&group, init->comm, err))
        return TUTTI_E_USAGE;

    if (group.init_count == group.init_room) {
        struct init *inits = array_grow(group.inits, &group.init_room, sizeof(*inits), err);
        if (!inits)
            return TUTTI_E_SYSTEM;
        free(group.inits);
        group.inits = inits;
    }

    group.inits[group.init_count++] = *init;
    group.refuses_operations = true;
    return TUTTI_OK;
}

tutti_status tutti_group_submit_init(struct tutti_comm **handle, tutti_error *err)
{
    const struct init init = {handle, *handle, tutti_handle_generation(*handle)};
    if (!group.depth && !init.comm->options.blocking)
        return TUTTI_IN_PROGRESS;
    tutti_status status = group.depth ? record_init(&init, err) : await_inits(&init, 1, err);
    if (status)
        drop_init(&init);
    return status;
}

tutti_status tutti_group_submit_async(const struct tutti_async_call *async_call, tutti_error *err)
{
    const bool allows_operations =
        async_call->allows_operations && async_call->comm->options.blocking;

    if (group.depth && (group.task_count || group.part) && !allows_operations)
        return refuse_mixing(err);
    if (group.depth && note_mode(&group, async_call->comm, err))
        return TUTTI_E_USAGE;

    struct tutti_async_call *copy = tutti_sys_alloc(sizeof(*copy), err);
    if (!copy)
        return TUTTI_E_SYSTEM;

    *copy = *async_call;
    if (!group.depth) {
        tutti_handle_share(async_call->comm);
        return tutti_async_calls_run(copy, err);
    }

    copy->generation = tutti_handle_generation(async_call->comm);
    copy->next = group.async_calls;
    group.async_calls = copy;
    group.refuses_operations |= !allows_operations;
    return TUTTI_OK;
}

/* Runs the async calls, oldest first, unless the group has failed. */
static tutti_status group_end_async_calls(tutti_status status, tutti_error *err)
{
    struct tutti_async_call *entered = NULL, *async_call;
    while ((async_call = group.async_calls)) {
        group.async_calls = async_call->next;
        if (!status)
            status = tutti_group_enter_again(async_call->comm, async_call->generation, err);
        if (status) {
            free(async_call);
        } else {
            async_call->next = entered;
            entered = async_call;
        }
    }

    while (status && (async_call = entered)) {
        entered = async_call->next;
        tutti_handle_leave(async_call->comm);
        free(async_call);
    }
    return status ? status : tutti_async_calls_run(entered, err);
}

/* As tutti_group_enter_again(), for the data path: the same thread must leave. */
static tutti_status task_enter_again(const struct tutti_task *task, tutti_error *err)
{
    if (!tutti_handle_enter_fast(task->comm, err)) {
        if (tutti_handle_generation(task->comm) == task->generation)
            return TUTTI_OK;
        tutti_handle_leave_fast(task->comm);
    }
    return refuse_gone(err);
}

static bool starts_a_run(const struct tutti_task *tasks, size_t task)
{
    return !task || tasks[task].comm != tasks[task - 1].comm ||
           tasks[task].generation != tasks[task - 1].generation;
}

/* `prior` may be NULL. */
static tutti_status launch_tasks(struct group *self, struct tutti_prior_calls *prior,
                                 tutti_error *err)
{
    struct tutti_task *tasks = self->tasks;
    const size_t count = self->task_count;
    tutti_status status = TUTTI_OK;
    size_t entered = 0;

    while (entered < count && !status) {
        if (starts_a_run(tasks, entered))
            status = task_enter_again(&tasks[entered], err);
        entered += !status;
    }

    if (prior && status)
        tutti_prior_calls_drop(prior, err);
    else if (prior)
        status = tutti_launch_after(prior, tasks, count, err);
    else if (!status)
        status = tutti_launch(tasks, count, err);

    while (entered--) {
        if (starts_a_run(tasks, entered))
            tutti_handle_leave_fast(tasks[entered].comm);
    }
    return status;
}

/* Ends the group's inits and async calls. `status` is its failure so far. */
TUTTI_NOINLINE static tutti_status group_end_control_calls(tutti_status status, tutti_error *err)
{
    if (!status && group.has_blocking)
        status = await_inits(group.inits, group.init_count, err);

    for (size_t i = 0; i < group.init_count && status; i++)
        drop_init(&group.inits[i]);

    status = group_end_async_calls(status, err);
    if (!status && group.init_count && group.has_nonblocking)
        status = TUTTI_IN_PROGRESS;

    free(group.inits);
    group.inits = NULL;
    group.init_count = group.init_room = 0;
    return status;
}

tutti_status tutti_group_end(tutti_error *err)
{
    struct group *self = group_of_thread();
    struct tutti_prior_calls *prior = NULL;

    if (!self->depth)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "there is no ncclGroupStart to end");
    if (--self->depth)
        return TUTTI_OK;

    tutti_status status = self->spoiled.status;
    if (status)
        *err = self->spoiled;
    if (self->init_count || self->async_calls)
        status = group_end_control_calls(status, err);
    if (self->part)
        status = self->part(status, &prior, err);
    if (!status)
        status = launch_tasks(self, prior, err);

    free_tasks(self);
    self->part = NULL;
    self->has_blocking = self->has_nonblocking = self->refuses_operations = false;
    self->task_count = 0;
    self->spoiled.status = TUTTI_OK;
    return status;
}
