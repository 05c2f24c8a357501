#include "mem/free_list.h"

#include "base/sys.h"

#include <search.h>
#include <stdlib.h>

struct range {
    uint64_t start, size;
};

static int ranges_compare_by_start(const void *first, const void *second)
{
    const struct range *a = first, *b = second;

    return tutti_compare_ranges(a->start, a->size, b->start, b->size);
}

static int ranges_compare_by_size(const void *first, const void *second)
{
    const struct range *a = first, *b = second;

    return a->size == b->size ? ranges_compare_by_start(a, b) : (a->size > b->size) * 2 - 1;
}

static struct range *list_find_at(const struct tutti_free_list *list, uint64_t offset)
{
    struct range **found =
        tfind(&(struct range){offset, 1}, &list->by_start, ranges_compare_by_start);

    return found ? *found : NULL;
}

struct fit_search {
    uint64_t size;
    struct range **best;
};

/* tfind() only finds equals. So this never says "equal", and notes each range on the way down that
 * is large enough. The last is the smallest. */
static int fit_search_compare(const void *key, const void *entry)
{
    const struct fit_search *search = key;
    struct range *range = (struct range *)entry;

    if (range->size < search->size)
        return 1;
    *search->best = range;
    return -1;
}

static struct range *list_find_fit(const struct tutti_free_list *list, uint64_t size)
{
    struct range *best = NULL;

    (void)tfind(&(struct fit_search){size, &best}, &list->by_size, fit_search_compare);
    return best;
}

/* Returns what the range was. */
static struct range list_remove(struct tutti_free_list *list, struct range *range)
{
    const struct range bounds = *range;

    tdelete(range, &list->by_size, ranges_compare_by_size);
    tdelete(range, &list->by_start, ranges_compare_by_start);
    free(range);
    return bounds;
}

static bool list_insert(struct tutti_free_list *list, struct range bounds)
{
    if (!bounds.size)
        return true;

    struct range *range = malloc(sizeof(*range));
    if (!range)
        return false;

    *range = bounds;
    if (tsearch(range, &list->by_start, ranges_compare_by_start) &&
        tsearch(range, &list->by_size, ranges_compare_by_size))
        return true;

    list_remove(list, range);
    return false;
}

bool tutti_free_list_add(struct tutti_free_list *list, uint64_t start, uint64_t size)
{
    struct range *before = start ? list_find_at(list, start - 1) : NULL;
    struct range *after = list_find_at(list, start + size);
    struct range merged = {start, size};

    if (before) {
        merged = list_remove(list, before);
        merged.size += size;
    }
    if (after)
        merged.size += list_remove(list, after).size;
    return list_insert(list, merged);
}

static uint64_t range_padding(const struct range *range, uint64_t alignment)
{
    return -range->start & (alignment - 1);
}

bool tutti_free_list_take(struct tutti_free_list *list, uint64_t size, uint64_t alignment,
                          uint64_t *start)
{
    struct range *range = list_find_fit(list, size);

    if (range && range_padding(range, alignment) > range->size - size)
        range = list_find_fit(list, size + alignment - 1);
    *start = TUTTI_NO_RANGE;
    if (!range)
        return true;

    const uint64_t padding = range_padding(range, alignment);
    const struct range whole = list_remove(list, range);
    *start = whole.start + padding;
    return list_insert(list, (struct range){*start + size, whole.size - padding - size}) &&
           list_insert(list, (struct range){whole.start, padding});
}

bool tutti_free_list_take_exactly(struct tutti_free_list *list, uint64_t start, uint64_t size)
{
    struct range *range = list_find_at(list, start);

    if (!range || range->start != start || range->size != size)
        return false;

    list_remove(list, range);
    return true;
}

static void range_keep(void *range)
{
    (void)range;
}

void tutti_free_list_clear(struct tutti_free_list *list)
{
    tdestroy(list->by_size, range_keep);
    tdestroy(list->by_start, free);
    *list = (struct tutti_free_list){0};
}
