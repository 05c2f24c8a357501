#include "engine/gpu/common/probe.h"

#include "control/backoff.h"
#include "mem/probe.h"

enum probe_stage {
    PROBE_OFFERED = 1,
    PROBE_CHECKED,
};

struct probe {
    struct tutti_node *node;
    struct cuda_probe_entry *entries;
    const struct tutti_wait_limit *limit;
    struct tutti_backoff backoff;
    struct tutti_mem_probe memory;
};

/* A bit for each GPU on which a probe has succeeded. It guards no data. */
static _Atomic uint64_t working_gpus;

static uint64_t gpu_bit(int ordinal)
{
    return ordinal >= 0 && ordinal < 64 ? UINT64_C(1) << ordinal : 0;
}

void cuda_probe_prepare(struct cuda_probe_entry *own, int ordinal)
{
    own->has_worked = atomic_load(&working_gpus) & gpu_bit(ordinal);
}

static tutti_status probe_pause(struct probe *probe, tutti_error *err)
{
    if (tutti_wait_limit_check(probe->limit, err)) {
        if (err->status == TUTTI_E_TIMEOUT)
            tutti_node_fail(probe->node, err);
        return err->status;
    }

    tutti_backoff_pause(&probe->backoff, probe->node, false);
    return tutti_node_status(probe->node, err);
}

static tutti_status probe_await(struct probe *probe, int rank, enum probe_stage stage,
                                tutti_error *err)
{
    for (;;) {
        /* Looked at first: a rank may get there and then go. */
        const bool has_gone = tutti_node_probe(probe->node, rank) != TUTTI_RANK_PRESENT;

        if (atomic_load(&probe->entries[rank].stage) >= stage)
            return TUTTI_OK;
        if (has_gone)
            return tutti_fail(err, TUTTI_E_REMOTE, 0, "%s ended or aborted during init",
                              tutti_rank_name(rank).text);
        if (probe_pause(probe, err))
            return err->status;
    }
}

static void probe_reach(struct probe *probe, enum probe_stage stage)
{
    atomic_store(&probe->entries[probe->node->rank].stage, stage);
    tutti_node_wake(probe->node);
}

static tutti_status probe_check_next_process(struct probe *probe, tutti_error *err)
{
    const struct tutti_node *node = probe->node;
    int rank = node->rank;

    while (tutti_node_is_same_process(node, rank))
        rank = (rank + 1) % node->size;

    const struct cuda_probe_entry *theirs = &probe->entries[rank];
    tutti_status status = probe_await(probe, rank, PROBE_OFFERED, err);
    if (status || theirs->offer_failure.status)
        return status;

    while ((status = tutti_mem_probe_check(&probe->memory, &theirs->handle, err)) ==
           TUTTI_IN_PROGRESS) {
        if (probe_pause(probe, err))
            return err->status;
    }
    return status;
}

static tutti_status probe_collect(struct probe *probe, tutti_error *flaw, tutti_error *err)
{
    for (int rank = 0; rank < probe->node->size; rank++) {
        if (probe_await(probe, rank, PROBE_CHECKED, err))
            return err->status;
    }

    for (int rank = 0; rank < probe->node->size && !flaw->status; rank++) {
        const struct cuda_probe_entry *entry = &probe->entries[rank];
        *flaw = entry->offer_failure.status ? entry->offer_failure : entry->check_failure;
        if (flaw->status)
            tutti_error_prefix(flaw, "%s can't share device memory", tutti_rank_name(rank).text);
    }
    return TUTTI_OK;
}

static bool all_have_worked(const struct cuda_probe_entry *entries, int ranks)
{
    for (int rank = 0; rank < ranks; rank++) {
        if (!entries[rank].has_worked)
            return false;
    }
    return true;
}

tutti_status cuda_probe_sharing(struct tutti_node *node, struct cuda_probe_entry *entries,
                                int ordinal, const struct tutti_wait_limit *limit,
                                struct tutti_device **device, tutti_error *flaw, tutti_error *err)
{
    struct probe probe = {.node = node, .entries = entries, .limit = limit};
    struct cuda_probe_entry *own = &entries[node->rank];

    flaw->status = TUTTI_OK;
    if (all_have_worked(entries, node->size))
        return TUTTI_OK;

    if (!tutti_device_open(ordinal, device, &own->offer_failure) &&
        !tutti_mem_probe_offer(&probe.memory, *device, &own->offer_failure))
        own->handle = probe.memory.export.handle;
    probe_reach(&probe, PROBE_OFFERED);

    if (!own->offer_failure.status)
        probe_check_next_process(&probe, &own->check_failure);
    probe_reach(&probe, PROBE_CHECKED);

    const tutti_status status = probe_collect(&probe, flaw, err);
    tutti_mem_probe_close(&probe.memory);
    if (!status && !flaw->status)
        atomic_fetch_or(&working_gpus, gpu_bit(ordinal));
    return status;
}
