/* The JSON of `tutti doctor --record`. Many logs are JSON too, so text that starts like a document
 * is kept on trial, and parsed only if it names our format. */
#include "formats/reader.h"
#include "machine/machine.h"

#include <stdlib.h>
#include <string.h>

#define MARK "\"" TUTTI_SNAPSHOT_FORMAT "\""

enum {
    MOST_VALUES = 100000
};

struct state {
    struct tutti_document document;
    size_t margin; /* the width of what a launcher has put before each line */
    bool marked, dropped, in_long_line;
};

static tutti_status read_line(struct tutti_reading *reading, const struct text_line *line,
                              tutti_error *err)
{
    struct state *state = reading->state;
    bool marked = strstr(line->text, MARK);
    size_t from = state->in_long_line ? 0 : state->margin;
    if (state->dropped)
        return TUTTI_OK;

    if (!state->document.text) {
        const char *brace = strchr(line->text, '{');
        if (!brace || (brace[1 + strspn(brace + 1, " ")] && !marked && brace != line->text))
            return TUTTI_OK;
        from = state->margin = brace - line->text;
    }

    state->marked |= marked;
    state->in_long_line = line->cut;
    state->dropped = !tutti_document_add(&state->document, line, from);
    reading->lines_more = !state->dropped;
    if (state->dropped && state->marked)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the snapshot is larger than the limit of %s",
                          tutti_size_text(TUTTI_LARGEST_DOCUMENT));
    return TUTTI_OK;
}

static tutti_status snapshot_parse(const char *text, json_t *paste, tutti_error *err)
{
    if (!tutti_json_fits(text, TUTTI_MOST_ITEMS, MOST_VALUES))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "the snapshot passes a limit: %d levels, %d items in a list, %d values",
                          TUTTI_MOST_LEVELS, TUTTI_MOST_ITEMS, MOST_VALUES);

    json_error_t trouble;
    json_t *facts = json_loads(text, JSON_DISABLE_EOF_CHECK, &trouble);
    if (!facts)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the snapshot is damaged at its line %d: %s",
                          trouble.line, trouble.text);

    long long version = tutti_int(facts, "version");
    bool ours = tutti_is(facts, "format", TUTTI_SNAPSHOT_FORMAT);
    if (ours && version >= 1 && version <= TUTTI_SNAPSHOT_VERSION)
        json_object_set(paste, "snapshot", facts);
    json_decref(facts);
    if (ours && version < 1)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the snapshot has no version");
    if (ours && version > TUTTI_SNAPSHOT_VERSION)
        return tutti_fail(
            err, TUTTI_E_ARGUMENT, 0,
            "the snapshot has version %lld, and this release reads up to %d; upgrade tutti",
            version, TUTTI_SNAPSHOT_VERSION);
    return TUTTI_OK;
}

static tutti_status snapshot_finish(struct tutti_reading *reading, tutti_error *err)
{
    struct state *state = reading->state;
    tutti_status status = state->marked && !state->dropped
                              ? snapshot_parse(state->document.text, reading->paste, err)
                              : TUTTI_OK;
    free(state->document.text);
    return status;
}

const struct tutti_reader tutti_snapshot_reader = {
    TUTTI_LIST(MARK), TUTTI_PREAMBLE_LINES, sizeof(struct state), read_line, snapshot_finish};
