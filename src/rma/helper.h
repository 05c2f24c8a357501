/* Other hosts' requests on GPU memory are carried out by the GPU helper. A thread would have a
 * further fault: its stream may share a hardware queue with one that waits for the very signal. The
 * helper maps the memory as a peer does. */
#ifndef TUTTI_RMA_HELPER_H
#define TUTTI_RMA_HELPER_H

#include "rma/packet.h"

struct tutti_rma_helper_step {
    struct tutti_rma_request request;
    char *at;      /* the helper's address of the first element */
    size_t offset; /* of its data */
};

/* The memory that the helper shares with the library. It holds one packet's requests. */
struct tutti_rma_helper_task {
    int count;
    struct tutti_rma_helper_step steps[TUTTI_RMA_PACKET_REQUESTS];
    _Alignas(256) char data[TUTTI_RMA_PACKET_BYTES];
};

#endif
