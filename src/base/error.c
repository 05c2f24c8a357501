#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *tutti_rank_noun = "rank";

static void error_append_list(tutti_error *err, const char *format, va_list args)
{
    size_t used = strlen(err->text);
    vsnprintf(err->text + used, sizeof(err->text) - used, format, args);
}

void tutti_error_append(tutti_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_append_list(err, format, args);
    va_end(args);
}

void tutti_error_set(tutti_error *err, tutti_status status, int errnum, const char *format, ...)
{
    va_list args;
    err->status = status;
    va_start(args, format);
    vsnprintf(err->text, sizeof(err->text), format, args);
    va_end(args);
    if (errnum) {
        char words[128];
        tutti_error_append(err, ": %s", strerror_r(errnum, words, sizeof(words)));
    }
}

tutti_status tutti_error_prefix(tutti_error *err, const char *format, ...)
{
    tutti_error cause = *err;
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof(err->text), format, args);
    va_end(args);
    tutti_error_append(err, ": %s", cause.text);
    return err->status;
}

struct tutti_rank_name tutti_rank_name(int rank)
{
    struct tutti_rank_name name;

    snprintf(name.text, sizeof(name.text), "%s %d", tutti_rank_noun, rank);
    return name;
}

void tutti_error_append_ranks(tutti_error *err, const bool *chosen, int ranks)
{
    int count = 0;
    for (int rank = 0; rank < ranks; rank++)
        count += chosen[rank];
    if (count)
        tutti_error_append(err, "%s%s", tutti_rank_noun, count > 1 ? "s" : "");

    const char *separator = " ";
    for (int rank = 0; rank < ranks; rank++) {
        if (!chosen[rank])
            continue;

        const int first = rank;
        while (rank + 1 < ranks && chosen[rank + 1])
            rank++;
        tutti_error_append(err, "%s%d", separator, first);
        if (rank > first)
            tutti_error_append(err, "-%d", rank);
        separator = ", ";
    }
}

void tutti_text_make_printable(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text; text++)
        *text = *text >= ' ' && *text <= '~' ? *text : '?';
}
