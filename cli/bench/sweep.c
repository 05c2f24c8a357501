#include "bench/sweep.h"

#include "bench/measure.h"
#include "bench/sync.h"

/* What NVIDIA's library needs for the 8-bit reals, and for reducing them. */
enum {
    FP8_VERSION = NCCL_VERSION(2, 24, 0),
    FP8_GENERATION = 9,
};

struct range {
    int first, last;
};

static struct range range_of(int choice, int all, int count)
{
    return choice == all ? (struct range){0, count - 1} : (struct range){choice, choice};
}

static void place_buffers(struct bench_worker *worker, struct bench_rank *rank, bool in_place)
{
    const struct bench_options *options = &worker->job->options;
    struct bench_call *call = &rank->call;
    size_t size = tutti_types[call->type].size, own_block = call->rank * call->count * size;
    int inputs = bench_input_blocks(options->benchmark, call->ranks);
    int outputs = bench_output_blocks(options->benchmark, call->ranks);

    call->input = (in_place ? rank->receive : rank->send) + options->unalign * size;
    call->output = rank->receive + options->unalign * size;
    if (in_place && inputs < outputs)
        call->input += own_block;
    if (in_place && outputs < inputs)
        call->output += own_block;
}

static struct bench_result sweep_measure(struct bench_worker *worker, const struct bench_row *row,
                                         bool in_place)
{
    const struct bench_options *options = &worker->job->options;
    struct bench_result result = {.wrong = BENCH_UNCHECKED};
    bench_worker_announce(worker, "%s of %zu bytes (%s, %s, %s)", options->benchmark->name,
                          row->bytes, row->type, row->op, in_place ? "in place" : "out of place");

    for (int i = 0; i < worker->rank_count; i++) {
        worker->ranks[i].call.count = row->count;
        worker->ranks[i].call.root = row->root;
        place_buffers(worker, &worker->ranks[i], in_place);
    }

    result.seconds = bench_time(worker, row->bytes);
    result.algorithm_bandwidth = bench_gigabytes(row->bytes, result.seconds);
    result.bus_bandwidth =
        result.algorithm_bandwidth * bench_bus_factor(options->benchmark, options->ranks);
    if (options->checks && !(in_place && options->benchmark->exchanges))
        result.wrong = bench_validate(worker, in_place);
    return result;
}

size_t bench_next_size(const struct bench_options *options, size_t size)
{
    if (options->step_factor < 2)
        return size + options->step_bytes;
    if (!size)
        return 1;
    return __builtin_mul_overflow(size, options->step_factor, &size) ? SIZE_MAX : size;
}

void bench_sweep_report(struct bench_worker *worker, const struct bench_row *row)
{
    if (!worker->index && bench_report_row(&worker->job->report, row, &worker->err))
        bench_job_fail(worker->job, &worker->err);
}

static void sweep_sizes(struct bench_worker *worker, struct bench_row row, size_t element_size)
{
    const struct bench_options *options = &worker->job->options;
    for (size_t size = options->min_bytes; size <= options->max_bytes;
         size = bench_next_size(options, size)) {
        row.bytes = size;
        row.count = bench_block_count(options->benchmark, options->ranks, element_size, &row.bytes);
        row.halves[0] = sweep_measure(worker, &row, false);
        row.halves[1] = sweep_measure(worker, &row, true);
        bench_sweep_report(worker, &row);
    }
}

/* The timed rounds get real values too: another type's bits may be subnormal numbers, which are
 * slow on some processors. */
static void open_series(struct bench_worker *worker, struct bench_rank *rank, tutti_type type,
                        tutti_redop op)
{
    const struct bench_options *options = &worker->job->options;
    struct bench_call *call = &rank->call;
    struct bench_span all = {.rank = call->rank,
                             .count =
                                 options->max_bytes / tutti_types[type].size + options->unalign};
    uint64_t scalar = bench_value_scalar(type, call->rank);
    char *buffers[] = {rank->send, rank->receive};

    call->type = (ncclDataType_t)type;
    call->op = (ncclRedOp_t)op;
    if (op == TUTTI_PREMULSUM)
        bench_require_nccl(
            worker, call->library->ncclRedOpCreatePreMulSum(&call->op, &scalar, call->type,
                                                            ncclScalarHostImmediate, call->comm));

    for (int i = 0; i < 2; i++)
        bench_require(worker, bench_pattern_write(&worker->pattern, &rank->device, BENCH_INPUT, all,
                                                  buffers[i], &worker->err));
}

/* A result takes every rank's input, so the workers share that work. */
static void compute_results(struct bench_worker *worker, const struct bench_reduction *reduction)
{
    struct bench_shared_state *shared = worker->job->shared;
    size_t length = bench_pattern_length(&worker->pattern, reduction->type);
    size_t end = length * (worker->slot + 1) / shared->size;
    for (size_t i = length * worker->slot / shared->size; i < end; i++)
        shared->results[i] = bench_value_result(reduction, i);
    bench_shared_barrier(shared, worker->slot);
}

static void sweep_series(struct bench_worker *worker, tutti_type type, tutti_redop op)
{
    const struct bench_options *options = &worker->job->options;
    bool reduces = options->benchmark->source == BENCH_FROM_ALL;
    struct bench_reduction reduction = {type, op, options->ranks};
    struct bench_row row = {.type = bench_type_names[type],
                            .op = reduces ? bench_op_names[op] : "none"};
    struct range roots = {-1, -1};
    if (bench_has_root(options->benchmark))
        roots = range_of(options->root, BENCH_ALL_ROOTS, options->ranks);

    bench_worker_announce(worker, "preparing inputs (%s, %s)", row.type, row.op);
    if (reduces)
        compute_results(worker, &reduction);
    bench_pattern_compute(&worker->pattern, type, reduces ? &reduction : NULL,
                          worker->job->shared->results);
    for (int i = 0; i < worker->rank_count; i++)
        open_series(worker, bench_select(worker, i), type, op);
    bench_wait(worker);
    for (row.root = roots.first; row.root <= roots.last; row.root++)
        for (int64_t cycle = 0; !options->cycles || cycle < options->cycles; cycle++)
            sweep_sizes(worker, row, tutti_types[type].size);
    for (int i = 0; op == TUTTI_PREMULSUM && i < worker->rank_count; i++) {
        const struct bench_call *call = &worker->ranks[i].call;
        bench_require_nccl(worker, call->library->ncclRedOpDestroy(call->op, call->comm));
    }
}

static bool library_lacks(struct bench_worker *worker, tutti_type type)
{
    const struct bench_job *job = worker->job;
    bool lacks = job->library.version < FP8_VERSION;
    if (type != TUTTI_f8e4m3 && type != TUTTI_f8e5m2)
        return false;

    if (job->library.is_nvidia && job->options.benchmark->source == BENCH_FROM_ALL)
        for (int i = 0; i < worker->rank_count; i++)
            lacks |= bench_gpu_generation(worker->ranks[i].device.index) < FP8_GENERATION;
    return bench_combine(worker, lacks, BENCH_MOST) > 0;
}

void bench_sweep(struct bench_worker *worker)
{
    const struct bench_options *options = &worker->job->options;
    struct range types = range_of(options->type, BENCH_ALL_TYPES, TUTTI_TYPE_COUNT);
    struct range ops = {TUTTI_SUM, TUTTI_SUM};

    if (options->benchmark->source == BENCH_FROM_ALL)
        ops = range_of(options->op, BENCH_ALL_OPS, TUTTI_REDOP_COUNT);

    for (int type = types.first; type <= types.last; type++) {
        if (options->type == BENCH_ALL_TYPES && library_lacks(worker, type))
            continue;
        for (int op = ops.first; op <= ops.last; op++)
            sweep_series(worker, type, op);
    }
}
