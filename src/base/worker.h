/* A thread that sleeps between rounds of work:
 *
 *     static void run(void *arg)
 *     {
 *         while (tutti_worker_sleep(&worker, period))
 *             do_a_round(arg);
 *     }
 */
#ifndef TUTTI_BASE_WORKER_H
#define TUTTI_BASE_WORKER_H

#include "base/sys.h"

/* Starts zeroed, and may be started again once it has been stopped. */
struct tutti_worker {
    void (*run)(void *arg);
    void *arg;
    pthread_t thread;
    bool is_started; /* for the thread that starts and stops it */
    atomic_bool is_stopping;
    _Atomic uint32_t wakeups; /* a futex word */
    uint32_t wakeups_seen;    /* the worker thread's own */
};

tutti_status tutti_worker_start(struct tutti_worker *worker, const char *name,
                                void (*run)(void *arg), void *arg, tutti_error *err);

/* Ends the worker's current or next sleep, which then sees what the caller wrote before. */
void tutti_worker_wake(struct tutti_worker *worker);

/* For a worker that sleeps in a way of its own, and must be woken in that way next. */
void tutti_worker_ask_to_stop(struct tutti_worker *worker);

/* Waits until `run` has returned. Does nothing to a worker that was not started. */
void tutti_worker_stop(struct tutti_worker *worker);

/* For the worker's thread. Sleeps for at most `ns`, and returns false if it must stop. */
bool tutti_worker_sleep(struct tutti_worker *worker, int64_t ns);

static inline bool tutti_worker_is_stopping(const struct tutti_worker *worker)
{
    /* Pairs with the store in tutti_worker_ask_to_stop(). */
    return atomic_load_explicit(&worker->is_stopping, memory_order_acquire);
}

#endif
