/* nvidia-smi's fields, for the virtual GPUs. All strings are in the pool. */
#ifndef TUTTI_CLI_SMI_QUERY_H
#define TUTTI_CLI_SMI_QUERY_H

#include "virtual/table.h"

struct smi_request {
    const char *real; /* the path of NVIDIA's program */
    struct virtual_table *table;
    int gpu_count, gpus[VIRTUAL_MAX_GPUS]; /* the indices that were asked for */
    bool has_header, has_units;
};

/* `names` and each row end with NULL. */
struct smi_answer {
    const char **names;                  /* as the header has them */
    const char **rows[VIRTUAL_MAX_GPUS]; /* by position in the request */
};

/* `fields` is a list as --query-gpu takes it. These fail if the real program does. */
bool smi_query_gpus(const struct smi_request *request, const char *fields,
                    struct smi_answer *answer);
bool smi_print_gpus(const struct smi_request *request, const char *fields);

/* Prints the answer to --query-compute-apps. */
bool smi_print_processes(const struct smi_request *request, const char *fields);

const char *smi_process_name(pid_t pid);

static inline unsigned long long smi_mebibytes(uint64_t bytes)
{
    return (bytes + (1 << 20) - 1) >> 20;
}

#endif
