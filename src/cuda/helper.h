/* A second process on the GPU of this one. While a thread waits in a copy to pageable memory, the
 * driver takes no other work from its process, but it does from another.
 *
 * The helper's standard input is a socket, with which it ends. Its argument is the driver's file.
 */
#ifndef TUTTI_CUDA_HELPER_H
#define TUTTI_CUDA_HELPER_H

#include "cuda/driver.h"

#include <sys/types.h>

enum {
    TUTTI_GPU_HELPER_FILE_FD = 3
};

/* Starts zeroed. */
struct tutti_gpu_helper {
    pid_t pid; /* 0 unless it runs */
    int socket;
};

/* Neither calls the driver. The helper gets `file`, unless that is -1, as
 * TUTTI_GPU_HELPER_FILE_FD. */
tutti_status tutti_gpu_helper_start(struct tutti_gpu_helper *helper, const char *path,
                                    const char *name, int file, tutti_error *err);
/* Kills it after `timeout`. Does nothing unless it runs. */
void tutti_gpu_helper_stop(struct tutti_gpu_helper *helper, int64_t timeout);

/* For the helper itself, in helper_gpu.c. */
tutti_status tutti_gpu_helper_enter(const char *driver, const cu_uuid *gpu, tutti_error *err);

#endif
