#include "comm/comm.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/choice.h"

static const int64_t watch_period = 100 * TUTTI_MS;
static const int64_t release_period = TUTTI_MS;

static const struct tutti_engine_choice *const engine_for[TUTTI_MEMORY_COUNT] = {
    [TUTTI_MEMORY_HOST] = &tutti_for_host_memory,
    [TUTTI_MEMORY_CUDA] = &tutti_for_cuda_memory,
};

/* The operation counts and the stall detector come first in the segment, and then each engine's
 * part. */
static size_t offset_of(int memory, int ranks, int ranks_in_all)
{
    size_t offset = tutti_round_up(
        tutti_op_counts_bytes(ranks, ranks_in_all) + tutti_peer_status_bytes(ranks), TUTTI_PAGE);
    for (int before = 0; before < memory; before++)
        offset += tutti_round_up(engine_for[before]->shared_bytes(ranks), TUTTI_PAGE);
    return offset;
}

static size_t shared_bytes(int ranks, int ranks_in_all)
{
    return offset_of(TUTTI_MEMORY_COUNT, ranks, ranks_in_all);
}

static tutti_status open_engines(struct tutti_node *node, void *arg, tutti_error *err)
{
    struct tutti_comm *comm = arg;
    tutti_status status = TUTTI_OK;
    tutti_op_counts_open(&comm->op_counts, node, node->upper_area);
    tutti_stall_detector_open(&comm->detector, &comm->op_counts,
                              node->upper_area +
                                  tutti_op_counts_bytes(node->size, node->rank_map.size),
                              &comm->id, comm->options.name);
    for (int memory = 0; memory < TUTTI_MEMORY_COUNT && !status; memory++)
        status = engine_for[memory]->open(
            node, node->upper_area + offset_of(memory, node->size, node->rank_map.size),
            comm->physical_device, &comm->engines[memory], err);
    return status;
}

static bool watchdog_join(struct tutti_comm *comm)
{
    const struct tutti_node_hooks hooks = {shared_bytes, open_engines, comm};
    bool joined =
        !tutti_node_join(&comm->node, &comm->id, &hooks, &comm->close_mode, &comm->refusal);
    comm->has_joined = joined;
    for (int memory = 0; joined && memory < TUTTI_MEMORY_COUNT; memory++)
        comm->engines[memory]->ops->formed(comm->engines[memory]);
    if (!joined && comm->refusal.status == TUTTI_E_REMOTE)
        tutti_id_explain(&comm->id, &comm->refusal);
    if (joined)
        tutti_log_info("%s: rank %d of %d has joined; engines: %s, %s", comm->detector.title,
                       comm->node.rank_map.rank, comm->node.rank_map.size,
                       comm->engines[TUTTI_MEMORY_HOST]->name,
                       comm->engines[TUTTI_MEMORY_CUDA]->name);
    /* Read first: the program also aborts a communicator once it sees the refusal. */
    bool gave_up = !joined && comm->close_mode;
    if (gave_up)
        tutti_error_set(&comm->refusal, TUTTI_E_REMOTE, 0, "rank %d ended or aborted during init",
                        comm->node.rank_map.rank);
    comm->state = joined ? TUTTI_COMM_READY : TUTTI_COMM_REFUSED;
    tutti_sys_futex_wake(&comm->state);
    if (gave_up || (!joined && comm->refusal.status == TUTTI_E_SYSTEM))
        tutti_id_withdraw(&comm->id, &comm->refusal);
    return joined;
}

static void watch_peers(struct tutti_comm *comm)
{
    struct tutti_node *node = &comm->node;
    for (int local_rank = 0; local_rank < node->size && !tutti_node_failed(node); local_rank++) {
        if (local_rank == node->rank)
            continue;
        /* Looked at first, so that the counts of a rank that has left are its last. */
        bool has_left = tutti_node_probe(node, local_rank) == TUTTI_RANK_LEFT;
        struct tutti_peer_op_counts counts =
            tutti_op_counts_read(&comm->op_counts, local_rank, node->rank_map.rank);
        tutti_op_counts_check(&comm->op_counts, tutti_node_global_rank(node, local_rank), &counts,
                              has_left);
    }
    tutti_node_forward_failure(node);
}

static bool watchdog_poll_engines(struct tutti_comm *comm, bool hurry)
{
    bool pending = false;
    for (int memory = 0; memory < TUTTI_MEMORY_COUNT; memory++)
        pending |= comm->engines[memory]->ops->poll(comm->engines[memory], hurry);
    return pending;
}

/* The operation counts do not count replays, so they can't tell that one waits for a rank that has
 * left. */
static void watchdog_fail_if_peer_left(struct tutti_node *node, const struct tutti_stall *stall)
{
    tutti_error err;
    for (int local_rank = 0; local_rank < node->size; local_rank++) {
        const int peer = tutti_node_global_rank(node, local_rank);
        if (!stall->missing[peer] || tutti_node_probe(node, local_rank) != TUTTI_RANK_LEFT)
            continue;
        tutti_error_set(
            &err, TUTTI_E_REMOTE, 0,
            "in a replay, rank %d waits for rank %d, which has destroyed its communicator",
            node->rank_map.rank, peer);
        tutti_node_fail(node, &err);
    }
}

static void watch_stalls(struct tutti_comm *comm)
{
    struct tutti_stall stall;
    bool found = tutti_stall_detector_blocked_call(&comm->detector, &stall);
    for (int memory = 0; memory < TUTTI_MEMORY_COUNT && !found; memory++)
        found = comm->engines[memory]->ops->find_stall &&
                comm->engines[memory]->ops->find_stall(comm->engines[memory], &stall);
    if (found && stall.replayed)
        watchdog_fail_if_peer_left(&comm->node, &stall);
    tutti_stall_detector_update(&comm->detector,
                                found && !tutti_node_failed(&comm->node) ? &stall : NULL);
}

/* A peer that merely ends first does not matter to a rank that needs nothing more of it. Otherwise
 * the program may never make the call that would have told it. */
static void announce_failure(struct tutti_comm *comm, bool pending)
{
    tutti_error err;
    tutti_status status = comm->failure_matters ? TUTTI_OK : tutti_node_status(&comm->node, &err);
    if (!status || comm->aborted || comm->revoked ||
        (!pending && tutti_node_was_ended(&comm->node)))
        return;
    tutti_log_problem(NULL, err.text);
    comm->failure_matters = true;
}

static void fail_if_aborted(struct tutti_comm *comm)
{
    tutti_error err;
    if (!comm->aborted)
        return;
    tutti_error_set(&err, TUTTI_E_REMOTE, 0, "rank %d aborted the communicator",
                    comm->node.rank_map.rank);
    tutti_node_end(&comm->node, &err);
}

static void watchdog_loop(struct tutti_comm *comm)
{
    for (;;) {
        /* Read first, so that "nothing is queued" is newer than the command that it answers. */
        uint32_t commands = comm->commands;
        bool unreferenced = comm->unreferenced, draining = comm->draining;
        fail_if_aborted(comm);
        watch_peers(comm);
        bool pending = watchdog_poll_engines(comm, comm->close_mode || comm->revoked);
        announce_failure(comm, pending);
        watch_stalls(comm);
        if (unreferenced && !pending)
            return;
        if (draining && !pending) {
            comm->draining = false;
            tutti_sys_futex_wake(&comm->draining);
        }
        bool urgent = pending && (unreferenced || draining || tutti_node_failed(&comm->node));
        tutti_sys_futex_wait(&comm->commands, commands, urgent ? release_period : watch_period);
    }
}

void tutti_watchdog_command(struct tutti_comm *comm, _Atomic uint32_t *command, uint32_t value)
{
    *command = value;
    comm->commands++;
    tutti_sys_futex_wake(&comm->commands);
}

void *tutti_watchdog_run(void *arg)
{
    struct tutti_comm *comm = arg;
    if (watchdog_join(comm)) {
        watchdog_loop(comm);
        tutti_log_info("%s: rank %d has left", comm->detector.title, comm->node.rank_map.rank);
    }
    tutti_stall_detector_close(&comm->detector);
    for (int memory = 0; memory < TUTTI_MEMORY_COUNT; memory++) {
        if (comm->engines[memory])
            comm->engines[memory]->ops->close(comm->engines[memory]);
    }
    tutti_node_leave(&comm->node);
    return NULL;
}
