/* The GPUs on which the doubles of the driver and of NVML agree. CUDA_DOUBLE_GPUS is their number.
 */
#ifndef TUTTI_TESTS_DOUBLE_MACHINE_H
#define TUTTI_TESTS_DOUBLE_MACHINE_H

#include "virtual/identity.h"

#include <stdint.h>

#define DOUBLE_GPU_NAME "CUDA double"
#define DOUBLE_GPU_BYTES (UINT64_C(16) << 30)

static inline struct virtual_uuid double_gpu_uuid(int gpu)
{
    struct virtual_uuid uuid = {DOUBLE_GPU_NAME};

    uuid.bytes[sizeof(uuid.bytes) - 1] = gpu;
    return uuid;
}

static inline int double_gpu_bus(int gpu)
{
    return 0x10 + gpu;
}

#endif
