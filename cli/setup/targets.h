/* The GPUs to compile for, as a JSON list of compute capabilities such as "9.0", oldest first. */
#ifndef TUTTI_CLI_SETUP_TARGETS_H
#define TUTTI_CLI_SETUP_TARGETS_H

#include "base/error.h"
#include "rules/findings.h"

/* Adds those of "80,9.0,sm_100". */
tutti_status tutti_targets_parse(const char *text, json_t *targets, tutti_error *err);

/* Fills in an empty list from the machine, or else with a guess, and notes it as `verdict` if that
 * toolkit can't compile for one of them. Such a one is taken out. `cuda` may be NULL. */
void tutti_targets_settle(const json_t *facts, const char *cuda, tutti_verdict verdict,
                          json_t *targets, json_t *finding);

/* "90" of "9.0". */
const char *tutti_target_number(const json_t *target);

/* nvcc's flags for them, with PTX for the newest. The list is in the pool. */
const char **tutti_targets_gencode(const json_t *targets);

#endif
