#include "report/curves.h"

#include <math.h>

enum {
    WIDTH = 480,
    HEIGHT = 320,
    LEFT = 58,
    RIGHT = WIDTH - 26,
    TOP = 32,
    BOTTOM = HEIGHT - 44,
    MOST_TICKS = 6,
    MOST_DOTS = 64, /* of a series; more would hide its line */
    COLOURS = 7,
};

/* The colours are Okabe and Ito's, which the colour-blind can tell apart. */
const char tutti_curves_style[] =
    "h2{margin:1.6rem 0 .2rem;overflow-wrap:anywhere}\n"
    ".facts{grid-template-columns:max-content minmax(0,1fr);gap:0 1rem}\n"
    ".charts{display:flex;flex-wrap:wrap;gap:1rem}.charts svg{flex:1 1 22rem;min-width:0}\n"
    ".charts text{fill:currentColor;font-size:12px}.charts .title{font-size:14px;font-weight:600}\n"
    ".grid{stroke:#8884}.mark{stroke:currentColor;stroke-dasharray:2 4}\n"
    ".curve{fill:none;stroke:var(--c);stroke-width:2;stroke-linejoin:round}.dot{fill:var(--c)}\n"
    ".dashed .curve{stroke-dasharray:6 4}.dashed .dot{r:2px}"
    ".dashed .key{border-top-style:dashed}\n"
    ".legend{display:flex;flex-wrap:wrap;gap:0 1.5rem;list-style:none;padding:0;"
    "overflow-wrap:anywhere}\n"
    ".key{display:inline-block;width:1.6rem;border-top:3px solid var(--c);margin:0 .4rem .25rem "
    "0}\n"
    ".figures{--c:#888}.figures div{display:flex;flex-wrap:wrap;gap:0 3rem;align-items:start}\n"
    "caption{font-weight:600;overflow-wrap:anywhere}\n"
    "td,th{text-align:right;padding:0 .6rem;font-variant-numeric:tabular-nums}\n"
    ".s0{--c:#1482c8}.s1{--c:#d55e00}.s2{--c:#009e73}.s3{--c:#cc79a7}.s4{--c:#e69f00}"
    ".s5{--c:#56b4e9}.s6{--c:#888}\n";

json_t *tutti_curves_new(json_t *report, const char *title)
{
    json_t *curves = tutti_add(tutti_array(report, "curves"));
    tutti_put_str(curves, "title", title);
    tutti_array(curves, "series");
    return curves;
}

json_t *tutti_curves_series(json_t *curves, const char *name)
{
    json_t *list = tutti_array(curves, "series");
    json_t *series = tutti_find(list, "name", tutti_utf8(name));
    if (!series) {
        series = tutti_add(list);
        tutti_put_str(series, "name", name);
    }
    return series;
}

void tutti_curves_add_point(json_t *series, long long size, double time, double bandwidth)
{
    json_t *points = tutti_array(series, "points"), *point = tutti_must(json_object());
    size_t at = json_array_size(points);
    tutti_put_int(point, "size", size);
    tutti_put_real(point, "time", time);
    tutti_put_real(point, "bandwidth", bandwidth);

    while (at && tutti_int(json_array_get(points, at - 1), "size") > size)
        at--;
    json_array_insert_new(points, at, point);
}

void tutti_curves_mark(json_t *curves, const char *name, double bandwidth)
{
    tutti_put_str(tutti_object(curves, "mark"), "name", name);
    tutti_put_real(tutti_object(curves, "mark"), "bandwidth", bandwidth);
}

void tutti_curves_fact(json_t *curves, const char *name, const char *text)
{
    tutti_put_str(tutti_object(curves, "facts"), tutti_utf8(name), text);
}

/* Values lie at their logarithm to `base`, or as they are if that is 0. */
struct axis {
    double base, first, last, step;
};

struct chart {
    const char *title, *key, *unit;
    struct axis x, y;
};

static double curve_scaled(const struct axis *axis, double value)
{
    return axis->base ? log2(value) / log2(axis->base) : value;
}

static double curve_place(const struct axis *axis, double position, double from, double to)
{
    return from + (position - axis->first) / (axis->last - axis->first) * (to - from);
}

static double x_of(const struct chart *chart, const json_t *point)
{
    return curve_place(&chart->x, curve_scaled(&chart->x, tutti_real(point, "size")), LEFT, RIGHT);
}

static double y_of(const struct chart *chart, const json_t *point)
{
    return curve_place(&chart->y, curve_scaled(&chart->y, tutti_real(point, chart->key)), BOTTOM,
                       TOP);
}

static bool is_drawn(const struct chart *chart, const json_t *point)
{
    return tutti_real(point, "size") >= 1 &&
           tutti_real(point, chart->key) >= (chart->y.base ? 1e-9 : 0);
}

/* Widens an axis from its values to whole steps. A linear one starts at 0. */
static void round_axis(struct axis *axis)
{
    if (axis->base) {
        axis->first = floor(axis->first);
        axis->last = fmax(ceil(axis->last), axis->first + 1);
        axis->step = ceil((axis->last - axis->first) / MOST_TICKS);
        return;
    }

    double least_step = fmax(axis->last, 1e-6) / MOST_TICKS;
    double decade = pow(10, floor(log10(least_step))), digit = least_step / decade;
    if (digit <= 2)
        axis->step = 2 * decade;
    else if (digit <= 5)
        axis->step = 5 * decade;
    else
        axis->step = 10 * decade;

    axis->first = 0;
    axis->last = fmax(ceil(axis->last / axis->step), 1) * axis->step;
}

static void curve_stretch(struct axis *axis, double value)
{
    axis->first = fmin(axis->first, curve_scaled(axis, value));
    axis->last = fmax(axis->last, curve_scaled(axis, value));
}

/* False if there is nothing to draw. */
static bool fit_axes(struct chart *chart, const json_t *curves, const json_t *mark)
{
    chart->x.first = chart->y.first = INFINITY;
    chart->x.last = chart->y.last = -INFINITY;

    for (TUTTI_EACH(series, curves, "series"))
        for (TUTTI_EACH(point, series, "points"))
            if (is_drawn(chart, point)) {
                curve_stretch(&chart->x, tutti_real(point, "size"));
                curve_stretch(&chart->y, tutti_real(point, chart->key));
            }

    if (isinf(chart->x.first))
        return false;

    if (mark)
        curve_stretch(&chart->y, tutti_real(mark, chart->key));
    round_axis(&chart->x);
    round_axis(&chart->y);
    return true;
}

static const char *time_text(double microseconds)
{
    static const char *const units[] = {"ns", "µs", "ms", "s"};
    int unit = (microseconds >= 1) + (microseconds >= 1e3) + (microseconds >= 1e6);
    return tutti_text("%.4g %s", microseconds / pow(1000, unit - 1), units[unit]);
}

static void write_line(FILE *out, const char *class, double x1, double y1, double x2, double y2)
{
    fprintf(out, "<path class=\"%s\" d=\"M%.1f %.1fL%.1f %.1f\"/>", class, x1, y1, x2, y2);
}

static void write_label(FILE *out, double x, double y, const char *anchor, const char *text)
{
    fprintf(out, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\">%s</text>\n", x, y, anchor,
            tutti_markup(text));
}

static int ticks_of(const struct axis *axis)
{
    return 1 + (int)((axis->last - axis->first) / axis->step + 1e-6);
}

static void write_axes(FILE *out, const struct chart *chart)
{
    for (int i = 0; i < ticks_of(&chart->x); i++) {
        double at = chart->x.first + i * chart->x.step, x = curve_place(&chart->x, at, LEFT, RIGHT);
        write_line(out, "grid", x, TOP, x, BOTTOM);
        write_label(out, x, BOTTOM + 17, "middle", tutti_size_text(exp2(at)));
    }

    for (int i = 0; i < ticks_of(&chart->y); i++) {
        double at = chart->y.first + i * chart->y.step, y = curve_place(&chart->y, at, BOTTOM, TOP);
        write_line(out, "grid", LEFT, y, RIGHT, y);
        write_label(out, LEFT - 6, y + 4, "end",
                    chart->y.base ? time_text(pow(10, at)) : tutti_text("%g", at));
    }

    write_label(out, (LEFT + RIGHT) / 2.0, HEIGHT - 6, "middle", "Message size");
}

/* Every second one is dashed, so that it does not hide a neighbour that lies on it. */
static const char *class_of(size_t series)
{
    return tutti_text("s%zu%s", series % COLOURS, series % 2 ? " dashed" : "");
}

static void write_series(FILE *out, const struct chart *chart, const json_t *series)
{
    fputs("<polyline class=\"curve\" points=\"", out);
    for (TUTTI_EACH(point, series, "points"))
        if (is_drawn(chart, point))
            fprintf(out, "%.1f,%.1f ", x_of(chart, point), y_of(chart, point));

    fputs("\"/>\n", out);
    for (TUTTI_EACH(point, series, "points"))
        if (is_drawn(chart, point) && tutti_len(series, "points") <= MOST_DOTS)
            fprintf(out,
                    "<circle class=\"dot\" cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\">"
                    "<title>%s, %s: %.6g %s</title></circle>\n",
                    x_of(chart, point), y_of(chart, point), tutti_markup(tutti_str(series, "name")),
                    tutti_size_text(tutti_real(point, "size")), tutti_real(point, chart->key),
                    chart->unit);
}

static void write_chart(FILE *out, struct chart chart, const json_t *curves)
{
    const json_t *mark = tutti_get(curves, "mark");
    size_t count = 0;
    if (tutti_real(mark, chart.key) <= 0)
        mark = NULL;
    if (!fit_axes(&chart, curves, mark))
        return;

    fprintf(out,
            "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">"
            "<text class=\"title\" x=\"%d\" y=\"16\">%s</text>\n",
            WIDTH, HEIGHT, chart.title, LEFT, chart.title);
    write_axes(out, &chart);
    if (mark) {
        write_line(out, "mark", LEFT, y_of(&chart, mark), RIGHT, y_of(&chart, mark));
        write_label(out, LEFT + 6, y_of(&chart, mark) - 4, "start", tutti_str(mark, "name"));
    }

    for (TUTTI_EACH(series, curves, "series")) {
        fprintf(out, "<g class=\"%s\">", class_of(count++));
        write_series(out, &chart, series);
        fputs("</g>\n", out);
    }
    fputs("</svg>\n", out);
}

static void write_facts(FILE *out, json_t *facts)
{
    const char *name;
    const json_t *text;
    fputs("<dl class=\"facts\">", out);
    json_object_foreach(facts, name, text) fprintf(
        out, "<dt>%s</dt><dd>%s</dd>\n", tutti_markup(name), tutti_markup(tutti_str(text, "")));
    fputs("</dl>\n", out);
}

static const char *curve_figure(const json_t *point, const char *key, int decimals)
{
    return tutti_real(point, key) < 0 ? "" : tutti_text("%.*f", decimals, tutti_real(point, key));
}

static void write_table(FILE *out, const json_t *series)
{
    fprintf(out, "<table><caption>%s</caption><tr><th>Bytes<th>µs<th>GB/s\n",
            tutti_markup(tutti_str(series, "name")));
    for (TUTTI_EACH(point, series, "points"))
        fprintf(out, "<tr><td>%s<td>%s<td>%s\n", curve_figure(point, "size", 0),
                curve_figure(point, "time", 3), curve_figure(point, "bandwidth", 2));
    fputs("</table>\n", out);
}

void tutti_write_curves(FILE *out, const json_t *curves)
{
    static const struct chart charts[] = {
        {"Latency (lower is better)", "time", "µs", {.base = 2}, {.base = 10}},
        {"Bandwidth in GB/s (higher is better)", "bandwidth", "GB/s", {.base = 2}, {.base = 0}},
    };
    size_t count = 0;

    fprintf(out, "<h2>%s</h2>\n", tutti_markup(tutti_str(curves, "title")));
    write_facts(out, tutti_get(curves, "facts"));
    fputs("<div class=\"charts\">\n", out);

    for (size_t i = 0; i < TUTTI_COUNT(charts); i++)
        write_chart(out, charts[i], curves);

    fputs("</div>\n<ul class=\"legend\">\n", out);
    for (TUTTI_EACH(series, curves, "series"))
        fprintf(out, "<li class=\"%s\"><span class=\"key\"></span>%s\n", class_of(count++),
                tutti_markup(tutti_str(series, "name")));

    fputs("</ul>\n<details class=\"figures\"><summary>The figures</summary><div>\n", out);
    for (TUTTI_EACH(series, curves, "series"))
        write_table(out, series);
    fputs("</div></details>\n", out);
}
