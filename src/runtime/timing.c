#include "runtime/timing.h"

#include <stdatomic.h>
#include <stdlib.h>

#ifdef TUTTI_CHECK_INVARIANTS
static int delay_percent(void)
{
    static atomic_int cached; /* guards no data */
    int percent = atomic_load_explicit(&cached, memory_order_relaxed);
    if (percent)
        return percent;

    const char *text = getenv("TEST_DELAY_PERCENT");
    const long given = text ? strtol(text, NULL, 10) : 0;
    percent = given > 0 && given <= 10000 ? (int)given : 100;
    atomic_store_explicit(&cached, percent, memory_order_relaxed);
    return percent;
}
#else
static int delay_percent(void)
{
    return 100;
}
#endif

int64_t tutti_delay_scale(int64_t ns)
{
    return ns / 100 * delay_percent();
}
