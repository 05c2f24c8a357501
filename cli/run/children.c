#include "run/children.h"

#include "base/clock.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* A killed process can take long to give a GPU's memory back. */
#define KILL_TIME (30 * TUTTI_SECOND)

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

    struct dirent *entry;
    while (children->count < RUN_MOST_PIDS && (entry = readdir(proc))) {
        pid_t pid = strtol(entry->d_name, NULL, 10);
        if (pid > 0 && !waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT))
            children->pids[children->count++] = pid;
    }

    closedir(proc);
}

static bool child_holds(const struct run_pids *list, pid_t pid)
{
    for (int i = 0; list && i < list->count; i++)
        if (list->pids[i] == pid)
            return true;
    return false;
}

/* Sleeps for a moment, or until a child ends. SIGCHLD must be blocked. */
static void children_nap(void)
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
            if (child_holds(spared, children.pids[i]))
                continue;
            remain = true;
            if (signal && !child_holds(&signalled, children.pids[i]))
                kill(children.pids[i], signal);
        }

        if (!remain || tutti_now() >= deadline)
            return !remain;
        children_nap();
    }
}

bool run_children_kill(const struct run_pids *spared)
{
    return run_children_wait(spared, SIGKILL, tutti_now() + KILL_TIME);
}
