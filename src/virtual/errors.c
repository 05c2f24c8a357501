/* A runtime keeps each thread's last error for cudaGetLastError(). It does not know of the errors
 * that this library returns in its place, so those are kept here. */
#include "virtual/errors.h"

#include "virtual/handlers.h"
#include "virtual/real.h"

static _Thread_local int last_errors[VIRTUAL_API_COUNT];

void virtual_last_error_note(const struct virtual_call *call, int error)
{
    if (VIRTUAL_CALL_SIBLING(call, "cudaPeekAtLastError", {0}) != error)
        last_errors[call->function->api] = error;
}

void virtual_last_error_clear(const struct virtual_call *call)
{
    if (virtual_call_is_runtime(call))
        VIRTUAL_CALL_SIBLING(call, "cudaGetLastError", {0});
}

/* (void) */
int virtual_peek_last_error(struct virtual_call *call)
{
    const int runtimes = virtual_call_real(call);

    return runtimes ? runtimes : last_errors[call->function->api];
}

/* (void) */
int virtual_get_last_error(struct virtual_call *call)
{
    const int error = virtual_peek_last_error(call);

    last_errors[call->function->api] = 0;
    return error;
}
