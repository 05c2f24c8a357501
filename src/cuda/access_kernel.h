/* The one-sided work that a stream can do only with a kernel. One kernel does all of it, and this
 * file has that kernel's argument and its code. The addresses are the GPU's. */
#ifndef TUTTI_CUDA_ACCESS_KERNEL_H
#define TUTTI_CUDA_ACCESS_KERNEL_H

#include "nvshmem/memory.h"

#include "nvshmem/reduce.h"

#define TUTTI_ACCESS_KERNEL "tutti_access"

enum tutti_access_kind {
    TUTTI_ACCESS_STRIDED,
    TUTTI_ACCESS_ATOMIC,
    TUTTI_ACCESS_WAIT,
    TUTTI_ACCESS_REDUCE,
};

struct tutti_access_request {
    enum tutti_access_kind kind;
    const uint32_t *alarm; /* a wait gives up once this word is not 0; other kinds need none */
    union {
        struct {
            char *to;
            const char *from;
            ptrdiff_t to_stride, from_stride;
            size_t count;
            unsigned size;
        } strided;
        struct {
            enum tutti_shmem_op op;
            unsigned size;
            void *at;
            uint64_t value, expected, *result;
        } atomic;
        struct tutti_shmem_condition wait;
        struct tutti_shmem_reduction reduction;
    };
};

#ifdef TUTTI_SHMEM_SUBROUTINE
/* One thread's share of a request. Returns false if a wait must look again. */
TUTTI_SHMEM_INLINE bool tutti_access_attempt(struct tutti_shmem_worker worker,
                                             const struct tutti_access_request *request,
                                             struct tutti_shmem_scan *scan)
{
    uint64_t found;

    switch (request->kind) {
    case TUTTI_ACCESS_STRIDED:
        tutti_shmem_copy_strided(worker, request->strided.to, request->strided.from,
                                 request->strided.to_stride, request->strided.from_stride,
                                 request->strided.count, request->strided.size);
        return true;
    case TUTTI_ACCESS_ATOMIC:
        tutti_shmem_fence_all(); /* the atomic may be a signal; pairs with the fence after a wait */
        found = tutti_shmem_apply(request->atomic.op, request->atomic.at, request->atomic.size,
                                  request->atomic.value, request->atomic.expected);
        if (request->atomic.result)
            *request->atomic.result = found;
        return true;
    case TUTTI_ACCESS_WAIT:
        return tutti_shmem_look(&request->wait, scan);
    default:
        tutti_shmem_run_reduction(worker, &request->reduction);
        return true;
    }
}
#endif

#endif
