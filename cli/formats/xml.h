/* Expat, with the limits that untrusted documents need. */
#ifndef TUTTI_CLI_FORMATS_XML_H
#define TUTTI_CLI_FORMATS_XML_H

#include "base/error.h"

enum {
    TUTTI_XML_LEVELS = 40
};

/* `level` is 0 for the root. `attributes` alternates names and values. `text` may be NULL. */
struct tutti_xml_handler {
    void (*open)(void *arg, int level, const char *name, const char **attributes);
    void (*close)(void *arg, int level, const char *name);
    void (*text)(void *arg, const char *text, int length);
};

/* Reads up to the end of the root element. It refuses entities, and nesting past the limit. */
tutti_status tutti_xml_parse(const char *text, const struct tutti_xml_handler *handler, void *arg,
                             tutti_error *err);

/* NULL if the element has no such attribute. */
const char *tutti_xml_attribute(const char **attributes, const char *name);

#endif
