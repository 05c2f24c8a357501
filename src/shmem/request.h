/* What a stream can do only with a kernel. It is one kernel, service.cu, and this is its argument.
 * The addresses are the GPU's. */
#ifndef TUTTI_SHMEM_REQUEST_H
#define TUTTI_SHMEM_REQUEST_H

#include "nvshmem/memory.h"

#include "nvshmem/reduce.h"

#define SHMEM_SERVICE_KERNEL "tutti_shmem_service"

enum shmem_service {
    SHMEM_STRIDED,
    SHMEM_ATOMIC,
    SHMEM_AWAIT,
    SHMEM_REDUCE,
};

struct shmem_kernel_request {
    enum shmem_service service;
    const uint32_t *alarm;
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
        struct tutti_shmem_condition await;
        struct tutti_shmem_reduction reduction;
    };
};

#ifdef TUTTI_SHMEM_SUBROUTINE
/* Returns false if it must be called again. */
TUTTI_SHMEM_INLINE bool shmem_serve(struct tutti_shmem_worker worker,
                                    const struct shmem_kernel_request *request,
                                    struct tutti_shmem_scan *scan)
{
    uint64_t old;
    switch (request->service) {
    case SHMEM_STRIDED:
        tutti_shmem_copy_strided(worker, request->strided.to, request->strided.from,
                                 request->strided.to_stride, request->strided.from_stride,
                                 request->strided.count, request->strided.size);
        return true;
    case SHMEM_ATOMIC:
        tutti_shmem_fence_all(); /* it may be a signal; pairs with the fence after a wait */
        old = tutti_shmem_apply(request->atomic.op, request->atomic.at, request->atomic.size,
                                request->atomic.value, request->atomic.expected);
        if (request->atomic.result)
            *request->atomic.result = old;
        return true;
    case SHMEM_AWAIT:
        return tutti_shmem_look(&request->await, scan);
    default:
        tutti_shmem_run_reduction(worker, &request->reduction);
        return true;
    }
}
#endif

#endif
