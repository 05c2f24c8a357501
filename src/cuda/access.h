/* Queues copies and atomics on mapped GPU memory. Copies, and a stream's own writes, are preferred
 * to kernels, since on a shared GPU a kernel costs a context switch. The library and the GPU helper
 * both use these calls, in the current context. */
#ifndef TUTTI_CUDA_ACCESS_H
#define TUTTI_CUDA_ACCESS_H

#include "cuda/access_kernel.h"
#include "cuda/driver.h"

/* A copy of `count` elements of `size` bytes. Strides are in elements. */
struct tutti_copy_shape {
    size_t count;
    unsigned size;
    ptrdiff_t to_stride, from_stride;
};

static inline bool tutti_copy_is_contiguous(const struct tutti_copy_shape *shape)
{
    return shape->to_stride == 1 && shape->from_stride == 1;
}

struct tutti_atomic {
    enum tutti_shmem_op op;
    unsigned size;
    uint64_t value, expected;
    bool fetches; /* the caller wants the word that was there */
};

/* Where work is queued. */
struct tutti_access_queue {
    cu_stream stream;
    cu_function kernel;
    cu_address fetched; /* 8 pinned bytes, which get the word of an atomic that fetches */
    /* The mapped memory is the host's. The driver's copies within that make the caller wait. */
    bool copies_by_kernel;
};

/* Loading waits for the GPU, so do it before any stream can be blocked. */
cu_result tutti_access_load(cu_module *module, cu_function *kernel);

/* `items` is how many threads could share the work. */
cu_result tutti_access_launch(const struct tutti_access_queue *queue,
                              struct tutti_access_request request, size_t items);

/* Either side may be ordinary host memory. */
cu_result tutti_access_copy(const struct tutti_access_queue *queue, char *to, const char *from,
                            const struct tutti_copy_shape *shape);

cu_result tutti_access_atomic(const struct tutti_access_queue *queue, void *at,
                              const struct tutti_atomic *atomic);

#endif
