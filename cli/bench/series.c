#include "bench/series.h"

#include "bench/benchmarks.h"
#include "report/curves.h"

#include <stdlib.h>
#include <string.h>

struct sample {
    double size, time;
    const json_t *half;
};

static int compare_samples(const void *a, const void *b)
{
    const struct sample *x = a, *y = b;
    if (x->size != y->size)
        return x->size < y->size ? -1 : 1;
    return (x->time > y->time) - (x->time < y->time);
}

/* By size and then time, so those with no time come first. */
static struct sample *sorted_samples(const json_t *rows, int half)
{
    struct sample *samples = tutti_pool(json_array_size(rows) * sizeof(*samples));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i), *own = bench_row_half(row, half);
        samples[i] = (struct sample){tutti_real(row, "size"), tutti_real(own, "time"), own};
    }
    qsort(samples, json_array_size(rows), sizeof(*samples), compare_samples);
    return samples;
}

static const json_t *series_median(const struct sample *samples, size_t first, size_t end)
{
    while (first + 1 < end && samples[first].time < 0)
        first++;
    return samples[(first + end - 1) / 2].half;
}

static void merge_rows(json_t *series)
{
    json_t *rows = tutti_get(series, "rows"), *merged = tutti_must(json_array());
    const struct sample *halves[] = {sorted_samples(rows, 0), sorted_samples(rows, 1)};
    for (size_t first = 0, end = 0; first < json_array_size(rows); first = end) {
        json_t *row = tutti_add(merged);
        while (end < json_array_size(rows) && halves[0][end].size == halves[0][first].size)
            end++;
        tutti_put_int(row, "size", (long long)halves[0][first].size);
        for (size_t i = 0; i < TUTTI_COUNT(halves); i++)
            json_array_append(tutti_array(row, "halves"),
                              (json_t *)series_median(halves[i], first, end));
    }

    json_object_set_new(series, "rows", merged);
}

/* nccl-tests prints a reduction for some tests that have none. */
static const char *reduction_of(const char *test, const json_t *row)
{
    const struct bench_benchmark *known = bench_benchmark_named(test);
    bool copies = known && known->source != BENCH_FROM_ALL;
    return copies || tutti_is(row, "redop", "none") ? "" : tutti_str(row, "redop");
}

/* `index` finds the series of `list` by name. */
static json_t *series_for(json_t *list, json_t *index, const char *test, const json_t *row)
{
    const char *type = tutti_str(row, "type"), *redop = reduction_of(test, row), *name = "";
    long long root = tutti_int(row, "root");

    for (TUTTI_WORDS(part,
                     TUTTI_LIST(test, type, redop, root < 0 ? "" : tutti_text("root %lld", root))))
        name = *part && !tutti_same(part, "none") ? tutti_join(name, part) : name;

    json_t *series = json_object_get(index, name);
    if (series)
        return series;

    series = tutti_add(list);
    json_object_set_nocheck(index, name, series);
    tutti_put_str(series, "name", name);
    tutti_put_str(series, "benchmark", test);
    tutti_put_str(series, "type", type);
    tutti_put_str(series, "redop", redop);
    tutti_put_int(series, "root", root);
    return series;
}

json_t *bench_series_of(const json_t *runs)
{
    json_t *list = tutti_must(json_array()), *index = tutti_must(json_object());
    for (TUTTI_EACH(run, runs, "")) {
        const char *test = tutti_match(tutti_str(run, "test"), "^(.*?)(?:_perf.*)?$");
        for (TUTTI_EACH(row, run, "table"))
            json_array_append(tutti_array(series_for(list, index, test ? test : "", row), "rows"),
                              row);
    }

    for (TUTTI_EACH(series, list, ""))
        merge_rows(series);

    json_decref(index);
    return list;
}

const char *bench_series_half_name(const json_t *series, int half)
{
    const struct bench_benchmark *known = bench_benchmark_named(tutti_str(series, "benchmark"));
    return tutti_text("%s", bench_half_title(known ? known : bench_benchmarks, half).text);
}

void bench_series_draw(json_t *curves, const json_t *series, const char *prefix)
{
    for (int i = 0; i < 2; i++) {
        const char *name = tutti_text("%s%s", prefix, bench_series_half_name(series, i));
        for (TUTTI_EACH(row, series, "rows")) {
            const json_t *half = bench_row_half(row, i);
            if (tutti_get(half, "time"))
                tutti_curves_add_point(tutti_curves_series(curves, name), tutti_int(row, "size"),
                                       tutti_real(half, "time"), tutti_real(half, "bandwidth"));
        }
    }
}
