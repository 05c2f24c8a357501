/* The handles by which a program knows its devices' contexts, and NVML's devices.
 *
 * All devices of a card use the card's primary context, but a program tells devices apart by their
 * contexts. The first device that is asked for one gets the real handle, so a process with one
 * device can pass it to any library. Each further device gets an alias. */
#ifndef TUTTI_VIRTUAL_HANDLES_H
#define TUTTI_VIRTUAL_HANDLES_H

#include <stdbool.h>

/* The real primary context of a card, or NULL if it has not been made yet. */
void *virtual_primary_context(int card);

/* The calling thread's real context, or NULL. */
void *virtual_real_context(void);

/* The handle for a real context that is used as `device`. */
void *virtual_context_to_handle(void *context, int device);

/* Any value that is no alias is returned as it is. */
void *virtual_handle_to_context(void *handle);

/* The device of a handle, or -1 for a context that was made out of this library's sight. */
int virtual_handle_device(void *handle);

/* NVML's handle for the GPU with that index, and the reverse, which is -1 for a real handle. */
void *virtual_nvml_handle(int index);
int virtual_nvml_index(const void *handle);

/* NVML's real handle for the card behind one of ours. Any other value is returned as it is. */
void *virtual_nvml_card(void *handle);

#endif
