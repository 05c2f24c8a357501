/* From the bytes that people paste to clean lines, in constant memory. */
#ifndef TUTTI_CLI_FORMATS_LINES_H
#define TUTTI_CLI_FORMATS_LINES_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

enum {
    TUTTI_LONGEST_LINE = 64 << 10,
    TUTTI_MOST_WORDS = 320,
};

/* `text` is UTF-8 if the input was Unicode. It ends with a NUL, has no terminal codes or control
 * characters, and has plain spaces and quotes. It lasts until the next line. */
struct text_line {
    const char *text;
    size_t length;
    unsigned long long number;
    bool cut; /* longer than the limit: the rest follows, under the same number */
};

typedef tutti_status text_line_sink(void *arg, const struct text_line *line, tutti_error *err);

/* Passes on the lines that are not empty, until the sink fails. Refuses input of more than `most`
 * bytes, unless that is 0. */
tutti_status tutti_lines_read(int fd, size_t most, text_line_sink *sink, void *arg,
                              tutti_error *err);

struct tutti_words {
    char text[4096];
    const char *word[TUTTI_MOST_WORDS + 1]; /* ends with NULL */
    size_t count;
};

/* Splits at spaces and at the bars of a Markdown table. A line too long for a table has no words.
 */
void text_line_words(const struct text_line *line, struct tutti_words *words);

#endif
