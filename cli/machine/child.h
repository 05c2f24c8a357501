/* Work that may hang or crash runs in a process of its own, with a deadline. */
#ifndef TUTTI_CLI_MACHINE_CHILD_H
#define TUTTI_CLI_MACHINE_CHILD_H

#include "base/error.h"
#include "base/facts.h"

#include <stdint.h>
#include <sys/types.h>

struct tutti_child {
    pid_t pid;
    int output;
    int start_errno;
};

/* `work` fills in an object. A failure to start is reported by tutti_child_finish(). */
struct tutti_child tutti_child_start(void (*work)(const void *arg, json_t *out), const void *arg);

/* The caller owns `*out`. The error's text completes "it ...". */
tutti_status tutti_child_finish(struct tutti_child *child, int64_t deadline, json_t **out,
                                tutti_error *err);

/* For probes, whose deadline covers it: the standard output of a program that succeeds, or NULL. */
const char *tutti_program_output(const char *const *argv);

#endif
