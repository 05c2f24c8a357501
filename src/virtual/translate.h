/* Turning the devices and contexts among a call's arguments into the real ones. */
#ifndef TUTTI_VIRTUAL_TRANSLATE_H
#define TUTTI_VIRTUAL_TRANSLATE_H

#include "virtual/abi.h"
#include "virtual/function.h"

/* Makes the real call with the arguments translated as the function's row says. The call itself,
 * and the program's structures, keep their virtual devices. This is the handler of most rows. */
int virtual_forward(struct virtual_call *call);

/* The virtual device that a location names, or -1 if it names none that exists. */
int virtual_location_device(const struct cu_location *location);

/* The first argument of that kind, or NULL. */
const union virtual_argument *virtual_call_argument(const struct virtual_call *call,
                                                    enum virtual_argument_kind kind);

/* The device that a call names, as a number or in a location, or -1 if it names none that exists.
 */
int virtual_call_device(const struct virtual_call *call);

/* Translates a list of rights in place, and returns its new length. Devices of one card become one
 * entry, with the most that any of them was given. */
size_t virtual_access_translate(struct cu_access *list, size_t count);

#endif
