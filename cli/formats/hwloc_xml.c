/* hwloc's own parser takes only the layout that hwloc writes. So Expat reads the paste, and we
 * write it out again in that layout. */
#include "formats/hwloc_xml.h"

#include "formats/xml.h"
#include "machine/topology.h"

#include <stdlib.h>
#include <string.h>

struct copy {
    FILE *out;
    bool tag_open; /* its '>' is not written yet */
    bool has_text; /* the element is one of those with a length */
};

static void write_escaped(FILE *out, const char *text, size_t length)
{
    static const char special[] = "<>&\"";
    static const char *const entities[] = {"&lt;", "&gt;", "&amp;", "&quot;"};
    for (size_t i = 0; i < length; i++) {
        const char *at = strchr(special, text[i]);
        if (at && *at)
            fputs(entities[at - special], out);
        else
            fputc(text[i], out);
    }
}

static void on_open(void *arg, int level, const char *name, const char **attributes)
{
    struct copy *copy = arg;
    (void)level;
    fprintf(copy->out, "%s<%s", copy->tag_open ? ">\n" : "", name);
    copy->tag_open = true;
    copy->has_text = tutti_xml_attribute(attributes, "length");

    for (; *attributes; attributes += 2) {
        fprintf(copy->out, " %s=\"", attributes[0]);
        write_escaped(copy->out, attributes[1], strlen(attributes[1]));
        fputc('"', copy->out);
    }
}

static void on_close(void *arg, int level, const char *name)
{
    struct copy *copy = arg;
    (void)level;
    if (copy->tag_open)
        fputs("/>\n", copy->out);
    else
        fprintf(copy->out, "</%s>\n", name);
    copy->tag_open = copy->has_text = false;
}

static void on_text(void *arg, const char *text, int length)
{
    struct copy *copy = arg;
    if (!copy->has_text)
        return;
    fputs(copy->tag_open ? ">" : "", copy->out);
    copy->tag_open = false;
    write_escaped(copy->out, text, length);
}

tutti_status tutti_hwloc_xml_read(const char *text, json_t **topology, tutti_error *err)
{
    static const struct tutti_xml_handler handler = {on_open, on_close, on_text};
    char *tidy;
    size_t size;
    struct copy copy = {.out = tutti_must(open_memstream(&tidy, &size))};
    tutti_status status = tutti_xml_parse(text, &handler, &copy, err);

    fclose(copy.out);
    if (!status)
        status = tutti_topology_of_hwloc_xml(tidy, topology, err);
    free(tidy);
    return status;
}
