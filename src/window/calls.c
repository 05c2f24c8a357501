#include "window/calls.h"

#include "comm/group.h"
#include "comm/handle.h"
#include "cuda/memory.h"
#include "runtime/timing.h"
#include "window/stream.h"
#include "window/windows.h"

#include <stdlib.h>
#include <unistd.h>

/* The calls of one group. Each communicator's are carried out in order, and the communicators take
 * turns, so that one thread can drive several ranks. */
struct batch {
    struct tutti_prior_calls prior;
    size_t count, room;
    size_t entered;                       /* so many calls hold their communicators */
    struct tutti_window_call *unfinished; /* the first such call of each communicator */
    bool has_several_comms, is_in_background;
    tutti_error failure; /* the first */
    struct tutti_window_call calls[];
};

static _Thread_local struct batch *recorded;

/* ---- One call ---- */

static tutti_status call_check_put(const struct tutti_window_call *call, tutti_error *err)
{
    if (tutti_window_check(call->comm, call->window, err))
        return TUTTI_E_ARGUMENT;

    const size_t size = call->window->parts[call->peer].size;
    if (call->offset > size || call->count > size - call->offset)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "%zu bytes at offset %zu don't fit in the %zu that %s has registered",
                          (size_t)call->count, call->offset, size,
                          tutti_rank_name(call->peer).text);

    const bool is_cuda =
        call->count && tutti_driver_in_use(false) && tutti_cuda_knows(call->source);
    if (call->count && is_cuda != (call->window->memory == TUTTI_MEMORY_CUDA))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "one of the buffer and the window is CUDA memory, and the other is "
                          "ordinary host memory");
    return TUTTI_OK;
}

/* A signal or a wait has no buffer to go by, so it follows the rank's windows. */
static bool call_is_on_stream(const struct tutti_window_call *call)
{
    if (call->verb == WINDOW_PUT)
        return call->window->memory == TUTTI_MEMORY_CUDA;
    return atomic_load(&call->windows->streams) ||
           (call->comm->node.uses_gpu && !call->windows->has_had_host_window);
}

static tutti_status call_prepare(struct tutti_window_call *call, tutti_error *err)
{
    /* The window may have been deregistered while the group was open. */
    if (call->verb == WINDOW_PUT && call_check_put(call, err))
        return TUTTI_E_ARGUMENT;
    if (!call_is_on_stream(call))
        return TUTTI_OK;

    if (window_streams_open(call->windows, NULL, err)) {
        tutti_node_fail(&call->comm->node, err);
        return err->status;
    }
    call->streams = atomic_load(&call->windows->streams);
    atomic_store(&call->comm->signals.threads[call->comm->node.rank], gettid());
    return TUTTI_OK;
}

/* The call's request, as if its target were mapped. */
static struct window_request call_request(const struct tutti_window_call *call)
{
    return (struct window_request){.verb = call->verb,
                                   .slot = call->slot,
                                   .signals = call->verb != WINDOW_WAIT,
                                   .peer = call->peer,
                                   .count = call->verb == WINDOW_WAIT ? call->count : 0};
}

/* Cuts the next step off a call: all of it, unless that gives the transport over `most` bytes. */
static struct window_stream_step call_cut(struct tutti_window_call *call, size_t most)
{
    struct window_stream_step step = {
        .stream = call->stream, .request = call_request(call), .window = call->window};
    if (call->verb != WINDOW_PUT || !call->count)
        return step;

    const struct window_part *part = &call->window->parts[call->peer];
    step.from = call->source;
    step.to = part->at ? part->at + call->offset : NULL;
    step.bytes = part->at ? call->count : tutti_min(call->count, most);
    if (!part->at) {
        step.request.region = part->region;
        step.request.offset = call->offset;
        step.request.count = step.bytes;
    }

    call->source += step.bytes;
    call->offset += step.bytes;
    call->count -= step.bytes;
    step.request.signals = !call->count;
    return step;
}

static tutti_step call_step_on_host(struct tutti_window_call *call)
{
    struct tutti_windows *windows = call->windows;
    const struct window_streams *streams = atomic_load(&windows->streams);

    /* The peer would take this call's signal for that of an earlier one, which is still queued. */
    if (streams && !window_streams_are_idle(streams))
        return TUTTI_STEP_POLLING;

    const struct window_stream_step step = call_cut(call, SIZE_MAX);
    if (call->verb == WINDOW_WAIT) {
        if (!window_take_signals(windows, &step.request))
            return TUTTI_STEP_BLOCKED;
        atomic_fetch_add(&windows->claimed[window_count_index(windows, &step.request)],
                         call->count);
        window_fence(windows);
        return TUTTI_STEP_DONE;
    }

    window_fence(windows);
    if (step.to)
        memmove(step.to, step.from, step.bytes);
    tutti_signals_note_queued(&call->comm->signals, call->peer, call->slot, false);
    return window_send(windows, &step.request, TUTTI_MEMORY_HOST, step.from) ? TUTTI_STEP_DONE
                                                                             : TUTTI_STEP_FAILED;
}

/* Whether another communicator of the batch has yet to queue a put or a signal. */
static bool batch_has_other_sends(const struct batch *batch, const struct tutti_window_call *call)
{
    for (const struct tutti_window_call *other = batch->unfinished; other;
         other = other->next_comm) {
        if (other != call && other->has_sends_ahead)
            return true;
    }
    return false;
}

/* How long the host may wait in a stream's place. It must not wait for a call that this thread has
 * yet to make for another rank. */
static int64_t call_hold_limit(const struct tutti_window_call *call, const struct batch *batch,
                               bool is_sibling)
{
    const struct tutti_node *node = &call->comm->node;
    const _Atomic pid_t *threads = call->comm->signals.threads;
    const int64_t in_doubt = is_sibling ? TUTTI_DELAY(SIBLING_SIGNAL) : TUTTI_DELAY(SIGNAL_HOLD);
    int64_t limit = INT64_MAX;

    /* Another process may signal only in answer to the batch's other sends. */
    if (batch->has_several_comms)
        return !is_sibling && batch_has_other_sends(batch, call) ? INT64_MAX : in_doubt;

    for (int rank = 0; rank < node->size; rank++) {
        const pid_t thread = atomic_load(&threads[rank]);
        if (rank == node->rank || !tutti_node_is_same_process(node, rank))
            continue;
        if (thread == atomic_load(&threads[node->rank]))
            return 0;
        if (!thread)
            limit = in_doubt;
    }
    return limit;
}

static bool call_has_sibling_peer(const struct tutti_window_call *call)
{
    const struct tutti_node *node = &call->comm->node;

    return tutti_rank_map_is_local(&node->rank_map, call->peer) &&
           tutti_node_is_same_process(node, tutti_rank_map_local_rank(&node->rank_map, call->peer));
}

/* The streams of a process share a few hardware queues, so a wait must not be queued ahead of the
 * work that ends it. Where that work may be this process's, the host waits for it first. Returns
 * TUTTI_STEP_DONE if the wait may be queued. */
static tutti_step call_hold(struct tutti_window_call *call, const struct batch *batch)
{
    const struct window_request request = call_request(call);
    const struct tutti_signals *signals = &call->comm->signals;
    const uint64_t needed =
        call->count +
        atomic_load(&call->windows->claimed[window_count_index(call->windows, &request)]);
    const bool is_sibling = call_has_sibling_peer(call);
    tutti_error err;

    if (tutti_signals_count(signals, call->peer, call->slot) >= needed ||
        (is_sibling && tutti_signals_count_queued(signals, call->peer, call->slot) >= needed))
        return TUTTI_STEP_DONE;
    if (!call->held_since && !window_streams_may_block_others(call->streams, call->stream))
        return TUTTI_STEP_DONE;

    if (!call->held_since)
        call->held_since = tutti_now();
    if (tutti_now() - call->held_since < call_hold_limit(call, batch, is_sibling))
        return TUTTI_STEP_BLOCKED;
    if (!is_sibling)
        return TUTTI_STEP_DONE;

    tutti_error_set(
        &err, TUTTI_E_USAGE, 0,
        "%s waits for a signal that %s of the same process has yet to queue, which could "
        "deadlock on one GPU: make that call first, or both in one group",
        tutti_rank_name(call->comm->node.rank_map.rank).text, tutti_rank_name(call->peer).text);
    return tutti_step_fail(&call->comm->node, &err);
}

static tutti_step call_step_on_stream(struct tutti_window_call *call, const struct batch *batch)
{
    if (window_streams_are_full(call->streams, call->stream))
        return TUTTI_STEP_POLLING;

    const tutti_step hold = call->verb == WINDOW_WAIT ? call_hold(call, batch) : TUTTI_STEP_DONE;
    if (hold != TUTTI_STEP_DONE)
        return hold;

    const struct window_stream_step step = call_cut(call, WINDOW_PIECE_BYTES);
    window_streams_queue(call->streams, &step);
    if (tutti_node_failed(&call->comm->node))
        return TUTTI_STEP_FAILED;
    return call->verb == WINDOW_PUT && call->count ? TUTTI_STEP_MOVED : TUTTI_STEP_DONE;
}

/* TUTTI_STEP_BLOCKED means that it lacks its peer's signals. */
static tutti_step call_step(struct tutti_window_call *call, const struct batch *batch)
{
    /* As with an operation, a wait on the host has its result if the signals came in time. */
    const bool has_failed = tutti_node_failed(&call->comm->node);
    if (has_failed && (call->streams || call->verb != WINDOW_WAIT))
        return TUTTI_STEP_FAILED;

    const tutti_step step =
        call->streams ? call_step_on_stream(call, batch) : call_step_on_host(call);
    return has_failed && step != TUTTI_STEP_DONE ? TUTTI_STEP_FAILED : step;
}

/* ---- A batch ---- */

/* Steps each communicator's first unfinished call. Returns whether any has moved. */
static bool batch_step(struct batch *batch, bool is_napping)
{
    struct tutti_window_call **link = &batch->unfinished;
    bool moved = false;

    while (*link) {
        struct tutti_window_call *call = *link;
        const tutti_step step = call_step(call, batch);

        moved |= step >= TUTTI_STEP_MOVED;
        call->lacks_signals = step == TUTTI_STEP_BLOCKED;
        if (call->lacks_signals && is_napping)
            window_sender_watch_check(&call->watch, &call->comm->node, call->peer);
        if (step == TUTTI_STEP_FAILED && !batch->failure.status)
            tutti_node_status(&call->comm->node, &batch->failure);

        if (step < TUTTI_STEP_DONE) {
            link = &call->next_comm;
        } else if (step == TUTTI_STEP_DONE && call->next_of_comm) {
            call->next_of_comm->next_comm = call->next_comm;
            *link = call->next_of_comm;
        } else {
            *link = call->next_comm;
        }
    }
    return moved;
}

static void batch_follow_abort(const struct batch *batch)
{
    const struct tutti_comm *aborted =
        tutti_tasks_find_aborted(batch->prior.tasks, batch->prior.count);

    for (size_t i = 0; i < batch->count && !aborted; i++) {
        if (atomic_load(&batch->calls[i].comm->aborted))
            aborted = batch->calls[i].comm;
    }

    for (struct tutti_window_call *call = batch->unfinished; call && aborted;
         call = call->next_comm)
        tutti_comm_follow_abort(call->comm, aborted);
}

/* Without `may_sleep`, returns where it would otherwise go to sleep. */
static void batch_advance(struct batch *batch, bool may_sleep)
{
    struct tutti_peer_wait wait;

    tutti_peer_wait_init(&wait);
    while (batch->unfinished && (may_sleep || !wait.backoff.nap)) {
        if (batch_step(batch, wait.backoff.nap) || !batch->unfinished) {
            tutti_peer_wait_end(&wait);
            continue;
        }

        if (wait.backoff.nap && tutti_now() - wait.backoff.since > TUTTI_DELAY(LIMIT_CHECK))
            batch_follow_abort(batch);

        const struct tutti_window_call *first = batch->unfinished;
        const struct window_request request = call_request(first);
        window_wait_pause(&wait, &first->comm->node, &request, first->lacks_signals);
    }
    tutti_peer_wait_end(&wait);
}

/* It goes backwards, so that each call is put in front of its communicator's later ones. */
static void batch_link(struct batch *batch)
{
    for (size_t i = batch->count; i--;) {
        struct tutti_window_call *call = &batch->calls[i], **link = &batch->unfinished;
        while (*link && (*link)->comm != call->comm)
            link = &(*link)->next_comm;

        call->next_of_comm = *link;
        call->next_comm = *link ? (*link)->next_comm : NULL;
        call->has_sends_ahead =
            (call->streams && call->verb != WINDOW_WAIT) || (*link && (*link)->has_sends_ahead);
        *link = call;
    }
    batch->has_several_comms = batch->unfinished && batch->unfinished->next_comm;
}

static tutti_status batch_enter(struct batch *batch, tutti_error *err)
{
    while (batch->entered < batch->count) {
        struct tutti_window_call *call = &batch->calls[batch->entered];
        if (tutti_group_enter_again(call->comm, call->generation, err))
            return err->status;

        atomic_fetch_add(&call->windows->calls_in_progress, 1);
        batch->entered++;
        if (call_prepare(call, err))
            return err->status;
    }
    return TUTTI_OK;
}

static void batch_close(struct batch *batch)
{
    for (size_t i = 0; i < batch->entered; i++) {
        struct tutti_window_call *call = &batch->calls[i];
        window_sender_watch_end(&call->watch);
        atomic_fetch_sub(&call->windows->calls_in_progress, 1);
        if (batch->is_in_background)
            atomic_fetch_sub(&call->comm->unfinished, 1);
        tutti_handle_leave(call->comm);
    }
    free(batch);
}

static void batch_fail(struct tutti_prior_calls *prior, const tutti_error *err)
{
    const struct batch *batch = (struct batch *)prior;

    for (struct tutti_window_call *call = batch->unfinished; call; call = call->next_comm)
        tutti_node_fail(&call->comm->node, err);
}

/* A failure stays with the node, where ncclCommGetAsyncError() finds it. */
static void batch_complete(struct tutti_prior_calls *prior)
{
    batch_advance((struct batch *)prior, true);
    batch_close((struct batch *)prior);
}

static struct tutti_prior_calls *batch_leave_running(struct batch *batch)
{
    batch->is_in_background = true;
    for (size_t i = 0; i < batch->count; i++)
        atomic_fetch_add(&batch->calls[i].comm->unfinished, 1);

    batch->prior = (struct tutti_prior_calls){.fail = batch_fail, .complete = batch_complete};
    return &batch->prior;
}

/* Another thread would queue its calls on its own default stream. */
static bool batch_needs_calling_thread(const struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->calls[i].streams && batch->calls[i].stream == TUTTI_CU_STREAM_PER_THREAD)
            return true;
    }
    return false;
}

/* A tutti_group_part. */
static tutti_status batch_end_group(tutti_status status, struct tutti_prior_calls **prior,
                                    tutti_error *err)
{
    struct batch *batch = recorded;

    recorded = NULL;
    if (!batch)
        return status;
    if (!status)
        status = batch_enter(batch, err);

    if (!status) {
        batch_link(batch);
        batch_advance(batch,
                      batch->calls[0].comm->options.blocking || batch_needs_calling_thread(batch));
        if (batch->unfinished) {
            *prior = batch_leave_running(batch);
            return TUTTI_OK;
        }
        if ((status = batch->failure.status))
            *err = batch->failure;
    }
    batch_close(batch);
    return status;
}

static tutti_status batch_make_room(tutti_error *err)
{
    if (recorded && recorded->count < recorded->room)
        return TUTTI_OK;

    const size_t count = recorded ? recorded->count : 0, room = 2 * count + 1;
    struct batch *larger = tutti_sys_alloc(sizeof(*larger) + room * sizeof(*larger->calls), err);
    if (!larger)
        return TUTTI_E_SYSTEM;

    if (count)
        memcpy(larger->calls, recorded->calls, count * sizeof(*larger->calls));
    larger->count = count;
    larger->room = room;
    free(recorded);
    recorded = larger;
    return TUTTI_OK;
}

tutti_status tutti_window_call_record(const struct tutti_window_call *call, tutti_error *err)
{
    struct tutti_windows *windows = tutti_windows_of(call->comm, err);

    if (!windows || (call->verb == WINDOW_PUT && call_check_put(call, err)) ||
        tutti_group_submit_part(call->comm, batch_end_group, err) || batch_make_room(err))
        return err->status;

    struct tutti_window_call *copy = &recorded->calls[recorded->count++];
    *copy = *call;
    copy->generation = tutti_handle_generation(call->comm);
    copy->windows = windows;
    return TUTTI_OK;
}
