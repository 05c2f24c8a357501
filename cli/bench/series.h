/* The rows of some runs, sorted into series that differ in size alone:
 *
 *   [{"benchmark", "type", "redop", "root", "name", "rows": [{"size", "halves": [...]}]}]
 *
 * Rows are in order of size. A size that was measured more than once has its median. */
#ifndef TUTTI_CLI_BENCH_SERIES_H
#define TUTTI_CLI_BENCH_SERIES_H

#include "base/facts.h"

/* `runs` is that member of a paste. The caller owns the list. */
json_t *bench_series_of(const json_t *runs);

/* Such as "in-place". */
const char *bench_series_half_name(const json_t *series, int half);

/* Adds a curve for each half, with `prefix` before its name. */
void bench_series_draw(json_t *curves, const json_t *series, const char *prefix);

static inline json_t *bench_row_half(const json_t *row, int half)
{
    return json_array_get(tutti_get(row, "halves"), half);
}

#endif
