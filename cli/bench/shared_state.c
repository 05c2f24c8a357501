#include "bench/shared_state.h"

#include "base/clock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <math.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SPIN_TIME (20 * TUTTI_US)
#define YIELD_TIME (500 * TUTTI_US)

tutti_status bench_shared_create(int size, struct bench_shared_state **shared, tutti_error *err)
{
    cpu_set_t cores;
    *shared =
        mmap(NULL, sizeof(**shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (*shared == MAP_FAILED)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "map shared memory");

    (*shared)->size = size;
    (*shared)->has_spare_cores =
        sched_getaffinity(0, sizeof(cores), &cores) || CPU_COUNT(&cores) >= size;
    return TUTTI_OK;
}

/* `arrivals` and `sleepers` are sequentially consistent, here and in the barrier: either the last
 * to arrive sees the sleeper, or the futex sees that the count has moved. The count may wrap. */
static void await_arrivals(struct bench_shared_state *shared, unsigned goal)
{
    int64_t start = tutti_now();
    for (unsigned seen; (int)(goal - (seen = atomic_load(&shared->arrivals))) > 0;) {
        int64_t waited = tutti_now() - start;
        if (waited > YIELD_TIME) {
            atomic_fetch_add(&shared->sleepers, 1);
            syscall(SYS_futex, &shared->arrivals, FUTEX_WAIT, seen, NULL, NULL, 0);
            atomic_fetch_sub(&shared->sleepers, 1);
        } else if (waited > SPIN_TIME || !shared->has_spare_cores) {
            sched_yield();
        }
    }
}

void bench_shared_barrier(struct bench_shared_state *shared, int slot)
{
    struct bench_slot *self = &shared->slots[slot];
    unsigned goal = ++self->barriers * shared->size;
    bench_slot_advance(self);
    atomic_store_explicit(&self->at_barrier, true, memory_order_relaxed);
    if (atomic_fetch_add(&shared->arrivals, 1) + 1 != goal)
        await_arrivals(shared, goal);
    else if (atomic_load(&shared->sleepers))
        syscall(SYS_futex, &shared->arrivals, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);

    atomic_store_explicit(&self->at_barrier, false, memory_order_relaxed);
}

double bench_shared_combine(struct bench_shared_state *shared, int slot, double value,
                            bench_combination how)
{
    shared->slots[slot].value = value;
    bench_shared_barrier(shared, slot);
    double result = shared->slots[0].value;
    for (int i = 1; i < shared->size && how != BENCH_FIRST; i++) {
        double next = shared->slots[i].value;
        if (how == BENCH_LEAST)
            result = fmin(result, next);
        else if (how == BENCH_MOST)
            result = fmax(result, next);
        else
            result = result + next;
    }

    bench_shared_barrier(shared, slot); /* all have read, so the values may be written again */
    return how == BENCH_MEAN ? result / shared->size : result;
}
