/* Preloaded, it lets the fake NCCL take any time without spending it. So a test of tuning has the
 * same outcome on a busy machine. */
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static atomic_long ahead; /* seconds; it publishes nothing */

void mock_clock_advance(double seconds);

void mock_clock_advance(double seconds)
{
    atomic_fetch_add_explicit(&ahead, (long)seconds, memory_order_relaxed);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_MONOTONIC)
        now->tv_sec += atomic_load_explicit(&ahead, memory_order_relaxed);
    return result;
}
