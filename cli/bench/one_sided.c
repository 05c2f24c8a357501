/* The PEs form a ring, and all work at once: data moves from each to the next. */
#include "bench/one_sided.h"

#include "base/clock.h"
#include "bench/shmem.h"
#include "bench/sweep.h"
#include "bench/sync.h"

struct bench_shmem bench_shmem;

enum {
    CONTENDED_ADDS = 64, /* by each PE */
    LATE_PES = 4,
};

/* One PE's arguments. The second half of a row is `eager`: it waits for less. */
struct call {
    bool eager;
    int pe, pes, next, previous;
    char *source, *dest;
    size_t bytes;
};

struct operation {
    const char *name, *type, *op;
    void (*call)(const struct call *call);
    uint64_t (*validate)(struct bench_worker *worker, const struct operation *operation,
                         const struct call *call); /* gives the wrong elements here */
};

static void one_sided_put(const struct call *c)
{
    if (c->eager) {
        bench_shmem.nvshmem_putmem_nbi(c->dest, c->source, c->bytes, c->next);
    } else {
        bench_shmem.nvshmem_putmem(c->dest, c->source, c->bytes, c->next);
        bench_shmem.nvshmem_quiet();
    }
}

static void one_sided_get(const struct call *c)
{
    (c->eager ? bench_shmem.nvshmem_getmem_nbi : bench_shmem.nvshmem_getmem)(c->dest, c->source,
                                                                             c->bytes, c->previous);
}

/* Gives what it fetched, or 0. */
static uint64_t add_one(const struct call *c, int target)
{
    if (!c->eager)
        return bench_shmem.nvshmem_uint64_atomic_fetch_add((uint64_t *)c->dest, 1, target);
    bench_shmem.nvshmem_uint64_atomic_add((uint64_t *)c->dest, 1, target);
    return 0;
}

static void one_sided_atomic(const struct call *c)
{
    add_one(c, c->next);
}

static void one_sided_barrier(const struct call *c)
{
    (c->eager ? bench_shmem.nvshmem_sync_all : bench_shmem.nvshmem_barrier_all)();
}

static uint64_t validate_copy(struct bench_worker *worker, const struct operation *operation,
                              const struct call *c)
{
    const struct bench_pattern *pattern = &worker->pattern;
    const struct bench_device *device = &bench_select(worker, 0)->device;
    struct bench_span own = {worker->validations, c->pe, 0, c->bytes};
    struct bench_span coming = {worker->validations, c->previous, 0, c->bytes};
    tutti_error *err = &worker->err;
    uint64_t wrong = 0;

    bench_require(worker,
                  bench_pattern_write(pattern, device, BENCH_WRONG_BITS, coming, c->dest, err));
    bench_require(worker, bench_pattern_write(pattern, device, BENCH_INPUT, own, c->source, err));
    bench_wait(worker);
    bench_barrier(worker);
    operation->call(c);
    bench_shmem.nvshmem_quiet();
    bench_barrier(worker);
    bench_require(worker, bench_pattern_check(pattern, device, coming, c->dest, &wrong, err));
    return wrong;
}

/* All count on PE 0. No step may be lost, and each value must have been fetched once. */
static uint64_t validate_atomic(struct bench_worker *worker, const struct operation *operation,
                                const struct call *c)
{
    uint64_t count = 0, steps = (uint64_t)c->pes * CONTENDED_ADDS,
             triangle = steps * (steps - 1) / 2;
    double fetched = 0;

    (void)operation;
    bench_copy(worker, 0, c->dest, &count, sizeof(count));
    bench_barrier(worker);

    for (int i = 0; i < CONTENDED_ADDS; i++)
        fetched += (double)add_one(c, 0);

    bench_shmem.nvshmem_quiet();
    fetched = bench_combine(worker, fetched, BENCH_TOTAL);
    bench_copy(worker, 0, &count, c->dest, sizeof(count));
    return c->pe ? count != 0 : count != steps || (!c->eager && fetched != (double)triangle);
}

/* Some PEs take turns to come late, and to write a word just before. All must find it afterwards.
 */
static uint64_t validate_barrier(struct bench_worker *worker, const struct operation *operation,
                                 const struct call *c)
{
    uint64_t wrong = 0;
    for (int turn = 0; turn < LATE_PES; turn++) {
        uint64_t word = worker->validations * LATE_PES + turn;
        int late = word % c->pes;
        bench_barrier(worker);
        if (c->pe == late) {
            nanosleep(&(struct timespec){.tv_nsec = TUTTI_MS}, NULL);
            bench_copy(worker, 0, c->dest, &word, sizeof(word));
        }
        operation->call(c);
        wrong += bench_shmem.nvshmem_uint64_g((uint64_t *)c->dest, late) != word;
    }

    return wrong;
}

static const struct operation operations[] = {
    {"put", "uint8", "none", one_sided_put, validate_copy},
    {"get", "uint8", "none", one_sided_get, validate_copy},
    {"atomic", "uint64", "sum", one_sided_atomic, validate_atomic},
    {"barrier", "uint8", "none", one_sided_barrier, validate_barrier},
};

static const struct operation *operation_of(const struct bench_options *options)
{
    const struct operation *operation = operations;
    while (strcmp(operation->name, options->benchmark->name) != 0)
        operation++;
    return operation;
}

/* Returns seconds. */
static double run_rounds(struct bench_worker *worker, const struct operation *operation,
                         const struct call *call, int rounds)
{
    struct bench_slot *slot = bench_slot_of(worker);
    int64_t start = tutti_now();
    for (int round = 0; round < rounds; round++) {
        operation->call(call);
        bench_slot_advance(slot);
    }

    bench_shmem.nvshmem_quiet();
    return (double)(tutti_now() - start) / TUTTI_SECOND;
}

static struct bench_result one_sided_measure(struct bench_worker *worker,
                                             const struct operation *operation,
                                             const struct call *call)
{
    const struct bench_options *options = &worker->job->options;
    struct bench_result result = {.wrong = BENCH_UNCHECKED};
    bench_worker_announce(worker, "%s of %zu bytes", options->benchmark->halves[call->eager],
                          call->bytes);
    run_rounds(worker, operation, call, options->warmups);
    bench_line_up(worker);

    double seconds = run_rounds(worker, operation, call, options->iterations);
    result.seconds = bench_combine(worker, seconds / options->iterations, options->average);
    result.algorithm_bandwidth = result.bus_bandwidth =
        bench_gigabytes(call->bytes, result.seconds);

    for (int round = 0; round < options->checks; round++) {
        worker->validations++;
        int64_t wrong = bench_count_wrong(worker, operation->validate(worker, operation, call));
        result.wrong = wrong > result.wrong ? wrong : result.wrong;
    }
    return result;
}

static void sweep_sizes(struct bench_worker *worker, struct call call)
{
    const struct bench_options *options = &worker->job->options;
    const struct operation *operation = operation_of(options);
    for (call.bytes = options->min_bytes; call.bytes <= options->max_bytes;
         call.bytes = bench_next_size(options, call.bytes)) {
        struct bench_row row = {call.bytes, options->benchmark->element_bytes ? 1 : call.bytes,
                                operation->type, operation->op, .root = -1};
        for (int half = 0; half < 2; half++) {
            call.eager = half;
            row.halves[half] = one_sided_measure(worker, operation, &call);
        }
        bench_sweep_report(worker, &row);
    }
}

void bench_one_sided_sweep(struct bench_worker *worker)
{
    const struct bench_options *options = &worker->job->options;
    const struct bench_rank *own = bench_select(worker, 0);
    int pe = own->call.rank, pes = options->ranks;
    struct call call = {.pe = pe,
                        .pes = pes,
                        .next = (pe + 1) % pes,
                        .previous = (pe + pes - 1) % pes,
                        .source = own->send + options->unalign,
                        .dest = own->receive + options->unalign};
    struct bench_span all = {.rank = pe, .count = bench_buffer_size(options)};
    char *buffers[] = {own->send, own->receive};

    bench_worker_announce(worker, "preparing inputs");
    bench_pattern_compute(&worker->pattern, TUTTI_uint8, NULL, NULL);

    for (int i = 0; i < 2; i++) /* so that no timed round meets a fresh page */
        bench_require(worker, bench_pattern_write(&worker->pattern, &own->device, BENCH_INPUT, all,
                                                  buffers[i], &worker->err));

    bench_wait(worker);
    bench_barrier(worker);

    for (int64_t cycle = 0; !options->cycles || cycle < options->cycles; cycle++)
        sweep_sizes(worker, call);
}
