/* The tables of all functions that this library stands in for. */
#ifndef TUTTI_VIRTUAL_EXPORTS_H
#define TUTTI_VIRTUAL_EXPORTS_H

#include "virtual/function.h"

/* The row for a name, or NULL. */
struct virtual_function *virtual_function_find(enum virtual_api api, const char *name);

/* Carries out a call whose `real` is not known yet. */
int virtual_function_call(struct virtual_function *function, struct virtual_call *call);

#endif
