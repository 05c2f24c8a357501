/* Expat with limits, and the reader that finds a topology's XML in a paste. */
#include "formats/xml.h"

#include "formats/hwloc_xml.h"
#include "formats/nccl_xml.h"
#include "formats/reader.h"

#include <expat.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ELEMENTS = 50000
};

struct walk {
    XML_Parser parser;
    const struct tutti_xml_handler *handler;
    void *arg;
    int level, elements;
    bool done;
    const char *refusal;
};

static void stop(struct walk *walk, const char *refusal)
{
    walk->done = true;
    walk->refusal = refusal;
    XML_StopParser(walk->parser, XML_FALSE);
}

static void on_open(void *arg, const char *name, const char **attributes)
{
    struct walk *walk = arg;
    if (walk->level == TUTTI_XML_LEVELS || ++walk->elements > MOST_ELEMENTS)
        stop(walk, tutti_text("the XML passes a limit: %d levels, %d elements", TUTTI_XML_LEVELS,
                              MOST_ELEMENTS));
    else
        walk->handler->open(walk->arg, walk->level++, name, attributes);
}

static void on_close(void *arg, const char *name)
{
    struct walk *walk = arg;
    if (walk->done)
        return;
    walk->handler->close(walk->arg, --walk->level, name);
    if (!walk->level)
        stop(walk, NULL);
}

static void on_text(void *arg, const char *text, int length)
{
    struct walk *walk = arg;
    if (walk->handler->text && !walk->done)
        walk->handler->text(walk->arg, text, length);
}

static void on_doctype(void *arg, const char *name, const char *system, const char *public,
                       int has_subset)
{
    (void)name;
    (void)system;
    (void)public;
    if (has_subset)
        stop(arg, "the XML declares entities, which no topology has");
}

tutti_status tutti_xml_parse(const char *text, const struct tutti_xml_handler *handler, void *arg,
                             tutti_error *err)
{
    struct walk walk = {tutti_must(XML_ParserCreate("UTF-8")), handler, .arg = arg};
    XML_SetUserData(walk.parser, &walk);
    XML_SetElementHandler(walk.parser, on_open, on_close);
    XML_SetCharacterDataHandler(walk.parser, on_text);
    XML_SetStartDoctypeDeclHandler(walk.parser, on_doctype);
    XML_Parse(walk.parser, text, (int)strlen(text), XML_TRUE);
    enum XML_Error code = XML_GetErrorCode(walk.parser);
    if (!walk.done)
        walk.refusal =
            tutti_text("line %lu of the XML: %s", XML_GetCurrentLineNumber(walk.parser),
                       code == XML_ERROR_NO_ELEMENTS ? "it is cut off" : XML_ErrorString(code));
    XML_ParserFree(walk.parser);
    return walk.refusal ? tutti_fail(err, TUTTI_E_ARGUMENT, 0, "%s", walk.refusal) : TUTTI_OK;
}

const char *tutti_xml_attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (tutti_same(attributes[0], name))
            return attributes[1];
    return NULL;
}

static const struct root {
    const char *start, *end;
    tutti_status (*read)(const char *text, json_t **topology, tutti_error *err);
} roots[] = {
    {"<system version=", "</system>", tutti_nccl_xml_read},
    {"<topology version=", "</topology>", tutti_hwloc_xml_read},
    {"<topology>", "</topology>", tutti_hwloc_xml_read},
};

struct state {
    struct tutti_document document;
    const struct root *root;
    bool closed;
};

/* To XML, what a launcher puts before a line is text between elements, and harmless. Only
 * mpirun's tags look like markup. */
static size_t after_tag(const char *text)
{
    const char *tag = strchr(text, '<');
    return tutti_starts(tag, "<stdout>:") || tutti_starts(tag, "<stderr>:")
               ? tag + strlen("<stdout>:") - text
               : 0;
}

static tutti_status read_line(struct tutti_reading *reading, const struct text_line *line,
                              tutti_error *err)
{
    struct state *state = reading->state;
    size_t from = after_tag(line->text);
    for (size_t i = 0; !state->root && i < TUTTI_COUNT(roots); i++) {
        const char *start = strstr(line->text, roots[i].start);
        state->root = start ? &roots[i] : NULL;
        from = start ? (size_t)(start - line->text) : from;
    }
    if (!state->root || state->closed)
        return TUTTI_OK;
    if (!tutti_document_add(&state->document, line, from))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "the XML is larger than the limit of %s",
                          tutti_size_text(TUTTI_LARGEST_DOCUMENT));
    state->closed = strstr(line->text, state->root->end);
    reading->lines_more = !state->closed;
    return TUTTI_OK;
}

static tutti_status finish(struct tutti_reading *reading, tutti_error *err)
{
    struct state *state = reading->state;
    json_t *topology = NULL;
    tutti_status status =
        state->document.text ? state->root->read(state->document.text, &topology, err) : TUTTI_OK;
    free(state->document.text);
    return topology ? tutti_paste_add_topology(reading->paste, topology, err) : status;
}

const struct tutti_reader tutti_xml_reader = {TUTTI_LIST("<system version=", "<topology"), 0,
                                              sizeof(struct state), read_line, finish};
