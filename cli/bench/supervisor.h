/* Starts a benchmark's processes, and watches them. */
#ifndef TUTTI_CLI_BENCH_SUPERVISOR_H
#define TUTTI_CLI_BENCH_SUPERVISOR_H

#include "bench/job.h"

/* Does all the rest for a job that has its options, and returns the exit status. No process is left
 * afterwards, but a thread may be, so `job` must be static. */
int bench_job_run(struct bench_job *job);

#endif
