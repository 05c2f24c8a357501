#include "setup/apply.h"

#include "base/files.h"
#include "base/process.h"

#include <errno.h>
#include <unistd.h>

/* A signal to our group has reached the shell too, and bash may die of a second one that comes
 * while it sets its traps aside. */
static void shell_stop(pid_t shell)
{
    usleep(200000);
    kill(shell, SIGTERM);
}

/* Returns the exit status, or that of the signal which we passed on. */
static int shell_wait(pid_t shell, const sigset_t *interrupts)
{
    int stopped_by = 0;

    for (;;) {
        const int outcome = tutti_process_wait(shell, TUTTI_NO_DEADLINE, interrupts);
        if (outcome == TUTTI_PROCESS_ENDED)
            break;

        stopped_by = outcome;
        shell_stop(shell);
    }

    const int end = tutti_process_reap(shell);
    return stopped_by ? 128 + stopped_by : tutti_process_exit_status(end);
}

tutti_status tutti_apply(const char *script, int *exit_status, const char **output,
                         tutti_error *err)
{
    static const int stopping[] = {SIGHUP, SIGINT, SIGTERM, 0};
    const int file = output ? tutti_memory_file("doctor") : TUTTI_STREAM_INHERIT;
    sigset_t interrupts, inherited;
    const struct tutti_process process = {
        .argv = TUTTI_LIST("/bin/sh", "-c", script, "tutti setup"),
        .streams = (const int[]){TUTTI_STREAM_INHERIT, file, TUTTI_STREAM_INHERIT},
        .mask = &inherited,
    };
    pid_t shell;

    if (output && file < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "make a file in memory");

    tutti_signals_hold(stopping, &interrupts, &inherited);
    const tutti_status status = tutti_process_start(&process, &shell, err);
    if (!status)
        *exit_status = shell_wait(shell, &interrupts);
    sigprocmask(SIG_SETMASK, &inherited, NULL);

    if (output) {
        *output = tutti_read_open(file, TUTTI_LARGEST_READ, NULL);
        close(file);
    }
    return status;
}
