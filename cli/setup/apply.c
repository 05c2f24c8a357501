#include "setup/apply.h"

#include "base/files.h"
#include "run/children.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

/* A signal to our group has reached the shell too, and bash may die of a second one that comes
 * while it sets its traps aside. */
static void stop(pid_t shell)
{
    usleep(200000);
    kill(shell, SIGTERM);
}

/* Returns the exit status, or that of the signal which we passed on. */
static int await(pid_t shell, const sigset_t *signals)
{
    int end = 0, stopped_by = 0;
    while (!waitpid(shell, &end, WNOHANG)) {
        int signal = sigwaitinfo(signals, NULL);
        if (signal > 0 && signal != SIGCHLD) {
            stopped_by = signal;
            stop(shell);
        }
    }
    return stopped_by ? 128 + stopped_by : run_exit_status(end);
}

tutti_status tutti_apply(const char *script, int *exit_status, const char **output,
                         tutti_error *err)
{
    static const int stopping[] = {SIGHUP, SIGINT, SIGTERM, 0};
    int file = output ? memfd_create("doctor", MFD_CLOEXEC) : RUN_INHERIT;
    if (output && file < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "make a file in memory");
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    run_add_unless_ignored(&signals, stopping);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &before);
    char *argv[] = {"/bin/sh", "-c", (char *)script, "tutti setup", NULL};
    pid_t shell;
    tutti_status status = run_spawn(
        &(struct run_spawn){argv, {RUN_INHERIT, file, RUN_INHERIT}, &before, false}, &shell, err);
    if (!status)
        *exit_status = await(shell, &signals);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (output) {
        *output = tutti_read_open(file, TUTTI_LARGEST_READ, NULL);
        close(file);
    }
    return status;
}
