#include "job/waits.h"

#include <string.h>

/* A dump is made at a timeout, and does not say when. */
static const int64_t length_in_dump = INT64_MAX / 4;

/* ---- Waits ---- */

static bool call_is_open(const struct tutti_record_call *call)
{
    return call->state == TUTTI_CALL_ENTERED || call->state == TUTTI_CALL_QUEUED ||
           call->state == TUTTI_CALL_RUNNING;
}

/* `since` is when it last moved. */
static void member_add_wait(const struct job *job, const struct job_member *member,
                            struct job_wait wait, int64_t since)
{
    const struct tutti_record_comm *info = member->info;
    const int64_t until =
        info->state == TUTTI_RECORD_CLOSED ? info->closed_at : member->record->process->written_at;
    struct job_wait **place = &member->rank->waits;

    wait.member = member;
    wait.begin = wait.call ? job_launch_first(member, wait.call)->begin : since;
    wait.length = job->is_dump ? length_in_dump : until - since;
    while (*place && (*place)->begin <= wait.begin)
        place = &(*place)->next;
    wait.next = *place;
    *place = memcpy(tutti_pool(sizeof(wait)), &wait, sizeof(wait));
}

/* Returns whether the library has shown a wait of this member. */
static bool member_add_stored_waits(const struct job *job, const struct job_member *member)
{
    const struct record *record = member->record;
    bool has_any = false;

    for (const struct tutti_record_wait *stored = record->waits;
         stored < record->waits + record->wait_count; stored++) {
        if (record->comms[stored->comm].info != member->info)
            continue;

        const struct job_wait wait = {.call = job_member_call(member, stored->lane, stored->number),
                                      .stored = stored,
                                      .is_on_gpu = stored->flags & TUTTI_WAIT_ON_GPU};
        if (!(stored->flags & TUTTI_WAIT_IN_BACKGROUND))
            member_add_wait(job, member, wait, stored->since);
        has_any = true;
    }
    return has_any;
}

/* The first call that has not finished. Failing that, a last one that is not followed on the GPU
 * and needs its peers: it waits if one of them has not called. */
static const struct tutti_record_call *member_find_open_call(const struct job_member *member)
{
    const struct tutti_record_call *end = member->calls + member->info->call_count;

    for (const struct tutti_record_call *call = member->calls; call < end; call++) {
        if (call_is_open(call) && call->number)
            return call;
    }
    if (end == member->calls || end[-1].state != TUTTI_CALL_UNKNOWN || !end[-1].number ||
        member->info->state == TUTTI_RECORD_CLOSED)
        return NULL;
    return job_call_needs_all(end - 1) || end[-1].kind == TUTTI_CALL_RECV ? end - 1 : NULL;
}

static void member_add_waits(const struct job *job, const struct job_member *member)
{
    const struct tutti_record_comm *info = member->info;

    if (member_add_stored_waits(job, member) ||
        (info->state == TUTTI_RECORD_CLOSED && member->rank->last_active > info->closed_at))
        return;
    if (info->state == TUTTI_RECORD_JOINING && info->size && info->id)
        member_add_wait(job, member, (struct job_wait){0}, info->opened_at);

    const struct tutti_record_call *call = member_find_open_call(member);
    if (!call)
        return;

    const bool is_on_gpu = call->flags & TUTTI_CALL_ON_GPU && call->state != TUTTI_CALL_ENTERED;
    const int64_t previous_end = call > member->calls ? call[-1].end : 0;
    member_add_wait(job, member, (struct job_wait){.call = call, .is_on_gpu = is_on_gpu},
                    job_later(job_later(call->begin, call->start), previous_end));
}

/* Whether a call for the GPU can't run until an earlier wait of its rank is over. */
static bool call_is_behind(const struct job_member *member, const struct tutti_record_call *call)
{
    const struct job_wait *first = member->rank->waits;

    while (first && first->call && !first->stored && !call_is_open(first->call))
        first = first->next;
    return first && first->call && call->flags & TUTTI_CALL_ON_GPU &&
           call->state != TUTTI_CALL_RUNNING && call->state != TUTTI_CALL_DONE &&
           first->begin < job_launch_first(member, call)->begin;
}

/* ---- What holds them up ---- */

static bool stored_awaits(const struct tutti_record_wait *stored, int rank)
{
    return rank >= 0 && rank < TUTTI_MAX_WORLD && stored->peers[rank / 64] >> rank % 64 & 1;
}

static void holdup_add(struct job_holdup *holdup, struct job_blocker blocker)
{
    if (holdup->blocker_count == holdup->blocker_room) {
        holdup->blocker_room = 2 * holdup->blocker_room + 2;

        struct job_blocker *blockers = tutti_pool(holdup->blocker_room * sizeof(blocker));
        if (holdup->blocker_count)
            memcpy(blockers, holdup->blockers, holdup->blocker_count * sizeof(blocker));
        holdup->blockers = blockers;
    }
    holdup->blockers[holdup->blocker_count++] = blocker;
    holdup->has_rank_behind |= blocker.reason == JOB_IS_BEHIND;
}

/* A rank of the communicator that has no member may be known from another. */
static void holdup_add_rank(struct job_holdup *holdup, const struct job *job,
                            const struct job_comm *comm, int number)
{
    const struct job_member *member = job_comm_member(comm, number);
    struct job_rank *rank = member ? member->rank : NULL;

    if (!rank && comm->has_job_numbers)
        rank = job_find_rank(job, number);
    if (rank)
        holdup_add(holdup, (struct job_blocker){rank, member, JOB_HAS_NOT_CALLED});
    else
        job_numbers_add(&holdup->absent, number);
}

/* `at` is on the peer's clock. The record of a peer that has exited ends before the waiter's. */
static void holdup_note_call(struct job_holdup *holdup, const struct job_wait *wait,
                             const struct job_rank *peer, int64_t at)
{
    const struct job_rank *waiter = wait->member->rank;
    int64_t age = peer->record->process->written_at - at;

    if (peer->is_aligned && waiter->is_aligned)
        age = job_later(age, job_rank_seen_at(waiter) - peer->clock_offset - at);
    if (age < holdup->since_last_call)
        holdup->since_last_call = age;
}

static void holdup_check_peer(struct job_holdup *holdup, const struct job_wait *wait,
                              const struct job_member *peer, uint32_t lane, uint32_t number)
{
    const struct tutti_record_call *call = job_member_call(peer, lane, number);
    const bool is_missed =
        wait->stored && wait->is_on_gpu && stored_awaits(wait->stored, peer->info->rank);

    if (call)
        holdup_note_call(holdup, wait, peer->rank, job_later(call->begin, call->start));
    if (!job_member_has_called(peer, lane, number))
        holdup_add(holdup, (struct job_blocker){peer->rank, peer, JOB_HAS_NOT_CALLED});
    else if (call && call_is_behind(peer, call))
        holdup_add(holdup, (struct job_blocker){peer->rank, peer, JOB_IS_BEHIND});
    else if (is_missed || (call && !wait->stored && call->state == TUTTI_CALL_QUEUED &&
                           (!peer->rank->waits || !peer->rank->waits->stored)))
        holdup_add(holdup, (struct job_blocker){peer->rank, peer, JOB_GPU_NOT_THERE});
}

/* Adds the ranks that have no member. The library may know which of those have not called. */
static void holdup_add_absent(struct job_holdup *holdup, const struct job *job,
                              const struct job_wait *wait)
{
    const struct job_comm *comm = wait->member->comm;

    for (int rank = 0; rank < comm->size && comm->member_count < comm->size; rank++) {
        if (job_comm_member(comm, rank) || (wait->stored && !stored_awaits(wait->stored, rank)))
            continue;
        if (job_wait_is_init(wait) || job->is_live)
            holdup_add_rank(holdup, job, comm, rank);
        else
            job_numbers_add(&holdup->absent, rank);
    }
}

static struct job_holdup *holdup_new(struct job_comm *comm, uint32_t number)
{
    struct job_holdup *holdup = tutti_pool(sizeof(*holdup));

    *holdup =
        (struct job_holdup){.number = number, .since_last_call = INT64_MAX, .next = comm->holdups};
    comm->holdups = holdup;
    return holdup;
}

/* An init counts as the collective with the last number. */
static struct job_holdup *holdup_of_collective(const struct job *job, const struct job_wait *wait,
                                               uint32_t number)
{
    struct job_comm *comm = wait->member->comm;
    struct job_holdup *holdup = comm->holdups;

    while (holdup && holdup->number != number)
        holdup = holdup->next;
    if (holdup)
        return holdup;

    holdup = holdup_new(comm, number);
    holdup_add_absent(holdup, job, wait);
    for (const struct job_member *peer = comm->members; peer < comm->members + comm->member_count;
         peer++) {
        if (job_wait_is_init(wait))
            holdup_note_call(holdup, wait, peer->rank, peer->info->opened_at);
        else
            holdup_check_peer(holdup, wait, peer, 0, number);
    }
    return holdup;
}

static void holdup_add_message(struct job_holdup *holdup, const struct job_wait *wait,
                               uint32_t lane, uint32_t number)
{
    const struct job_member *member = wait->member;
    const struct job_member *peer = job_comm_member(member->comm, job_lane_peer(lane));

    if (!peer)
        job_numbers_add(&holdup->absent, job_lane_peer(lane));
    else if (peer != member)
        holdup_check_peer(holdup, wait, peer, job_lane_reverse(lane, member->info->rank), number);
}

/* A launch of several messages waits for all of them. */
static struct job_holdup *holdup_of_launch(const struct job_wait *wait)
{
    const struct job_member *member = wait->member;
    const struct tutti_record_call *end = member->calls + member->info->call_count;
    struct job_holdup *holdup = holdup_new(member->comm, 0);

    for (const struct tutti_record_call *call = wait->call; call < end; call++) {
        if (call > wait->call && !(call->flags & TUTTI_CALL_IS_GROUPED))
            break;
        if (job_call_lane(call) && call->number)
            holdup_add_message(holdup, wait, job_call_lane(call), call->number);
    }
    if (wait->call->state == TUTTI_CALL_QUEUED)
        holdup_add(holdup, (struct job_blocker){member->rank, member, JOB_GPU_NOT_THERE});
    return holdup;
}

static struct job_holdup *wait_find_holdup(const struct job *job, const struct job_wait *wait)
{
    const struct tutti_record_wait *stored = wait->stored;

    if ((job_wait_is_init(wait) && wait->member->info->id) || (!stored && !wait->call))
        return holdup_of_collective(job, wait, UINT32_MAX);
    if (!stored)
        return job_call_lane(wait->call) ? holdup_of_launch(wait)
                                         : holdup_of_collective(job, wait, wait->call->number);
    if (stored->number && !stored->lane)
        return holdup_of_collective(job, wait, stored->number);

    struct job_holdup *holdup = holdup_new(wait->member->comm, 0);
    if (stored->number)
        holdup_add_message(holdup, wait, stored->lane, stored->number);
    for (int rank = 0; !stored->number && rank < wait->member->info->size; rank++) {
        if (stored_awaits(stored, rank))
            holdup_add_rank(holdup, job, wait->member->comm, rank);
    }
    return holdup;
}

static bool holdup_lacks_call(const struct job_holdup *holdup)
{
    for (int i = 0; i < holdup->blocker_count; i++) {
        if (holdup->blockers[i].reason == JOB_HAS_NOT_CALLED)
            return true;
    }
    return false;
}

/* Leaves `holdup` NULL in a wait that is none of its own. */
static void wait_connect(const struct job *job, struct job_wait *wait)
{
    const bool is_guess = wait->call && !wait->stored && !call_is_open(wait->call);

    if (wait->call && call_is_behind(wait->member, wait->call))
        return;

    struct job_holdup *holdup = wait_find_holdup(job, wait);
    if (is_guess && !holdup_lacks_call(holdup))
        return;

    wait->holdup = holdup;
    job_numbers_add(&holdup->waiters, wait->member->rank->number);
    if (!holdup->longest || wait->length > holdup->longest->length)
        holdup->longest = wait;
}

static void rank_drop_idle_waits(struct job_rank *rank)
{
    for (struct job_wait **place = &rank->waits; *place;) {
        if ((*place)->holdup)
            place = &(*place)->next;
        else
            *place = (*place)->next;
    }
}

void job_find_waits(struct job *job)
{
    struct job_rank *end = job->ranks + job->rank_count;

    for (struct job_rank *rank = job->ranks; rank < end; rank++) {
        for (const struct job_member *member = rank->members; member; member = member->next)
            member_add_waits(job, member);
    }
    for (struct job_rank *rank = job->ranks; rank < end; rank++) {
        for (struct job_wait *wait = rank->waits; wait; wait = wait->next)
            wait_connect(job, wait);
    }
    for (struct job_rank *rank = job->ranks; rank < end; rank++)
        rank_drop_idle_waits(rank);
}

const char *job_wait_text(const struct job_wait *wait)
{
    const char *title = wait->member->comm->title;

    if (wait->call)
        return tutti_text("in %s %u (%s) of %s",
                          job_call_lane(wait->call) ? "message" : "operation", wait->call->number,
                          job_call_text(wait->member, wait->call), title);
    if (!wait->stored)
        return tutti_text("in the init of %s", title);

    /* Where the text ends with ranks, findings name those themselves. */
    const char *start = tutti_match(wait->stored->text, "^(.*) for (?:its )?(?:rank|PE)s? \\d");
    return start ? start : wait->stored->text;
}
