/* The control lock guards the control plane of a process: its connections and sessions, its wait
 * records, and the writing of failures. No data moves under it. Its holder never waits for a peer,
 * calls the driver, takes an engine's lock or closes another thread's timer.
 *
 * It is recursive, so a callback that runs under it may call any function that takes it. */
#ifndef TUTTI_RUNTIME_CONTROL_LOCK_H
#define TUTTI_RUNTIME_CONTROL_LOCK_H

#include <stdint.h>

/* A constructor's priority. fork() must take the outer locks first, and it runs the handlers that
 * were registered last first. */
enum {
    TUTTI_FORK_ORDER_INNERMOST = 101,
    TUTTI_FORK_ORDER_CONTROL_LOCK,
};

void tutti_control_lock(void);
void tutti_control_unlock(void);

/* For a caller that holds the lock once. Lets go of it until tutti_control_wake(), or for at most
 * `ns`. */
void tutti_control_sleep(int64_t ns);

/* Needs the lock. */
void tutti_control_wake(void);

#endif
