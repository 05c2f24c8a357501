/* Host memory that other processes can map: one memory file a process, which the service thread
 * hands to whoever shows its secret.
 *
 * A peer maps the file from its start, so a buffer is named by its offset alone. Freeing punches
 * a hole, and a mapping always shows what lies at an offset now: a peer's mapping can neither go
 * stale nor keep freed memory alive. */
#ifndef TUTTI_MEM_HOST_HEAP_H
#define TUTTI_MEM_HOST_HEAP_H

#include "net/file.h"

#define TUTTI_NOT_IN_HEAP UINT64_MAX

tutti_status tutti_heap_alloc(size_t size, void **memory, tutti_error *err);

/* Returns false, having done nothing, if `memory` did not come from tutti_heap_alloc(). */
bool tutti_heap_free(void *memory);

/* The offset of a buffer that lies wholly in one allocation, or TUTTI_NOT_IN_HEAP. */
uint64_t tutti_heap_locate(const void *buffer, size_t size);

/* Where peers get the file. Valid once tutti_heap_locate() has found a buffer. */
struct tutti_file_address tutti_heap_address(void);

/* Another process's heap as this one sees it. Starts zeroed. */
struct tutti_heap_view {
    struct tutti_heap_region *newest; /* older, smaller ones stay, since they may be in use */
    struct tutti_file_request request;
};

/* Sets *base so that the heap's first `end` bytes are mapped there, until the view is closed.
 * Returns TUTTI_IN_PROGRESS until the owner has answered, which a stopped process never does. */
tutti_status tutti_heap_view_map(struct tutti_heap_view *view,
                                 const struct tutti_file_address *owner, uint64_t end, char **base,
                                 tutti_error *err);
void tutti_heap_view_close(struct tutti_heap_view *view);

#endif
