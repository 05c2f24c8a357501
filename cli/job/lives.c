#include "job/lives.h"

#include "job/words.h"
#include "rules/findings.h"
#include "runtime/failure.h"

#include <string.h>

enum {
    MOST_CITED = 8,
};

bool job_rank_is_finished(const struct job_rank *rank)
{
    bool is_finished = true;

    for (const struct job_member *member = rank->members; member; member = member->next)
        is_finished &= member->info->state == TUTTI_RECORD_CLOSED || !member->info->size;
    return is_finished || job_rank_has_exited(rank);
}

/* The time of the newest record. */
static int64_t job_seen_at(const struct job *job)
{
    int64_t latest = INT64_MIN;

    for (int i = 0; i < job->rank_count; i++) {
        if (job->ranks[i].is_aligned)
            latest = job_later(latest, job_rank_seen_at(&job->ranks[i]));
    }
    return latest;
}

void job_find_stale(struct job *job)
{
    const int64_t limit = job_seen_at(job) - 3 * job->period - 2 * TUTTI_SECOND;

    for (struct job_rank *rank = job->ranks; rank < job->ranks + job->rank_count; rank++)
        rank->is_stale = !job->is_dump && rank->record->life == RECORD_ELSEWHERE &&
                         rank->is_aligned && !job_rank_is_finished(rank) &&
                         job_rank_seen_at(rank) < limit;
}

static bool job_judge_stopped(const struct job *job, json_t *findings)
{
    struct job_numbers ranks = {0};

    for (int i = 0; i < job->rank_count; i++) {
        if (job->ranks[i].record->life == RECORD_STOPPED)
            job_numbers_add(&ranks, job->ranks[i].number);
    }
    if (!ranks.count)
        return false;

    json_t *f = job_finding_new(findings, "rank-stopped", &ranks);
    tutti_note(f, TUTTI_FAIL, "%s stopped", job_ranks_do(&ranks, "is", "are"));
    for (int i = 0, cited = 0; i < job->rank_count && cited < MOST_CITED; i++) {
        if (job->ranks[i].record->life != RECORD_STOPPED)
            continue;
        tutti_cite(f, "%s", job_rank_title(&job->ranks[i]));
        tutti_fix(f, "kill -CONT %d", job->ranks[i].record->process->pid);
        cited++;
    }
    tutti_why(f, "A signal or a debugger has stopped it. Ctrl-Z does that, and so does reading the "
                 "terminal from the background.");
    return true;
}

static bool rank_has_vanished(const struct job_rank *rank)
{
    return rank->record->life == RECORD_GONE && !job_rank_is_finished(rank);
}

static bool rank_was_signalled(const struct job_rank *rank)
{
    return rank->record->process->first_signal;
}

static bool rank_has_exited_badly(const struct job_rank *rank)
{
    return job_rank_has_exited(rank) && rank->record->process->exit_status;
}

/* Of the ranks that have ended in one way, the one whose record ends first, or NULL. */
static const struct job_rank *job_find_first(const struct job *job,
                                             bool (*has_ended)(const struct job_rank *rank))
{
    const struct job_rank *first = NULL;

    for (const struct job_rank *rank = job->ranks; rank < job->ranks + job->rank_count; rank++) {
        if (has_ended(rank) && (!first || job_rank_seen_at(rank) < job_rank_seen_at(first)))
            first = rank;
    }
    return first;
}

static struct job_numbers job_find_vanished(const struct job *job)
{
    struct job_numbers ranks = {0};

    for (int i = 0; i < job->rank_count; i++) {
        if (rank_has_vanished(&job->ranks[i]))
            job_numbers_add(&ranks, job->ranks[i].number);
    }
    return ranks;
}

/* Tutti's library knows who has died. */
static void deaths_add_reported(const struct job *job, struct job_numbers *ranks, json_t *draft)
{
    for (const struct job_comm *comm = job->comms; comm < job->comms + job->comm_count; comm++) {
        for (int i = 0; i < comm->member_count; i++) {
            const struct tutti_record_comm *info = comm->members[i].info;
            const struct job_member *dead =
                job_comm_member(comm, info->failure_rank % TUTTI_RECORD_RANKS);

            if (!*info->failure || info->failure_cause < TUTTI_CAUSE_DIED ||
                info->failure_cause > TUTTI_CAUSE_CUT_OFF)
                continue;
            job_numbers_add(ranks, dead ? dead->rank->number : info->failure_rank);
            tutti_cite(draft, "%s: %s", comm->title, info->failure);
            break;
        }
    }
}

/* NCCL may end its peers' waits with an error when a rank dies. That rank's page has gone. */
static void deaths_add_absent(const struct job *job, struct job_numbers *ranks, json_t *draft)
{
    for (const struct job_comm *comm = job->comms; comm < job->comms + job->comm_count; comm++) {
        const struct tutti_record_comm *info = comm->members->info;

        if (!job->is_live || !job->is_on_one_host || !comm->has_job_numbers || !*info->failure ||
            !info->joined_at || comm->member_count == comm->size)
            continue;
        for (int rank = 0; rank < comm->size; rank++) {
            if (!job_find_rank(job, rank))
                job_numbers_add(ranks, rank);
        }
        tutti_cite(draft, "%s: %s", comm->title, info->failure);
    }
}

/* A launcher ends the other ranks soon after the first, so only those count that went well before
 * the last sign of life. */
static void deaths_add_seen(const struct job *job, struct job_numbers *ranks, json_t *draft)
{
    const int64_t last_seen = job_seen_at(job), margin = 2 * job->period + TUTTI_SECOND;
    const struct job_rank *first = job_find_first(job, rank_has_vanished);
    bool has_survivor = false;

    if (!first)
        return;

    for (int i = 0; i < job->rank_count; i++)
        has_survivor |= job->ranks[i].record->life == RECORD_RUNNING;
    for (const struct job_rank *rank = job->ranks; rank < job->ranks + job->rank_count; rank++) {
        const int64_t seen_at = job_rank_seen_at(rank);

        if (!rank_has_vanished(rank) || seen_at > job_rank_seen_at(first) + margin ||
            (!has_survivor && seen_at > last_seen - margin))
            continue;
        job_numbers_add(ranks, rank->number);
        if (ranks->count <= MOST_CITED)
            tutti_cite(draft, "%s is gone, and did not exit", job_rank_title(rank));
    }
}

static void deaths_report(struct job_numbers *ranks, const json_t *draft, json_t *findings)
{
    json_t *f = job_finding_new(findings, "rank-died", ranks);

    tutti_note(f, TUTTI_FAIL, "%s died", job_ranks_do(ranks, "has", "have"));
    tutti_put_copy(f, "evidence", tutti_get(draft, "evidence"));
    tutti_why(f, "It was killed or has crashed, or it has exited while others needed it.");
    tutti_fix(f, "Read its last output, and dmesg in case it ran out of memory.");
}

static bool job_judge_deaths(const struct job *job, json_t *findings)
{
    json_t *drafts = json_array(), *draft = tutti_finding_new(drafts, "");
    struct job_numbers ranks = {0};

    deaths_add_reported(job, &ranks, draft);
    if (!ranks.count)
        deaths_add_absent(job, &ranks, draft);
    if (!ranks.count)
        deaths_add_seen(job, &ranks, draft);
    if (ranks.count)
        deaths_report(&ranks, draft, findings);
    json_decref(drafts);
    return ranks.count;
}

bool job_judge_lives(const struct job *job, json_t *findings)
{
    const bool has_stopped = job_judge_stopped(job, findings);

    /* Ranks die of calls that differ. */
    for (int i = 0; i < job->comm_count; i++) {
        if (job->comms[i].calls_differ)
            return has_stopped;
    }
    return job_judge_deaths(job, findings) || has_stopped;
}

/* ---- Endings ---- */

/* `tutti run` has noted the first deaths of each host, and one host's can cause another's. */
static bool job_judge_signals(const struct job *job, json_t *findings)
{
    const struct job_rank *first = job_find_first(job, rank_was_signalled);
    if (!first)
        return false;

    json_t *drafts = json_array(), *draft = tutti_finding_new(drafts, "");
    struct job_numbers ranks = {0};
    for (const struct job_rank *rank = job->ranks; rank < job->ranks + job->rank_count; rank++) {
        const int signal = (int)rank->record->process->first_signal;

        if (!signal || job_rank_seen_at(rank) > job_rank_seen_at(first) + job->period)
            continue;
        job_numbers_add(&ranks, rank->number);
        if (ranks.count <= MOST_CITED)
            tutti_cite(draft, "%s got signal %d (%s) while other ranks still ran",
                       job_rank_title(rank), signal, strsignal(signal));
    }

    deaths_report(&ranks, draft, findings);
    json_decref(drafts);
    return true;
}

static bool job_judge_errors(const struct job *job, json_t *findings)
{
    json_t *f = NULL;

    for (const struct job_comm *comm = job->comms; comm < job->comms + job->comm_count; comm++) {
        for (const struct job_member *member = comm->members;
             member < comm->members + comm->member_count; member++) {
            const struct tutti_record_comm *info = member->info;

            if (!*info->failure || info->failure_cause == TUTTI_CAUSE_GLOBAL_EXIT)
                continue;
            f = f ? f : job_finding_new(findings, "comm-failed", &(struct job_numbers){0});
            tutti_note(f, info->failure_cause == TUTTI_CAUSE_ABORTED ? TUTTI_INFO : TUTTI_FAIL,
                       "%s has failed on rank %d: %s", comm->title, member->rank->number,
                       info->failure);
            break;
        }
    }
    if (f)
        tutti_fix(f, "tutti explain LOG    # with the job's output");
    return f && tutti_finding_verdict(f) == TUTTI_FAIL;
}

static bool job_judge_exits(const struct job *job, json_t *findings)
{
    const struct job_rank *first = job_find_first(job, rank_has_exited_badly);
    if (!first)
        return false;

    struct job_numbers ranks = {0}, vanished = job_find_vanished(job);
    job_numbers_add(&ranks, first->number);
    json_t *f = job_finding_new(findings, "rank-died", &ranks);
    tutti_note(f, TUTTI_FAIL, "%s was the first to exit with an error, status %d",
               job_rank_title(first), first->record->process->exit_status);
    if (vanished.count)
        tutti_cite(f, "%s killed at about that time", job_ranks_do(&vanished, "was", "were"));
    tutti_fix(f, "tutti explain LOG    # with the job's output");
    return true;
}

void job_judge_endings(const struct job *job, json_t *findings)
{
    if (job_judge_signals(job, findings) || job_judge_errors(job, findings) ||
        job_judge_exits(job, findings))
        return;

    struct job_numbers ranks = job_find_vanished(job);
    if (!ranks.count)
        return;

    json_t *f = job_finding_new(findings, "job-killed", &ranks);
    tutti_note(f, TUTTI_WARN,
               "%s without exiting, too close to the job's end to tell which went first",
               job_ranks_do(&ranks, "ended", "ended"));
    tutti_why(f,
              "A scheduler or a launcher has ended the job, perhaps because one rank had died. A "
              "process that leaves by _exit() looks the same.");
    tutti_fix(f, "tutti explain LOG    # the launcher's output names the first rank to end");
}
