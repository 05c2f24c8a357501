/* What needs the CUDA runtime. It is compiled into the program, so that the library links none and
 * serves any release of it. */
#ifndef TUTTI_NVSHMEM_RUNTIME_H
#define TUTTI_NVSHMEM_RUNTIME_H

#include "state.h"

#ifdef __CUDACC__
static const char *tutti_shmem_publish(const struct tutti_shmem_view *view, cudaStream_t stream)
{
    cudaError_t error = cudaSuccess;
    if (view->on_gpu)
        error = cudaMemcpyToSymbolAsync(tutti_shmem_own_view, view, sizeof(*view), 0,
                                        cudaMemcpyHostToDevice, stream);
    return error ? cudaGetErrorString(error) : NULL;
}
#else
#define tutti_shmem_publish NULL
#endif

static struct tutti_shmem_module tutti_shmem_own_module = {TUTTI_SHMEM_LAYOUT, tutti_shmem_publish,
                                                           false, NULL};

/* Weak, so that a program which only reads this header's constants links without the library. */
#pragma weak tuttiShmemAttach
#pragma weak tuttiShmemDetach

__attribute__((constructor)) static void tutti_shmem_attach_module(void)
{
    if (tuttiShmemAttach)
        tuttiShmemAttach(&tutti_shmem_own_module);
}

__attribute__((destructor)) static void tutti_shmem_detach_module(void)
{
    if (tuttiShmemDetach)
        tuttiShmemDetach(&tutti_shmem_own_module);
}

static inline int tutti_shmem_launch_result(const char *call, cudaError_t error)
{
    if (!error)
        return NVSHMEMX_SUCCESS;
    fprintf(stderr, "tutti: PE %d: %s: %s\n", nvshmem_my_pe(), call, cudaGetErrorString(error));
    return NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED;
}

/* The most blocks that fit on the GPU. Under MPS, the kernels of all its PEs must fit together. */
static inline int nvshmemx_collective_launch_query_gridsize(const void *kernel, dim3 block,
                                                            void **arguments, size_t shared_bytes,
                                                            int *blocks)
{
    const int sharers = tuttiShmemPrepareLaunch(__func__);
    int device = 0, processors = 0, each = 0;
    cudaError_t error = cudaGetDevice(&device);

    (void)arguments;
    if (!error)
        error = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device);
    if (!error)
        error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(
            &each, kernel, (int)(block.x * block.y * block.z), shared_bytes);
    *blocks = each * (processors > sharers ? processors / sharers : 1);
    return tutti_shmem_launch_result(__func__, error);
}

/* Launches a kernel whose blocks may wait for each other and for other PEs, or fails if they can't
 * all run at once. A grid of 0 takes the size that the call above gives. */
static inline int nvshmemx_collective_launch(const void *kernel, dim3 grid, dim3 block,
                                             void **arguments, size_t shared_bytes,
                                             cudaStream_t stream)
{
    tuttiShmemPrepareLaunch(__func__);
    if (!grid.x || !grid.y || !grid.z) {
        int blocks, status = nvshmemx_collective_launch_query_gridsize(kernel, block, arguments,
                                                                       shared_bytes, &blocks);
        if (status)
            return status;
        grid.x = (unsigned)blocks;
        grid.y = grid.z = 1;
    }

    return tutti_shmem_launch_result(
        __func__,
        cudaLaunchCooperativeKernel(kernel, grid, block, arguments, shared_bytes, stream));
}

#endif
