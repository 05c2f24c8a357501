/* A communicator's watchdog: a timer on the service thread. It looks for what the calling thread
 * can't see: a peer that has died or left, and a stream that is blocked or must be released. */
#ifndef TUTTI_COMM_WATCHDOG_H
#define TUTTI_COMM_WATCHDOG_H

#include "comm/state.h"

/* Once the engines are open. */
void tutti_watchdog_start(struct tutti_comm *comm);

/* The timer's callback. */
void tutti_watchdog_poll(void *comm);

/* Has it look now. */
void tutti_watchdog_wake(struct tutti_comm *comm);

/* Waits until no work of this rank is queued. */
void tutti_watchdog_drain(struct tutti_comm *comm);

/* The communicator's exit hook. */
void tutti_watchdog_on_exit(void *arg, int status);

#endif
