#include "comm/launch.h"

#include "base/inline.h"
#include "comm/handle.h"
#include "comm/op_history.h"
#include "control/backoff.h"
#include "cuda/driver.h"
#include "runtime/timing.h"

#include <stdlib.h>

enum {
    /* Stepping this many tasks in each pass costs less than sorting them into their lanes. */
    FEW_TASKS = 4,
};

static bool task_is_with_itself(const struct tutti_task *task)
{
    return tutti_call_is_pair(&task->op.call) && task->op.peer == task->comm->node.rank_map.rank;
}

/* A send to oneself can only meet a receive of the same launch. */
TUTTI_NOINLINE static tutti_status tasks_match_own_sends(const struct tutti_task *tasks,
                                                         size_t count, tutti_error *err)
{
    tutti_status status = TUTTI_OK;

    for (const struct tutti_task *task = tasks; task < tasks + count; task++) {
        if (task_is_with_itself(task))
            task->comm->unmatched_sends[task->memory] += task->op.call.kind == TUTTI_SEND ? 1 : -1;
    }

    for (const struct tutti_task *task = tasks; task < tasks + count; task++) {
        if (task->comm->unmatched_sends[task->memory] && !status)
            status = tutti_fail(err, TUTTI_E_USAGE, 0,
                                "a send of %s to itself needs its recv in the same group",
                                tutti_rank_name(task->comm->node.rank_map.rank).text);
        task->comm->unmatched_sends[task->memory] = 0;
    }
    return status;
}

TUTTI_NOINLINE static tutti_status refuse_memory(struct tutti_comm *comm, tutti_error *err)
{
    tutti_node_fail(&comm->node, &comm->engines.refusal);
    return tutti_node_status(&comm->node, err);
}

static tutti_status tasks_check(const struct tutti_task *tasks, size_t count, tutti_error *err)
{
    bool any_with_itself = false;

    for (const struct tutti_task *task = tasks; task < tasks + count; task++) {
        if (!task->comm->engines.for_memory[task->memory])
            return refuse_memory(task->comm, err);
        any_with_itself |= task_is_with_itself(task);
    }
    return any_with_itself ? tasks_match_own_sends(tasks, count, err) : TUTTI_OK;
}

static bool has_one_stream_lane(const struct tutti_task *tasks, size_t count)
{
    const struct tutti_task *first = NULL;
    for (const struct tutti_task *task = tasks; task < tasks + count; task++) {
        if (task->memory == TUTTI_MEMORY_HOST)
            continue;
        if (!first)
            first = task;
        if (task->comm != first->comm || tutti_op_lane(&task->op) != tutti_op_lane(&first->op))
            return false;
    }

    return true;
}

/* A lane runs one operation on host memory at a time, so only its first is listed as unfinished. A
 * pass then costs as much as there are lanes, however many calls the group has. */
static void tasks_link(struct tutti_task *tasks, size_t count)
{
    struct tutti_task *first = NULL, **link = &first;

    for (struct tutti_task *task = tasks; task < tasks + count; task++) {
        struct tutti_task **lane_end = &task->comm->lane_ends[tutti_op_lane(&task->op)];
        const bool is_on_host = task->memory == TUTTI_MEMORY_HOST;

        if (is_on_host && *lane_end) {
            (*lane_end)->next_in_lane = task;
        } else {
            *link = task;
            link = &task->next_unfinished;
        }
        if (is_on_host)
            *lane_end = task;
    }
    *link = NULL;

    for (struct tutti_task *task = tasks; task < tasks + count; task++)
        task->comm->lane_ends[tutti_op_lane(&task->op)] = NULL;
}

static void start_all(struct tutti_task *tasks, size_t count)
{
    bool alone = count == 1 || has_one_stream_lane(tasks, count);
    for (struct tutti_task *task = tasks; task < tasks + count; task++) {
        struct tutti_op *op = &task->op;
        tutti_node_set_activity(&task->comm->node, TUTTI_ACTIVITY_LAUNCHING);
        op->call.number =
            tutti_op_counts_enter(&task->comm->op_counts, tutti_op_lane(op), task->memory);
        op->engine = task->comm->engines.for_memory[task->memory];
        task->comm->has_used_streams |= op->engine->ops->stream_ordered;
        op->alone = alone;
        op->may_pace = alone && task->comm->options.blocking;
        tutti_op_history_enter(task, task != tasks);
        op->engine->ops->start(op);
        task->done = false;
        task->next_unfinished = task + 1 < tasks + count ? task + 1 : NULL;
        task->next_in_lane = NULL;
    }

    if (count > FEW_TASKS)
        tasks_link(tasks, count);
}

/* What one pass over the unfinished tasks came to. */
struct pass {
    bool moved;
    bool will_be_woken; /* all are blocked on the futex word of one node */
};

static tutti_step task_step(struct tutti_task *task)
{
    struct tutti_node *node = &task->comm->node;
    const tutti_step step = task->op.engine->ops->step(&task->op);

    if (step >= TUTTI_STEP_MOVED)
        tutti_node_wake(node);
    task->done = step == TUTTI_STEP_DONE;
    return step < TUTTI_STEP_DONE && tutti_node_failed(node) ? TUTTI_STEP_FAILED : step;
}

static struct pass step_all(struct tutti_task **unfinished)
{
    struct pass pass = {.will_be_woken = true};
    const struct tutti_node_shared *shared = (*unfinished)->comm->node.shared;
    struct tutti_task **link = unfinished;

    while (*link) {
        struct tutti_task *task = *link;
        const tutti_step step = task_step(task);

        pass.moved |= step >= TUTTI_STEP_MOVED;
        pass.will_be_woken &= step == TUTTI_STEP_BLOCKED && task->comm->node.shared == shared;
        if (task->done && task->next_in_lane) {
            task->next_in_lane->next_unfinished = task->next_unfinished;
            *link = task->next_in_lane;
        } else if (step >= TUTTI_STEP_DONE) {
            *link = task->next_unfinished;
        } else {
            link = &task->next_unfinished;
        }
    }

    return pass;
}

/* Each communicator gets a wait record for its first operation that is unfinished. Returns the list
 * of those. */
static struct tutti_task *show_blocked(struct tutti_task *unfinished)
{
    struct tutti_task *shown = NULL;

    for (struct tutti_task *task = unfinished; task; task = task->next_unfinished) {
        if (shown && task->comm == shown->comm)
            continue;
        tutti_op_waits_block(&task->comm->op_waits, &task->op, task->comm->current_call);
        task->next_shown = shown;
        shown = task;
    }
    return shown;
}

static void hide_blocked(struct tutti_task *shown)
{
    for (; shown; shown = shown->next_shown)
        tutti_op_waits_unblock(&shown->comm->op_waits);
}

struct launch {
    struct tutti_task *tasks, *unfinished;
    size_t count;
    struct tutti_prior_calls *prior; /* if there are some, the tasks start only after them */
};

const struct tutti_comm *tutti_tasks_find_aborted(const struct tutti_task *tasks, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (atomic_load(&tasks[i].comm->aborted))
            return tasks[i].comm;
    }
    return NULL;
}

static void launch_follow_abort(const struct launch *launch)
{
    const struct tutti_comm *aborted = tutti_tasks_find_aborted(launch->tasks, launch->count);

    for (struct tutti_task *task = launch->unfinished; task && aborted;
         task = task->next_unfinished)
        tutti_comm_follow_abort(task->comm, aborted);
}

/* Without `may_sleep`, returns where it would otherwise go to sleep. */
TUTTI_NOINLINE static void advance_all(struct launch *launch, bool may_sleep)
{
    struct tutti_backoff backoff = {0};
    struct tutti_task *shown = NULL;

    while (launch->unfinished && (may_sleep || !backoff.nap)) {
        struct pass pass = step_all(&launch->unfinished);
        if (pass.moved) {
            backoff = (struct tutti_backoff){0};
            hide_blocked(shown);
            shown = NULL;
            continue;
        }

        if (backoff.nap && !shown)
            shown = show_blocked(launch->unfinished);
        if (backoff.nap && tutti_now() - backoff.since > TUTTI_DELAY(LIMIT_CHECK))
            launch_follow_abort(launch);
        if (launch->unfinished)
            tutti_backoff_pause(&backoff, &launch->unfinished->comm->node, pass.will_be_woken);
    }
}

static tutti_status finish_all(struct tutti_task *tasks, size_t count, tutti_error *err)
{
    struct tutti_task *const end = tasks + count;
    tutti_status status = TUTTI_OK;

    for (struct tutti_task *task = tasks; task < end; task++) {
        task->op.engine->ops->finish(&task->op);
        tutti_op_history_leave(task);
    }

    for (struct tutti_task *task = tasks; task < end; task++) {
        struct tutti_comm *comm = task->comm;

        /* A host operation that is done has its result, whatever has happened since. */
        if (!status && (!task->done || task->op.engine->ops->stream_ordered))
            status = tutti_node_status(&comm->node, err);
        tutti_node_set_activity(&comm->node, comm->has_used_streams ? TUTTI_ACTIVITY_QUEUED
                                                                    : TUTTI_ACTIVITY_IDLE);
    }
    return status;
}

static tutti_status launch_complete(struct launch *launch, tutti_error *err)
{
    if (launch->prior) {
        launch->prior->complete(launch->prior);
        start_all(launch->tasks, launch->count);
    }
    advance_all(launch, true);
    return finish_all(launch->tasks, launch->count, err);
}

/* A failure stays with the node, where ncclCommGetAsyncError() finds it. */
static void *complete_in_background(void *arg)
{
    struct launch *launch = arg;
    tutti_error ignored;
    launch_complete(launch, &ignored);

    for (size_t i = 0; i < launch->count; i++) {
        atomic_fetch_sub(&launch->tasks[i].comm->unfinished, 1);
        tutti_handle_leave(launch->tasks[i].comm);
    }

    free(launch);
    return NULL;
}

/* The engines link operations by address, so the copy is made before they see them. */
static struct launch *launch_copy(const struct tutti_task *tasks, size_t count, tutti_error *err)
{
    struct launch *launch = tutti_sys_alloc(sizeof(*launch) + count * sizeof(*tasks), err);
    if (!launch)
        return NULL;

    launch->tasks = memcpy(launch + 1, tasks, count * sizeof(*tasks));
    launch->unfinished = count ? launch->tasks : NULL;
    launch->count = count;
    return launch;
}

static tutti_status launch_leave_running(struct launch *launch, tutti_error *err)
{
    const struct tutti_task *tasks = launch->tasks;
    const size_t count = launch->count;

    for (size_t i = 0; i < count; i++) {
        tutti_handle_share(tasks[i].comm);
        atomic_fetch_add(&tasks[i].comm->unfinished, 1);
    }

    if (!tutti_sys_thread(NULL, "tutti-launch", complete_in_background, launch, err))
        return TUTTI_IN_PROGRESS;

    for (size_t i = 0; i < count; i++)
        tutti_node_fail(&tasks[i].comm->node, err);
    if (launch->prior)
        launch->prior->fail(launch->prior, err);

    complete_in_background(launch);
    return TUTTI_E_SYSTEM;
}

/* Another thread would queue them on its own default stream. */
static bool tasks_need_calling_thread(const struct tutti_task *tasks, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (tasks[i].memory == TUTTI_MEMORY_CUDA &&
            tasks[i].op.stream == TUTTI_CU_STREAM_PER_THREAD)
            return true;
    }
    return false;
}

/* Takes over a launch from launch_copy(), and completes it in the background if it has to wait. */
static tutti_status launch_hand_over(struct launch *launch, tutti_error *err)
{
    if ((launch->prior || launch->unfinished) &&
        !tasks_need_calling_thread(launch->tasks, launch->count))
        return launch_leave_running(launch, err);

    const tutti_status status = launch_complete(launch, err);
    free(launch);
    return status;
}

TUTTI_NOINLINE static tutti_status launch_without_blocking(const struct tutti_task *tasks,
                                                           size_t count, tutti_error *err)
{
    struct launch *launch = launch_copy(tasks, count, err);
    if (!launch)
        return TUTTI_E_SYSTEM;

    start_all(launch->tasks, count);
    advance_all(launch, false);
    return launch_hand_over(launch, err);
}

static tutti_status launch_run(struct tutti_task *tasks, size_t count, tutti_error *err)
{
    tutti_status status = tasks_check(tasks, count, err);
    if (status || !count)
        return status;
    if (!tasks->comm->options.blocking)
        return launch_without_blocking(tasks, count, err);

    /* Small calls are mostly done in their first step, with no need of a wait. */
    struct tutti_task *unfinished = tasks;
    start_all(tasks, count);
    if (count == 1)
        unfinished = task_step(tasks) < TUTTI_STEP_DONE ? tasks : NULL;
    else
        step_all(&unfinished);
    if (unfinished)
        advance_all(&(struct launch){tasks, unfinished, count, NULL}, true);
    return finish_all(tasks, count, err);
}

/* The compiler makes this a copy with no loops. */
TUTTI_FLATTEN tutti_status tutti_launch_one(struct tutti_task *task, tutti_error *err)
{
    return launch_run(task, 1, err);
}

TUTTI_FLATTEN tutti_status tutti_launch(struct tutti_task *tasks, size_t count, tutti_error *err)
{
    return launch_run(tasks, count, err);
}

tutti_status tutti_launch_after(struct tutti_prior_calls *prior, struct tutti_task *tasks,
                                size_t count, tutti_error *err)
{
    struct launch *launch = tasks_check(tasks, count, err) ? NULL : launch_copy(tasks, count, err);
    if (!launch)
        return tutti_prior_calls_drop(prior, err);

    /* From now on a rank that goes leaves operations unfinished. */
    for (size_t i = 0; i < count; i++)
        tutti_node_set_activity(&tasks[i].comm->node, TUTTI_ACTIVITY_LAUNCHING);
    prior->tasks = launch->tasks;
    prior->count = count;
    launch->prior = prior;
    return launch_hand_over(launch, err);
}

tutti_status tutti_launch_and_wait(struct tutti_task *task, tutti_error *err)
{
    start_all(task, 1);
    return launch_complete(&(struct launch){task, task, 1, NULL}, err);
}
