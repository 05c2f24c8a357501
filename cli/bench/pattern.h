/* Fills and checks buffers of any size at the speed of memcpy() and memcmp().
 *
 * Elements are computed once, into short tables. A buffer is a row of segments, and each segment
 * shows a window of a table, at a place that is a hash of the segment's number and a seed. So data
 * that is stale, comes from the wrong rank or lands in the wrong place differs from what is
 * expected. A reduction has a table for each rank's input and one for the result, and all ranks use
 * the same windows. The other collectives have one table of random bits, and the windows differ by
 * rank. */
#ifndef TUTTI_CLI_BENCH_PATTERN_H
#define TUTTI_CLI_BENCH_PATTERN_H

#include "bench/device.h"
#include "bench/values.h"

enum {
    /* In elements. A prime, so that the seams never line up with a library's chunks. */
    BENCH_LONGEST_SEGMENT = 65521,
    /* Two segments, so that a window may start anywhere in the first. */
    BENCH_LONGEST_TABLE = 2 * BENCH_LONGEST_SEGMENT,
};

/* One thread's. */
struct bench_pattern {
    int first_rank, rank_count, job_ranks;
    size_t largest_bytes, table_bytes;
    char *memory; /* pinned: the tables, then room to read a GPU's buffer back */
    /* Set by bench_pattern_compute(): */
    bool reduces;
    size_t element_size, segment;
    uint64_t tolerance;
};

typedef enum {
    BENCH_EXPECTED,
    BENCH_WRONG_BITS, /* every bit differs from the expected one */
    BENCH_INPUT,
} bench_content;

/* `count` elements of `rank`'s input from `position` on, or of the reduction of all inputs there.
 */
struct bench_span {
    uint64_t seed;
    int rank;
    size_t position, count;
};

tutti_status bench_pattern_open(struct bench_pattern *pattern, const struct bench_device *device,
                                int first_rank, int rank_count, int job_ranks, size_t largest_bytes,
                                tutti_error *err);
void bench_pattern_close(struct bench_pattern *pattern, const struct bench_device *device);

/* The elements in a table of this type. */
size_t bench_pattern_length(const struct bench_pattern *pattern, tutti_type type);

/* `results` has bench_value_result() for each place in a table. For a collective that only copies,
 * `reduction` is NULL and `results` is not read. */
void bench_pattern_compute(struct bench_pattern *pattern, tutti_type type,
                           const struct bench_reduction *reduction, const uint64_t *results);

/* Complete only after bench_device_wait(). */
tutti_status bench_pattern_write(const struct bench_pattern *pattern,
                                 const struct bench_device *device, bench_content content,
                                 struct bench_span span, char *buffer, tutti_error *err);

/* Adds the number of wrong elements to `*wrong`. */
tutti_status bench_pattern_check(const struct bench_pattern *pattern,
                                 const struct bench_device *device, struct bench_span span,
                                 const char *buffer, uint64_t *wrong, tutti_error *err);

#endif
