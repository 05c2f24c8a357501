// The kernel of request.h.
#include "nvshmem/gpu.cuh"

#include "shmem/request.h"

extern "C" __global__ void tutti_shmem_service(const __grid_constant__ shmem_kernel_request request)
{
    const tutti_shmem_worker worker = {blockIdx.x * blockDim.x + threadIdx.x,
                                       gridDim.x * blockDim.x};
    tutti_shmem_scan scan = {};
    while (!shmem_serve(worker, &request, &scan) && !tutti_shmem_load(request.alarm, 4))
        tutti_shmem_relax();
}
