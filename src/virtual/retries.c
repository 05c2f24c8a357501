#include "virtual/retries.h"

#include "virtual/errors.h"
#include "virtual/handlers.h"

#include <unistd.h>

enum {
    MOST_LIBRARIES = 4,
    PAUSE_US = 2000,
};

typedef bool question(void);

/* They point to code that is never unloaded, so they publish nothing. */
static _Atomic(question *) questions[MOST_LIBRARIES];

void virtual_retries_add(bool (*is_coming)(void))
{
    for (int i = 0; i < MOST_LIBRARIES; i++) {
        question *found = NULL;
        if (atomic_compare_exchange_strong(&questions[i], &found, is_coming) || found == is_coming)
            return;
    }
}

bool virtual_memory_is_coming(void)
{
    bool is_coming = false;

    for (int i = 0; i < MOST_LIBRARIES && atomic_load(&questions[i]); i++)
        is_coming |= atomic_load(&questions[i])();
    return is_coming;
}

/* The memory may have come just after the attempt, so one more follows the last "no". */
bool virtual_retry(bool *is_last)
{
    if (*is_last || !atomic_load(&questions[0]))
        return false;

    *is_last = !virtual_memory_is_coming();
    if (!*is_last)
        usleep(PAUSE_US);
    return true;
}

/* Any call that allocates. */
int virtual_alloc_with_retries(const struct virtual_call *call,
                               const union virtual_argument *arguments)
{
    bool is_last = false;

    for (;;) {
        const int result = virtual_invoke(call->real, arguments);
        if (result != VIRTUAL_CUDA_ERROR_OUT_OF_MEMORY || !virtual_retry(&is_last))
            return result;
        virtual_last_error_clear(call);
    }
}
