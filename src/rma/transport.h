/* Requests between the ranks of different hosts, on a transport of their own.
 *
 * A rank has one receive posted at a time, and carries each request out before it takes the next,
 * so requests from one rank take effect in the order in which they were sent. That is all of a
 * fence. Every request is answered, and a rank has only so many unanswered, which bounds what its
 * peers must keep for it. Quiet waits for the answers.
 *
 * Any thread may make these calls. A failure after the opening goes to the node. */
#ifndef TUTTI_RMA_TRANSPORT_H
#define TUTTI_RMA_TRANSPORT_H

#include "control/node.h"
#include "mem/mem.h"
#include "rma/request.h"

struct tutti_rma_transport;

tutti_status tutti_rma_transport_open(struct tutti_node *node, struct tutti_rma_transport **out,
                                      tutti_error *err);

/* Every rank has had all its answers. It returns once the GPU helper has let go of all memory. */
void tutti_rma_transport_close(struct tutti_rma_transport *transport);

/* What the other ranks need of this one. */
const void *tutti_rma_transport_address(const struct tutti_rma_transport *transport, size_t *size);

/* Takes over all ranks' addresses, each padded to `size`. It comes before the first poll. */
void tutti_rma_transport_connect(struct tutti_rma_transport *transport, void *addresses,
                                 size_t size);

/* The regions will be on this GPU, so it starts the GPU helper. */
tutti_status tutti_rma_transport_use_gpu(struct tutti_rma_transport *transport, const cu_uuid *gpu,
                                         tutti_error *err);

/* Lets requests reach this rank's part of a region. */
tutti_status tutti_rma_transport_expose(struct tutti_rma_transport *transport, int region,
                                        char *base, const struct tutti_mem_export *export,
                                        tutti_error *err);

/* Sends as much of `rma_op` as there is room for, and returns whether it sent any. A put's source
 * is free once it is spent. *unanswered counts its requests: each answer's decrement publishes what
 * it has brought to whoever loads the count. */
bool tutti_rma_transport_send(struct tutti_rma_transport *transport, struct tutti_rma_op *rma_op,
                              _Atomic int *unanswered);

/* The same, but the requests may wait for others to share their packet. The caller flushes soon,
 * and a put's source is free only then. */
bool tutti_rma_transport_gather(struct tutti_rma_transport *transport, struct tutti_rma_op *rma_op,
                                _Atomic int *unanswered);
void tutti_rma_transport_flush(struct tutti_rma_transport *transport);

/* Serves requests and takes answers, unless another thread does. Returns whether anything moved. */
bool tutti_rma_transport_poll(struct tutti_rma_transport *transport);

/* For one thread: returns when there may be something to poll for, or after at most `ns`. */
void tutti_rma_transport_sleep(struct tutti_rma_transport *transport, int64_t ns);
void tutti_rma_transport_wake(const struct tutti_rma_transport *transport);

/* A rank that owes an answer, or -1. */
int tutti_rma_transport_awaited_rank(struct tutti_rma_transport *transport);

/* Orders the caller's use of the regions against the requests served before and after. It goes on
 * both sides of a collective, which reaches the other hosts by another way. */
void tutti_rma_transport_fence(struct tutti_rma_transport *transport);

/* From now on a request for the region is refused. */
void tutti_rma_transport_hide(struct tutti_rma_transport *self, int region);

#endif
