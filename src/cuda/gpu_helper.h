/* The GPU helper: a second process on the GPU of this one. While a thread waits in a copy to
 * pageable memory, the driver takes no other work from its process, but it does from another. The
 * helper's streams also share no hardware queue with a stream of ours that waits.
 *
 * It costs a context, so it is started only where it is needed. Its program is embedded in the
 * library, since one that is linked statically has no folder. It ends when its socket closes, and
 * so also when this process dies.
 *
 * One thread at a time uses a helper. No function here calls the driver, but all may block. */
#ifndef TUTTI_CUDA_GPU_HELPER_H
#define TUTTI_CUDA_GPU_HELPER_H

#include "cuda/driver.h"

#include <stdatomic.h>
#include <sys/types.h>

struct tutti_gpu_helper_options {
    cu_uuid gpu;                  /* the physical GPU's id */
    size_t data_bytes;            /* of memory that both processes map; 0 if nothing is served */
    int64_t timeout;              /* for an answer; 0 for none */
    const _Atomic uint32_t *stop; /* if not NULL, ends a wait for an answer when it is not 0 */
};

/* Starts zeroed. */
struct tutti_gpu_helper {
    struct tutti_gpu_helper_options options;
    pid_t pid; /* 0 unless it runs */
    int socket;
    void *data; /* the shared memory, page-aligned */
};

/* Starts the helper, and does not wait for it to make its context. */
tutti_status tutti_gpu_helper_open(struct tutti_gpu_helper *helper,
                                   const struct tutti_gpu_helper_options *options,
                                   tutti_error *err);

/* Returns once the helper has ended, and so has let go of all memory. Does nothing unless it runs.
 */
void tutti_gpu_helper_close(struct tutti_gpu_helper *helper);

/* A request's work is complete when its function returns. After a failure all later requests fail
 * too, and the work may still run until the helper is closed. */

/* `file` is the descriptor of `mapping_bytes` of shareable memory, and stays the caller's. This
 * sets all bits of `bytes` bytes at `offset` there. */
tutti_status tutti_gpu_helper_fill(struct tutti_gpu_helper *helper, int file, size_t mapping_bytes,
                                   size_t offset, size_t bytes, tutti_error *err);

/* Maps such memory, and sets *base to the helper's address for it. */
tutti_status tutti_gpu_helper_map(struct tutti_gpu_helper *helper, int file, size_t mapping_bytes,
                                  cu_address *base, tutti_error *err);
tutti_status tutti_gpu_helper_unmap(struct tutti_gpu_helper *helper, cu_address base,
                                    size_t mapping_bytes, tutti_error *err);

/* Hands helper->data to the helper's service (see helper_server.h), and takes it back. */
tutti_status tutti_gpu_helper_serve(struct tutti_gpu_helper *helper, tutti_error *err);

#endif
