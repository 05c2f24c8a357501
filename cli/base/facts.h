/* Facts are a JSON tree, so a snapshot is the facts themselves, and a recorded machine is judged by
 * the code that judges a live one. docs/doctor.md lists the sections.
 *
 * What is not known is left out. The readers here take a dotted path, accept NULL, and treat a
 * value of the wrong type as left out, so an old or damaged snapshot needs no other checking. */
#ifndef TUTTI_CLI_BASE_FACTS_H
#define TUTTI_CLI_BASE_FACTS_H

#include "base/text.h"

#include <jansson.h>

/* The largest whole number that every JSON reader keeps exact. */
#define TUTTI_UNLIMITED ((1LL << 53) - 1)

/* for (TUTTI_EACH(gpu, facts, "nvml.gpus")). The path "" is `parent` itself. */
#define TUTTI_EACH(item, parent, path)                     \
    json_t **item##_at = tutti_items(parent, path), *item; \
    (item = *item##_at);                                   \
    item##_at++

json_t *tutti_get(const json_t *parent, const char *path);
json_t **tutti_items(const json_t *parent, const char *path);
const char *tutti_str(const json_t *parent, const char *path); /* "" if unknown */
long long tutti_int(const json_t *parent, const char *path);   /* -1 if unknown */
double tutti_real(const json_t *parent, const char *path);     /* -1 if unknown */
long long tutti_len(const json_t *parent, const char *path);
bool tutti_yes(const json_t *parent, const char *path);
bool tutti_no(const json_t *parent, const char *path); /* known to be false */
bool tutti_is(const json_t *parent, const char *path, const char *text);

/* The first item of `list` that has `text` at `path`, or NULL. */
json_t *tutti_find(const json_t *list, const char *path, const char *text);

/* The strings at `path` in the items of `list`, joined for a message. */
const char *tutti_names(const json_t *list, const char *path);

/* The writers leave out what is unknown: NULL, "" and negative numbers. */
void tutti_put_str(json_t *object, const char *key, const char *text);
void tutti_put_int(json_t *object, const char *key, long long number);
void tutti_put_real(json_t *object, const char *key, double number);
void tutti_put_bool(json_t *object, const char *key, bool truth);
void tutti_put_copy(json_t *object, const char *key, const json_t *value);

/* The member of that name, made empty if it is not there. The parent owns it. */
json_t *tutti_object(json_t *parent, const char *key);
json_t *tutti_array(json_t *parent, const char *key);

/* Appends a new object and returns it. The list owns it. */
json_t *tutti_add(json_t *list);

/* Appends `text` unless the list has it. */
void tutti_add_str(json_t *list, const char *text);

typedef int tutti_comparison(const json_t *a, const json_t *b);

/* A stable sort of a JSON array. */
void tutti_sort(json_t *list, tutti_comparison *compare);

/* The number that `text` starts with, in decimal or after 0x. -1 for NULL or no number. */
long long tutti_number(const char *text);

#endif
