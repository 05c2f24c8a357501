#include "runtime/control_lock.h"

#include "base/sys.h"

/* It is not one of glibc's recursive mutexes, which the child of a fork() could not unlock: they
 * know their holder by a thread id. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int depth;
static _Atomic uint32_t wakeups; /* a futex word; the lock orders the data */
static int sleepers;

void tutti_control_lock(void)
{
    if (!depth++)
        pthread_mutex_lock(&lock);
}

void tutti_control_unlock(void)
{
    if (!--depth)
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

static void control_reset_in_child(void)
{
    sleepers = 0;
    tutti_control_unlock();
}

__attribute__((constructor(TUTTI_FORK_ORDER_CONTROL_LOCK))) static void control_watch_forks(void)
{
    pthread_atfork(tutti_control_lock, tutti_control_unlock, control_reset_in_child);
}
