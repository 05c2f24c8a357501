/* One process of a benchmark. */
#ifndef TUTTI_CLI_BENCH_PROCESS_H
#define TUTTI_CLI_BENCH_PROCESS_H

#include "bench/job.h"

/* Runs the workers of process number `process` to their end. */
void bench_process_run(struct bench_job *job, int process);

#endif
