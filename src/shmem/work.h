/* One access to a PE's memory: as a call describes it, and as it travels to another host. */
#ifndef TUTTI_SHMEM_WORK_H
#define TUTTI_SHMEM_WORK_H

#include "cuda/access.h"

static inline void shmem_copy_on_cpu(char *to, const char *from,
                                     const struct tutti_copy_shape *shape)
{
    if (tutti_copy_is_contiguous(shape))
        memmove(to, from, shape->count * shape->size);
    else
        tutti_shmem_copy_strided((struct tutti_shmem_worker){0, 1}, to, from, shape->to_stride,
                                 shape->from_stride, shape->count, shape->size);
}

struct shmem_transfer {
    void *local;
    bool puts, blocking;
    struct tutti_copy_shape shape;
};

enum {
    /* Of the elements of one request on the wire. UCX sends this much without a handshake. */
    SHMEM_PACKET_BYTES = 256 << 10
};

enum shmem_verb {
    SHMEM_PUT,
    SHMEM_GET,
    SHMEM_UPDATE,
    SHMEM_ANSWER,
};

/* Its data is the elements of a put or a get, packed, or the word that an update has found. */
struct shmem_rma_request {
    uint8_t verb, segment, size, op;
    uint16_t pe;   /* the other end: whom it is for, and then whom it came from */
    uint16_t slot; /* the sender's, which the answer names */
    uint64_t offset;
    union {
        struct {
            uint64_t count;
            int64_t stride; /* in the heap */
        };
        struct {
            uint64_t value, expected;
        };
    };
};

static inline size_t shmem_rma_request_bytes(const struct shmem_rma_request *request)
{
    return request->verb == SHMEM_UPDATE ? sizeof(uint64_t) : request->count * request->size;
}

/* Between its data and the heap, or with `stride`, between its data and the caller's memory. */
static inline struct tutti_copy_shape
shmem_rma_request_shape(const struct shmem_rma_request *request, ptrdiff_t stride, bool packs)
{
    return (struct tutti_copy_shape){request->count, request->size, packs ? 1 : stride,
                                     packs ? stride : 1};
}

/* A request of any length, with the caller's end of it. */
struct shmem_rma_op {
    struct shmem_rma_request request;
    char *local; /* NULL for an update whose word is not wanted */
    ptrdiff_t local_stride;
    bool is_spent;
};

/* Cuts off the first `most` bytes or fewer. */
static inline struct shmem_rma_op shmem_rma_op_cut(struct shmem_rma_op *rest, size_t most)
{
    struct shmem_rma_op part = *rest;
    struct shmem_rma_request *request = &rest->request;
    rest->is_spent = shmem_rma_request_bytes(request) <= most;
    if (!rest->is_spent) {
        part.request.count = most / request->size;
        const ptrdiff_t bytes = (ptrdiff_t)shmem_rma_request_bytes(&part.request);
        request->count -= part.request.count;
        request->offset += bytes * request->stride;
        rest->local += bytes * rest->local_stride;
    }
    return part;
}

#endif
