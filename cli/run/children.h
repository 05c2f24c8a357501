/* Starting processes, and ending all that descend from the caller.
 *
 * The caller is a subreaper, so each orphan becomes its child, whatever group or session that has
 * moved to. Signals go only to children: their ids can't be reused until we reap them. */
#ifndef TUTTI_CLI_RUN_CHILDREN_H
#define TUTTI_CLI_RUN_CHILDREN_H

#include "base/error.h"

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/wait.h>

enum {
    RUN_INHERIT = -1,
    RUN_MOST_PIDS = 1024,
};

struct run_spawn {
    char **argv;
    int streams[3]; /* descriptors for standard input, output and error, or RUN_INHERIT */
    const sigset_t *mask;
    bool detached; /* a session of its own; otherwise it is killed if the caller is */
};

struct run_pids {
    int count;
    pid_t pids[RUN_MOST_PIDS];
};

/* Fails if the program can't be executed. */
tutti_status run_spawn(const struct run_spawn *spawn, pid_t *pid, tutti_error *err);

/* A wait status as a shell would give it. */
static inline int run_exit_status(int end)
{
    return WIFSIGNALED(end) ? 128 + WTERMSIG(end) : WEXITSTATUS(end);
}

/* Adds the `signals`, which end with 0. One that we were told to ignore, as by nohup, is left out
 * and so stays ignored. */
void run_add_unless_ignored(sigset_t *set, const int *signals);

/* Whether the process neither catches nor ignores a signal that is fatal by default. */
bool run_dies_of(pid_t pid, int signal);

void run_list_children(struct run_pids *children);

/* Each waits until there is no child but the `spared` ones, and returns false if `deadline` came
 * first. run_children_wait() sends `signal`, unless that is 0, once to each. */
bool run_children_wait(const struct run_pids *spared, int signal, int64_t deadline);
bool run_children_kill(const struct run_pids *spared);

/* Sleeps for a moment, or until a child ends. SIGCHLD must be blocked. */
void run_nap(void);

#endif
