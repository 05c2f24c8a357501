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

/* The ledger and the watch come first in the segment, and then each engine's part. */
static size_t offset_of(int memory, int ranks, int ranks_in_all)
{
    size_t offset = tutti_round_up(
        tutti_ledger_bytes(ranks, ranks_in_all) + tutti_survey_bytes(ranks), TUTTI_PAGE);
    for (int before = 0; before < memory; before++)
        offset += tutti_round_up(engine_for[before]->shared_bytes(ranks), TUTTI_PAGE);
    return offset;
}

static size_t shared_bytes(int ranks, int ranks_in_all)
{
    return offset_of(TUTTI_MEMORY_COUNT, ranks, ranks_in_all);
}

static tutti_status open_engines(struct tutti_team *team, void *arg, tutti_error *err)
{
    struct tutti_comm *comm = arg;
    tutti_status status = TUTTI_OK;
    tutti_ledger_open(&comm->ledger, team, team->shared);
    tutti_watch_open(&comm->watch, &comm->ledger,
                     team->shared + tutti_ledger_bytes(team->size, team->world.size), &comm->id,
                     comm->options.name);
    for (int memory = 0; memory < TUTTI_MEMORY_COUNT && !status; memory++)
        status = engine_for[memory]->open(
            team, team->shared + offset_of(memory, team->size, team->world.size),
            comm->physical_device, &comm->engines[memory], err);
    return status;
}

static bool join(struct tutti_comm *comm)
{
    const struct tutti_tenant tenant = {shared_bytes, open_engines, comm};
    bool joined = !tutti_team_join(&comm->team, &comm->id, &tenant, &comm->parting, &comm->refusal);
    comm->has_joined = joined;
    for (int memory = 0; joined && memory < TUTTI_MEMORY_COUNT; memory++)
        comm->engines[memory]->ops->formed(comm->engines[memory]);
    if (!joined && comm->refusal.status == TUTTI_E_REMOTE)
        tutti_id_explain(&comm->id, &comm->refusal);
    if (joined)
        tutti_log_info("%s: rank %d of %d has joined; engines: %s, %s", comm->watch.title,
                       comm->team.world.rank, comm->team.world.size,
                       comm->engines[TUTTI_MEMORY_HOST]->name,
                       comm->engines[TUTTI_MEMORY_CUDA]->name);
    /* Read first: the program also aborts a communicator once it sees the refusal. */
    bool gave_up = !joined && comm->parting;
    if (gave_up)
        tutti_error_set(&comm->refusal, TUTTI_E_REMOTE, 0, "rank %d ended or aborted during init",
                        comm->team.world.rank);
    comm->state = joined ? TUTTI_COMM_READY : TUTTI_COMM_REFUSED;
    tutti_sys_futex_wake(&comm->state);
    if (gave_up || (!joined && comm->refusal.status == TUTTI_E_SYSTEM))
        tutti_id_withdraw(&comm->id, &comm->refusal);
    return joined;
}

static void watch_peers(struct tutti_comm *comm)
{
    struct tutti_team *team = &comm->team;
    for (int seat = 0; seat < team->size && !tutti_team_failed(team); seat++) {
        if (seat == team->rank)
            continue;
        /* Looked at first, so that the tallies of a rank that has left are its last. */
        bool has_left = tutti_team_probe(team, seat) == TUTTI_MEMBER_LEFT;
        struct tutti_tallies tallies = tutti_ledger_read(&comm->ledger, seat, team->world.rank);
        tutti_ledger_audit(&comm->ledger, tutti_team_world_rank(team, seat), &tallies, has_left);
    }
    tutti_team_spread(team);
}

static bool tend_engines(struct tutti_comm *comm, bool hurry)
{
    bool pending = false;
    for (int memory = 0; memory < TUTTI_MEMORY_COUNT; memory++)
        pending |= comm->engines[memory]->ops->tend(comm->engines[memory], hurry);
    return pending;
}

/* The ledger does not count replays, so it can't tell that one waits for a rank that has left. */
static void fail_if_deserted(struct tutti_team *team, const struct tutti_stall *stall)
{
    tutti_error err;
    for (int seat = 0; seat < team->size; seat++) {
        const int peer = tutti_team_world_rank(team, seat);
        if (!stall->missing[peer] || tutti_team_probe(team, seat) != TUTTI_MEMBER_LEFT)
            continue;
        tutti_error_set(
            &err, TUTTI_E_REMOTE, 0,
            "in a replay, rank %d waits for rank %d, which has destroyed its communicator",
            team->world.rank, peer);
        tutti_team_fail(team, &err);
    }
}

static void watch_stalls(struct tutti_comm *comm)
{
    struct tutti_stall stall;
    bool found = tutti_watch_blocked_call(&comm->watch, &stall);
    for (int memory = 0; memory < TUTTI_MEMORY_COUNT && !found; memory++)
        found = comm->engines[memory]->ops->find_stall &&
                comm->engines[memory]->ops->find_stall(comm->engines[memory], &stall);
    if (found && stall.replayed)
        fail_if_deserted(&comm->team, &stall);
    tutti_watch_update(&comm->watch, found && !tutti_team_failed(&comm->team) ? &stall : NULL);
}

/* A peer that merely ends first is no news to a rank that needs nothing more of it. Otherwise the
 * program may never make the call that would have told it. */
static void announce_failure(struct tutti_comm *comm, bool pending)
{
    tutti_error err;
    tutti_status status = comm->failure_matters ? TUTTI_OK : tutti_team_status(&comm->team, &err);
    if (!status || comm->aborted || comm->revoked ||
        (!pending && tutti_team_was_ended(&comm->team)))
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
                    comm->team.world.rank);
    tutti_team_end(&comm->team, &err);
}

static void keep(struct tutti_comm *comm)
{
    for (;;) {
        /* Read first, so that "nothing is queued" is newer than the order that it answers. */
        uint32_t orders = comm->orders;
        bool deserted = comm->deserted, settling = comm->settling;
        fail_if_aborted(comm);
        watch_peers(comm);
        bool pending = tend_engines(comm, comm->parting || comm->revoked);
        announce_failure(comm, pending);
        watch_stalls(comm);
        if (deserted && !pending)
            return;
        if (settling && !pending) {
            comm->settling = false;
            tutti_sys_futex_wake(&comm->settling);
        }
        bool urgent = pending && (deserted || settling || tutti_team_failed(&comm->team));
        tutti_sys_futex_wait(&comm->orders, orders, urgent ? release_period : watch_period);
    }
}

void tutti_keeper_order(struct tutti_comm *comm, _Atomic uint32_t *order, uint32_t value)
{
    *order = value;
    comm->orders++;
    tutti_sys_futex_wake(&comm->orders);
}

void *tutti_keeper_run(void *arg)
{
    struct tutti_comm *comm = arg;
    if (join(comm)) {
        keep(comm);
        tutti_log_info("%s: rank %d has left", comm->watch.title, comm->team.world.rank);
    }
    tutti_watch_close(&comm->watch);
    for (int memory = 0; memory < TUTTI_MEMORY_COUNT; memory++) {
        if (comm->engines[memory])
            comm->engines[memory]->ops->close(comm->engines[memory]);
    }
    tutti_team_leave(&comm->team);
    return NULL;
}
