#include "formats/xml.h"

#include "base/text.h"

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

static void walk_stop(struct walk *walk, const char *refusal)
{
    walk->done = true;
    walk->refusal = refusal;
    XML_StopParser(walk->parser, XML_FALSE);
}

static void on_open(void *arg, const char *name, const char **attributes)
{
    struct walk *walk = arg;
    if (walk->level == TUTTI_XML_LEVELS || ++walk->elements > MOST_ELEMENTS)
        walk_stop(walk, tutti_text("the XML passes a limit: %d levels, %d elements",
                                   TUTTI_XML_LEVELS, MOST_ELEMENTS));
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
        walk_stop(walk, NULL);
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
        walk_stop(arg, "the XML declares entities, which no topology has");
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
