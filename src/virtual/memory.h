/* Counting allocations against their devices. */
#ifndef TUTTI_VIRTUAL_MEMORY_H
#define TUTTI_VIRTUAL_MEMORY_H

#include "virtual/function.h"
#include "virtual/objects.h"

/* What a request for `bytes` takes of a GPU. */
uint64_t virtual_memory_cost(uint64_t bytes);

/* a * b, or the largest value if that is too large for any GPU. */
uint64_t virtual_memory_product(uint64_t a, uint64_t b);

/* Makes a call that allocates, if the object's charge fits on its device, and otherwise fails as
 * CUDA does. The caller then gives the object its handle, and adds it. */
int virtual_allocate(struct virtual_call *call, const struct virtual_object *object);

/* Charges for a call that returns a handle through its first argument, and adds the object. With
 * `in_context`, that ends with the current context. */
int virtual_allocate_object(struct virtual_call *call, struct virtual_object object,
                            bool in_context);

/* Makes a call that frees the object that its first argument names. */
int virtual_free_object(struct virtual_call *call, enum virtual_object_kind kind);

/* Passes on the result of a call that may have made a context, and says so if the card was full. */
int virtual_context_result(int result);

/* Returns the thread's real context, and notes that `device` uses it. */
void *virtual_context_use(int device);

/* A cudaExtent that was passed by value after `position` plain arguments. */
struct cu_extent virtual_call_extent(const struct virtual_call *call, int position);

/* The argument at `position`, where a cudaExtent by value is one of those before it. */
int virtual_call_number_after_extent(const struct virtual_call *call, int position);

#endif
