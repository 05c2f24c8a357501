#include "comm/watchdog.h"

#include "base/log.h"
#include "comm/op_history.h"
#include "runtime/timing.h"

static struct tutti_rank_shared *watchdog_own_rank(const struct tutti_comm *comm)
{
    return &comm->node.shared->ranks[comm->node.rank];
}

/* `activity` is from before the look that found nothing queued. A launch since then keeps the rank
 * from counting as idle. */
static void watchdog_mark_idle(struct tutti_comm *comm, uint32_t activity)
{
    if (activity % TUTTI_ACTIVITY_STEP == TUTTI_ACTIVITY_QUEUED)
        atomic_compare_exchange_strong(&watchdog_own_rank(comm)->activity, &activity,
                                       activity - TUTTI_ACTIVITY_QUEUED);
}

/* Only a failure releases this rank's unfinished work. Without any, the engine still has to see to
 * replays that may have been launched and have yet to begin. */
static void watchdog_on_abort(struct tutti_comm *comm, bool pending)
{
    tutti_error err;

    if (!pending && tutti_rank_activity(watchdog_own_rank(comm)) == TUTTI_ACTIVITY_IDLE) {
        tutti_node_declare(&comm->node, TUTTI_CAUSE_ABORTED);
        return;
    }

    tutti_error_set(&err, TUTTI_E_REMOTE, 0, "%s aborted the communicator",
                    tutti_rank_name(comm->node.rank_map.rank).text);
    tutti_node_end(&comm->node, &err);
}

static void watchdog_check_peers(struct tutti_comm *comm)
{
    struct tutti_node *node = &comm->node;

    for (int local_rank = 0; local_rank < node->size && !tutti_node_failed(node); local_rank++) {
        if (local_rank == node->rank)
            continue;

        /* Looked at first, so that the counts of a rank that has left are its last. */
        const bool has_left = tutti_node_probe(node, local_rank) != TUTTI_RANK_PRESENT;
        const struct tutti_peer_op_counts counts =
            tutti_op_counts_read(&comm->op_counts, local_rank, node->rank_map.rank);
        const int peer = tutti_node_global_rank(node, local_rank);

        tutti_op_counts_check(&comm->op_counts, peer, &counts);
        if (has_left)
            tutti_op_counts_check_departed(&comm->op_counts, peer, &counts,
                                           tutti_op_waits_caller_lane(&comm->op_waits),
                                           comm->engines.for_memory[TUTTI_MEMORY_CUDA]);
    }
    tutti_node_forward_failure(node);
}

/* Returns whether work is still queued, and worth waiting for. */
static bool watchdog_poll_engines(struct tutti_comm *comm)
{
    const bool hurry = atomic_load(&comm->close_mode) || atomic_load(&comm->revoked);
    struct tutti_comm_part *one_sided = atomic_load(&comm->one_sided);
    bool pending = one_sided && one_sided->poll(one_sided, hurry);

    for (int memory = 0; memory < TUTTI_MEMORY_COUNT; memory++) {
        struct tutti_engine *engine = comm->engines.for_memory[memory];
        pending |= engine && engine->ops->poll(engine, hurry);
    }

    /* Any work may stand behind a stream that is held, and a finalize must return the error. */
    return pending && !(one_sided && one_sided->holds_stream);
}

/* An engine may learn only a little later than the program that the last work has ended. */
static bool watchdog_awaits_last_work(struct tutti_comm *comm)
{
    if (!comm->departing_since)
        comm->departing_since = tutti_now();
    if (tutti_now() - comm->departing_since >= TUTTI_DELAY(LAST_WORK))
        return false;

    tutti_timer_set(&comm->watchdog, TUTTI_DELAY(WATCHDOG_URGENT));
    return true;
}

/* Returns whether work is still queued. A rank that departs with none fails nobody. */
static bool watchdog_look_for_work(struct tutti_comm *comm)
{
    const bool aborts = atomic_load(&comm->aborted);
    const bool exits = atomic_load(&comm->exit_stage) == TUTTI_EXIT_BEGUN;
    const uint32_t activity = atomic_load(&watchdog_own_rank(comm)->activity);
    const bool pending = watchdog_poll_engines(comm);

    if ((!aborts && !exits) || (pending && watchdog_awaits_last_work(comm)))
        return pending;

    if (!pending)
        watchdog_mark_idle(comm, activity);
    if (exits) {
        /* Pairs with the load in tutti_watchdog_on_exit(). */
        atomic_store(&comm->exit_stage, TUTTI_EXIT_CHECKED);
        tutti_sys_futex_wake(&comm->exit_stage);
    }
    if (!aborts || tutti_node_failed(&comm->node))
        return pending;

    watchdog_on_abort(comm, pending);
    return watchdog_poll_engines(comm);
}

/* A peer that merely ends first does not matter to a rank that needs nothing more of it. Otherwise
 * the program may never make the call that would have told it. */
static void watchdog_announce_failure(struct tutti_comm *comm, bool pending)
{
    tutti_error err;

    if (atomic_load(&comm->failure_matters) || !tutti_node_status(&comm->node, &err))
        return;
    if (atomic_load(&comm->aborted) || atomic_load(&comm->revoked) ||
        (!pending && tutti_node_was_ended(&comm->node)))
        return;

    if (!comm->options.prints_own_failure)
        tutti_log_problem(NULL, err.text);
    atomic_store(&comm->failure_matters, true);
}

/* The operation counts do not count replays, so they can't tell that one waits for a rank that has
 * left. */
static void watchdog_fail_if_peer_left(struct tutti_node *node, const struct tutti_stall *stall)
{
    tutti_error err;

    for (int local_rank = 0; local_rank < node->size; local_rank++) {
        const int peer = tutti_node_global_rank(node, local_rank);
        if (!stall->missing[peer] || tutti_node_probe(node, local_rank) == TUTTI_RANK_PRESENT)
            continue;

        tutti_error_set(&err, TUTTI_E_REMOTE, 0,
                        "in a replay, %s waits for %s, which has destroyed its communicator",
                        tutti_rank_name(node->rank_map.rank).text, tutti_rank_name(peer).text);
        tutti_node_fail_for_lack_of(node, peer, &err);
    }
}

static void watchdog_check_waits(struct tutti_comm *comm)
{
    struct tutti_engine *engine = comm->engines.for_memory[TUTTI_MEMORY_CUDA];
    struct tutti_stall stall;

    const bool is_blocked = engine && engine->ops->find_stall(engine, &stall);
    if (is_blocked && stall.replayed)
        watchdog_fail_if_peer_left(&comm->node, &stall);
    tutti_op_waits_poll(&comm->op_waits, is_blocked ? &stall : NULL);
}

void tutti_watchdog_poll(void *arg)
{
    struct tutti_comm *comm = arg;

    /* Read first, so that "nothing is queued" is newer than the request that it answers. */
    const uint32_t drains_asked = atomic_load(&comm->drains_asked);
    const bool is_draining = drains_asked != atomic_load(&comm->drains_done);

    /* The load pairs with the store in tutti_watchdog_start(). */
    if (!atomic_load(&comm->is_watched))
        return;

    watchdog_check_peers(comm);
    const uint64_t finished = atomic_load(&comm->node.scope.slot->finished);
    const bool pending = watchdog_look_for_work(comm);
    tutti_op_history_note_poll(comm, finished, pending);
    watchdog_announce_failure(comm, pending);
    watchdog_check_waits(comm);
    tutti_grow_poll(&comm->grow);

    if (pending && (is_draining || tutti_node_failed(&comm->node)))
        tutti_timer_set(&comm->watchdog, TUTTI_DELAY(WATCHDOG_URGENT));
    if (!pending && is_draining) {
        /* Pairs with the load in tutti_watchdog_drain(). */
        atomic_store(&comm->drains_done, drains_asked);
        tutti_sys_futex_wake(&comm->drains_done);
    }
}

void tutti_watchdog_start(struct tutti_comm *comm)
{
    atomic_store(&comm->is_watched, true);
    tutti_timer_repeat(&comm->watchdog, TUTTI_DELAY(WATCHDOG));
}

void tutti_watchdog_wake(struct tutti_comm *comm)
{
    tutti_timer_set(&comm->watchdog, 0);
}

void tutti_watchdog_on_exit(void *arg, int status)
{
    struct tutti_comm *comm = arg;
    const int64_t limit = tutti_now() + TUTTI_DELAY(DYING);

    tutti_op_history_note_failure(comm);
    if (status)
        return;
    tutti_node_declare(&comm->node, TUTTI_CAUSE_EXITED);
    if (tutti_rank_activity(watchdog_own_rank(comm)) != TUTTI_ACTIVITY_QUEUED)
        return;

    atomic_store(&comm->exit_stage, TUTTI_EXIT_BEGUN);
    tutti_watchdog_wake(comm);
    while (atomic_load(&comm->exit_stage) == TUTTI_EXIT_BEGUN && tutti_now() < limit)
        tutti_sys_futex_wait(&comm->exit_stage, TUTTI_EXIT_BEGUN, TUTTI_DELAY(LIMIT_CHECK));
}

void tutti_watchdog_drain(struct tutti_comm *comm)
{
    const uint32_t request = atomic_fetch_add(&comm->drains_asked, 1) + 1;

    tutti_watchdog_wake(comm);
    for (;;) {
        const uint32_t done = atomic_load(&comm->drains_done);
        if ((int32_t)(done - request) >= 0)
            return;
        tutti_sys_futex_wait(&comm->drains_done, done, TUTTI_SECOND);
    }
}
