/* The service thread: one thread that runs all of a process's timers and serves its control
 * connections. It lives while a timer is open. Each of Tutti's libraries has its own.
 *
 * Callbacks run one at a time, with no lock held. A slow one delays all others, so a callback never
 * waits for a peer, calls the CUDA driver, or takes a lock that another thread holds while it does
 * either.
 *
 * A child of fork() starts with no timers. Those that it has inherited count as closed. */
#ifndef TUTTI_RUNTIME_SERVICE_H
#define TUTTI_RUNTIME_SERVICE_H

#include "base/error.h"

#include <pthread.h>
#include <stdint.h>

typedef void tutti_callback(void *arg);

/* The caller's, and in place while it is open. A zeroed one is closed. Its fields belong to
 * service.c. */
struct tutti_timer {
    tutti_callback *run;
    void *arg;
    unsigned generation; /* the service's while the timer is open */
    int fd;              /* that it watches, or -1 */
    int64_t due;         /* 0 if it is not set */
    int64_t period;      /* 0 if it does not repeat */
    struct tutti_timer *earlier, *later;
};

/* The timer is not set yet. This starts the service thread if need be. */
tutti_status tutti_timer_open(struct tutti_timer *timer, tutti_callback *run, void *arg,
                              tutti_error *err);

/* Afterwards the callback is not running, unless it is the caller, and never runs again. Since this
 * waits for the callback, the caller must hold no lock that the callback takes. */
void tutti_timer_close(struct tutti_timer *timer);

/* Has the callback run once after `ns`, or earlier if the timer is already set for earlier. That
 * run sees what the caller wrote before. Any thread may call this, also on a closed timer, and it
 * never blocks. */
void tutti_timer_set(struct tutti_timer *timer, int64_t ns);

/* Has the callback also run every `period`, or no longer with 0. Timers of one period go off
 * together, so an idle process wakes once for all of them. */
void tutti_timer_repeat(struct tutti_timer *timer, int64_t period);

/* Has the callback also run whenever `fd` becomes readable or writable, and now if it is. The
 * callback must read or write until EAGAIN. A timer watches one descriptor, which stays the
 * caller's and must stay open until the timer is closed. Returns 0 or an errno. */
int tutti_timer_watch(struct tutti_timer *timer, int fd);

/* Waits until the callbacks that are due have run. They close the sockets that earlier calls have
 * given up, so a call that needs descriptors does this first. The caller holds no lock. */
void tutti_service_catch_up(void);

enum {
    /* When a thread dies, the kernel marks only 2,048 of its robust mutexes. A few are left for
     * those of other ranks, which the thread holds for an instant as it probes them. */
    TUTTI_SERVICE_MOST_MUTEXES = 2040,
};

/* Makes `mutex`, which is in shared memory, a robust one that the service thread holds. The kernel
 * marks it when the process dies, which needs no descriptor or process id and is not inherited by
 * fork(). The caller keeps a timer open until it has released the mutex, and holds no lock in
 * either call. */
void tutti_service_hold_mutex(pthread_mutex_t *mutex);
void tutti_service_release_mutex(pthread_mutex_t *mutex);

#endif
