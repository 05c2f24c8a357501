/* What can be tuned. A knob is a set of settings of which at most one is chosen. */
#ifndef TUTTI_CLI_TUNE_KNOBS_H
#define TUTTI_CLI_TUNE_KNOBS_H

#include "verify/benchmark.h"

enum {
    TUNE_MOST_KNOBS = 16
};

struct tune_knob {
    const char *name;
    const char *variables; /* a pattern: if the user has set one of these, the knob is theirs */
    const char **settings; /* NAME=VALUE, the likeliest gain first */
};

struct tune_workload {
    struct verify_target target;
    struct verify_benchmark benchmark;
    bool nvlink; /* all GPUs are on an NVSwitch */
};

/* Whether the library is an NCCL of NVIDIA's from before that release. */
bool tune_nccl_is_before(const struct tune_workload *workload, const char *release);

/* Lists the knobs that bear on the workload. Returns their number. */
int tune_knobs_for(const struct tune_workload *workload, struct tune_knob knobs[TUNE_MOST_KNOBS]);

#endif
