/* Queues work on mapped GPU memory. Copies, and a stream's own writes, are preferred to kernels: on
 * a shared GPU a kernel costs a context switch. The RMA helper uses it too, so it knows no job. */
#ifndef TUTTI_SHMEM_SUBMIT_H
#define TUTTI_SHMEM_SUBMIT_H

#include "cuda/driver.h"
#include "shmem/request.h"
#include "shmem/work.h"

/* service.cu as a fat binary, from image.S. */
extern const char tutti_shmem_service[];

/* A stream of the current context. */
struct shmem_outlet {
    cu_stream stream;
    cu_function service;
    cu_address answer; /* pinned; gets the word of an atomic that fetches */
};

/* `items` is how many threads could share the work. */
cu_result shmem_submit_request(const struct shmem_outlet *outlet,
                               struct shmem_kernel_request request, size_t items);
cu_result shmem_submit_copy(const struct shmem_outlet *outlet, char *to, const char *from,
                            const struct shmem_shape *shape);
cu_result shmem_submit_atomic(const struct shmem_outlet *outlet, void *at,
                              const struct shmem_atomic *how);

#endif
