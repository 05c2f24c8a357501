/* The suite for NCCL's interface: buffers, the communicator, and synchronising through it. */
#include "bench/sweep.h"
#include "bench/sync.h"

#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(struct bench_id), "an id travels whole");

static tutti_status nccl_suite_load(struct bench_job *job, tutti_error *err)
{
    struct bench_library *library = &job->library;
    if (bench_library_open(library, job->options.library, err))
        return err->status;
    if (library->is_nvidia && job->options.memory == BENCH_MEMORY_HOST)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "NVIDIA's NCCL can't use --memory host");
    if (job->options.alloc == BENCH_ALLOC_NCCL && !(library->ncclMemAlloc && library->ncclMemFree))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "--alloc nccl: %s has no ncclMemAlloc",
                          library->path);
    return TUTTI_OK;
}

static bool uses_nccl_alloc(const struct bench_worker *worker, const struct bench_device *device)
{
    return bench_allocates_by_nccl(&worker->job->options, worker->job->library.release,
                                   device->index != BENCH_HOST);
}

static char *alloc_buffer(struct bench_worker *worker, const struct bench_device *device,
                          size_t size)
{
    void *buffer;
    if (uses_nccl_alloc(worker, device))
        bench_require_nccl(worker, worker->job->library.ncclMemAlloc(&buffer, size));
    else
        bench_require(worker, bench_device_alloc(device, size, &buffer, &worker->err));

    if (device->index == BENCH_HOST)
        memset(buffer, 0, size); /* or the pages would later count as the library's */
    bench_slot_advance(bench_slot_of(worker));
    return buffer;
}

static void free_buffer(struct bench_worker *worker, const struct bench_device *device,
                        char *buffer)
{
    if (buffer && uses_nccl_alloc(worker, device))
        bench_require_nccl(worker, worker->job->library.ncclMemFree(buffer));
    else if (buffer)
        bench_device_free(device, buffer);
}

static void open_buffers(struct bench_worker *worker)
{
    const struct bench_options *options = &worker->job->options;
    if (!worker->slot) /* or the pages would later count as the library's */
        memset(worker->job->shared->results, 0, sizeof(worker->job->shared->results));

    for (int i = 0; i < worker->rank_count; i++) {
        struct bench_rank *rank = bench_select(worker, i);
        rank->send = alloc_buffer(worker, &rank->device, bench_buffer_size(options));
        rank->receive = alloc_buffer(worker, &rank->device, bench_buffer_size(options));
        if (bench_is_launched(worker->job))
            rank->scratch = alloc_buffer(worker, &rank->device, bench_scratch_size(options));
    }
}

static void make_id(struct bench_worker *worker, struct bench_id *id)
{
    bench_worker_announce(worker, "ncclGetUniqueId");
    bench_require_nccl(worker, worker->job->library.ncclGetUniqueId((ncclUniqueId *)id));
}

/* One call for each of the worker's ranks, as a group if there are several. */
static void call_together(struct bench_worker *worker,
                          ncclResult_t (*call)(struct bench_rank *rank, const void *argument),
                          const void *argument)
{
    if (worker->rank_count > 1)
        bench_require_nccl(worker, worker->job->library.ncclGroupStart());
    for (int i = 0; i < worker->rank_count; i++)
        bench_require_nccl(worker, call(bench_select(worker, i), argument));
    if (worker->rank_count > 1)
        bench_require_nccl(worker, worker->job->library.ncclGroupEnd());
}

static ncclResult_t init_rank(struct bench_rank *rank, const void *id)
{
    struct bench_call *call = &rank->call;
    return call->library->ncclCommInitRank(&call->comm, call->ranks, *(const ncclUniqueId *)id,
                                           call->rank);
}

static void nccl_suite_join(struct bench_worker *worker, const struct bench_id *id)
{
    bench_worker_announce(worker, "ncclCommInitRank");
    call_together(worker, init_rank, id);
}

static const char *nccl_suite_engine(struct bench_worker *worker)
{
    const struct bench_library *library = &worker->job->library;
    const struct bench_rank *rank = bench_select(worker, 0);
    const char *name = NULL;
    bench_worker_announce(worker, "choosing an engine");
    if (library->tuttiCommGetEngine)
        bench_require_nccl(worker, library->tuttiCommGetEngine(rank->call.comm, rank->send, &name));
    return name;
}

static void nccl_suite_leave(struct bench_worker *worker)
{
    bench_worker_announce(worker, "ncclCommDestroy");
    for (int i = 0; i < worker->rank_count; i++)
        bench_require_nccl(
            worker, worker->job->library.ncclCommDestroy(bench_select(worker, i)->call.comm));

    bench_barrier_apart(worker); /* until here, a peer may have our buffers mapped */
    bench_worker_announce(worker, "freeing buffers");

    for (int i = 0; i < worker->rank_count; i++) {
        struct bench_rank *rank = bench_select(worker, i);
        free_buffer(worker, &rank->device, rank->send);
        free_buffer(worker, &rank->device, rank->receive);
        free_buffer(worker, &rank->device, rank->scratch);
    }
}

static ncclResult_t reduce_scratch(struct bench_rank *rank, const void *op)
{
    const struct bench_call *call = &rank->call;
    return call->library->ncclAllReduce(rank->scratch, rank->scratch, 1, ncclDouble,
                                        *(const ncclRedOp_t *)op, call->comm, call->stream);
}

static double nccl_suite_combine(struct bench_worker *worker, double value, bench_combination how)
{
    ncclRedOp_t op = ncclSum;
    if (how == BENCH_LEAST)
        op = ncclMin;
    else if (how == BENCH_MOST)
        op = ncclMax;

    for (int i = 0; i < worker->rank_count; i++) {
        double own = i && op == ncclSum ? 0 : value;
        bench_copy(worker, i, worker->ranks[i].scratch, &own, sizeof(own));
    }

    call_together(worker, reduce_scratch, &op);
    bench_wait(worker);
    bench_copy(worker, 0, &value, worker->ranks[0].scratch, sizeof(value));
    return value;
}

static ncclResult_t gather_scratch(struct bench_rank *rank, const void *unused)
{
    const struct bench_call *call = &rank->call;
    size_t size = sizeof(struct bench_rank_facts);
    (void)unused;
    return call->library->ncclAllGather(rank->scratch + call->rank * size, rank->scratch, size,
                                        ncclUint8, call->comm, call->stream);
}

static void gather_facts(struct bench_worker *worker)
{
    struct bench_rank_facts *facts = worker->job->shared->ranks;
    for (int i = 0, rank = worker->first_rank; i < worker->rank_count; i++, rank++)
        bench_copy(worker, i, worker->ranks[i].scratch + rank * sizeof(*facts), &facts[rank],
                   sizeof(*facts));

    call_together(worker, gather_scratch, NULL);
    bench_wait(worker);
    if (!worker->slot)
        bench_copy(worker, 0, facts, worker->ranks[0].scratch,
                   bench_scratch_size(&worker->job->options));
}

const struct bench_suite bench_collectives = {
    .load = nccl_suite_load,
    .open = open_buffers,
    .make_id = make_id,
    .join = nccl_suite_join,
    .engine = nccl_suite_engine,
    .sweep = bench_sweep,
    .leave = nccl_suite_leave,
    .combine = nccl_suite_combine,
    .gather_facts = gather_facts,
};
