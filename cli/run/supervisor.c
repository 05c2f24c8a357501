#include "run/supervisor.h"

#include "base/clock.h"
#include "base/exit.h"
#include "base/message.h"
#include "base/process.h"
#include "run/environment.h"
#include "run/tagger.h"
#include "run/virtual.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* What a rank leaves behind, such as a `tee` for its log, may be about to end by itself. */
#define SETTLE_TIME (200 * TUTTI_MS)
#define NOTICE_TIME (500 * TUTTI_MS)
#define DRIVER_POLL_TIME (500 * TUTTI_MS)
#define HUNG_GRACE_TIME (3 * TUTTI_SECOND)
#define MPS_QUIT_TIME (10 * TUTTI_SECOND)

struct supervisor {
    struct run_job *job;
    pid_t pids[TUTTI_MAX_RANKS]; /* 0 unless running */
    int running;
    int status;        /* of the first failure */
    int interruptions; /* signals that ask the job to end */
    bool stopping;     /* we have sent SIGTERM, so a failure is expected */
    int64_t kill_time;
    int notices, child_events;
    struct run_tagger tagger;
    struct run_driver_watch driver;
};

static void signal_ranks(const struct supervisor *supervisor, int signal)
{
    for (int rank = 0; rank < TUTTI_MAX_RANKS; rank++)
        if (supervisor->pids[rank])
            kill(supervisor->pids[rank], signal);
}

static bool any_rank_dies_of(const struct supervisor *supervisor, int signal)
{
    for (int rank = 0; rank < TUTTI_MAX_RANKS; rank++)
        if (supervisor->pids[rank] && run_dies_of(supervisor->pids[rank], signal))
            return true;
    return false;
}

/* Ranks that all handle the signal keep their GPU, since they may want to save their state. */
static void pass_on(const struct supervisor *supervisor, int signal)
{
    if (supervisor->job->use_mps && any_rank_dies_of(supervisor, signal))
        run_mps_drain(&supervisor->job->mps);
    signal_ranks(supervisor, signal);
}

static void start_grace(struct supervisor *supervisor)
{
    if (supervisor->kill_time == TUTTI_NO_DEADLINE)
        supervisor->kill_time = tutti_now() + supervisor->job->grace_seconds * TUTTI_SECOND;
}

static void stop_ranks(struct supervisor *supervisor)
{
    if (supervisor->stopping)
        return;
    supervisor->stopping = true;
    if (supervisor->running)
        run_mps_drain(&supervisor->job->mps);
    signal_ranks(supervisor, SIGTERM);
    start_grace(supervisor);
}

/* ---- Starting ---- */

static tutti_status rank_open_streams(struct supervisor *supervisor, int rank, int streams[3],
                                      tutti_error *err)
{
    streams[STDIN_FILENO] = rank ? TUTTI_STREAM_NULL : TUTTI_STREAM_INHERIT;
    streams[STDOUT_FILENO] = TUTTI_STREAM_INHERIT;
    streams[STDERR_FILENO] = TUTTI_STREAM_INHERIT;

    if (!supervisor->job->tag)
        return TUTTI_OK;
    if (run_tagger_add(&supervisor->tagger, &streams[STDOUT_FILENO], err))
        return err->status;
    return run_tagger_add(&supervisor->tagger, &streams[STDERR_FILENO], err);
}

/* Under MPS a rank is detached, so that no signal reaches it before its GPU work has been ended. */
static tutti_status start_rank(struct supervisor *supervisor, int rank, tutti_error *err)
{
    const struct run_job *job = supervisor->job;
    int streams[3];
    const struct tutti_process process = {
        .argv = (const char *const *)job->program,
        .streams = streams,
        .mask = &job->inherited_mask,
        .has_own_session = job->use_mps,
        .outlives_parent = job->use_mps,
    };

    tutti_status status = rank_open_streams(supervisor, rank, streams, err);
    if (!status && job->ranks)
        status = run_export_rank(job, rank, err);
    if (!status)
        status = tutti_process_start(&process, &supervisor->pids[rank], err);
    if (!status)
        supervisor->running++;

    for (int fd = 0; fd < 3; fd++) {
        if (streams[fd] >= 0)
            close(streams[fd]);
    }
    return status;
}

static tutti_status supervisor_start(struct supervisor *supervisor, tutti_error *err)
{
    struct run_job *job = supervisor->job;
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    supervisor->child_events = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK);
    if (supervisor->child_events < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "watch over processes");
    if (job->use_mps && run_mps_start(&job->mps, err))
        return err->status;

    /* Only now, since the MPS daemon must see the real GPUs. */
    if ((!job->no_preload && run_export_virtual_library(err)) ||
        (job->table && run_export_virtual(err)))
        return err->status;

    for (int rank = 0; !rank || rank < job->ranks; rank++)
        if (start_rank(supervisor, rank, err))
            return err->status;

    /* Other ranks stay in the launcher's group, where the terminal serves them. We leave it, to
     * outlive a SIGKILL to the group; with SIGTTOU blocked we may still write. */
    sigaddset(&child, SIGTTOU);
    sigprocmask(SIG_BLOCK, &child, NULL);
    setpgid(0, 0);
    return job->tag ? run_tagger_start(&supervisor->tagger, err) : TUTTI_OK;
}

/* ---- Watching ---- */

static bool supervisor_interrupts(int signal)
{
    return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM;
}

/* Ranks that started after the terminal sent a signal have missed it, hence `just_started`. */
static void read_notices(struct supervisor *supervisor, bool just_started)
{
    struct run_notice notice;
    ssize_t got;
    while ((got = read(supervisor->notices, &notice, sizeof(notice))) > 0) {
        if (!notice.from_terminal || just_started || supervisor->job->use_mps)
            pass_on(supervisor, notice.signal);
        if (supervisor_interrupts(notice.signal) && supervisor->interruptions++)
            stop_ranks(supervisor);
    }

    if (!got) {
        supervisor->notices = -1;
        stop_ranks(supervisor);
    }
}

/* A signal to the whole group, such as Ctrl-C, may end a rank before the launcher has told us. */
static bool was_expected(struct supervisor *supervisor, int end)
{
    if (!supervisor->stopping && !supervisor->interruptions &&
        supervisor_interrupts(tutti_process_exit_status(end) - 128)) {
        poll(&(struct pollfd){.fd = supervisor->notices, .events = POLLIN}, 1,
             NOTICE_TIME / TUTTI_MS);
        read_notices(supervisor, false);
    }
    return supervisor->stopping || supervisor->interruptions;
}

static void report_failure(const struct supervisor *supervisor, int rank, int end)
{
    const char *next =
        supervisor->stopping && supervisor->running ? "; stopping the other ranks" : "";
    if (WIFSIGNALED(end))
        tutti_say("rank %d was ended by signal %d (%s)%s", rank, WTERMSIG(end),
                  strsignal(WTERMSIG(end)), next);
    else
        tutti_say("rank %d exited with status %d%s", rank, WEXITSTATUS(end), next);
}

static void rank_ended(struct supervisor *supervisor, int rank, int end)
{
    supervisor->pids[rank] = 0;
    supervisor->running--;
    if (!end)
        return;

    if (!supervisor->status)
        supervisor->status = tutti_process_exit_status(end);
    bool expected = was_expected(supervisor, end);

    /* After an interruption the others are leaving already, and a second signal would cut that
     * short. But they may be waiting for this rank. */
    if (!supervisor->job->keep_going)
        (expected ? start_grace : stop_ranks)(supervisor);
    if (!expected && supervisor->job->ranks)
        report_failure(supervisor, rank, end);
}

static void supervisor_reap(struct supervisor *supervisor)
{
    struct signalfd_siginfo event;
    int end;

    /* The event names the first child to end; the others may only have failed because of it. */
    pid_t first =
        read(supervisor->child_events, &event, sizeof(event)) > 0 ? (pid_t)event.ssi_pid : -1;
    for (pid_t pid; (pid = waitpid(first, &end, WNOHANG)) > 0 || first != -1; first = -1)
        for (int rank = 0; pid > 0 && rank < TUTTI_MAX_RANKS; rank++)
            if (supervisor->pids[rank] == pid)
                rank_ended(supervisor, rank, end);
}

/* Returns how long that may be left until the next look. */
static int64_t watch_driver(struct supervisor *supervisor)
{
    struct virtual_table *table = supervisor->job->table;

    if (!table || supervisor->stopping || !run_driver_is_awaited(table))
        return TUTTI_NO_DEADLINE;
    if (!run_driver_hangs(&supervisor->driver, table))
        return DRIVER_POLL_TIME;

    tutti_say(RUN_DRIVER_HANGS);
    supervisor->status = TUTTI_EXIT_USAGE;
    if (supervisor->job->grace_seconds * TUTTI_SECOND > HUNG_GRACE_TIME)
        supervisor->kill_time = tutti_now() + HUNG_GRACE_TIME;
    stop_ranks(supervisor);
    return 0;
}

static void supervisor_watch(struct supervisor *supervisor)
{
    read_notices(supervisor, true);
    while (supervisor->running) {
        int64_t left = supervisor->kill_time - tutti_now();
        if (left <= 0)
            return;

        struct pollfd events[] = {{.fd = supervisor->notices, .events = POLLIN},
                                  {.fd = supervisor->child_events, .events = POLLIN}};
        int64_t sleep = watch_driver(supervisor);
        if (supervisor->kill_time != TUTTI_NO_DEADLINE && left < sleep)
            sleep = left;
        poll(events, 2, sleep == TUTTI_NO_DEADLINE ? -1 : (int)(sleep / TUTTI_MS) + 1);
        read_notices(supervisor, false);
        supervisor_reap(supervisor);
    }
}

/* ---- Clearing up ---- */

/* Returns false if some process would not die. */
static bool end_descendants(struct supervisor *supervisor)
{
    struct run_mps *mps = &supervisor->job->mps;
    if (!supervisor->running) {
        if (run_children_wait(&mps->daemons, 0, tutti_now() + SETTLE_TIME))
            return true;
        run_mps_drain(mps);
        start_grace(supervisor);
        if (run_children_wait(&mps->daemons, SIGTERM, supervisor->kill_time))
            return true;
    }

    run_mps_drain(mps);
    return run_children_kill(&mps->daemons);
}

static void clear_up(struct supervisor *supervisor)
{
    struct run_job *job = supervisor->job;
    bool all_ended = end_descendants(supervisor);
    for (int rank = 0; rank < job->ranks; rank++)
        if (supervisor->pids[rank])
            tutti_say("rank %d was killed: it did not stop within %d s", rank, job->grace_seconds);

    if (supervisor->running && !supervisor->status)
        supervisor->status = 128 + SIGKILL;
    if (job->use_mps) {
        run_mps_stop(&job->mps);
        all_ended = run_children_wait(NULL, SIGTERM, tutti_now() + MPS_QUIT_TIME) ||
                    run_children_kill(NULL);
        run_mps_remove(&job->mps);
    }

    if (all_ended)
        run_tagger_finish(&supervisor->tagger);
    else
        tutti_say("some of the job's processes can't be killed, and are left");

    if (job->table)
        run_virtual_report(job);
    if (!supervisor->status && (!all_ended || ferror(stdout)))
        supervisor->status = TUTTI_EXIT_FAILED;
}

int run_supervise(struct run_job *job, int notices)
{
    struct supervisor supervisor = {.job = job, .notices = notices, .kill_time = TUTTI_NO_DEADLINE};
    tutti_error err;
    if (supervisor_start(&supervisor, &err)) {
        tutti_say("%s", err.text);
        supervisor.status = TUTTI_EXIT_USAGE;
        stop_ranks(&supervisor);
    }

    supervisor_watch(&supervisor);
    clear_up(&supervisor);
    return supervisor.status;
}
