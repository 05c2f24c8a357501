/* Requests between the PEs of different hosts, on a UCX worker of their own.
 *
 * A PE has one receive posted at a time, and carries each request out before it takes the next, so
 * requests from one PE take effect in the order in which they were sent. That is all of a fence.
 * Every request is answered, and a PE has only so many unanswered, which bounds what its peers must
 * keep for it. Quiet waits for the answers.
 *
 * Any thread may make these calls. A failure goes to the world's communicator. */
#ifndef TUTTI_SHMEM_RMA_TRANSPORT_H
#define TUTTI_SHMEM_RMA_TRANSPORT_H

#include "shmem/job.h"

/* All PEs call the first. Before the second, every PE has had all its answers. */
void shmem_rma_transport_open(const char *call);
void shmem_rma_transport_close(void);

/* Lets requests reach this PE's part of a segment. */
void shmem_rma_transport_expose(const char *call, int segment, char *base, size_t size,
                                const struct shmem_mem_handle *mem_handle);

/* Sends as much of `rma_op` as there is room for, and returns whether it sent any. A put's source
 * is free once it is spent. *unanswered counts its requests: each answer's decrement publishes what
 * it has brought to whoever loads the count. */
bool shmem_rma_transport_send(struct shmem_rma_op *rma_op, _Atomic int *unanswered);

/* Serves requests and takes answers, unless another thread does. Returns whether anything moved. */
bool shmem_rma_transport_poll(void);

/* For one thread: returns when there may be something to poll for, or after at most `ns`. */
void shmem_rma_transport_sleep(int64_t ns);
void shmem_rma_transport_wake(void);

/* A PE that owes an answer, or -1. */
int shmem_rma_transport_awaited_pe(void);

/* Orders the caller's use of the heap against the requests served before and after. It goes on both
 * sides of a collective, which reaches the other hosts by another way. */
void shmem_rma_transport_fence(void);

#endif
