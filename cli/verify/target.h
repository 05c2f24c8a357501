/* Which library is tested, and on what: NVIDIA's where it can run, and ours otherwise. */
#ifndef TUTTI_CLI_VERIFY_TARGET_H
#define TUTTI_CLI_VERIFY_TARGET_H

#include "setup/installs.h"

struct verify_target {
    const struct tutti_family *family;
    bool nvidia;
    const char *path;    /* of NVIDIA's; NULL if it was asked for and is missing */
    const char *version; /* likewise; "" if unknown */
    bool can_build;      /* NCCL runs without its header too */
    const char *reason;  /* why NVIDIA's was passed over, or NULL */
    bool lacks_kernels;  /* ours was built without nvcc, so it leaves the GPUs out */
    bool is_virtual;     /* this process is in a job with virtual GPUs */
    int gpus;            /* 0 means host memory */
    int ranks;
};

/* With `ranks` 0 there is one for each GPU, and at least two unless the only GPU takes just one
 * process. */
struct verify_target verify_target_choose(const json_t *facts, const struct tutti_family *family,
                                          enum tutti_maker maker, int ranks);

static inline bool verify_target_shares(const struct verify_target *target)
{
    return target->gpus && (target->ranks > target->gpus || target->is_virtual);
}

/* "NVIDIA's NCCL 2.28.9". */
const char *verify_target_name(const struct verify_target *target);

/* "2 ranks sharing 1 GPU". */
const char *verify_target_layout(const struct verify_target *target);

/* The target as a report shows it. The caller owns it. */
json_t *verify_target_json(const struct verify_target *target);

/* Adds evidence: where NVIDIA's library is, or why it is not the one. */
void verify_target_cite(const struct verify_target *target, json_t *finding);

#endif
