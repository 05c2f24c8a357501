/* The job that this process belongs to. */
#ifndef TUTTI_VIRTUAL_JOB_H
#define TUTTI_VIRTUAL_JOB_H

#include "virtual/table.h"

/* Whether the process was started with virtual GPUs. If not, only the substitutes act. */
bool virtual_job_exists(void);

/* The job's table. It is NULL if the job can't be reached, which the first such call says. The
 * process then has no GPU. */
struct virtual_table *virtual_job_table(void);

/* The job's table, or NULL. It prints nothing. */
struct virtual_table *virtual_job_table_quietly(void);

/* TUTTI_QUEUES_VARIABLE for the driver. Each real GPU would have hardware queues of its own, so a
 * process that may use several virtual ones gets as many as there can be. */
char *virtual_job_queues_variable(void);

/* Prints a line on standard error, unless some process of the job has printed it already. */
void virtual_job_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
