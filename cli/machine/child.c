#include "machine/child.h"

#include "base/clock.h"
#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LARGEST_OUTPUT = 16 << 20
};

/* Returns in both processes. The child dies with its parent, and holds none of our standard files:
 * one that is stuck in the kernel would keep a pipeline waiting. Its output goes to a file in
 * memory, so it never waits for us either. */
static struct tutti_child spawn(void)
{
    struct tutti_child child = {.pid = -1, .output = memfd_create("tutti", MFD_CLOEXEC)};
    signal(SIGCHLD, SIG_DFL); /* inherited as ignored, it would cost us the exit status */
    if (child.output < 0 || (child.pid = fork()) < 0)
        child.start_errno = errno;
    if (child.pid)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGEST_OUTPUT, LARGEST_OUTPUT});
    child.output = fcntl(child.output, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int null = open("/dev/null", O_RDWR);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    return child;
}

struct tutti_child tutti_child_start(void (*work)(const void *arg, json_t *out), const void *arg)
{
    struct tutti_child child = spawn();
    if (child.pid)
        return child;
    json_t *out = json_object();
    work(arg, out);
    char *text = tutti_must(json_dumps(out, JSON_COMPACT));
    _exit(write(child.output, text, strlen(text)) < 0); /* a driver's exit handlers may hang too */
}

static tutti_status await(const struct tutti_child *child, int64_t deadline, tutti_error *err)
{
    if (child->pid < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, child->start_errno, "could not start");
    int status = 0;
    while (!waitpid(child->pid, &status, WNOHANG)) {
        if (tutti_now() > deadline) {
            kill(child->pid, SIGKILL); /* and no wait: a sick driver may never let it go */
            return tutti_fail(err, TUTTI_E_SYSTEM, 0, "did not answer in time");
        }
        usleep(500);
    }
    if (WIFSIGNALED(status))
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "crashed (%s)", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status))
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "exited with status %d", WEXITSTATUS(status));
    return TUTTI_OK;
}

static const char *collect(const struct tutti_child *child, int64_t deadline, tutti_error *err)
{
    const char *output = NULL;
    if (!await(child, deadline, err) &&
        !(output = tutti_read_open(child->output, LARGEST_OUTPUT, NULL)))
        tutti_error_set(err, TUTTI_E_SYSTEM, errno, "left unreadable output");
    if (child->output >= 0)
        close(child->output);
    return output;
}

tutti_status tutti_child_finish(struct tutti_child *child, int64_t deadline, json_t **out,
                                tutti_error *err)
{
    const char *output = collect(child, deadline, err);
    if (!output)
        return TUTTI_E_SYSTEM;
    *out = json_loads(output, 0, NULL);
    return *out ? TUTTI_OK : tutti_fail(err, TUTTI_E_SYSTEM, 0, "ended without an answer");
}

const char *tutti_program_output(const char *const *argv)
{
    struct tutti_child child = spawn();
    if (!child.pid) {
        dup2(child.output, STDOUT_FILENO);
        setenv("LC_MESSAGES", "C", 1);
        execvp(argv[0], (char *const *)argv);
        _exit(127);
    }
    tutti_error err;
    return collect(&child, INT64_MAX, &err);
}
