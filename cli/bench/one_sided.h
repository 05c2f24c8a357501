/* Times and validates put, get, atomic and barrier. */
#ifndef TUTTI_CLI_BENCH_ONE_SIDED_H
#define TUTTI_CLI_BENCH_ONE_SIDED_H

#include "bench/worker.h"

void bench_one_sided_sweep(struct bench_worker *worker);

#endif
