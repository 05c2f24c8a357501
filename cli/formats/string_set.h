/* Looks for hundreds of fixed strings in one pass over a line. This is what lets a log stream: the
 * patterns and the table readers see only the few lines that hold one of their strings. */
#ifndef TUTTI_CLI_FORMATS_STRING_SET_H
#define TUTTI_CLI_FORMATS_STRING_SET_H

#include "formats/lines.h"

struct tutti_string_set;

/* Called for each place where the string is, with its offset in the line. */
typedef void tutti_string_found(void *arg, const struct text_line *line, size_t offset);

/* In the pool. */
struct tutti_string_set *tutti_string_set_new(void);

/* `text` is not copied, and not empty. One of under five bytes costs a pass of its own. */
void tutti_string_set_add(struct tutti_string_set *set, const char *text, tutti_string_found *found,
                          void *arg);

void tutti_string_set_scan(const struct tutti_string_set *set, const struct text_line *line);

#endif
