/* Two benchmarks' results, size by size. A speedup is A's time over B's. */
#include "bench/compare.h"

#include "bench/series.h"
#include "formats/paste.h"
#include "report/curves.h"
#include "report/diagnosis.h"

#include <math.h>

struct options {
    struct tutti_output output;
};

static const struct tutti_flag flags[] = {TUTTI_OUTPUT_FLAGS(struct options), {0}};

struct side {
    const char *letter, *key, *path;
    json_t *paste, *series;
};

/* Of a set of speedups. */
struct speedups {
    int count;
    double logarithms, least, most;
};

static void compare_count(struct speedups *speedups, double speedup)
{
    speedups->least = speedups->count++ ? fmin(speedups->least, speedup) : speedup;
    speedups->most = fmax(speedups->most, speedup);
    speedups->logarithms += log(speedup);
}

static double mean_of(const struct speedups *speedups)
{
    return exp(speedups->logarithms / speedups->count);
}

static tutti_status read_side(struct side *side, json_t *report, tutti_error *err)
{
    if (tutti_paste_read_file(side->path, NULL, side->paste, err))
        return err->status;

    side->series = bench_series_of(tutti_get(side->paste, "runs"));
    if (!json_array_size(side->series))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "%s holds no results of tutti bench or nccl-tests", side->path);
    if (tutti_get(side->paste, "left_out.runs"))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "%s holds more than %lld runs", side->path,
                          tutti_int(side->paste, "left_out.runs"));

    tutti_put_str(report, side->key, side->path);
    return TUTTI_OK;
}

static void compare_half(json_t *half, const json_t *a, const json_t *b, struct speedups *speedups)
{
    double speedup = tutti_real(a, "time") / tutti_real(b, "time");
    if (!tutti_get(a, "time") || !tutti_get(b, "time") || !isnormal(speedup))
        return;
    tutti_put_copy(half, "a", a);
    tutti_put_copy(half, "b", b);
    tutti_put_real(half, "speedup", speedup);
    compare_count(speedups, speedup);
}

/* Walks through the sizes that both have. */
static json_t *compare_rows(const json_t *a, const json_t *b, struct speedups *speedups)
{
    json_t *rows = tutti_must(json_array()), **others = tutti_items(b, "rows");
    for (TUTTI_EACH(own, a, "rows")) {
        while (*others && tutti_int(*others, "size") < tutti_int(own, "size"))
            others++;
        if (tutti_int(*others, "size") != tutti_int(own, "size"))
            continue;
        json_t *row = tutti_add(rows);
        tutti_put_int(row, "size", tutti_int(own, "size"));
        for (int i = 0; i < 2; i++)
            compare_half(tutti_add(tutti_array(row, "halves")), bench_row_half(own, i),
                         bench_row_half(*others, i), speedups);
    }

    return rows;
}

static void compare_series(json_t *report, const json_t *a, const json_t *b, struct speedups *all)
{
    struct speedups own = {0};
    const char *name = tutti_str(*tutti_str(a, "benchmark") ? a : b, "name");
    json_t *rows = compare_rows(a, b, &own);

    if (own.count) {
        json_t *comparison = tutti_add(tutti_array(report, "comparisons"));
        json_t *curves = tutti_curves_new(report, name);
        tutti_put_str(comparison, "name", name);
        for (int i = 0; i < 2; i++)
            tutti_add_str(tutti_array(comparison, "halves"), bench_series_half_name(a, i));
        tutti_put_real(comparison, "speedup", mean_of(&own));
        json_object_set(comparison, "rows", rows);
        tutti_curves_fact(curves, "A", tutti_str(report, "a"));
        tutti_curves_fact(curves, "B", tutti_str(report, "b"));
        bench_series_draw(curves, a, "A, ");
        bench_series_draw(curves, b, "B, ");
        *all = (struct speedups){all->count + own.count, all->logarithms + own.logarithms,
                                 all->count ? fmin(all->least, own.least) : own.least,
                                 fmax(all->most, own.most)};
    }

    json_decref(rows);
}

static bool compare_differ(const json_t *a, const json_t *b, const char *key)
{
    return tutti_get(a, key) && tutti_get(b, key) &&
           !json_equal(tutti_get(a, key), tutti_get(b, key));
}

/* Older tables name no test. Two lone series are compared whatever they are, with a warning. */
static void pair_series(json_t *report, const struct side sides[2], struct speedups *speedups)
{
    json_t *a = json_array_get(sides[0].series, 0), *b = json_array_get(sides[1].series, 0);
    if (json_array_size(sides[0].series) == 1 && json_array_size(sides[1].series) == 1) {
        if (compare_differ(a, b, "benchmark") || compare_differ(a, b, "type") ||
            compare_differ(a, b, "redop"))
            tutti_note(tutti_finding_new(tutti_get(report, "findings"), "same-test"), TUTTI_WARN,
                       "A measured %s, and B measured %s", tutti_str(a, "name"),
                       tutti_str(b, "name"));
        compare_series(report, a, b, speedups);
        return;
    }

    json_t *by_name = tutti_must(json_object());
    for (TUTTI_EACH(series, sides[1].series, ""))
        json_object_set(by_name, tutti_str(series, "name"), series);

    for (TUTTI_EACH(series, sides[0].series, ""))
        if ((b = json_object_get(by_name, tutti_str(series, "name"))))
            compare_series(report, series, b, speedups);
    json_decref(by_name);
}

static long long rows_in(const json_t *list)
{
    long long rows = 0;
    for (TUTTI_EACH(item, list, ""))
        rows += tutti_len(item, "rows");
    return rows;
}

static void judge_side(json_t *report, const struct side *side)
{
    json_t *findings = tutti_get(report, "findings");
    long long alone = rows_in(side->series) - rows_in(tutti_get(report, "comparisons"));
    bool wrong = false;
    for (TUTTI_EACH(run, side->paste, "runs"))
        wrong |= tutti_int(run, "wrong_rows") > 0 || tutti_yes(run, "out_of_bounds");

    if (wrong)
        tutti_note(tutti_finding_new(findings, "validation"), TUTTI_FAIL,
                   "%s (%s) has wrong results, so its times mean little", side->letter, side->path);
    if (alone)
        tutti_note(tutti_finding_new(findings, "same-rows"), TUTTI_INFO,
                   "%s has %s that the other lacks", side->letter, tutti_plural(alone, "row"));
}

static long long ranks_of(const struct side *side)
{
    return tutti_int(json_array_get(tutti_get(side->paste, "runs"), 0), "listed_ranks");
}

static void compare_judge(json_t *report, const struct side sides[2],
                          const struct speedups *speedups)
{
    json_t *findings = tutti_get(report, "findings");
    long long a = ranks_of(&sides[0]), b = ranks_of(&sides[1]);
    double mean = mean_of(speedups);
    tutti_put_real(report, "speedup", mean);
    tutti_note(tutti_finding_new(findings, "speedup"), TUTTI_INFO,
               "%s is %.2f times as fast as %s, as a geometric mean of %s (from %.2f to %.2f)",
               mean < 1 ? "A" : "B", mean < 1 ? 1 / mean : mean, mean < 1 ? "B" : "A",
               tutti_plural(speedups->count, "ratio"),
               mean < 1 ? 1 / speedups->most : speedups->least,
               mean < 1 ? 1 / speedups->least : speedups->most);
    if (a > 0 && b > 0 && a != b)
        tutti_note(tutti_finding_new(findings, "same-ranks"), TUTTI_WARN,
                   "A ran on %s, and B on %lld", tutti_plural(a, "rank"), b);
    judge_side(report, &sides[0]);
    judge_side(report, &sides[1]);
}

static void print_half(const json_t *half)
{
    static const char *const columns[] = {"a.time", "b.time", "a.bandwidth", "b.bandwidth",
                                          "speedup"};
    for (size_t i = 0; i < TUTTI_COUNT(columns); i++) {
        double value = tutti_real(half, columns[i]);
        int decimals = 2;
        if (value >= 1e5)
            decimals = 0;
        else if (value >= 1e3)
            decimals = 1;
        else if (value < 1 && i < 2)
            decimals = 3;
        printf(" %*s", i < 2 ? 8 : 7, value < 0 ? "-" : tutti_text("%.*f", decimals, value));
    }
}

static void print_comparison(const json_t *comparison)
{
    static const char headings[] = "     A us     B us  A GB/s  B GB/s speedup";
    json_t **halves = tutti_items(comparison, "halves");
    printf("#\n# %s\n", tutti_inert(tutti_str(comparison, "name")));
    printf("#%11s%*s  %*s\n", "", (int)sizeof(headings) - 1, tutti_str(halves[0], ""),
           (int)sizeof(headings) - 1, tutti_str(halves[1], ""));
    printf("#%11s%s  %s\n", "size", headings, headings);

    for (TUTTI_EACH(row, comparison, "rows")) {
        printf("%12lld", tutti_int(row, "size"));
        print_half(bench_row_half(row, 0));
        fputs("  ", stdout);
        print_half(bench_row_half(row, 1));
        putchar('\n');
    }
}

static void print_tables(const json_t *report)
{
    printf("# A: %s\n# B: %s\n", tutti_inert(tutti_str(report, "a")),
           tutti_inert(tutti_str(report, "b")));
    puts("# A speedup is A's time over B's: above 1, B is faster. GB/s is bus bandwidth.");
    for (TUTTI_EACH(comparison, report, "comparisons"))
        print_comparison(comparison);
    putchar('\n');
}

static tutti_status results_compare(struct side sides[2], json_t *report, tutti_error *err)
{
    struct speedups speedups = {0};
    if (read_side(&sides[0], report, err) || read_side(&sides[1], report, err))
        return err->status;

    pair_series(report, sides, &speedups);
    if (!speedups.count)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "no row is in both: they need the same test, type, reduction and size");

    compare_judge(report, sides, &speedups);
    return TUTTI_OK;
}

static tutti_status compare_run(void *argument, char **operands, json_t *report, tutti_error *err)
{
    struct tutti_output *output = &((struct options *)argument)->output;
    if (!operands[0] || !operands[1] || operands[2])
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "name two files");
    if (tutti_same(operands[0], "-") && tutti_same(operands[1], "-"))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "only one file can be standard input");
    if (tutti_output_check(output, NULL, 0, err))
        return err->status;

    struct side sides[] = {{"A", "a", operands[0], .paste = tutti_must(json_object())},
                           {"B", "b", operands[1], .paste = tutti_must(json_object())}};
    tutti_status status = results_compare(sides, report, err);
    if (!status && !output->json && !output->piped)
        print_tables(report);

    for (size_t i = 0; i < TUTTI_COUNT(sides); i++) {
        json_decref(sides[i].paste);
        json_decref(sides[i].series);
    }
    return status;
}

int bench_compare(int argc, char **argv)
{
    static const struct tutti_diagnosis command = {
        "bench compare",
        "Usage: tutti bench compare [FLAGS] A B\n\n"
        "Compares two results size by size. Each is the JSON or the table of tutti bench or\n"
        "nccl-tests, or - for standard input.\n",
        flags, compare_run};
    struct options options = {0};
    return tutti_diagnose(&command, argc, argv, &options, &options.output);
}
