#include "bench/measure.h"

#include "base/clock.h"
#include "bench/sync.h"

/* All that a timed round reads, so that it costs little beside a call of 100 ns. */
struct loop {
    struct bench_worker *worker;
    ncclResult_t (*call)(const struct bench_call *call, size_t offset);
    struct bench_slot *slot;
    int operations;
    bool grouped;
    size_t offset, stride, last_offset;
};

static struct loop loop_of(struct bench_worker *worker, int operations, size_t stride)
{
    return (struct loop){
        .worker = worker,
        .call = worker->job->options.benchmark->call,
        .slot = bench_slot_of(worker),
        .operations = operations,
        .grouped = operations > 1 || worker->rank_count > 1,
        .stride = stride,
        .last_offset = worker->job->options.max_bytes - stride,
    };
}

static inline void issue_round(struct loop *loop)
{
    struct bench_worker *worker = loop->worker;
    if (loop->grouped)
        bench_require_nccl(worker, worker->job->library.ncclGroupStart());

    for (int k = 0; k < loop->operations; k++) {
        for (int i = 0; i < worker->rank_count; i++)
            bench_require_nccl(worker, loop->call(&worker->ranks[i].call, loop->offset));
        loop->offset += loop->stride;
        if (loop->offset > loop->last_offset)
            loop->offset = 0;
    }

    if (loop->grouped)
        bench_require_nccl(worker, worker->job->library.ncclGroupEnd());
    bench_slot_advance(loop->slot);
}

/* A stream may drain although its operations failed. */
static void require_no_late_error(struct bench_worker *worker)
{
    for (int i = 0; i < worker->rank_count; i++) {
        ncclResult_t late = ncclSuccess;
        bench_require_nccl(
            worker, worker->job->library.ncclCommGetAsyncError(worker->ranks[i].call.comm, &late));
        bench_require_nccl(worker, late);
    }
}

/* Returns nanoseconds. */
static int64_t run_rounds(struct loop loop, int rounds, int blocking)
{
    int64_t untimed = 0, start = tutti_now();
    for (int round = 0; round < rounds; round++) {
        issue_round(&loop);
        if (blocking == BENCH_BACK_TO_BACK)
            continue;
        bench_wait(loop.worker);
        if (blocking == BENCH_WAIT_AND_BARRIER) {
            bench_barrier(loop.worker);
        } else if (blocking == BENCH_WAIT_AND_UNTIMED_BARRIER) {
            untimed -= tutti_now();
            bench_barrier(loop.worker);
            untimed += tutti_now();
        }
    }

    bench_wait(loop.worker);
    return tutti_now() - start - untimed;
}

double bench_time(struct bench_worker *worker, size_t bytes)
{
    const struct bench_options *options = &worker->job->options;
    struct loop loop = loop_of(worker, options->aggregated, bytes);
    run_rounds(loop, options->warmups, BENCH_BACK_TO_BACK);
    bench_line_up(worker);

    double seconds =
        (double)run_rounds(loop, options->iterations, options->blocking) / TUTTI_SECOND;
    require_no_late_error(worker);
    return bench_combine(worker, seconds / options->iterations / options->aggregated,
                         options->average);
}

static int output_blocks(const struct bench_benchmark *benchmark, const struct bench_call *call)
{
    if (benchmark->to_root && call->rank != call->root)
        return 0;
    return bench_output_blocks(benchmark, call->ranks);
}

/* The part of some rank's input that belongs in block number `block` of this rank's output. */
static struct bench_span measure_origin(const struct bench_worker *worker,
                                        const struct bench_call *call, int block)
{
    const struct bench_benchmark *benchmark = worker->job->options.benchmark;
    const int sources[] = {
        [BENCH_FROM_ALL] = call->rank,
        [BENCH_FROM_ROOT] = call->root,
        [BENCH_FROM_PREVIOUS] = (call->rank + call->ranks - 1) % call->ranks,
        [BENCH_FROM_EACH] = block,
    };
    return (struct bench_span){worker->validations, sources[benchmark->source],
                               benchmark->scatters ? call->rank * call->count : 0, call->count};
}

static void measure_prepare(struct bench_worker *worker, const struct bench_rank *rank,
                            bool in_place)
{
    const struct bench_benchmark *benchmark = worker->job->options.benchmark;
    const struct bench_call *call = &rank->call;
    size_t block_bytes = call->count * tutti_types[call->type].size;
    bool input_covers_output = in_place && benchmark->source != BENCH_FROM_EACH;
    struct bench_span input = {worker->validations, call->rank, 0,
                               call->count * bench_input_blocks(benchmark, call->ranks)};

    for (int i = 0; !input_covers_output && i < output_blocks(benchmark, call); i++)
        bench_require(worker, bench_pattern_write(&worker->pattern, &rank->device, BENCH_WRONG_BITS,
                                                  measure_origin(worker, call, i),
                                                  call->output + i * block_bytes, &worker->err));

    bench_require(worker, bench_pattern_write(&worker->pattern, &rank->device, BENCH_INPUT, input,
                                              call->input, &worker->err));
}

static void measure_check(struct bench_worker *worker, const struct bench_rank *rank,
                          uint64_t *wrong)
{
    const struct bench_call *call = &rank->call;
    size_t block_bytes = call->count * tutti_types[call->type].size;
    for (int i = 0; i < output_blocks(worker->job->options.benchmark, call); i++)
        bench_require(worker, bench_pattern_check(
                                  &worker->pattern, &rank->device, measure_origin(worker, call, i),
                                  call->output + i * block_bytes, wrong, &worker->err));
}

/* Nothing waits between the fill and the operation, so a library that ignores the order of the
 * stream is caught too. */
static int64_t validate_once(struct bench_worker *worker, bool in_place)
{
    uint64_t wrong = 0;
    worker->validations++;

    for (int i = 0; i < worker->rank_count; i++)
        measure_prepare(worker, bench_select(worker, i), in_place);

    run_rounds(loop_of(worker, 1, 0), 1, BENCH_BACK_TO_BACK);
    require_no_late_error(worker);

    for (int i = 0; i < worker->rank_count; i++)
        measure_check(worker, bench_select(worker, i), &wrong);
    return bench_count_wrong(worker, wrong);
}

int64_t bench_validate(struct bench_worker *worker, bool in_place)
{
    int64_t worst = 0;
    for (int round = 0; round < worker->job->options.checks; round++) {
        int64_t wrong = validate_once(worker, in_place);
        worst = wrong > worst ? wrong : worst;
    }
    return worst;
}
