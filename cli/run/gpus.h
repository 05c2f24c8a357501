/* The real GPUs that a job may use. */
#ifndef TUTTI_CLI_RUN_GPUS_H
#define TUTTI_CLI_RUN_GPUS_H

#include "base/error.h"
#include "base/types.h"
#include "virtual/table.h"

#include <stdbool.h>

#define RUN_DRIVER_SECONDS 20
#define RUN_DRIVER_HANGS                                                                          \
    "the NVIDIA driver has not answered for 20 s. `tutti doctor` and `dmesg` may say why, and a " \
    "reboot usually cures it"

/* The strings are in the pool. */
struct run_gpu {
    const char *entry; /* what names it in the caller's CUDA_VISIBLE_DEVICES */
    struct virtual_card card;
    uint64_t bytes;
};

struct run_gpus {
    int count;
    struct run_gpu list[TUTTI_MAX_RANKS];
    const char *absence; /* why there is none */
};

/* Finds the GPUs that CUDA shows this process, without starting CUDA in it. No driver means no GPU,
 * and only one that hangs or crashes is a failure. With `by_uuid`, numbers that came from
 * CUDA_VISIBLE_DEVICES give way to UUIDs, there too. */
tutti_status run_gpus_find(struct run_gpus *gpus, bool by_uuid, tutti_error *err);

#endif
