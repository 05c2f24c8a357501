#include "bench/pattern.h"

#include "base/hash.h"
#include "base/sys.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is a value's first bytes");

enum {
    SHORTEST_SEGMENT = 1021,
    READBACK_BYTES = 8 << 20,
};

static size_t pattern_most(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* It has a place for each rank's window to start. */
static size_t segment_for(size_t count, int job_ranks)
{
    return pattern_most(pattern_most(SHORTEST_SEGMENT, job_ranks),
                        tutti_min(count, BENCH_LONGEST_SEGMENT));
}

static char *table_at(const struct bench_pattern *pattern, int index)
{
    return pattern->memory + index * pattern->table_bytes;
}

static char *table_of(const struct bench_pattern *pattern, bench_content content, int rank)
{
    if (content != BENCH_INPUT)
        return table_at(pattern, content);
    return table_at(pattern,
                    pattern->reduces ? BENCH_INPUT + rank - pattern->first_rank : BENCH_EXPECTED);
}

tutti_status bench_pattern_open(struct bench_pattern *pattern, const struct bench_device *device,
                                int first_rank, int rank_count, int job_ranks, size_t largest_bytes,
                                tutti_error *err)
{
    *pattern = (struct bench_pattern){
        .first_rank = first_rank,
        .rank_count = rank_count,
        .job_ranks = job_ranks,
        .largest_bytes = largest_bytes,
        .table_bytes =
            2 * segment_for(largest_bytes / sizeof(uint64_t) + 1, job_ranks) * sizeof(uint64_t),
    };

    size_t size = (BENCH_INPUT + rank_count) * pattern->table_bytes;
    if (device->index != BENCH_HOST)
        size += tutti_min(largest_bytes, READBACK_BYTES);
    return bench_device_alloc_pinned(device, size, (void **)&pattern->memory, err);
}

void bench_pattern_close(struct bench_pattern *pattern, const struct bench_device *device)
{
    bench_device_free_pinned(device, pattern->memory);
}

size_t bench_pattern_length(const struct bench_pattern *pattern, tutti_type type)
{
    return 2 * segment_for(pattern->largest_bytes / tutti_types[type].size, pattern->job_ranks);
}

void bench_pattern_compute(struct bench_pattern *pattern, tutti_type type,
                           const struct bench_reduction *reduction, const uint64_t *results)
{
    size_t size = tutti_types[type].size;
    pattern->reduces = reduction;
    pattern->element_size = size;
    pattern->segment = bench_pattern_length(pattern, type) / 2;
    pattern->tolerance = reduction ? bench_value_tolerance(reduction) : 0;

    for (size_t i = 0; i < 2 * pattern->segment; i++) {
        uint64_t expected = reduction ? results[i] : tutti_hash_pair(i, 0);
        memcpy(table_at(pattern, BENCH_EXPECTED) + i * size, &expected, size);
        memcpy(table_at(pattern, BENCH_WRONG_BITS) + i * size, &(uint64_t){~expected}, size);
        for (int k = 0; reduction && k < pattern->rank_count; k++) {
            uint64_t input = bench_value_input(reduction, pattern->first_rank + k, i);
            memcpy(table_at(pattern, BENCH_INPUT + k) + i * size, &input, size);
        }
    }
}

/* Takes from `span` its part in one segment, and gives that part's bytes in the table. */
static const char *take_window(const struct bench_pattern *pattern, bench_content content,
                               struct bench_span *span, size_t *bytes)
{
    size_t segment = pattern->segment, inside = span->position % segment;
    size_t count = tutti_min(span->count, segment - inside);

    /* No two ranks get the same window, since the last rank's shift is less than a segment. */
    size_t stride =
        pattern->reduces ? 0 : segment / pattern_most(pattern->job_ranks, TUTTI_MAX_RANKS);
    size_t start =
        (tutti_hash_pair(span->seed, span->position / segment) % segment + span->rank * stride) %
        segment;
    span->position += count;
    span->count -= count;
    *bytes = count * pattern->element_size;
    return table_of(pattern, content, span->rank) + (start + inside) * pattern->element_size;
}

tutti_status bench_pattern_write(const struct bench_pattern *pattern,
                                 const struct bench_device *device, bench_content content,
                                 struct bench_span span, char *buffer, tutti_error *err)
{
    for (size_t bytes; span.count; buffer += bytes) {
        const char *window = take_window(pattern, content, &span, &bytes);
        if (bench_device_copy(device, buffer, window, bytes, err))
            return err->status;
    }
    return TUTTI_OK;
}

/* With a constant size for each case, so that none is a call. */
static uint64_t pattern_load(const char *element, size_t size)
{
    uint64_t bits = 0;
    if (size == 1)
        memcpy(&bits, element, 1);
    else if (size == 2)
        memcpy(&bits, element, 2);
    else if (size == 4)
        memcpy(&bits, element, 4);
    else
        memcpy(&bits, element, 8);

    return bits;
}

static uint64_t count_wrong(const struct bench_pattern *pattern, struct bench_span span,
                            const char *actual)
{
    size_t size = pattern->element_size;
    uint64_t wrong = 0;
    for (size_t bytes; span.count; actual += bytes) {
        const char *expected = take_window(pattern, BENCH_EXPECTED, &span, &bytes);
        if (!memcmp(actual, expected, bytes))
            continue;
        for (size_t i = 0; i < bytes; i += size) {
            uint64_t a = pattern_load(actual + i, size), b = pattern_load(expected + i, size);
            wrong += (a > b ? a - b : b - a) > pattern->tolerance;
        }
    }

    return wrong;
}

tutti_status bench_pattern_check(const struct bench_pattern *pattern,
                                 const struct bench_device *device, struct bench_span span,
                                 const char *buffer, uint64_t *wrong, tutti_error *err)
{
    char *readback = table_at(pattern, BENCH_INPUT + pattern->rank_count);
    size_t size = pattern->element_size;
    if (device->index == BENCH_HOST) {
        *wrong += count_wrong(pattern, span, buffer);
        return TUTTI_OK;
    }

    for (size_t done = 0; done < span.count;) {
        struct bench_span part = span;
        part.position += done;
        part.count = tutti_min(span.count - done, READBACK_BYTES / size);
        if (bench_device_copy(device, readback, buffer + done * size, part.count * size, err) ||
            bench_device_wait(device, err))
            return err->status;
        *wrong += count_wrong(pattern, part, readback);
        done += part.count;
    }

    return TUTTI_OK;
}
