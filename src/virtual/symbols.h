/* A __device__ or __constant__ variable exists once in a context, so the devices of a process that
 * share one also share the variable. A program may give it one value after another, on all of them.
 * If each gave it a value of its own, the kernels of all would read the last, so that is refused.
 */
#ifndef TUTTI_VIRTUAL_SYMBOLS_H
#define TUTTI_VIRTUAL_SYMBOLS_H

/* Forgets what a device that has been reset had written. */
void virtual_symbols_forget(int device);

#endif
