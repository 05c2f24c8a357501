/* Waits and tests by the host. */
#include "shmem/gpu.h"

#include "base/clock.h"
#include "shmem/rma_transport.h"

#include <stdio.h>
#include <stdlib.h>

static void check_condition(const char *call, const struct tutti_shmem_condition *condition)
{
    shmem_require_init(call);
    if ((unsigned)condition->cmp > NVSHMEM_CMP_GE)
        shmem_refuse(call, TUTTI_SHMEM_BAD_COMPARISON, condition->cmp);
    if (!condition->count)
        return;
    shmem_segment_of(call, condition->variables,
                     tutti_shmem_bytes(condition->count, condition->size));
    if ((uintptr_t)condition->variables & (condition->size - 1))
        tutti_shmem_fail(call, "%p is not aligned to its %u-byte elements", condition->variables,
                         condition->size);
    if (condition->quorum == TUTTI_SHMEM_SOME && !condition->indices)
        tutti_shmem_fail(call, "indices is NULL");
}

/* The CPU can't read a GPU's heap, so it looks at a copy. */
static bool wait_look(const char *call, const struct tutti_shmem_condition *condition,
                      struct tutti_shmem_scan *scan)
{
    if (!shmem_on_gpu() || !condition->count)
        return tutti_shmem_look(condition, scan);
    struct tutti_shmem_condition copy = *condition;
    const size_t bytes = condition->count * condition->size;
    void *snapshot = malloc(bytes);
    if (!snapshot)
        tutti_shmem_fail(call, "out of host memory");
    tutti_shmem_get(shmem_from_host(call), snapshot, condition->variables, bytes,
                    tutti_shmem_job.view.pe, true);
    copy.variables = snapshot;
    bool over = tutti_shmem_look(&copy, scan);
    free(snapshot);
    return over;
}

void shmem_check_timeout(const char *call, struct shmem_wait_timer *timer, const char *what)
{
    const uint64_t *limits = shmem_world_node()->settings.value;
    const uint64_t seconds = (tutti_now() - timer->wait.since) / TUTTI_SECOND;
    if (limits[TUTTI_SET_TIMEOUT] && seconds >= limits[TUTTI_SET_TIMEOUT])
        tutti_shmem_fail(call, "has waited %d s (TUTTI_TIMEOUT) for %s", (int)seconds, what);
    if (timer->reported || !limits[TUTTI_SET_STALL_SECONDS] ||
        seconds < limits[TUTTI_SET_STALL_SECONDS])
        return;
    tutti_shmem_complain(call, "has waited %d s for %s", (int)seconds, what);
    timer->reported = true;
}

uint64_t tutti_shmem_watch(struct tutti_shmem_caller here,
                           const struct tutti_shmem_condition *condition, bool waits)
{
    struct tutti_shmem_scan scan = {0};
    struct shmem_wait_timer timer = {0};
    char what[48];
    tutti_error err;
    check_condition(here.call, condition);
    if (shmem_is_queued(here)) {
        shmem_stream_wait(here, condition);
        return 0;
    }
    for (;; tutti_wait_pause(&timer.wait, shmem_world_node(), false)) {
        /* Looked at first: a PE may change the variable and then go. */
        bool failed = timer.wait.nap && tutti_node_status(shmem_world_node(), &err);
        if (wait_look(here.call, condition, &scan) || !waits)
            return scan.result;
        if (failed)
            shmem_fail_with_team(here.call, NVSHMEM_TEAM_WORLD, &err);
        if (tutti_shmem_job.spans_hosts)
            shmem_rma_transport_poll();
        if (timer.wait.nap) {
            snprintf(what, sizeof(what), "a change at %p", condition->variables);
            shmem_check_timeout(here.call, &timer, what);
        }
    }
}
