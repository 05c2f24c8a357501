#include "virtual/job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Constant once `opened` has passed. */
static struct {
    bool exists;
    struct virtual_table *table;
    tutti_error failure;
} job;

static pthread_once_t opened = PTHREAD_ONCE_INIT;

static void job_open(void)
{
    job.exists = getenv(VIRTUAL_TABLE_VARIABLE);
    if (job.exists)
        virtual_table_open(&job.table, &job.failure);
}

bool virtual_job_exists(void)
{
    pthread_once(&opened, job_open);
    return job.exists;
}

struct virtual_table *virtual_job_table_quietly(void)
{
    return virtual_job_exists() ? job.table : NULL;
}

struct virtual_table *virtual_job_table(void)
{
    static atomic_flag has_said = ATOMIC_FLAG_INIT; /* guards no data */

    if (virtual_job_exists() && !job.table && !atomic_flag_test_and_set(&has_said))
        virtual_job_say("%s", job.failure.text);
    return job.table;
}

void virtual_job_say(const char *format, ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    tutti_text_make_printable(text, sizeof(text));
    if (!job.table || virtual_table_is_new_notice(job.table, text))
        dprintf(STDERR_FILENO, "tutti: %s\n", text);
}
