/* Strings for the commands that diagnose. Those make many small strings and then exit, so all come
 * from one pool and nobody frees one. Running out of memory ends the process with status 2. */
#ifndef TUTTI_CLI_BASE_TEXT_H
#define TUTTI_CLI_BASE_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#define TUTTI_COUNT(array) (sizeof(array) / sizeof(__typeof__(*(array))))

/* Lists of strings end with NULL: for (TUTTI_WORDS(word, tutti_split(text, ","))) */
#define TUTTI_WORDS(word, list)                   \
    const char *const *word##_at = (list), *word; \
    (word = *word##_at);                          \
    word##_at++
#define TUTTI_LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Returns `memory`, unless that is NULL. */
void *tutti_must(void *memory) __attribute__((returns_nonnull));

/* Zeroed memory that lasts until tutti_pool_release(). */
void *tutti_pool(size_t size) __attribute__((returns_nonnull));
void tutti_pool_release(void);

char *tutti_text(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
char *tutti_vtext(const char *format, va_list args) __attribute__((returns_nonnull));
char *tutti_slice(const char *start, size_t length) __attribute__((returns_nonnull));
const char *tutti_trim(const char *text);

/* The pieces between any of the `separators`, without empty ones. NULL has no pieces. */
const char **tutti_split(const char *text, const char *separators);

/* "list, item", for messages: a list that has grown too long to read ends in "..." instead. */
const char *tutti_join(const char *list, const char *item);

/* "1 GPU", "2 GPUs". */
const char *tutti_plural(long long count, const char *noun);

/* "64 MiB", "1.5 GiB". */
const char *tutti_size_text(double bytes);

bool tutti_same(const char *a, const char *b);
bool tutti_starts(const char *text, const char *prefix);
bool tutti_among(const char *text, const char *const *list);

/* What the last group of a PCRE2 pattern matched (the whole match if it has none), or NULL.
 * `text` may be NULL, and ^ and $ match at every line. */
const char *tutti_match(const char *text, const char *pattern);

/* Compares numerically, field by field. A missing field counts as 0. */
int tutti_version_compare(const char *a, const char *b);

/* The first `fields` fields: "12.4" of "12.4.131". */
const char *tutti_version_cut(const char *version, int fields);

/* Valid UTF-8: other bytes become \xNN. */
const char *tutti_utf8(const char *text);

/* Valid UTF-8 in which control characters, and those that reorder text, become escapes too. */
const char *tutti_inert(const char *text);

/* One word for a POSIX shell, quoted if it has to be. */
const char *tutti_shell_word(const char *text);

#endif
