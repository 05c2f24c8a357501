/* The launcher's part in a job's virtual GPUs: making them, and watching and reporting their use.
 */
#ifndef TUTTI_CLI_RUN_VIRTUAL_H
#define TUTTI_CLI_RUN_VIRTUAL_H

#include "run/job.h"

/* Deals `count` virtual GPUs over the job's real ones, and sets its `table`. */
tutti_status run_virtual_create(struct run_job *job, int count, bool is_implicit, tutti_error *err);

/* The launcher may have asked NVML alone, so the job's first process to start CUDA is watched.
 * Starts zeroed. */
struct run_driver_watch {
    pid_t starter;
    int64_t since;
};

/* Whether no process of the job has had an answer from the driver yet. */
bool run_driver_is_awaited(struct virtual_table *table);

/* To be asked now and then while it is. */
bool run_driver_hangs(struct run_driver_watch *watch, struct virtual_table *table);

/* Prints each GPU's peak, and what ran out. The job's processes have ended. */
void run_virtual_report(const struct run_job *job);

#endif
