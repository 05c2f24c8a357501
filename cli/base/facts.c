#include "base/facts.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *tutti_get(const json_t *parent, const char *path)
{
    while (parent && *path) {
        size_t length = strcspn(path, ".");
        parent = json_object_getn(parent, path, length);
        path += length + (path[length] == '.');
    }
    return (json_t *)parent;
}

json_t **tutti_items(const json_t *parent, const char *path)
{
    static json_t *none[1];
    const json_t *list = tutti_get(parent, path);
    size_t count = json_array_size(list);
    json_t **items = count ? tutti_pool((count + 1) * sizeof(json_t *)) : none;
    for (size_t i = 0; i < count; i++)
        items[i] = json_array_get(list, i);
    return items;
}

const char *tutti_str(const json_t *parent, const char *path)
{
    const char *text = json_string_value(tutti_get(parent, path));
    return text ? text : "";
}

double tutti_real(const json_t *parent, const char *path)
{
    const json_t *value = tutti_get(parent, path);
    if (!json_is_number(value) || json_number_value(value) < 0)
        return -1;
    return fmin(json_number_value(value), TUTTI_UNLIMITED);
}

long long tutti_int(const json_t *parent, const char *path)
{
    return (long long)tutti_real(parent, path);
}

long long tutti_len(const json_t *parent, const char *path)
{
    return json_array_size(tutti_get(parent, path));
}

bool tutti_yes(const json_t *parent, const char *path)
{
    const json_t *value = tutti_get(parent, path);
    return json_is_true(value);
}

bool tutti_no(const json_t *parent, const char *path)
{
    const json_t *value = tutti_get(parent, path);
    return json_is_false(value);
}

bool tutti_is(const json_t *parent, const char *path, const char *text)
{
    return tutti_same(tutti_str(parent, path), text);
}

json_t *tutti_find(const json_t *list, const char *path, const char *text)
{
    for (size_t i = 0; text && *text && i < json_array_size(list); i++)
        if (tutti_is(json_array_get(list, i), path, text))
            return json_array_get(list, i);
    return NULL;
}

const char *tutti_names(const json_t *list, const char *path)
{
    const char *names = "";
    for (TUTTI_EACH(item, list, ""))
        names = tutti_join(names, tutti_str(item, path));
    return names;
}

static json_t *string_of(const char *text)
{
    json_t *string = json_string(text);
    return string ? string : json_string(tutti_utf8(text));
}

void tutti_put_str(json_t *object, const char *key, const char *text)
{
    if (text && *text)
        json_object_set_new(object, key, string_of(text));
}

void tutti_put_int(json_t *object, const char *key, long long number)
{
    if (number >= 0)
        json_object_set_new(object, key, json_integer(number));
}

void tutti_put_real(json_t *object, const char *key, double number)
{
    if (number >= 0 && isfinite(number))
        json_object_set_new(object, key, json_real(number));
}

void tutti_put_bool(json_t *object, const char *key, bool truth)
{
    json_object_set_new(object, key, json_boolean(truth));
}

void tutti_put_copy(json_t *object, const char *key, const json_t *value)
{
    if (value)
        json_object_set_new(object, key, json_deep_copy(value));
}

json_t *tutti_object(json_t *parent, const char *key)
{
    if (!json_is_object(json_object_get(parent, key)))
        json_object_set_new(parent, key, json_object());
    return json_object_get(parent, key);
}

json_t *tutti_array(json_t *parent, const char *key)
{
    if (!json_is_array(json_object_get(parent, key)))
        json_object_set_new(parent, key, json_array());
    return json_object_get(parent, key);
}

json_t *tutti_add(json_t *list)
{
    json_t *item = json_object();
    return json_array_append_new(list, item) ? NULL : item;
}

void tutti_add_str(json_t *list, const char *text)
{
    if (text && *text && !tutti_find(list, "", text))
        json_array_append_new(list, string_of(text));
}

struct sort_entry {
    json_t *item;
    size_t index; /* decides ties */
};

static int sort_entries_compare(const void *first, const void *second, void *arg)
{
    const struct sort_entry *a = first, *b = second;
    tutti_comparison **compare = arg;
    const int order = (*compare)(a->item, b->item);

    return order ? order : (a->index > b->index) - (a->index < b->index);
}

void tutti_sort(json_t *list, tutti_comparison *compare)
{
    const size_t count = json_array_size(list);
    struct sort_entry *entries = tutti_must(calloc(count + 1, sizeof(*entries)));

    for (size_t i = 0; i < count; i++)
        entries[i] = (struct sort_entry){json_incref(json_array_get(list, i)), i};
    qsort_r(entries, count, sizeof(*entries), sort_entries_compare, &compare);

    for (size_t i = 0; i < count; i++)
        json_array_set_new(list, i, entries[i].item);
    free(entries);
}

long long tutti_number(const char *text)
{
    if (!text || !isdigit((unsigned char)*text))
        return -1;
    long long number = strtoll(text, NULL, tutti_starts(text, "0x") ? 16 : 10);
    return number < TUTTI_UNLIMITED ? number : TUTTI_UNLIMITED;
}
