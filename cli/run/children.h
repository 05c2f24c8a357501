/* Ending all the processes that descend from the caller.
 *
 * The caller is a subreaper, so each orphan becomes its child, whatever group or session that has
 * moved to. Signals go only to children: their ids can't be reused until we reap them. */
#ifndef TUTTI_CLI_RUN_CHILDREN_H
#define TUTTI_CLI_RUN_CHILDREN_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    RUN_MOST_PIDS = 1024,
};

struct run_pids {
    int count;
    pid_t pids[RUN_MOST_PIDS];
};

/* Whether the process neither catches nor ignores a signal that is fatal by default. */
bool run_dies_of(pid_t pid, int signal);

void run_list_children(struct run_pids *children);

/* Each waits until there is no child but the `spared` ones, and returns false if `deadline` came
 * first. run_children_wait() sends `signal`, unless that is 0, once to each. */
bool run_children_wait(const struct run_pids *spared, int signal, int64_t deadline);
bool run_children_kill(const struct run_pids *spared);

#endif
