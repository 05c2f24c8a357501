#include "bench/sharing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static tutti_status sharing_suggest(struct bench_report *report, const char *name,
                                    const char *value, tutti_error *err)
{
    size_t used = strlen(report->sharing);
    if (getenv(name))
        return TUTTI_OK;
    if (setenv(name, value, 0))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "set %s", name);

    snprintf(report->sharing + used, sizeof(report->sharing) - used, "%s%s=%s", used ? " " : "",
             name, value);
    return TUTTI_OK;
}

tutti_status bench_allow_sharing(struct bench_job *job, int process, int gpus, tutti_error *err)
{
    struct bench_report *report = &job->report;
    char host[32];
    if (job->library.release || !gpus || bench_local_ranks(job) <= gpus)
        return TUTTI_OK;
    if (job->library.version >= NCCL_VERSION(2, 30, 3))
        return sharing_suggest(report, "NCCL_MULTI_RANK_GPU_ENABLE", "1", err);

    /* A launcher may have shown each process a GPU of its own, and then this would do harm. */
    if (job->options.processes == 1 || bench_is_launched(job))
        return TUTTI_OK;

    /* Older releases look for duplicates only among the ranks of one host. */
    snprintf(host, sizeof(host), "process-%d", process);
    if (sharing_suggest(report, "NCCL_HOSTID", host, err) ||
        sharing_suggest(report, "NCCL_NET", "Socket", err))
        return err->status;
    return sharing_suggest(report, "NCCL_SOCKET_IFNAME", "lo", err);
}
