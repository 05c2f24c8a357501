/* All that device.h and reduce.h need of a GPU, beyond memory.h. The tests put threads of the CPU
 * in its place. */
#ifndef TUTTI_NVSHMEM_GPU_CUH
#define TUTTI_NVSHMEM_GPU_CUH

#include "memory.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error \
    "NVSHMEM needs compute capability 7.0 or later: pass -arch=native, or one such as -arch=sm_80"
#endif

/* For the larger functions. Out of line, a file with very many calls compiles faster, but a kernel
 * may take over 100 registers a thread, and then can't be launched with large blocks. */
#ifdef TUTTI_SHMEM_OUT_OF_LINE
#define TUTTI_SHMEM_SUBROUTINE static __device__ __noinline__ __attribute__((unused))
#else
#define TUTTI_SHMEM_SUBROUTINE TUTTI_SHMEM_INLINE
#endif
#define TUTTI_SHMEM_WARP_THREADS 32U

/* Filled by the library, through runtime.h. */
static __constant__ struct tutti_shmem_view tutti_shmem_own_view;

TUTTI_SHMEM_INLINE struct tutti_shmem_worker tutti_shmem_in_block(void)
{
    return {threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z),
            blockDim.x * blockDim.y * blockDim.z};
}

TUTTI_SHMEM_INLINE void tutti_shmem_sync_warp(void)
{
    __syncwarp();
}

TUTTI_SHMEM_INLINE void tutti_shmem_sync_block(void)
{
    __syncthreads();
}

TUTTI_SHMEM_INLINE void tutti_shmem_relax(void)
{
    __nanosleep(20);
}

/* Not a trap, which under MPS would fail every process on the GPU. */
TUTTI_SHMEM_INLINE void tutti_shmem_end_thread(void)
{
    asm volatile("exit;");
    __builtin_unreachable();
}

/* With no device error record, only the driver can print. */
TUTTI_SHMEM_INLINE void tutti_shmem_refuse_early_call(const char *call)
{
    __assert_fail("tutti: a kernel needs nvshmem_init, and then nvshmem_malloc or "
                  "nvshmem_barrier_all, before it calls NVSHMEM",
                  "nvshmem.h", 0, call);
    __builtin_unreachable();
}

TUTTI_SHMEM_INLINE float tutti_shmem_widen(uint16_t bits, enum tutti_shmem_kind kind)
{
    return kind == TUTTI_SHMEM_BFLOAT ? __bfloat162float(__ushort_as_bfloat16(bits))
                                      : __half2float(__ushort_as_half(bits));
}

TUTTI_SHMEM_INLINE uint16_t tutti_shmem_narrow(float value, enum tutti_shmem_kind kind)
{
    return kind == TUTTI_SHMEM_BFLOAT ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                                      : __half_as_ushort(__float2half_rn(value));
}

#endif
