#include "runtime/control_lock.h"

#include "base/sys.h"

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Atomic uint32_t wakeups; /* a futex word; the lock orders the data */
static int sleepers;

void tutti_control_lock(void)
{
    pthread_mutex_lock(&lock);
}

void tutti_control_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void tutti_control_sleep(int64_t ns)
{
    const uint32_t seen = atomic_load(&wakeups);

    sleepers++;
    tutti_control_unlock();
    tutti_sys_futex_wait(&wakeups, seen, ns);
    tutti_control_lock();
    sleepers--;
}

void tutti_control_wake(void)
{
    if (!sleepers)
        return;

    atomic_fetch_add(&wakeups, 1);
    tutti_sys_futex_wake(&wakeups);
}

/* A recursive mutex knows its holder by a thread id, and the child has another. */
static void control_reset_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    sleepers = 0;
}

__attribute__((constructor(TUTTI_FORK_ORDER_CONTROL_LOCK))) static void control_watch_forks(void)
{
    pthread_atfork(tutti_control_lock, tutti_control_unlock, control_reset_in_child);
}
