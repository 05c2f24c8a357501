/* Waits for a whole device, where several devices of a process share one real context.
 *
 * CUDA would wait for all of them, and one may have queued a collective that needs the waiting
 * thread's next call. It would also spoil every graph capture in the context. So the wait covers
 * the device's own streams and the default stream, and memory is really freed only at a moment when
 * no stream has work. */
#ifndef TUTTI_VIRTUAL_WAITS_H
#define TUTTI_VIRTUAL_WAITS_H

#include <stdbool.h>

/* Waits for the work that the device has queued in its primary context. */
int virtual_device_wait(int device);

/* Gives the driver back the memory that the program has freed on the device's card. Unless it
 * `may_wait`, it does so only if that needs no waiting. Returns whether there was any that it
 * freed. */
bool virtual_free_deferred(int device, bool may_wait);

/* Frees are held, and so deferred, while work that may wait for a peer is being queued. */
void virtual_frees_hold(void);
void virtual_frees_resume(void);

#endif
