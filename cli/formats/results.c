/* The JSON of nccl-tests and `tutti bench`. */
#include "formats/results.h"

#include "base/files.h"
#include "formats/reader.h"

#include <stdlib.h>
#include <string.h>

#define MARK "\"minimum_bytes\""

enum {
    SCHEMA = 1,
    MOST_VALUES = 500000,
};

static const char *const half_names[][2] = {
    {"out_of_place", "in_place"}, {"put", "put_nbi"},          {"get", "get_nbi"},
    {"fetch_add", "add"},         {"barrier_all", "sync_all"},
};

void tutti_results_add_row(json_t *table, const struct tutti_result_row *row)
{
    json_t *entry = tutti_add(table);
    tutti_put_int(entry, "size", row->size);
    tutti_put_str(entry, "type", row->type);
    tutti_put_str(entry, "redop", row->redop);
    tutti_put_int(entry, "root", row->root);

    for (size_t i = 0; i < TUTTI_COUNT(row->halves); i++) {
        json_t *half = tutti_add(tutti_array(entry, "halves"));
        if (row->halves[i].time <= 0)
            continue;
        tutti_put_real(half, "time", row->halves[i].time);
        tutti_put_real(half, "bandwidth", row->halves[i].bandwidth);
    }
}

/* Returns whether an element was wrong. */
static bool add_result(json_t *table, const json_t *result)
{
    struct tutti_result_row row = {tutti_int(result, "size"),
                                   tutti_number(tutti_trim(tutti_str(result, "root"))),
                                   tutti_str(result, "type"),
                                   tutti_str(result, "redop"),
                                   {{0, 0}}};
    bool wrong = false;

    for (size_t pair = 0; pair < TUTTI_COUNT(half_names); pair++)
        for (size_t i = 0; i < TUTTI_COUNT(row.halves); i++) {
            const json_t *half = tutti_get(result, half_names[pair][i]);
            if (!half)
                continue;
            wrong |= tutti_real(half, "nwrong") > 0;
            row.halves[i].time = tutti_real(half, "time");
            row.halves[i].bandwidth = tutti_real(half, "bus_bw");
        }

    if (row.size >= 0)
        tutti_results_add_row(table, &row);
    return wrong;
}

void tutti_results_add_run(json_t *runs, const json_t *document)
{
    json_t *run = tutti_add(runs);
    const char *program = tutti_str(json_array_get(tutti_get(document, "args"), 0), "");
    const char *ours = tutti_str(document, "benchmark");

    long long wrong = 0;
    tutti_put_str(run, "test", *ours ? tutti_text("%s_perf", ours) : tutti_name_of(program));
    tutti_put_int(run, "listed_ranks", tutti_len(document, "config.devices"));

    for (TUTTI_EACH(result, document, "results"))
        wrong += add_result(tutti_array(run, "table"), result);

    tutti_put_int(run, "wrong_rows", wrong);
    tutti_put_bool(run, "out_of_bounds", tutti_real(document, "out_of_bounds.count") > 0);
}

static tutti_status read_line(struct tutti_reading *reading, const struct text_line *line,
                              tutti_error *err)
{
    struct tutti_document *document = reading->state;
    (void)err;
    if (reading->is_log || (!document->text && line->text[strspn(line->text, " ")] != '{'))
        return TUTTI_OK;
    reading->lines_more = tutti_document_add(document, line, 0);
    return TUTTI_OK;
}

static tutti_status results_parse(const char *text, json_t *paste, tutti_error *err)
{
    json_error_t trouble;
    if (!tutti_json_fits(text, MOST_VALUES, MOST_VALUES))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the JSON passes a limit: %d levels, %d values",
                          TUTTI_MOST_LEVELS, MOST_VALUES);

    json_t *document = json_loads(text, JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL, &trouble);
    if (!document)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the JSON is damaged at its line %d: %s",
                          trouble.line, trouble.text);

    long long schema = tutti_int(document, "schema");
    if (schema <= SCHEMA)
        tutti_results_add_run(tutti_array(paste, "runs"), document);
    json_decref(document);
    if (schema > SCHEMA)
        return tutti_fail(
            err, TUTTI_E_ARGUMENT, 0,
            "the JSON has schema %lld, and this release reads up to %d; upgrade tutti", schema,
            SCHEMA);
    return TUTTI_OK;
}

static tutti_status results_finish(struct tutti_reading *reading, tutti_error *err)
{
    char *text = ((struct tutti_document *)reading->state)->text;
    tutti_status status =
        text && strstr(text, MARK) ? results_parse(text, reading->paste, err) : TUTTI_OK;
    free(text);
    return status;
}

const struct tutti_reader tutti_results_reader = {TUTTI_LIST(MARK), TUTTI_PREAMBLE_LINES,
                                                  sizeof(struct tutti_document), read_line,
                                                  results_finish};
