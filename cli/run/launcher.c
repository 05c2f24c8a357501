/* A job has two processes of ours, so that either can clear up if the other is killed:
 *
 *     launcher        the one that the user started; it only passes signals on
 *       supervisor    starts, watches and stops everything else
 *         ranks, whatever they leave behind, and the MPS daemon
 */
#include "run/launcher.h"

#include "base/message.h"
#include "base/process.h"
#include "run/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* What the supervisor's process starts from. */
struct supervisor_start {
    struct run_job *job;
    int notices[2];
};

static void signals_block(sigset_t *passed_on, sigset_t *inherited)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, 0};
    sigset_t broken_pipe;

    tutti_signals_hold(signals, passed_on, inherited);

    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    sigprocmask(SIG_BLOCK, &broken_pipe, NULL);
}

/* Returns the supervisor's wait status. */
static int signals_pass_on(pid_t supervisor, int notices, sigset_t watched, bool *interrupted)
{
    siginfo_t info;
    int end = 0;

    sigaddset(&watched, SIGCHLD);
    while (!waitpid(supervisor, &end, WNOHANG)) {
        const int signal = sigwaitinfo(&watched, &info);
        if (signal < 0 || signal == SIGCHLD)
            continue;

        /* A hang-up may have gone to the session's leader alone. */
        const struct run_notice notice = {
            .signal = signal,
            .from_terminal = info.si_code == SI_KERNEL && signal != SIGHUP,
        };
        *interrupted |= signal == SIGINT && notice.from_terminal;
        if (write(notices, &notice, sizeof(notice)) < 0 && errno != EPIPE)
            tutti_say("pass on signal %d: %s", signal, strerror(errno));
    }
    return end;
}

/* A shell breaks off its loop on Ctrl-C only if the command died of the signal. */
static void die_of_interrupt(const sigset_t *inherited)
{
    raise(SIGINT);
    sigprocmask(SIG_SETMASK, inherited, NULL);
}

static int supervisor_main(void *arg)
{
    const struct supervisor_start *start = arg;

    close(start->notices[1]);
    return run_supervise(start->job, start->notices[0]);
}

static tutti_status supervisor_run(struct run_job *job, const sigset_t *watched, int *end,
                                   bool *interrupted, tutti_error *err)
{
    struct supervisor_start start = {.job = job};
    const struct tutti_process process = {
        .function = supervisor_main,
        .arg = &start,
        .outlives_parent = true,
    };
    pid_t supervisor;

    if (prctl(PR_SET_CHILD_SUBREAPER, 1) || pipe2(start.notices, O_CLOEXEC | O_NONBLOCK))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "watch over processes");

    const tutti_status status = tutti_process_start(&process, &supervisor, err);
    if (!status)
        *end = signals_pass_on(supervisor, start.notices[1], *watched, interrupted);

    close(start.notices[0]);
    close(start.notices[1]);
    return status;
}

tutti_status run_launch(struct run_job *job, int *exit_status, tutti_error *err)
{
    struct run_pids inherited_children; /* such as a shell's >(tee log) */
    bool interrupted = false;
    sigset_t watched;
    int end = 0;

    signals_block(&watched, &job->inherited_mask);
    run_list_children(&inherited_children);
    tutti_status status = job->use_mps ? run_mps_create(&job->mps, err) : TUTTI_OK;
    if (!status)
        status = supervisor_run(job, &watched, &end, &interrupted, err);
    if (WIFSIGNALED(end)) {
        job->mps.running =
            job->use_mps; /* as far as we know: it was the supervisor that started it */
        run_mps_drain(&job->mps);
        run_children_kill(&inherited_children);
        tutti_say("the job was killed, since the process that watched it got signal %d (%s)",
                  WTERMSIG(end), strsignal(WTERMSIG(end)));
    }

    run_mps_remove(&job->mps);
    *exit_status = tutti_process_exit_status(end);
    if (interrupted && *exit_status == 128 + SIGINT)
        die_of_interrupt(&job->inherited_mask);
    return status;
}
