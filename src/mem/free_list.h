/* The unused ranges of a heap. It takes the smallest range that fits, and among equal ones the
 * lowest, so the same calls give the same offsets in every process. A call takes time logarithmic
 * in the number of ranges. The caller does the locking. */
#ifndef TUTTI_MEM_FREE_LIST_H
#define TUTTI_MEM_FREE_LIST_H

#include <stdbool.h>
#include <stdint.h>

#define TUTTI_NO_RANGE UINT64_MAX

/* Starts zeroed. */
struct tutti_free_list {
    void *by_start, *by_size; /* tsearch() trees of the same ranges */
};

/* The range must not overlap the list's, and is merged with those that it touches. Returns false
 * for lack of memory, and the list may then have lost some ranges. */
bool tutti_free_list_add(struct tutti_free_list *list, uint64_t start, uint64_t size);

/* Takes `size` bytes at a multiple of `alignment`, a power of two. It is sure to find them in a
 * range of size + alignment - 1. Sets *start to TUTTI_NO_RANGE if it finds none. Returns false for
 * lack of memory, as above. */
bool tutti_free_list_take(struct tutti_free_list *list, uint64_t size, uint64_t alignment,
                          uint64_t *start);

/* Takes the range that has just these bounds, and returns whether there is one. */
bool tutti_free_list_take_exactly(struct tutti_free_list *list, uint64_t start, uint64_t size);

void tutti_free_list_clear(struct tutti_free_list *list);

#endif
