#include "run/keeper.h"

#include "base/clock.h"
#include "base/exit.h"
#include "base/message.h"
#include "run/environment.h"
#include "run/tagger.h"
#include "run/virtual.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define NEVER INT64_MAX
/* What a rank leaves behind, such as a `tee` for its log, may be about to end by itself. */
#define SETTLE_TIME (200 * TUTTI_MS)
#define NOTICE_TIME (500 * TUTTI_MS)
#define DRIVER_POLL_TIME (500 * TUTTI_MS)
#define HUNG_GRACE_TIME (3 * TUTTI_SECOND)
#define MPS_QUIT_TIME (10 * TUTTI_SECOND)

struct keeper {
    struct run_job *job;
    pid_t pids[TUTTI_MAX_RANKS]; /* 0 unless running */
    int running;
    int status;        /* of the first failure */
    int interruptions; /* signals that ask the job to end */
    bool stopping;     /* we have sent SIGTERM, so a failure is no news */
    int64_t kill_time;
    int notices, child_events;
    struct run_tagger tagger;
    struct run_driver_watch driver;
};

static void signal_ranks(const struct keeper *keeper, int signal)
{
    for (int rank = 0; rank < TUTTI_MAX_RANKS; rank++)
        if (keeper->pids[rank])
            kill(keeper->pids[rank], signal);
}

static bool any_rank_dies_of(const struct keeper *keeper, int signal)
{
    for (int rank = 0; rank < TUTTI_MAX_RANKS; rank++)
        if (keeper->pids[rank] && run_dies_of(keeper->pids[rank], signal))
            return true;
    return false;
}

/* Ranks that all handle the signal keep their GPU, since they may want to save their state. */
static void pass_on(const struct keeper *keeper, int signal)
{
    if (keeper->job->use_mps && any_rank_dies_of(keeper, signal))
        run_mps_drain(&keeper->job->mps);
    signal_ranks(keeper, signal);
}

static void start_grace(struct keeper *keeper)
{
    if (keeper->kill_time == NEVER)
        keeper->kill_time = tutti_now() + keeper->job->grace_seconds * TUTTI_SECOND;
}

static void stop_ranks(struct keeper *keeper)
{
    if (keeper->stopping)
        return;
    keeper->stopping = true;
    if (keeper->running)
        run_mps_drain(&keeper->job->mps);
    signal_ranks(keeper, SIGTERM);
    start_grace(keeper);
}

/* ---- Starting ---- */

static tutti_status open_streams(struct keeper *keeper, int rank, int streams[3], tutti_error *err)
{
    if (rank && (streams[0] = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "open /dev/null");
    for (int fd = 1; keeper->job->tag && fd < 3; fd++)
        if (run_tagger_add(&keeper->tagger, &streams[fd], err))
            return err->status;
    return TUTTI_OK;
}

/* Under MPS a rank is detached, so that no signal reaches it before its GPU work has been ended. */
static tutti_status start_rank(struct keeper *keeper, int rank, tutti_error *err)
{
    const struct run_job *job = keeper->job;
    struct run_spawn spawn = {.argv = job->program,
                              .streams = {RUN_INHERIT, RUN_INHERIT, RUN_INHERIT},
                              .mask = &job->inherited_mask,
                              .detached = job->use_mps};
    tutti_status status = open_streams(keeper, rank, spawn.streams, err);
    if (!status && job->ranks)
        status = run_export_rank(job, rank, err);
    if (!status)
        status = run_spawn(&spawn, &keeper->pids[rank], err);
    keeper->running += !status;
    for (int fd = 0; fd < 3; fd++)
        if (spawn.streams[fd] != RUN_INHERIT)
            close(spawn.streams[fd]);
    return status;
}

static tutti_status start(struct keeper *keeper, tutti_error *err)
{
    struct run_job *job = keeper->job;
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    keeper->child_events = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK);
    if (keeper->child_events < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "watch over processes");
    if (job->use_mps && run_mps_start(&job->mps, err))
        return err->status;
    /* Only now, since the MPS daemon must see the real GPUs. */
    if (job->table && run_export_virtual(err))
        return err->status;
    for (int rank = 0; !rank || rank < job->ranks; rank++)
        if (start_rank(keeper, rank, err))
            return err->status;
    /* Other ranks stay in the launcher's group, where the terminal serves them. We leave it, to
     * outlive a SIGKILL to the group; with SIGTTOU blocked we may still write. */
    sigaddset(&child, SIGTTOU);
    sigprocmask(SIG_BLOCK, &child, NULL);
    setpgid(0, 0);
    return job->tag ? run_tagger_start(&keeper->tagger, err) : TUTTI_OK;
}

/* ---- Watching ---- */

static bool interrupts(int signal)
{
    return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM;
}

/* Ranks that started after the terminal sent a signal have missed it, hence `just_started`. */
static void read_notices(struct keeper *keeper, bool just_started)
{
    struct run_notice notice;
    ssize_t got;
    while ((got = read(keeper->notices, &notice, sizeof(notice))) > 0) {
        if (!notice.from_terminal || just_started || keeper->job->use_mps)
            pass_on(keeper, notice.signal);
        if (interrupts(notice.signal) && keeper->interruptions++)
            stop_ranks(keeper);
    }
    if (!got) {
        keeper->notices = -1;
        stop_ranks(keeper);
    }
}

/* A signal to the whole group, such as Ctrl-C, may end a rank before the launcher has told us. */
static bool was_expected(struct keeper *keeper, int end)
{
    if (!keeper->stopping && !keeper->interruptions && interrupts(run_exit_status(end) - 128)) {
        poll(&(struct pollfd){.fd = keeper->notices, .events = POLLIN}, 1, NOTICE_TIME / TUTTI_MS);
        read_notices(keeper, false);
    }
    return keeper->stopping || keeper->interruptions;
}

static void report_failure(const struct keeper *keeper, int rank, int end)
{
    const char *next = keeper->stopping && keeper->running ? "; stopping the other ranks" : "";
    if (WIFSIGNALED(end))
        tutti_say("rank %d was ended by signal %d (%s)%s", rank, WTERMSIG(end),
                  strsignal(WTERMSIG(end)), next);
    else
        tutti_say("rank %d exited with status %d%s", rank, WEXITSTATUS(end), next);
}

static void rank_ended(struct keeper *keeper, int rank, int end)
{
    keeper->pids[rank] = 0;
    keeper->running--;
    if (!end)
        return;
    if (!keeper->status)
        keeper->status = run_exit_status(end);
    bool expected = was_expected(keeper, end);
    /* After an interruption the others are leaving already, and a second signal would cut that
     * short. But they may be waiting for this rank. */
    if (!keeper->job->keep_going)
        (expected ? start_grace : stop_ranks)(keeper);
    if (!expected && keeper->job->ranks)
        report_failure(keeper, rank, end);
}

static void reap(struct keeper *keeper)
{
    struct signalfd_siginfo event;
    int end;
    /* The event names the first child to end; the others may only have failed because of it. */
    pid_t first = read(keeper->child_events, &event, sizeof(event)) > 0 ? (pid_t)event.ssi_pid : -1;
    for (pid_t pid; (pid = waitpid(first, &end, WNOHANG)) > 0 || first != -1; first = -1)
        for (int rank = 0; pid > 0 && rank < TUTTI_MAX_RANKS; rank++)
            if (keeper->pids[rank] == pid)
                rank_ended(keeper, rank, end);
}

/* Returns how long that may be left until the next look. */
static int64_t watch_driver(struct keeper *keeper)
{
    struct virtual_table *table = keeper->job->table;

    if (!table || keeper->stopping || !run_driver_is_awaited(table))
        return NEVER;
    if (!run_driver_hangs(&keeper->driver, table))
        return DRIVER_POLL_TIME;

    tutti_say(RUN_DRIVER_HANGS);
    keeper->status = TUTTI_EXIT_USAGE;
    if (keeper->job->grace_seconds * TUTTI_SECOND > HUNG_GRACE_TIME)
        keeper->kill_time = tutti_now() + HUNG_GRACE_TIME;
    stop_ranks(keeper);
    return 0;
}

static void watch(struct keeper *keeper)
{
    read_notices(keeper, true);
    for (int64_t left; keeper->running && (left = keeper->kill_time - tutti_now()) > 0;) {
        struct pollfd events[] = {{.fd = keeper->notices, .events = POLLIN},
                                  {.fd = keeper->child_events, .events = POLLIN}};
        int64_t sleep = watch_driver(keeper);
        if (keeper->kill_time != NEVER && left < sleep)
            sleep = left;
        poll(events, 2, sleep == NEVER ? -1 : (int)(sleep / TUTTI_MS) + 1);
        read_notices(keeper, false);
        reap(keeper);
    }
}

/* ---- Clearing up ---- */

/* Returns false if some process would not die. */
static bool end_descendants(struct keeper *keeper)
{
    struct run_mps *mps = &keeper->job->mps;
    if (!keeper->running) {
        if (run_children_wait(&mps->daemons, 0, tutti_now() + SETTLE_TIME))
            return true;
        run_mps_drain(mps);
        start_grace(keeper);
        if (run_children_wait(&mps->daemons, SIGTERM, keeper->kill_time))
            return true;
    }
    run_mps_drain(mps);
    return run_children_kill(&mps->daemons);
}

static void clear_up(struct keeper *keeper)
{
    struct run_job *job = keeper->job;
    bool all_ended = end_descendants(keeper);
    for (int rank = 0; rank < job->ranks; rank++)
        if (keeper->pids[rank])
            tutti_say("rank %d was killed: it did not stop within %d s", rank, job->grace_seconds);
    if (keeper->running && !keeper->status)
        keeper->status = 128 + SIGKILL;
    if (job->use_mps) {
        run_mps_stop(&job->mps);
        all_ended = run_children_wait(NULL, SIGTERM, tutti_now() + MPS_QUIT_TIME) ||
                    run_children_kill(NULL);
        run_mps_remove(&job->mps);
    }
    if (all_ended)
        run_tagger_finish(&keeper->tagger);
    else
        tutti_say("some of the job's processes can't be killed, and are left");
    if (job->table)
        run_virtual_report(job);
    if (!keeper->status && (!all_ended || ferror(stdout)))
        keeper->status = TUTTI_EXIT_FAILED;
}

int run_keep(struct run_job *job, int notices)
{
    struct keeper keeper = {.job = job, .notices = notices, .kill_time = NEVER};
    tutti_error err;
    if (start(&keeper, &err)) {
        tutti_say("%s", err.text);
        keeper.status = TUTTI_EXIT_USAGE;
        stop_ranks(&keeper);
    }
    watch(&keeper);
    clear_up(&keeper);
    return keeper.status;
}
