/* `tutti bench` as a task, so that a library that crashes or hangs takes only that with it. */
#ifndef TUTTI_CLI_VERIFY_BENCHMARK_H
#define TUTTI_CLI_VERIFY_BENCHMARK_H

#include "verify/target.h"
#include "verify/task.h"

struct verify_benchmark {
    const char *name, *type;
    size_t min_bytes, max_bytes;
    int factor, rounds;
    const char *const *launcher; /* the words that go in front of the command, or NULL */
};

/* Gives `task` its arguments, and runs it. `*report` is the benchmark's JSON, which the caller
 * owns, or NULL. Wrong values fail, and leave a report. The error's text completes "it ...". */
tutti_status verify_benchmark_run(const struct verify_scratch *scratch,
                                  const struct verify_target *target,
                                  const struct verify_benchmark *benchmark,
                                  struct verify_task *task, json_t **report, tutti_error *err);

#endif
