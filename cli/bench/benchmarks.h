/* What can be measured, and for a collective how it is called and where its data goes. */
#ifndef TUTTI_CLI_BENCH_BENCHMARKS_H
#define TUTTI_CLI_BENCH_BENCHMARKS_H

#include "bench/library.h"

/* One rank's arguments. */
struct bench_call {
    const struct bench_library *library;
    ncclComm_t comm;
    cudaStream_t stream;
    int rank, ranks, root;
    ncclDataType_t type;
    ncclRedOp_t op;
    size_t count; /* of one block */
    char *input, *output;
};

/* Whose input a block of output comes from. */
typedef enum {
    BENCH_FROM_ALL, /* a reduction */
    BENCH_FROM_ROOT,
    BENCH_FROM_PREVIOUS,
    BENCH_FROM_EACH, /* the output has one block from each rank */
} bench_source;

typedef enum {
    BENCH_NCCL,
    BENCH_NVSHMEM,
} bench_interface;

struct bench_benchmark {
    const char *name;
    bench_interface interface;
    const char *halves[2]; /* the two ways in which each size is measured */
    ncclResult_t (*call)(const struct bench_call *call, size_t offset); /* into both buffers */
    bench_source source;
    bool scatters;     /* the input has one block for each rank */
    bool to_root;      /* only the root has an output */
    bool exchanges;    /* it has no in-place form: that is timed, but its result is undefined */
    bool has_one_size; /* whatever was asked for: one element of `element_bytes`, or none */
    size_t element_bytes;
    int bus_passes; /* busbw is algbw times this times (n-1)/n; with 0 it is algbw */
};

/* Ends with a row that has no name. */
extern const struct bench_benchmark bench_benchmarks[];

static inline bool bench_has_root(const struct bench_benchmark *benchmark)
{
    return benchmark->to_root || benchmark->source == BENCH_FROM_ROOT;
}

static inline int bench_input_blocks(const struct bench_benchmark *benchmark, int ranks)
{
    return benchmark->scatters ? ranks : 1;
}

static inline int bench_output_blocks(const struct bench_benchmark *benchmark, int ranks)
{
    return benchmark->source == BENCH_FROM_EACH ? ranks : 1;
}

/* The elements in one block for a size of the sweep. `*bytes` becomes the larger buffer's size. */
size_t bench_block_count(const struct bench_benchmark *benchmark, int ranks, size_t element_size,
                         size_t *bytes);

/* A half's name as a heading: "in-place" for "in_place". */
struct bench_title {
    char text[24];
};
struct bench_title bench_half_title(const struct bench_benchmark *benchmark, int half);

/* NULL if there is none of that name. */
const struct bench_benchmark *bench_benchmark_named(const char *name);

double bench_bus_factor(const struct bench_benchmark *benchmark, int ranks);

#endif
