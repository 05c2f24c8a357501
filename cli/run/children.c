#include "run/children.h"

#include "base/clock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A killed process can take long to give a GPU's memory back. */
#define KILL_TIME (30 * TUTTI_SECOND)

/* Returns only on failure, with errno set. */
static void execute(const struct run_spawn *spawn, pid_t parent)
{
    if (spawn->detached ? setsid() < 0 : prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
        return;
    for (int fd = 0; fd < 3; fd++)
        if (spawn->streams[fd] != RUN_INHERIT && dup2(spawn->streams[fd], fd) < 0)
            return;
    sigprocmask(SIG_SETMASK, spawn->mask, NULL);
    execvp(spawn->argv[0], spawn->argv);
}

tutti_status run_spawn(const struct run_spawn *spawn, pid_t *pid, tutti_error *err)
{
    int error_pipe[2], errnum = 0; /* a successful exec closes the pipe unwritten */
    if (pipe2(error_pipe, O_CLOEXEC))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "start %s", spawn->argv[0]);
    pid_t parent = getpid(), child = fork();
    if (!child) {
        execute(spawn, parent);
        _exit(write(error_pipe[1], &errno, sizeof(errno)) < 0 ? 126 : 127);
    }
    if (child < 0)
        errnum = errno;
    close(error_pipe[1]);
    if (read(error_pipe[0], &errnum, sizeof(errnum)) > 0)
        waitpid(child, NULL, 0);
    close(error_pipe[0]);
    if (errnum)
        return tutti_fail(err, TUTTI_E_SYSTEM, errnum, "start %s", spawn->argv[0]);
    *pid = child;
    return TUTTI_OK;
}

void run_add_unless_ignored(sigset_t *set, const int *signals)
{
    for (struct sigaction action; *signals; signals++)
        if (!sigaction(*signals, NULL, &action) && action.sa_handler != SIG_IGN)
            sigaddset(set, *signals);
}

bool run_dies_of(pid_t pid, int signal)
{
    char line[256];
    unsigned long long survived = 0;
    snprintf(line, sizeof(line), "/proc/%d/status", pid);
    FILE *status = fopen(line, "re");
    if (!status)
        return true;
    while (fgets(line, sizeof(line), status))
        if (!strncmp(line, "SigIgn:", 7) || !strncmp(line, "SigCgt:", 7))
            survived |= strtoull(line + 7, NULL, 16);
    fclose(status);
    return !(survived >> (signal - 1) & 1);
}

/* Asking the kernel about each id is quicker than reading its stat file, and can't mistake
 * another process for a child. */
void run_list_children(struct run_pids *children)
{
    siginfo_t info;
    children->count = 0;
    DIR *proc = opendir("/proc");
    if (!proc)
        return;
    for (struct dirent *entry; children->count < RUN_MOST_PIDS && (entry = readdir(proc));) {
        pid_t pid = strtol(entry->d_name, NULL, 10);
        if (pid > 0 && !waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT))
            children->pids[children->count++] = pid;
    }
    closedir(proc);
}

static bool holds(const struct run_pids *list, pid_t pid)
{
    for (int i = 0; list && i < list->count; i++)
        if (list->pids[i] == pid)
            return true;
    return false;
}

void run_nap(void)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigtimedwait(&child, NULL, &(struct timespec){.tv_nsec = 20 * TUTTI_MS});
}

bool run_children_wait(const struct run_pids *spared, int signal, int64_t deadline)
{
    struct run_pids signalled = {0}, children;
    for (;; signalled = children) {
        bool remain = false;
        while (waitpid(-1, NULL, WNOHANG) > 0)
            continue;
        /* One that ends from here on is still listed, so its orphans are not missed. */
        run_list_children(&children);
        for (int i = 0; i < children.count; i++) {
            if (holds(spared, children.pids[i]))
                continue;
            remain = true;
            if (signal && !holds(&signalled, children.pids[i]))
                kill(children.pids[i], signal);
        }
        if (!remain || tutti_now() >= deadline)
            return !remain;
        run_nap();
    }
}

bool run_children_kill(const struct run_pids *spared)
{
    return run_children_wait(spared, SIGKILL, tutti_now() + KILL_TIME);
}
