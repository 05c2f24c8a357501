/* The GPU helper's own side. The helper's main() is in the layer that has the service, and only
 * calls tutti_helper_server_run(). */
#ifndef TUTTI_CUDA_HELPER_SERVER_H
#define TUTTI_CUDA_HELPER_SERVER_H

#include "cuda/driver.h"

/* What the helper does for tutti_gpu_helper_serve(). Its context is current in both functions. */
struct tutti_helper_service {
    /* Loads the service's kernels. It is called once, in a helper that has shared memory. */
    cu_result (*open)(void);
    /* Queues the work that `data` describes, and the server then waits for `stream`. The shared
     * memory is pinned, and the GPU has it at `data_on_gpu`. */
    cu_result (*serve)(void *data, cu_address data_on_gpu, cu_stream stream);
};

/* Answers requests until the library hangs up, and returns the exit status. */
int tutti_helper_server_run(int argc, char **argv, const struct tutti_helper_service *service);

#endif
