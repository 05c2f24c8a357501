/* Checks of invariants. Only builds with tests make them, so the condition must have no effect. */
#ifndef TUTTI_BASE_ASSERT_H
#define TUTTI_BASE_ASSERT_H

#ifdef TUTTI_CHECK_INVARIANTS
#include <stdio.h>
#include <stdlib.h>

__attribute__((noreturn, cold)) static inline void tutti_assert_fail(const char *file, int line,
                                                                     const char *condition)
{
    fprintf(stderr, "%s:%d: this must hold: %s\n", file, line, condition);
    abort();
}

#define TUTTI_ASSERT(condition) \
    ((condition) ? (void)0 : tutti_assert_fail(__FILE__, __LINE__, #condition))
#else
#define TUTTI_ASSERT(condition) ((void)sizeof(!(condition)))
#endif

#endif
