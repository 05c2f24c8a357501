/* How a job's ranks are grouped into nodes, and which GPUs each node sees. */
#ifndef TUTTI_CLI_RUN_LAYOUT_H
#define TUTTI_CLI_RUN_LAYOUT_H

#include "run/job.h"

/* Finds the GPUs, makes virtual ones if they are needed, and sets `nodes` and `node_gpus`. */
tutti_status run_layout_choose(struct run_job *job, tutti_error *err);

#endif
