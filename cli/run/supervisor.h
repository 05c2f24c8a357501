/* The process that starts the ranks, watches them and clears up. launcher.c says why it is one of
 * its own. */
#ifndef TUTTI_CLI_RUN_SUPERVISOR_H
#define TUTTI_CLI_RUN_SUPERVISOR_H

#include "run/job.h"

/* The launcher sends one for each signal that it gets. */
struct run_notice {
    int signal;
    bool from_terminal; /* which has sent it to the ranks too */
};

/* Returns the job's exit status. `notices` ends if the launcher dies. SIGCHLD, SIGPIPE and the
 * signals that the launcher passes on must be blocked. */
int run_supervise(struct run_job *job, int notices);

#endif
