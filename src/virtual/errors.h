/* The last error of a runtime's calls. */
#ifndef TUTTI_VIRTUAL_ERRORS_H
#define TUTTI_VIRTUAL_ERRORS_H

#include "virtual/function.h"

/* Makes sure that cudaGetLastError() will give the error with which a runtime's call has ended. */
void virtual_last_error_note(const struct virtual_call *call, int error);

/* Takes back an error that the real function has noted, and that the program is not to get. */
void virtual_last_error_clear(const struct virtual_call *call);

#endif
