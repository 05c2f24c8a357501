#include "job/stalls.h"

#include "job/deadlock.h"
#include "job/waits.h"
#include "rules/findings.h"

enum {
    MOST_CITED = 4, /* ranks or waits, for one cause */
};

/* A shorter wait is not worth a word. A checkpoint may pause this long between its writes. */
static const int64_t notable = 2 * TUTTI_SECOND, least_output_pause = 3 * TUTTI_SECOND;

typedef enum {
    ENDED,
    SILENT,
    MISSING,
    BUSY,
    GPU_BEHIND,
    GPU_STUCK,
    STUCK,
    LONG_INIT,
    UNSEEN,
    IN_GRAPH,
    SAVING,
    AWAITED,
    CAUSE_COUNT
} cause_id;

/* A summary is the ranks and one of the two phrases. */
static const struct cause {
    const char *id;
    tutti_verdict verdict;
    const char *one, *several, *why, *fix;
} causes[CAUSE_COUNT] = {
    [ENDED] = {"rank-died", TUTTI_FAIL, "has ended or left, and others still wait for it",
               "have ended or left, and others still wait for them",
               "It was killed, or has made fewer calls than the others.",
               "Read its last output, and dmesg in case it ran out of memory. If it ended well, "
               "give every rank the same number of steps."},
    [SILENT] = {"rank-silent", TUTTI_FAIL, "has stopped writing its record, and others wait for it",
                "have stopped writing their records, and others wait for them",
                "It was killed or stopped, or its host has failed. A full disk or an early copy of "
                "the file looks the same.",
                "tutti status DIR    # on that rank's host, which can tell these apart"},
    [MISSING] =
        {"rank-missing", TUTTI_FAIL, "has never joined", "have never joined",
         "A communicator is made only once all of its ranks have called init.",
         "Check that the launcher has started every rank, and read the output of this one."},
    [BUSY] =
        {"rank-busy", TUTTI_FAIL, "is busy or stuck outside the library",
         "are busy or stuck outside the library",
         "It is loading data, computing or waiting for something else, or has skipped the call.",
         "py-spy dump --pid PID    # or gdb -p PID, on that rank's host"},
    [GPU_BEHIND] =
        {"gpu-unfinished", TUTTI_FAIL, "has a GPU that has not finished its earlier work",
         "have GPUs that have not finished their earlier work",
         "The call has been made, but its stream has not come to it. A kernel is stuck or "
         "very long, or waits for another stream.",
         "tutti doctor    # on that rank's host: finds a GPU that has failed"},
    [GPU_STUCK] =
        {"gpu-unfinished", TUTTI_FAIL, "has a GPU that has not finished a call",
         "have GPUs that have not finished a call",
         "Every rank has made that call. So suspect the network or a GPU, or kernels of two "
         "communicators that can't run at the same time.",
         "tutti doctor    # on each host; then `tutti bench pairs` across them"},
    [STUCK] = {"stall", TUTTI_WARN, "waits in a call for which no rank is missing",
               "wait in a call for which no rank is missing",
               "It waits for data that has not come, or for the network.", NULL},
    [LONG_INIT] = {"stall", TUTTI_WARN, "is still in an init that every rank has joined",
                   "are still in an init that every rank has joined",
                   "An init is slow on a large or busy machine. One that never ends has ranks that "
                   "can't reach each other.",
                   "tutti status    # again in a while; if it lasts, check NCCL_SOCKET_IFNAME"},
    [UNSEEN] = {"rank-unseen", TUTTI_WARN, "has no record here, and others wait in a call with it",
                "have no records here, and others wait in a call with them",
                "It is on another host or has ended, or its file is missing.",
                "tutti run --record DIR ...    # in a folder that all hosts share; then `tutti "
                "status DIR`"},
    [IN_GRAPH] = {"graph-replays", TUTTI_INFO,
                  "may be replaying a graph, so the cause of a wait is unknown",
                  "may be replaying graphs, so the cause of a wait is unknown",
                  "A replay makes no call, so it is not in the record.", NULL},
    [SAVING] = {"waiting", TUTTI_INFO,
                "is writing files, as for a checkpoint, and others wait for it",
                "are writing files, as for a checkpoint, and others wait for them", NULL, NULL},
    [AWAITED] = {"waiting", TUTTI_INFO, "is being waited for", "are being waited for",
                 "That counts as a fault only once it has made no call for the time of --stall.",
                 NULL},
};

struct tally {
    struct job_numbers ranks;
    json_t *finding; /* holds the evidence meanwhile */
    const struct job_holdup *last_cited;
    int ranks_cited, waits_cited;
};

struct judgement {
    const struct job *job;
    struct tally tallies[CAUSE_COUNT];
    json_t *drafts;
};

static struct tally *judgement_cite_wait(struct judgement *j, cause_id cause,
                                         struct job_holdup *holdup)
{
    struct tally *tally = &j->tallies[cause];
    const struct job_wait *wait = holdup->longest;

    if (!tally->finding)
        tally->finding = tutti_finding_new(j->drafts, causes[cause].id);
    if (tally->last_cited == holdup || tally->waits_cited++ >= MOST_CITED)
        return tally;

    tally->last_cited = holdup;
    if (j->job->is_dump)
        tutti_cite(tally->finding, "%s %s", job_ranks_do(&holdup->waiters, "waits", "wait"),
                   job_wait_text(wait));
    else
        tutti_cite(tally->finding, "%s waited %s %s", job_ranks_do(&holdup->waiters, "has", "have"),
                   job_time_text(wait->length), job_wait_text(wait));
    return tally;
}

static int64_t rank_idle_time(const struct job_rank *rank)
{
    return rank->record->process->written_at - rank->last_active;
}

static bool rank_is_saving(const struct job *job, const struct job_rank *rank)
{
    const struct tutti_record_process *process = rank->record->process;

    return process->last_output_at > rank->last_active &&
           process->written_at - process->last_output_at <
               job_later(job->stall, least_output_pause);
}

/* After a timeout all ranks close their communicators, which says nothing of who was at fault. */
static bool blocker_has_left(const struct job_blocker *blocker, const struct job_wait *wait)
{
    return wait->member->info->state != TUTTI_RECORD_CLOSED &&
           (job_rank_has_exited(blocker->rank) ||
            (blocker->member && blocker->member->info->state >= TUTTI_RECORD_CLOSING));
}

/* The time that was spent waiting for a late rank says nothing of the GPUs or the network. */
static bool holdup_has_outlasted_calls(const struct job *job, const struct job_holdup *holdup)
{
    return holdup->longest->length >= job->stall &&
           (job->is_dump || holdup->since_last_call >= job->stall);
}

/* CAUSE_COUNT if the rank only passes a wait on. */
static cause_id blocker_find_cause(const struct job *job, const struct job_blocker *blocker,
                                   const struct job_wait *wait)
{
    const struct job_rank *rank = blocker->rank;
    const bool is_stalled = wait->length >= job->stall;

    if (rank->is_stale)
        return SILENT;
    if (blocker->reason == JOB_HAS_NOT_CALLED && blocker_has_left(blocker, wait) &&
        !rank->has_graphs)
        return ENDED;
    if (rank->has_graphs || wait->member->rank->has_graphs)
        return IN_GRAPH;
    if (blocker->reason == JOB_GPU_NOT_THERE)
        return holdup_has_outlasted_calls(job, wait->holdup) ? GPU_BEHIND : AWAITED;
    if (rank->waits)
        return CAUSE_COUNT;
    if (rank_is_saving(job, rank))
        return SAVING;
    if (!job->is_dump && (!is_stalled || rank_idle_time(rank) < job->stall))
        return AWAITED;
    return job_wait_is_init(wait) ? MISSING : BUSY;
}

static void judgement_add_blocker(struct judgement *j, struct job_holdup *holdup,
                                  const struct job_blocker *blocker)
{
    const struct job_rank *rank = blocker->rank;
    const cause_id cause = blocker_find_cause(j->job, blocker, holdup->longest);

    if (cause == CAUSE_COUNT)
        return;

    struct tally *tally = judgement_cite_wait(j, cause, holdup);
    job_numbers_add(&tally->ranks, rank->number);
    if (tally->ranks_cited++ >= MOST_CITED)
        return;

    if (blocker->reason != JOB_HAS_NOT_CALLED)
        tutti_cite(tally->finding, "%s has made that call, and its GPU has not come to it",
                   job_rank_title(rank));
    else if (j->job->is_dump || cause == SILENT)
        tutti_cite(tally->finding, "%s had not made that call", job_rank_title(rank));
    else
        tutti_cite(tally->finding, "%s has not made that call, nor any other for %s",
                   job_rank_title(rank), job_time_text(rank_idle_time(rank)));
}

static cause_id absent_find_cause(const struct job *job, const struct job_wait *wait)
{
    const bool sees_all = job->is_live ? job->is_on_one_host : !job->is_dump;
    const bool is_stalled = wait->length >= job->stall;

    if (job_wait_is_init(wait) && (wait->stored || sees_all))
        return is_stalled ? MISSING : AWAITED;
    if (job->is_live && job->is_on_one_host)
        return ENDED;
    return is_stalled ? UNSEEN : CAUSE_COUNT;
}

static void judgement_add_absent(struct judgement *j, struct job_holdup *holdup)
{
    const struct job_comm *comm = holdup->longest->member->comm;
    const cause_id cause = absent_find_cause(j->job, holdup->longest);

    if (cause == CAUSE_COUNT)
        return;

    struct tally *tally = judgement_cite_wait(j, cause, holdup);
    for (int i = 0; i < holdup->absent.count; i++)
        job_numbers_add(&tally->ranks, holdup->absent.items[i]);
    if (!comm->has_job_numbers && tally->ranks_cited++ < MOST_CITED)
        tutti_cite(tally->finding, "%s as %s numbers them, which may not be as the job does",
                   job_ranks_text(&holdup->absent), comm->title);
}

static void judgement_add_holdup(struct judgement *j, struct job_holdup *holdup)
{
    const struct job_wait *wait = holdup->longest;

    if (!wait || (wait->length < notable + 2 * j->job->period && wait->length < j->job->stall))
        return;

    for (int i = 0; i < holdup->blocker_count; i++)
        judgement_add_blocker(j, holdup, &holdup->blockers[i]);
    if (holdup->absent.count)
        judgement_add_absent(j, holdup);
    if (holdup->blocker_count || holdup->absent.count ||
        !holdup_has_outlasted_calls(j->job, holdup))
        return;

    cause_id cause = wait->is_on_gpu && !j->job->is_dump ? GPU_STUCK : STUCK;
    if (job_wait_is_init(wait) && wait->member->info->id)
        cause = LONG_INIT;
    else if (wait->member->rank->has_graphs)
        cause = IN_GRAPH;

    struct tally *tally = judgement_cite_wait(j, cause, holdup);
    for (int i = 0; i < holdup->waiters.count; i++)
        job_numbers_add(&tally->ranks, holdup->waiters.items[i]);
}

static void tally_report(struct tally *tally, const struct cause *cause, json_t *findings)
{
    json_t *f = job_finding_new(findings, cause->id, &tally->ranks);

    tutti_note(f, cause->verdict, "%s", job_ranks_do(&tally->ranks, cause->one, cause->several));
    tutti_put_copy(f, "evidence", tutti_get(tally->finding, "evidence"));
    if (cause->why)
        tutti_why(f, cause->why);
    if (cause->fix)
        tutti_fix(f, "%s", cause->fix);
}

void job_judge_stalls(struct job *job, json_t *findings)
{
    if (job_judge_deadlock(job, findings))
        return;

    struct judgement j = {job, .drafts = json_array()};
    for (const struct job_comm *comm = job->comms; comm < job->comms + job->comm_count; comm++) {
        for (struct job_holdup *holdup = comm->holdups; holdup && !comm->calls_differ;
             holdup = holdup->next)
            judgement_add_holdup(&j, holdup);
    }

    /* Once a fault is known, the waits that nothing explains are its effects. */
    bool has_fault = false;
    for (cause_id cause = 0; cause < CAUSE_COUNT; cause++) {
        if (j.tallies[cause].finding && (cause < GPU_STUCK || !has_fault))
            tally_report(&j.tallies[cause], &causes[cause], findings);
        has_fault |= j.tallies[cause].finding && cause <= GPU_STUCK;
    }
    json_decref(j.drafts);
}
