/* One access to a rank's memory: as a call describes it, and as it travels to another host. */
#ifndef TUTTI_RMA_REQUEST_H
#define TUTTI_RMA_REQUEST_H

#include "cuda/access.h"

static inline void tutti_copy_on_cpu(char *to, const char *from,
                                     const struct tutti_copy_shape *shape)
{
    if (tutti_copy_is_contiguous(shape))
        memmove(to, from, shape->count * shape->size);
    else
        tutti_shmem_copy_strided((struct tutti_shmem_worker){0, 1}, to, from, shape->to_stride,
                                 shape->from_stride, shape->count, shape->size);
}

/* In place of a stream. NULL is one. */
#define TUTTI_FROM_HOST ((cu_stream)-1)

struct tutti_rma_caller {
    const char *call; /* as the program knows it */
    cu_stream stream;
};

struct tutti_rma_target {
    int rank, region;
    size_t offset;
};

struct tutti_rma_transfer {
    void *local;
    bool puts, blocking;
    struct tutti_copy_shape shape;
};

enum {
    /* Of the elements in one packet. UCX sends this much without a handshake. */
    TUTTI_RMA_PACKET_BYTES = 256 << 10,
    TUTTI_RMA_REGIONS = 256,
};

enum tutti_rma_verb {
    TUTTI_RMA_PUT,
    TUTTI_RMA_GET,
    TUTTI_RMA_UPDATE,
    TUTTI_RMA_NOTHING, /* in a stream slot; it is not sent */
};

/* Its data is the elements of a put or a get, packed, or the word that an update has found. */
struct tutti_rma_request {
    uint8_t verb, region, size, op;
    uint16_t rank; /* whom it is for */
    uint16_t slot; /* the sender's, which the answer names */
    uint64_t offset;
    union {
        struct {
            uint64_t count;
            int64_t stride; /* in the region */
        };
        struct {
            uint64_t value, expected;
        };
    };
};

static inline size_t tutti_rma_request_bytes(const struct tutti_rma_request *request)
{
    return request->verb == TUTTI_RMA_UPDATE ? sizeof(uint64_t) : request->count * request->size;
}

/* Between its data and the region, or with `stride`, between its data and the caller's memory. */
static inline struct tutti_copy_shape
tutti_rma_request_shape(const struct tutti_rma_request *request, ptrdiff_t stride, bool packs)
{
    return (struct tutti_copy_shape){request->count, request->size, packs ? 1 : stride,
                                     packs ? stride : 1};
}

/* A request of any length, with the caller's end of it. */
struct tutti_rma_op {
    struct tutti_rma_request request;
    char *local; /* NULL for an update whose word is not wanted */
    ptrdiff_t local_stride;
    bool is_spent;
};

/* Cuts off the first `most` bytes or fewer. */
static inline struct tutti_rma_op tutti_rma_op_cut(struct tutti_rma_op *rest, size_t most)
{
    struct tutti_rma_op part = *rest;
    struct tutti_rma_request *request = &rest->request;
    rest->is_spent = tutti_rma_request_bytes(request) <= most;
    if (!rest->is_spent) {
        part.request.count = most / request->size;
        const ptrdiff_t bytes = (ptrdiff_t)tutti_rma_request_bytes(&part.request);
        request->count -= part.request.count;
        request->offset += bytes * request->stride;
        rest->local += bytes * rest->local_stride;
    }

    return part;
}

#endif
