/* Collects the facts of this machine. It needs no root and changes nothing. */
#ifndef TUTTI_CLI_MACHINE_MACHINE_H
#define TUTTI_CLI_MACHINE_MACHINE_H

#include "base/error.h"
#include "base/facts.h"

#define TUTTI_SNAPSHOT_FORMAT "tutti-snapshot"

enum {
    /* Adding a fact keeps the version. Changing the meaning of one raises it, and the reader then
     * has to convert the older ones. */
    TUTTI_SNAPSHOT_VERSION = 1,
    /* NVML alone can take ten seconds to wake eight idle GPUs. */
    TUTTI_PROBE_SECONDS = 30,
    /* In one list of facts. Several checks compare each item with every other. */
    TUTTI_MOST_ITEMS = 512,
};

/* A GPU's "compute_mode", as NVML numbers them. */
enum {
    TUTTI_MODE_PROHIBITED = 2,
    TUTTI_MODE_EXCLUSIVE = 3,
};

struct tutti_request {
    const char *root; /* put before /sys, /proc, /dev, /etc, /usr and /opt; "" for this machine */
    const char *program;         /* or NULL */
    const char *python;          /* or NULL */
    double seconds;              /* for all probes, which run side by side */
    const char *const *sections; /* only these, unless it is NULL */
};

/* Each refuses a bad value of the flag of that name. NULL passes. */
tutti_status tutti_python_check(const char *python, tutti_error *err);
tutti_status tutti_root_check(const char *root, tutti_error *err);

/* Never fails: a probe that hangs or crashes is named under "probes", and its section is left out.
 * The caller owns the result. */
json_t *tutti_machine_collect(const struct tutti_request *request);

#endif
