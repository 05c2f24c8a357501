/* The helper that fills this process's device memory with NaNs. Its program is tutti-fill, which
 * lies beside the library. It costs a context, so it is started only after a failure. Nothing here
 * calls the driver. */
#ifndef TUTTI_CUDA_FILL_HELPER_H
#define TUTTI_CUDA_FILL_HELPER_H

#include "cuda/helper.h"

/* Lets it make its context, and does not wait for that. Does nothing if it runs already. */
tutti_status tutti_fill_helper_start(struct tutti_gpu_helper *fill_helper, const cu_uuid *gpu,
                                     tutti_error *err);

/* Starts it if need be. After a failure it has been stopped, and so can't write later. */
tutti_status tutti_fill_helper_fill(struct tutti_gpu_helper *fill_helper, const cu_uuid *gpu,
                                    const cu_ipc_handle *handle, size_t offset, size_t bytes,
                                    tutti_error *err);

/* Does nothing unless it runs. */
void tutti_fill_helper_stop(struct tutti_gpu_helper *fill_helper);

/* A packet on the program's standard input. It answers each that has bytes with a tutti_error. */
struct tutti_fill_request {
    char version[16]; /* TUTTI_VERSION */
    cu_uuid gpu;
    cu_ipc_handle handle;
    uint64_t offset, bytes;
};

#endif
