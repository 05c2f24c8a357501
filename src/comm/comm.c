#include "comm/comm.h"

#include "base/inline.h"
#include "base/log.h"
#include "comm/handle.h"
#include "comm/watchdog.h"
#include "cuda/memory.h"
#include "cuda/program_device.h"
#include "launcher/variables.h"
#include "runtime/control_lock.h"

#include <stdio.h>
#include <stdlib.h>

static atomic_uint created; /* only a counter */

/* ---- Joining ---- */

/* The operation counts come first in the segment, then the signals, and then the engines' part. */
static size_t signals_offset(int ranks_here, int ranks_in_all)
{
    return tutti_round_up(tutti_op_counts_bytes(ranks_here, ranks_in_all), TUTTI_PAGE);
}

static size_t engines_offset(int ranks_here, int ranks_in_all)
{
    return signals_offset(ranks_here, ranks_in_all) +
           tutti_round_up(tutti_signals_bytes(ranks_here, ranks_in_all), TUTTI_PAGE);
}

static size_t comm_shared_bytes(int ranks_here, int ranks_in_all)
{
    return engines_offset(ranks_here, ranks_in_all) +
           tutti_engines_shared_bytes(ranks_here, ranks_here < ranks_in_all);
}

static char *comm_engines_area(const struct tutti_comm *comm)
{
    return comm->node.upper_area + engines_offset(comm->node.size, comm->node.rank_map.size);
}

static tutti_status comm_set_up(struct tutti_node *node, void *arg, tutti_error *err)
{
    struct tutti_comm *comm = arg;

    tutti_op_counts_open(&comm->op_counts, node, node->upper_area);
    tutti_op_waits_open(&comm->op_waits, &comm->op_counts);
    comm->lane_ends =
        tutti_sys_alloc(tutti_lane_count(node->rank_map.size) * sizeof(struct tutti_task *), err);
    tutti_grow_open(&comm->grow, node);
    if (!comm->lane_ends || tutti_split_open(&comm->split, node, err) ||
        tutti_signals_open(&comm->signals, node,
                           node->upper_area + signals_offset(node->size, node->rank_map.size), err))
        return TUTTI_E_SYSTEM;
    return tutti_engines_open_host(&comm->engines, node, comm_engines_area(comm),
                                   comm->physical_device, err);
}

static tutti_status comm_join(struct tutti_comm *comm, tutti_error *err)
{
    const struct tutti_node_hooks hooks = {comm_shared_bytes, comm_set_up, comm};
    const struct tutti_wait_call call = {.name = comm->options.init_call,
                                         .object = "the maker of the unique id"};
    struct tutti_waiter waiter;
    const struct tutti_wait_limit limit = {.stop = &comm->close_mode, .waiter = &waiter};

    tutti_wait_begin(&waiter, &comm->node.scope, &call);
    tutti_status status =
        tutti_node_join(&comm->node, &comm->id, comm->options.job_rank, &hooks, &limit, err);
    if (!status)
        status = tutti_engines_open_cuda(&comm->engines, &comm->node, comm_engines_area(comm),
                                         &limit, err);
    tutti_wait_end(&waiter);
    return status;
}

static void comm_start(struct tutti_comm *comm)
{
    struct tutti_node *node = &comm->node;

    atomic_store(&comm->has_joined, true);
    tutti_wait_scope_connect(&node->scope, &comm->op_waits.peers, node->job_ranks,
                             node->has_siblings);
    tutti_watchdog_start(comm);
    comm->exit_hook = (struct tutti_exit_hook){.run = tutti_watchdog_on_exit, .arg = comm};
    tutti_exit_hook_add(&comm->exit_hook);
    tutti_log_info("%s: rank %d of %d has joined; engines: %s, %s",
                   tutti_wait_scope_title(&node->scope).text, node->rank_map.rank,
                   node->rank_map.size, tutti_comm_engine_name(comm, TUTTI_MEMORY_HOST),
                   tutti_comm_engine_name(comm, TUTTI_MEMORY_CUDA));

    atomic_store(&comm->state, TUTTI_COMM_READY);
    tutti_sys_futex_wake(&comm->state);
}

/* Gives back all but the watchdog's timer and the wait scope. */
static void comm_leave(struct tutti_comm *comm)
{
    struct tutti_comm_part *one_sided = atomic_load(&comm->one_sided);

    if (one_sided)
        one_sided->close(one_sided);
    tutti_engines_close(&comm->engines);
    tutti_signals_close(&comm->signals);
    tutti_grow_close(&comm->grow);
    tutti_op_waits_close(&comm->op_waits);
    tutti_split_close(&comm->split);
    tutti_node_leave(&comm->node);
}

static void comm_refuse(struct tutti_comm *comm)
{
    /* Read first: the program also aborts a communicator once it sees the refusal. */
    const bool gave_up = atomic_load(&comm->close_mode);

    if (gave_up)
        tutti_error_set(&comm->refusal, TUTTI_E_REMOTE, 0, "%s ended or aborted during init",
                        tutti_rank_name(comm->node.rank_map.rank).text);

    tutti_control_lock();
    tutti_comm_slot_fail(comm->node.scope.slot, gave_up ? TUTTI_CAUSE_ABORTED : TUTTI_CAUSE_ERROR,
                         comm->node.rank_map.rank, comm->refusal.text);
    tutti_control_unlock();

    atomic_store(&comm->state, TUTTI_COMM_REFUSED);
    tutti_sys_futex_wake(&comm->state);

    if (gave_up || comm->refusal.status == TUTTI_E_SYSTEM)
        tutti_id_withdraw(&comm->id, &comm->refusal);
    comm_leave(comm);
}

static void *comm_run_init(void *arg)
{
    struct tutti_comm *comm = arg;

    if (comm_join(comm, &comm->refusal))
        comm_refuse(comm);
    else
        comm_start(comm);
    tutti_handle_leave(comm);
    return NULL;
}

static void comm_describe_rank(struct tutti_comm *comm, int rank, int size, int device)
{
    struct tutti_node *node = &comm->node;
    node->rank_map.rank = rank;
    node->rank_map.size = size;
    node->signals_per_context = comm->options.signals ? comm->options.signals : 1;
    node->uses_gpu = !comm->options.is_for_host_memory && tutti_driver_in_use(true);
    comm->device = device < 0 && node->uses_gpu ? tutti_program_device_current() : device;
    comm->physical_device = tutti_physical_device(comm->device);
    if (node->uses_gpu)
        tutti_program_device_use(comm->device);
    if (sched_getaffinity(0, sizeof(node->cpus), &node->cpus))
        memset(&node->cpus, 0xff, sizeof(node->cpus)); /* more cores than the set can hold */
}

static tutti_status comm_open_scope(struct tutti_comm *comm, tutti_error *err)
{
    const struct tutti_comm_options *options = &comm->options;
    const struct tutti_rank_map *rank_map = &comm->node.rank_map;
    struct tutti_comm_record record = {
        .id = comm->id.key,
        .rank = rank_map->rank,
        .size = rank_map->size,
        .job_rank = options->job_rank < 0 ? rank_map->rank : options->job_rank,
    };

    snprintf(record.name, sizeof(record.name), "%s", options->name);
    comm->node.scope.job_ranks = options->job_ranks;
    if (tutti_wait_scope_open(&comm->node.scope, &record, options->default_timeout, err))
        return err->status;

    tutti_variables_show_job();
    return TUTTI_OK;
}

static void comm_destroy(struct tutti_comm *comm)
{
    tutti_timer_close(&comm->watchdog);
    tutti_wait_scope_close(&comm->node.scope);
    free(comm->scalings);
    free(comm->lane_ends);
    tutti_handle_recycle(comm);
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
    if (!options->has_job_rank)
        comm->options.job_rank = tutti_variables_rank();
    comm->serial = atomic_fetch_add(&created, 1);
    tutti_log_forget();
    comm_describe_rank(comm, rank, size, device);

    /* The thread takes over this one's entry of the handle. */
    if (tutti_settings_read(&comm->node.settings, err) || comm_open_scope(comm, err) ||
        tutti_timer_open(&comm->watchdog, tutti_watchdog_poll, comm, err) ||
        tutti_sys_thread(NULL, "tutti-init", comm_run_init, comm, err)) {
        tutti_handle_shut(comm);
        tutti_handle_leave(comm);
        comm_destroy(comm);
        return err->status;
    }

    *out = comm;
    return TUTTI_OK;
}

/* ---- In use ---- */

const char *tutti_comm_engine_name(const struct tutti_comm *comm, tutti_memory memory)
{
    const struct tutti_engine *engine = comm->engines.for_memory[memory];

    return engine ? engine->name : "none";
}

TUTTI_NOINLINE tutti_status tutti_comm_status(struct tutti_comm *comm, tutti_error *err)
{
    uint32_t state = atomic_load(&comm->state);
    if (state == TUTTI_COMM_JOINING || atomic_load(&comm->unfinished))
        return TUTTI_IN_PROGRESS;
    if (state == TUTTI_COMM_REFUSED || atomic_load(&comm->async_failed)) {
        *err = atomic_load(&comm->async_failed) ? comm->async_failure : comm->refusal;
        return err->status;
    }
    if (atomic_load(&comm->revoked) ||
        (atomic_load(&comm->finalized) && !atomic_load(&comm->failure_matters)))
        return TUTTI_OK;

    tutti_node_fail_if_one_died(&comm->node);
    return tutti_node_status(&comm->node, err);
}

inline tutti_status tutti_comm_require_idle(struct tutti_comm *comm, tutti_error *err)
{
    if (atomic_load(&comm->state) == TUTTI_COMM_JOINING || atomic_load(&comm->unfinished))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "an earlier call is still in progress: poll ncclCommGetAsyncError first");
    if (TUTTI_UNLIKELY(atomic_load(&comm->state) == TUTTI_COMM_REFUSED))
        return tutti_comm_status(comm, err);
    return TUTTI_OK;
}

static const char *comm_refusal_word(const struct tutti_comm *comm)
{
    if (atomic_load(&comm->revoked))
        return "revoked";
    return atomic_load(&comm->finalized) ? "finalized" : "suspended";
}

inline tutti_status tutti_comm_require_usable(struct tutti_comm *comm, tutti_error *err)
{
    tutti_status status = tutti_comm_require_idle(comm, err);
    if (status)
        return status;
    if (atomic_load(&comm->refuses_operations))
        return tutti_fail(err, TUTTI_E_USAGE, 0, "the communicator has been %s",
                          comm_refusal_word(comm));
    return tutti_node_status(&comm->node, err);
}

void tutti_comm_revoke(struct tutti_comm *comm)
{
    tutti_error err;
    tutti_error_set(&err, TUTTI_E_USAGE, 0, "%s revoked the communicator",
                    tutti_rank_name(comm->node.rank_map.rank).text);
    atomic_store(&comm->revoked, true);
    atomic_store(&comm->refuses_operations, true);
    tutti_node_end(&comm->node, &err);
}

void tutti_comm_follow_abort(struct tutti_comm *comm, const struct tutti_comm *aborted)
{
    tutti_error err;

    if (comm->id.key == aborted->id.key)
        return;

    tutti_error_set(&err, TUTTI_E_REMOTE, 0, "%s aborted another communicator of the same group",
                    tutti_rank_name(comm->node.rank_map.rank).text);
    tutti_node_end(&comm->node, &err);
}

void tutti_comm_close(struct tutti_comm *comm, tutti_close_mode close_mode)
{
    if (!tutti_handle_shut(comm)) {
        tutti_handle_leave(comm);
        return;
    }

    atomic_store(&comm->aborted, close_mode == TUTTI_ABORT);
    atomic_store(&comm->close_mode, close_mode);
    tutti_watchdog_wake(comm);
    tutti_control_lock();
    tutti_control_wake();
    tutti_control_unlock();

    tutti_handle_leave(comm);
    tutti_handle_drain(comm);
    if (atomic_load(&comm->state) == TUTTI_COMM_READY) {
        tutti_watchdog_drain(comm);
        tutti_exit_hook_remove(&comm->exit_hook);
        tutti_timer_close(&comm->watchdog);
        if (close_mode == TUTTI_ABORT)
            tutti_node_declare(&comm->node, TUTTI_CAUSE_ABORTED);
        tutti_log_info("%s: rank %d has left", tutti_wait_scope_title(&comm->node.scope).text,
                       comm->node.rank_map.rank);
        comm_leave(comm);
    }
    comm_destroy(comm);
}

static tutti_memory memory_of(const void *buffer)
{
    return tutti_cuda_knows(buffer) ? TUTTI_MEMORY_CUDA : TUTTI_MEMORY_HOST;
}

TUTTI_NOINLINE static tutti_status memory_of_buffers(const struct tutti_op *op,
                                                     tutti_memory *memory, tutti_error *err)
{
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

inline tutti_status tutti_comm_memory_of(const struct tutti_comm *comm, const struct tutti_op *op,
                                         tutti_memory *memory, tutti_error *err)
{
    *memory = TUTTI_MEMORY_HOST;
    /* An empty message has no buffer to go by, and both sides must choose alike. */
    if (!op->call.count && comm->node.agreed_config.uses_gpu)
        *memory = TUTTI_MEMORY_CUDA;
    if (!op->call.count || !tutti_driver_in_use(false))
        return TUTTI_OK;
    return memory_of_buffers(op, memory, err);
}
