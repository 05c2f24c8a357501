#include "watch/watcher.h"

#include "base/message.h"
#include "base/process.h"
#include "job/judge.h"
#include "launcher/variables.h"
#include "rules/findings.h"
#include "watch/deaths.h"
#include "watch/folder.h"
#include "watch/host.h"

#include <unistd.h>

enum {
    REST_RATIO = 100, /* of the time between looks to the CPU time of one */
};

static const int64_t shortest_rest = TUTTI_SECOND, longest_rest = 30 * TUTTI_SECOND;
static const int64_t remote_rest = 10 * TUTTI_SECOND, last_look_limit = 3 * TUTTI_SECOND;

struct watcher {
    const char *folder;
    bool prints;
    pid_t launcher;
    int64_t started_utc, next_remote_look;
    json_t *printed; /* the summaries that have been said, each with whether it is a mismatch */
    struct watch_deaths deaths;
};

static int64_t clock_read(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * TUTTI_SECOND + now.tv_nsec;
}

/* The words are those of our own library's lines, which `tutti explain` knows. */
static const char *finding_word(const json_t *finding)
{
    if (tutti_is(finding, "id", "deadlock"))
        return "deadlock";
    if (tutti_is(finding, "id", "calls-differ"))
        return "mismatch";
    if (tutti_among(tutti_str(finding, "id"),
                    TUTTI_LIST("rank-busy", "rank-missing", "rank-stopped", "rank-silent",
                               "rank-died", "rank-unseen", "gpu-unfinished", "stall")))
        return "stall";
    return NULL;
}

static void watcher_print(const struct watcher *watcher, const json_t *findings, bool is_over)
{
    for (TUTTI_EACH(finding, findings, "")) {
        const char *word = finding_word(finding), *summary = tutti_str(finding, "summary");
        const char *evidence = "";
        const time_t now = time(NULL);
        char date[32];
        struct tm local;

        if (!word || json_object_get(watcher->printed, summary) ||
            (is_over && !tutti_same(word, "mismatch")))
            continue;
        json_object_set_new(watcher->printed, summary, json_boolean(tutti_same(word, "mismatch")));

        for (TUTTI_EACH(line, finding, "evidence"))
            evidence = tutti_text("%s%s%s", evidence, *evidence ? "; " : "", tutti_str(line, ""));
        strftime(date, sizeof(date), "%F %T", localtime_r(&now, &local));
        tutti_say("%s: %s [%s] %s", word, summary, date, evidence);
    }
}

/* A stall that has ended may come back, and is then printed again. Calls that differed stay so. */
static void watcher_forget_ended(const struct watcher *watcher, const json_t *findings)
{
    const char *summary;
    json_t *is_mismatch;
    void *next;

    json_object_foreach_safe(watcher->printed, next, summary, is_mismatch)
    {
        if (json_is_false(is_mismatch) && !tutti_find(findings, "summary", summary))
            json_object_del(watcher->printed, summary);
    }
}

/* Returns whether the folder has a job of this run. */
static bool watcher_judge_folder(const struct watcher *watcher, json_t *findings)
{
    json_t *own = json_array();
    struct job *job = NULL;
    bool is_current = false;
    tutti_error ignored;

    if (watcher->folder)
        watch_judge_folder(watcher->folder, 0, &job, own, &ignored);
    for (const struct record *record = job ? job->records : NULL; record; record = record->next)
        is_current |= record->process->written_at_utc >= watcher->started_utc;
    if (is_current)
        json_array_extend(findings, own);
    json_decref(own);
    return is_current;
}

/* Returns whether it has seen a job. */
static bool watcher_judge_host(const struct watcher *watcher, struct record *records,
                               json_t *findings, bool *leads)
{
    struct job *jobs = jobs_assemble(records);

    for (struct job *job = jobs; job; job = job->next) {
        if (!watch_job_descends_from(job, watcher->launcher))
            continue;
        job_judge(job, findings);
        for (int i = 0; i < job->rank_count; i++) {
            for (const struct job_member *member = job->ranks[i].members; member;
                 member = member->next)
                *leads |= job->ranks[i].waits && member->info->rank < 2;
        }
    }
    return jobs;
}

static bool findings_lack_ranks(const json_t *findings)
{
    for (TUTTI_WORDS(id, TUTTI_LIST("rank-unseen", "rank-missing", "rank-died")))
        if (tutti_find(findings, "id", id))
            return true;
    return false;
}

/* Each rank may have a launcher of its own. So the rest of the host and the folder are read only
 * if a wait is for ranks that are not here, and the folder only beside a communicator's first
 * ranks. A launcher whose ranks are all elsewhere reads it now and then. */
static void watcher_report(struct watcher *watcher, struct record *descendants)
{
    json_t *findings = json_array(), *whole = json_array();
    bool leads = false;
    const bool is_here = watcher_judge_host(watcher, descendants, findings, &leads);

    if (findings_lack_ranks(findings)) {
        json_array_clear(findings);
        watcher_judge_host(watcher, watch_read_host(0, NULL), findings, &leads);
    }

    const bool needs_folder =
        is_here ? leads && findings_lack_ranks(findings)
                : tutti_now() >= watcher->next_remote_look && tutti_variables_rank() <= 0;
    if (needs_folder || is_here) {
        const json_t *found =
            needs_folder && watcher_judge_folder(watcher, whole) ? whole : findings;

        watcher->next_remote_look = tutti_now() + remote_rest;
        watcher_forget_ended(watcher, found);
        watcher_print(watcher, found, false);
    }
    json_decref(whole);
    json_decref(findings);
}

/* Returns the time until the next look. */
static int64_t watcher_look(struct watcher *watcher)
{
    const int64_t before = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    struct record *descendants = watch_read_host(watcher->launcher, NULL);

    if (watcher->folder)
        watch_deaths_follow(&watcher->deaths, descendants);
    if (watcher->prints)
        watcher_report(watcher, descendants);
    tutti_pool_release();

    const int64_t rest = REST_RATIO * (clock_read(CLOCK_PROCESS_CPUTIME_ID) - before);
    return job_later(shortest_rest, rest < longest_rest ? rest : longest_rest);
}

/* Returns whether the job is over. SIGUSR1 says so, and is blocked from before the fork. */
static bool watcher_sleep(const struct watcher *watcher, int64_t ns)
{
    const struct timespec time = {ns / TUTTI_SECOND, ns % TUTTI_SECOND};
    siginfo_t signal;
    sigset_t over;

    sigemptyset(&over);
    sigaddset(&over, SIGUSR1);
    return sigtimedwait(&over, &signal, &time) > 0 && signal.si_pid == watcher->launcher;
}

static int watcher_main(void *arg)
{
    struct watcher *watcher = arg;
    int64_t next_look = tutti_now() + shortest_rest, pause;

    watcher->printed = json_object();
    do {
        if (tutti_now() >= next_look)
            next_look = watcher_look(watcher) + tutti_now();

        const int64_t until_poll = watch_deaths_poll(&watcher->deaths);
        const int64_t until_look = job_later(0, next_look - tutti_now());
        pause = until_poll < until_look ? until_poll : until_look;
    } while (!watcher_sleep(watcher, pause));

    /* Calls that differ need not hang, so a short job may end before the first look. */
    json_t *findings = json_array();
    if (watcher->prints && tutti_variables_rank() <= 0)
        watcher_judge_folder(watcher, findings);
    watcher_print(watcher, findings, true);
    return 0;
}

tutti_status watcher_start(const char *folder, bool prints, pid_t *pid, tutti_error *err)
{
    struct watcher watcher = {.folder = folder,
                              .prints = prints,
                              .launcher = getpid(),
                              .started_utc = clock_read(CLOCK_REALTIME),
                              .next_remote_look = tutti_now() + remote_rest,
                              .deaths.folder = folder};
    const struct tutti_process process = {
        .function = watcher_main,
        .arg = &watcher,
        .streams = (const int[]){TUTTI_STREAM_NULL, TUTTI_STREAM_NULL, TUTTI_STREAM_INHERIT},
    };
    sigset_t all, inherited;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &inherited);
    const tutti_status status = tutti_process_start(&process, pid, err);
    sigprocmask(SIG_SETMASK, &inherited, NULL);
    return status;
}

void watcher_stop(pid_t pid)
{
    kill(pid, SIGUSR1);
    if (tutti_process_wait(pid, tutti_now() + last_look_limit, NULL) == TUTTI_PROCESS_TIMED_OUT)
        kill(pid, SIGKILL);
    tutti_process_reap(pid);
}
