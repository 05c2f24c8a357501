/* Stays beside a job. It prints the faults, for a library that does not do so itself, and notes in
 * the records which rank died first. */
#ifndef TUTTI_CLI_WATCH_WATCHER_H
#define TUTTI_CLI_WATCH_WATCHER_H

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* Starts a process that watches the descendants of this one. `folder` has their records, or is
 * NULL. */
tutti_status watcher_start(const char *folder, bool prints, pid_t *pid, tutti_error *err);

/* It has a last look at the folder first, for at most a few seconds. */
void watcher_stop(pid_t pid);

#endif
