#include "verify/task.h"

#include "base/clock.h"
#include "base/files.h"
#include "run/children.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    GRACE_SECONDS = 3,
    OUTPUT_BYTES = 8 << 20,
    OPEN_FOLDERS = 16,
};

/* A task is a job of its own on this host, even inside a launcher's job, and speaks into its log.
 */
static const char foreign_variables[] =
    "\\A((?:SLURM|PMIX?|OMPI_COMM_WORLD|TORCHELASTIC|MASTER)_\\w+|(?:LOCAL_)?(?:RANK|WORLD_SIZE)|"
    "NCCL_COMM_ID|NVSHMEM_BOOTSTRAP_UID_SESSION_ID|(?:NCCL|NVSHMEM)_DEBUG_FILE)=";

static void hold_signals(struct verify_scratch *scratch)
{
    static const int ending[] = {SIGHUP, SIGINT, SIGTERM, 0};
    sigemptyset(&scratch->interrupts);
    run_add_unless_ignored(&scratch->interrupts, ending);
    sigset_t held = scratch->interrupts;
    sigaddset(&held, SIGCHLD);
    signal(SIGCHLD, SIG_DFL); /* inherited as ignored, it would cost us the exit status */
    sigprocmask(SIG_BLOCK, &held, &scratch->inherited_mask);
}

tutti_status verify_scratch_open(struct verify_scratch *scratch, const char *keep, tutti_error *err)
{
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    char *path = keep ? tutti_text("%s", keep) : tutti_text("%s/tutti-XXXXXX", parent);
    *scratch = (struct verify_scratch){.keep = keep};
    hold_signals(scratch);
    bool made = keep ? !mkdir(path, 0777) || errno == EEXIST : mkdtemp(path) != NULL;
    if (made && !access(tutti_text("%s/.", path), W_OK) && (scratch->path = tutti_real_path(path)))
        return TUTTI_OK;
    int errnum = errno;
    sigprocmask(SIG_SETMASK, &scratch->inherited_mask, NULL);
    if (keep)
        return tutti_fail(err, TUTTI_E_SYSTEM, errnum, "use the folder %s", keep);
    return tutti_fail(err, TUTTI_E_SYSTEM, errnum, "make a folder in %s (TMPDIR)", parent);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    (void)file;
    (void)kind;
    (void)place;
    remove(path);
    return 0;
}

void verify_scratch_close(const struct verify_scratch *scratch)
{
    if (!scratch->keep)
        nftw(scratch->path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    sigprocmask(SIG_SETMASK, &scratch->inherited_mask, NULL);
}

const char *verify_scratch_file(const struct verify_scratch *scratch, const char *name)
{
    return tutti_text("%s/%s", scratch->path, name);
}

static void set_variables(const struct verify_task *task)
{
    for (TUTTI_WORDS(assignment, verify_concat((const char *const *)environ, NULL))) {
        const char *name = tutti_match(assignment, foreign_variables);
        if (name)
            unsetenv(name);
    }
    /* So that there is something to explain, in the words that the rules know. */
    if (!tutti_match(getenv("NCCL_DEBUG"), "(?i)^(?:INFO|TRACE)$"))
        setenv("NCCL_DEBUG", "WARN", 1);
    setenv("LC_ALL", "C", 1);
    for (TUTTI_WORDS(assignment, verify_concat(task->variables, NULL)))
        putenv((char *)assignment);
}

static _Noreturn void become(const struct verify_scratch *scratch, const struct verify_task *task,
                             int log)
{
    setsid(); /* a group to signal, and no terminal that could stop it */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    log = fcntl(log, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); /* ours may have been closed */
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    set_variables(task);
    sigprocmask(SIG_SETMASK, &scratch->inherited_mask, NULL);
    tutti_error err;
    if (!task->work) {
        execvp(task->argv[0], (char *const *)task->argv);
        tutti_error_set(&err, TUTTI_E_SYSTEM, errno, "start %s", task->argv[0]);
    } else if (!task->work(task->arg, &err)) {
        _exit(0); /* a driver's exit handlers may hang */
    }
    dprintf(STDERR_FILENO, "error: %s\n", err.text);
    _exit(1);
}

/* It leaves the process unreaped, so that nobody else can get the number of its group. */
static bool has_ended(pid_t pid)
{
    siginfo_t info = {0};
    return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

/* Sleeps rather than polls, which would disturb a measurement. Returns the interrupt, or 0. */
static int await(pid_t pid, double seconds, sigset_t wanted)
{
    int64_t deadline = tutti_now() + (int64_t)(seconds * TUTTI_SECOND);
    sigaddset(&wanted, SIGCHLD);
    for (int64_t left; !has_ended(pid) && (left = deadline - tutti_now()) > 0;) {
        struct timespec pause = {left / TUTTI_SECOND, left % TUTTI_SECOND};
        int signal = sigtimedwait(&wanted, NULL, &pause);
        if (signal > 0 && signal != SIGCHLD)
            return signal;
    }
    return 0;
}

/* The waits have limits, since a sick driver may never let a process go. */
static int stop(pid_t pid)
{
    int status = 0;
    sigset_t none;
    sigemptyset(&none);
    if (!has_ended(pid))
        kill(pid, SIGTERM); /* a launcher then stops its ranks, which may be in other groups */
    await(pid, GRACE_SECONDS, none);
    kill(-pid, SIGKILL);
    await(pid, GRACE_SECONDS, none);
    waitpid(pid, &status, WNOHANG);
    return status;
}

static tutti_status finish(const struct verify_scratch *scratch, const struct verify_task *task,
                           pid_t pid, tutti_error *err)
{
    int interrupt = await(pid, task->limit, scratch->interrupts);
    bool ended = has_ended(pid);
    int status = stop(pid);
    if (interrupt) {
        verify_scratch_close(scratch);
        raise(interrupt);
        _exit(128 + interrupt); /* it was blocked when we started */
    }
    if (!ended)
        return tutti_fail(err, TUTTI_E_TIMEOUT, 0, "did not end within %.0f s", task->limit);
    if (WIFSIGNALED(status))
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "crashed (%s)", strsignal(WTERMSIG(status)));
    if (status)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "exited with status %d", WEXITSTATUS(status));
    return TUTTI_OK;
}

tutti_status verify_task_run(const struct verify_scratch *scratch, struct verify_task *task,
                             tutti_error *err)
{
    task->log = verify_scratch_file(scratch, tutti_text("%s.log", task->name));
    int log = open(task->log, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
    if (log < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "could not write %s", task->log);
    pid_t pid = fork();
    if (!pid)
        become(scratch, task, log);
    tutti_status status = pid < 0 ? tutti_fail(err, TUTTI_E_SYSTEM, errno, "could not start")
                                  : finish(scratch, task, pid, err);
    close(log);
    return status;
}

const char *verify_task_output(const struct verify_task *task)
{
    int fd = open(task->log, O_RDONLY | O_CLOEXEC);
    off_t end = fd < 0 ? 0 : lseek(fd, 0, SEEK_END), size = end < OUTPUT_BYTES ? end : OUTPUT_BYTES;
    char *text = tutti_pool(size + 1);
    if (fd < 0)
        return text;
    ssize_t got = pread(fd, text, size, end - size);
    close(fd);
    for (ssize_t i = 0; i < got; i++)
        text[i] = text[i] ? text[i] : ' ';
    return text;
}

void verify_progress(const char *text)
{
    if (isatty(STDERR_FILENO) && !tutti_same(getenv("TERM"), "dumb"))
        fprintf(stderr, "\r\033[K%.79s", tutti_inert(text));
}

const char *verify_own_program(void)
{
    const char *path = tutti_real_path("/proc/self/exe");
    return path ? path : "tutti";
}

static size_t count_words(const char *const *list)
{
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

const char **verify_concat(const char *const *first, const char *const *second)
{
    const char **words =
        tutti_pool((count_words(first) + count_words(second) + 1) * sizeof(*words));
    const char **end = words;
    while (first && *first)
        *end++ = *first++;
    while (second && *second)
        *end++ = *second++;
    return words;
}
