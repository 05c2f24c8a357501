// The kernel of access_kernel.h.
#include "nvshmem/gpu.cuh"

#include "cuda/access_kernel.h"

extern "C" __global__ void tutti_access(const __grid_constant__ tutti_access_request request)
{
    const tutti_shmem_worker worker = {blockIdx.x * blockDim.x + threadIdx.x,
                                       gridDim.x * blockDim.x};
    tutti_shmem_scan scan = {};

    while (!tutti_access_attempt(worker, &request, &scan) && !tutti_shmem_load(request.alarm, 4))
        tutti_shmem_relax();
}
