#include "boot/team.h"

#include "base/clock.h"
#include "boot/wait.h"

#include <errno.h>
#include <unistd.h>

static size_t board_bytes(int size)
{
    return tutti_round_up(sizeof(struct tutti_board) + size * sizeof(struct tutti_member),
                          TUTTI_PAGE);
}

static void take_seat(struct tutti_team *team)
{
    team->board = (struct tutti_board *)team->segment->base;
    team->shared = team->segment->base + board_bytes(team->size);
    team->agreed = &team->terms.settings;

    struct tutti_member *self = &team->board->members[team->rank];
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&self->life, &robust);
    pthread_mutexattr_destroy(&robust);
    pthread_mutex_lock(&self->life);
    self->process = team->segment->process;
    self->pid = getpid();
    self->cpus = team->cpus;
}

static void survey(struct tutti_team *team)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    team->one_process = team->world.hosts == 1;
    for (int rank = 0; rank < team->size; rank++) {
        const struct tutti_member *member = &team->board->members[rank];
        (void)atomic_load(&member->presence); /* pairs with the store in set_up() */
        CPU_OR(&cpus, &cpus, &member->cpus);
        team->one_process &= tutti_team_is_local(team, rank);
        team->has_siblings |= rank != team->rank && tutti_team_is_local(team, rank);
    }
    team->crowded = CPU_COUNT(&cpus) < team->size;
}

static tutti_status set_up(struct tutti_team *team, const struct tutti_meeting *meeting,
                           const struct tutti_tenant *tenant, struct tutti_contact *contact,
                           tutti_error *err)
{
    const struct tutti_world *world = &team->world;
    team->rank = tutti_world_seat(world, world->rank);
    team->size = tutti_world_ranks_on(world, world->host);
    const struct tutti_neighbours neighbours = {meeting->neighbours, team->rank, team->size,
                                                meeting->stop, meeting->line.fd};
    tutti_status status = tutti_segment_open(
        &neighbours, board_bytes(team->size) + tenant->shared_bytes(team->size, world->size),
        &team->segment, err);
    if (status)
        return status;
    take_seat(team);
    if (world->hosts > 1)
        status = tutti_envoy_open(meeting, contact, &team->envoy, err);
    if (team->envoy)
        tutti_mailbox_open(&team->mailbox, team->envoy);
    if (!status)
        status = tenant->set_up(team, tenant->arg, err);
    /* Publishes this rank's part of the segment to the load in survey(). */
    atomic_store(&team->board->members[team->rank].presence, TUTTI_MEMBER_PRESENT);
    return status;
}

static tutti_status meet(struct tutti_team *team, struct tutti_meeting *meeting,
                         const struct tutti_tenant *tenant, tutti_error *err)
{
    struct tutti_report report = {.terms = {team->settings, team->uses_gpu}};
    tutti_status status =
        tutti_rendezvous_enter(meeting, board_bytes(2) + tenant->shared_bytes(2, 2), err);
    if (status)
        return status;
    status = set_up(team, meeting, tenant, &report.contact, err);
    if (status)
        tutti_error_set(&report.verdict, status, 0, "%s", err->text);
    const bool called_off = status == TUTTI_E_REMOTE && !team->segment;
    return tutti_rendezvous_finish(
        meeting, called_off ? NULL : &report,
        team->envoy ? tutti_envoy_directory(team->envoy)->contacts : NULL, err);
}

static void fail(struct tutti_team *team, const tutti_error *err, bool is_an_end);

static void read_news(void *team, const struct tutti_news *news)
{
    fail(team, &news->failure, news->is_an_end);
}

tutti_status tutti_team_join(struct tutti_team *team, const struct tutti_id *id,
                             const struct tutti_tenant *tenant, tutti_stop *stop, tutti_error *err)
{
    struct tutti_meeting meeting = {id, &team->world, &team->settings, .stop = stop};
    tutti_status status = tutti_world_open(&team->world, err);
    if (!status)
        status = meet(team, &meeting, tenant, err);
    if (status)
        return status;
    team->terms = meeting.reply.terms;
    survey(team);
    return team->envoy ? tutti_envoy_start(team->envoy, read_news, team, stop, err) : TUTTI_OK;
}

void tutti_team_leave(struct tutti_team *team)
{
    if (team->envoy) {
        tutti_team_spread(team);
        tutti_mailbox_close(&team->mailbox, team->envoy);
        tutti_envoy_close(team->envoy);
    }
    if (team->segment) {
        struct tutti_member *self = &team->board->members[team->rank];
        /* Pairs with the loads in tutti_team_probe(): who sees it sees all that this rank did. */
        atomic_store(&self->presence, TUTTI_MEMBER_LEFT);
        pthread_mutex_unlock(&self->life);
        tutti_segment_release(team->segment);
    }
    team->envoy = NULL;
    team->segment = NULL;
    tutti_world_close(&team->world);
}

tutti_presence tutti_team_probe(struct tutti_team *team, int rank)
{
    struct tutti_member *member = &team->board->members[rank];
    uint32_t presence = atomic_load(&member->presence);
    if (presence == TUTTI_MEMBER_PRESENT) {
        int outcome = pthread_mutex_trylock(&member->life);
        if (outcome == EOWNERDEAD) {
            atomic_compare_exchange_strong(&member->presence, &presence, TUTTI_MEMBER_DEAD);
            pthread_mutex_consistent(&member->life);
        }
        if (outcome == 0 || outcome == EOWNERDEAD)
            pthread_mutex_unlock(&member->life);
        presence = atomic_load(&member->presence);
    }
    if (presence == TUTTI_MEMBER_DEAD && !tutti_team_failed(team)) {
        tutti_error err;
        tutti_error_set(&err, TUTTI_E_REMOTE, 0, "rank %d (process %d) exited or was killed",
                        tutti_team_world_rank(team, rank), member->pid);
        tutti_team_end(team, &err);
    }
    return presence;
}

void tutti_team_suspect(struct tutti_team *team, int rank)
{
    const int64_t limit = tutti_now() + TUTTI_SECOND;
    while (tutti_team_probe(team, rank) == TUTTI_MEMBER_PRESENT && !tutti_team_failed(team) &&
           tutti_now() < limit)
        tutti_sys_sleep(TUTTI_MS);
}

/* Another rank's system or CUDA error is a remote error. */
static void put_for_others(const struct tutti_team *team, int rank, tutti_error *err)
{
    if (err->status <= TUTTI_E_ARGUMENT) {
        err->status = TUTTI_E_REMOTE;
        tutti_error_prefix(err, "rank %d failed", tutti_team_world_rank(team, rank));
    }
}

static void announce(struct tutti_team *team, int rank)
{
    const struct tutti_member *member = &team->board->members[rank];
    struct tutti_news news = {.is_an_end = member->failure_is_an_end};
    tutti_error_set(&news.failure, member->failure.status, 0, "%s", member->failure.text);
    put_for_others(team, rank, &news.failure);
    tutti_envoy_announce(team->envoy, &news);
}

void tutti_team_spread(struct tutti_team *team)
{
    uint32_t failed_by = atomic_load(&team->board->failed_by);
    if (failed_by && team->envoy)
        announce(team, failed_by - 1);
}

static void fail(struct tutti_team *team, const tutti_error *err, bool is_an_end)
{
    uint32_t nobody = 0;
    if (atomic_flag_test_and_set(&team->failure_written)) {
        while (!tutti_team_failed(team)) /* another thread of this rank is about to */
            sched_yield();
        return;
    }
    /* Each rank has its own text, so one that dies in mid-sentence blocks nobody. The exchange
     * publishes it to the load in tutti_team_status(). */
    team->board->members[team->rank].failure = *err;
    team->board->members[team->rank].failure_is_an_end = is_an_end;
    /* Other hosts are told first. A program that sees the failure may exit, and be blamed. */
    if (team->envoy && !tutti_team_failed(team))
        announce(team, team->rank);
    atomic_compare_exchange_strong(&team->board->failed_by, &nobody, team->rank + 1);
    tutti_team_ring(team);
}

void tutti_team_fail(struct tutti_team *team, const tutti_error *err)
{
    /* Reaching for a dead rank's memory fails in many ways, and the death is the better news. */
    for (int rank = 0; rank < team->size && err->status != TUTTI_E_USAGE; rank++)
        tutti_team_probe(team, rank);
    fail(team, err, false);
}

void tutti_team_end(struct tutti_team *team, const tutti_error *err)
{
    fail(team, err, true);
}

bool tutti_team_was_ended(const struct tutti_team *team)
{
    uint32_t failed_by = atomic_load(&team->board->failed_by);
    return failed_by && team->board->members[failed_by - 1].failure_is_an_end;
}

tutti_status tutti_team_status(const struct tutti_team *team, tutti_error *err)
{
    int rank = (int)atomic_load(&team->board->failed_by) - 1;
    if (rank < 0)
        return TUTTI_OK;
    *err = team->board->members[rank].failure;
    if (rank != team->rank)
        put_for_others(team, rank, err);
    return err->status;
}
