/* The job that this process belongs to. */
#ifndef TUTTI_VIRTUAL_JOB_H
#define TUTTI_VIRTUAL_JOB_H

#include "virtual/table.h"

/* Whether the process was started with virtual GPUs. If not, the library changes nothing. */
bool virtual_job_exists(void);

/* The job's table. It is NULL if the job can't be reached, which the first such call says. The
 * process then has no GPU. */
struct virtual_table *virtual_job_table(void);

/* The job's table, or NULL. It prints nothing. */
struct virtual_table *virtual_job_table_quietly(void);

/* Prints a line on standard error, unless some process of the job has printed it already. */
void virtual_job_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
