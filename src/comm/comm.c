#include "comm/comm.h"

#include "base/clock.h"
#include "base/log.h"
#include "comm/handle.h"
#include "cuda/memory.h"
#include "cuda/program_device.h"

#include <stdlib.h>

static atomic_uint created; /* only a counter */

static void describe_rank(struct tutti_comm *comm, int rank, int size, int device)
{
    struct tutti_node *node = &comm->node;
    node->rank_map.rank = rank;
    node->rank_map.size = size;
    node->uses_gpu = tutti_driver_in_use(true);
    comm->device = device < 0 && node->uses_gpu ? tutti_program_device_current() : device;
    comm->physical_device = tutti_physical_device(comm->device);
    if (node->uses_gpu)
        tutti_program_device_use(comm->device);
    if (sched_getaffinity(0, sizeof(node->cpus), &node->cpus))
        memset(&node->cpus, 0xff, sizeof(node->cpus)); /* more cores than the set can hold */
}

tutti_status tutti_comm_create(const struct tutti_id *id, int rank, int size, int device,
                               const struct tutti_comm_options *options, struct tutti_comm **out,
                               tutti_error *err)
{
    struct tutti_comm *comm = tutti_handle_create(err);
    if (!comm)
        return TUTTI_E_SYSTEM;
    comm->id = *id;
    comm->options = *options;
    tutti_log_forget();
    comm->serial = created++;
    describe_rank(comm, rank, size, device);
    tutti_status status = tutti_settings_read(&comm->node.settings, err);
    if (!status)
        status = tutti_sys_thread(&comm->watchdog, "tutti-watchdog", tutti_watchdog_run, comm, err);
    tutti_handle_leave(comm);
    if (status) {
        tutti_handle_shut(comm);
        tutti_handle_recycle(comm);
    } else {
        *out = comm;
    }
    return status;
}

tutti_status tutti_comm_status(struct tutti_comm *comm, tutti_error *err)
{
    uint32_t state = comm->state;
    if (state == TUTTI_COMM_JOINING || comm->unfinished)
        return TUTTI_IN_PROGRESS;
    if (state == TUTTI_COMM_READY && !comm->async_failed)
        return comm->revoked || (comm->finalized && !comm->failure_matters)
                   ? TUTTI_OK
                   : tutti_node_status(&comm->node, err);
    *err = comm->async_failed ? comm->async_failure : comm->refusal;
    return err->status;
}

tutti_status tutti_comm_require_idle(struct tutti_comm *comm, tutti_error *err)
{
    if (comm->state == TUTTI_COMM_JOINING || comm->unfinished)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "an earlier call is still in progress: poll ncclCommGetAsyncError first");
    return comm->state == TUTTI_COMM_REFUSED ? tutti_comm_status(comm, err) : TUTTI_OK;
}

tutti_status tutti_comm_require_usable(struct tutti_comm *comm, tutti_error *err)
{
    tutti_status status = tutti_comm_require_idle(comm, err);
    if (status)
        return status;
    if (comm->revoked || comm->finalized)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "the communicator has been %s",
                          comm->revoked ? "revoked" : "finalized");
    return tutti_node_status(&comm->node, err);
}

void tutti_comm_drain(struct tutti_comm *comm)
{
    tutti_watchdog_command(comm, &comm->draining, true);
    while (comm->draining)
        tutti_sys_futex_wait(&comm->draining, true, TUTTI_SECOND);
}

void tutti_comm_revoke(struct tutti_comm *comm)
{
    tutti_error err;
    tutti_error_set(&err, TUTTI_E_USAGE, 0, "rank %d revoked the communicator",
                    comm->node.rank_map.rank);
    comm->revoked = true;
    tutti_node_end(&comm->node, &err);
}

void tutti_comm_close(struct tutti_comm *comm, tutti_close_mode close_mode)
{
    bool first = tutti_handle_shut(comm);
    if (first) {
        comm->aborted = close_mode == TUTTI_ABORT;
        tutti_watchdog_command(comm, &comm->close_mode, close_mode);
    }
    tutti_handle_leave(comm);
    if (!first)
        return;
    tutti_handle_drain(comm);
    tutti_watchdog_command(comm, &comm->unreferenced, true);
    pthread_join(comm->watchdog, NULL);
    free(comm->scalings);
    tutti_handle_recycle(comm);
}

static tutti_memory memory_of(const void *buffer)
{
    return tutti_cuda_knows(buffer) ? TUTTI_MEMORY_CUDA : TUTTI_MEMORY_HOST;
}

tutti_status tutti_comm_memory_of(const struct tutti_comm *comm, const struct tutti_op *op,
                                  tutti_memory *memory, tutti_error *err)
{
    *memory = TUTTI_MEMORY_HOST;
    /* An empty message has no buffer to go by, and both sides must choose alike. */
    if (!op->call.count && comm->node.agreed_config.uses_gpu)
        *memory = TUTTI_MEMORY_CUDA;
    if (!op->call.count || !tutti_driver_in_use(false))
        return TUTTI_OK;
    *memory = memory_of(op->send ? op->send : op->recv);
    if (op->send && op->recv && op->recv != op->send && memory_of(op->recv) != *memory)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "one buffer is CUDA memory and the other is ordinary host memory");
    if (op->scalar_is_address && memory_of((const void *)(uintptr_t)op->scalar) != *memory)
        return tutti_fail(
            err, TUTTI_E_ARGUMENT, 0,
            "the reduction's scalar is not in the same kind of memory as the buffers");
    return TUTTI_OK;
}
