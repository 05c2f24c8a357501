// The kernels of plan.h: what protocol.h needs, in CUDA. A part of engine/gpu/kernels.cu.
#ifndef TUTTI_ENGINE_GPU_PEER_KERNEL_H
#define TUTTI_ENGINE_GPU_PEER_KERNEL_H

#include "cuda/vectors.h"
#include "engine/gpu/peer/plan.h"

#define PEER_CODE __device__
#define PEER_CODE_APART __device__ __noinline__
#define PEER_ROLLED _Pragma("unroll 1")

namespace
{

constexpr unsigned PEER_POLLS_PER_LOOK = 2048; // a millisecond or two

__device__ unsigned peer_thread()
{
    return threadIdx.x;
}

__device__ unsigned peer_threads()
{
    return TUTTI_PEER_THREADS;
}

__device__ void peer_sync()
{
    __syncthreads();
}

__device__ bool peer_any(bool own)
{
    return __syncthreads_or(own);
}

__device__ uint64_t peer_load(uint64_t address)
{
    uint64_t value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

__device__ void peer_store(uint64_t address, uint64_t value)
{
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

__device__ uint64_t peer_acquire(uint64_t address, bool one_gpu)
{
    uint64_t value;
    if (one_gpu)
        asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    else
        asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

__device__ void peer_publish(uint64_t address, uint64_t value, bool one_gpu)
{
    if (one_gpu)
        asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
    else
        asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

__device__ uint64_t peer_add(uint64_t address, uint64_t value)
{
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %0;"
                 : "+l"(value)
                 : "l"(address)
                 : "memory");
    return value;
}

__device__ void peer_fence(bool one_gpu)
{
    if (one_gpu)
        asm volatile("fence.sc.gpu;" ::: "memory");
    else
        asm volatile("fence.sc.sys;" ::: "memory");
}

__device__ const void *peer_read(uint64_t address, size_t)
{
    return &global_at<char>(address);
}

__device__ void peer_pause(bool for_long)
{
    if (for_long)
        __nanosleep(200000);
}

__device__ uint64_t peer_now()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// The kernel may have started before the stream's previous one has ended. Until this returns, it
// must touch no global memory.
__device__ void await_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

} // namespace

#include "engine/gpu/peer/fast_path.h"

namespace
{

// Two sources make too few loads to keep the memory busy, so a thread then takes two vectors.
template <typename E, tutti_redop Op>
__device__ void reduce_range(const peer_work &work, unsigned sources, uint64_t bytes, span middle)
{
    constexpr int size = sizeof(typename E::stored), lanes = VECTOR_BYTES / size;
    constexpr uint64_t step = TUTTI_PEER_THREADS * VECTOR_BYTES;
    const uint64_t gap = middle.end - middle.begin;
    uint64_t offset = middle.begin + threadIdx.x * VECTOR_BYTES;
    if constexpr ((Op == TUTTI_SUM || Op == TUTTI_PREMULSUM) && size > 1 &&
                  !cuda::std::is_integral_v<typename E::stored>) {
#pragma unroll 1
        for (; sources == 2 && offset + step < middle.end; offset += 2 * step)
            reduce_two_by_two<E, Op, lanes>(work, offset, step);
    }
#pragma unroll 1
    for (; offset < middle.end; offset += step)
        reduce_elements<E, Op, lanes, true>(work, sources, offset);
#pragma unroll 1
    for (uint64_t odd = threadIdx.x * size; odd < bytes - gap; odd += TUTTI_PEER_THREADS * size)
        reduce_elements<E, Op, 1, true>(work, sources, odd < middle.begin ? odd : odd + gap);
}

template <typename E>
__device__ void reduce_type(const peer_work &work, unsigned sources, uint64_t bytes, span middle,
                            unsigned redop)
{
    with_redop<E>(redop, [&](auto op) { reduce_range<E, op.value>(work, sources, bytes, middle); });
}

// What reduce_elements() needs, with no arrays to fill.
struct slots_to_target {
    struct {
        uint64_t first, step;
        __device__ uint64_t operator[](unsigned i) const
        {
            return first + i * step;
        }
    } source, target;
    const uint64_t *scalar;
    static constexpr unsigned targets = 1;
};

// How many of the bytes can move as vectors. A thread takes one, and one unit of what is left.
__device__ unsigned in_vectors(uint64_t address, unsigned bytes)
{
    return address % VECTOR_BYTES ? 0 : bytes - bytes % VECTOR_BYTES;
}

template <typename E>
__device__ void reduce_once(const slots_to_target &work, unsigned sources, unsigned bytes,
                            unsigned redop)
{
    constexpr int size = sizeof(typename E::stored);
    const unsigned whole = in_vectors(work.target[0], bytes), odd = whole + threadIdx.x * size;
    with_redop<E>(redop, [&](auto op) {
        if (threadIdx.x * VECTOR_BYTES < whole)
            reduce_elements<E, op.value, VECTOR_BYTES / size, true>(work, sources,
                                                                    threadIdx.x * VECTOR_BYTES);
        if (odd < bytes)
            reduce_elements<E, op.value, 1, true>(work, sources, odd);
    });
}

} // namespace

__device__ __noinline__ void peer_reduce(const peer_work *work, unsigned sources, uint64_t bytes,
                                         unsigned type, unsigned redop)
{
    uint64_t unlike = 0;
    __builtin_assume(__isShared(work));

#pragma unroll 1
    for (unsigned i = 1; i < sources; i++)
        unlike |= work->source[i] ^ work->source[0];

#pragma unroll 1
    for (unsigned i = 0; i < work->targets; i++)
        unlike |= work->target[i] ^ work->source[0];

    const span middle = middle_of(work->source[0], bytes, unlike % VECTOR_BYTES == 0);
    switch (type) {

#define X(name, size)  \
    case TUTTI_##name: \
        return reduce_type<name>(*work, sources, bytes, middle, redop);
        TUTTI_TYPES(X)
#undef X
    }
}

__device__ __noinline__ void peer_broadcast(const peer_work *work, uint64_t bytes)
{
    __builtin_assume(__isShared(work));
    copy<true>({threadIdx.x, TUTTI_PEER_THREADS, 0, 1}, work->source[0], work->target,
               work->targets, bytes);
}

// Whole warps take each copy, so that short ones do not wait for each other.
__device__ __noinline__ void peer_copy_each(const peer_work *work, unsigned count)
{
    __builtin_assume(__isShared(work));
    static_assert(TUTTI_PEER_THREADS / WARP >= TUTTI_PEER_RANKS);
    const unsigned threads = TUTTI_PEER_THREADS / WARP / count * WARP, i = threadIdx.x / threads;
    if (i < count)
        copy<true>({threadIdx.x % threads, threads, 0, 1}, work->source[i], &work->target[i], 1,
                   work->bytes[i]);
}

__device__ void peer_fill(uint64_t address, uint64_t bytes)
{
    fill_with_ones({threadIdx.x, TUTTI_PEER_THREADS, 0, 1}, address, bytes);
}

__device__ __forceinline__ void peer_fill_slots(const peer_block *b, bool wanted)
{
    static_assert(TUTTI_PEER_BLOCK_BYTES == TUTTI_PEER_THREADS * VECTOR_BYTES);
    const unsigned bytes = b->end - b->at, whole = in_vectors(b->op->source, bytes);
    const unsigned offset = threadIdx.x * VECTOR_BYTES, odd = whole + threadIdx.x;
    uint4 vector;
    uint8_t byte;
    load_or_clear<true>(offset < whole, vector, b->op->source + b->at + offset);
    load_or_clear<true>(odd < bytes, byte, b->op->source + b->at + odd);

#pragma unroll 1
    for (unsigned member = 0; wanted && member < b->members; member++) {
        const uint64_t slot = peer_slot(b, member, b->member, b->round);
        if (offset < whole)
            store(slot + offset, vector);
        if (odd < bytes)
            store(slot + odd, byte);
    }
}

__device__ __forceinline__ void peer_reduce_slots(const peer_block *b, const uint64_t *scalars)
{
    const slots_to_target work = {{peer_slot(b, b->member, 0, b->round), b->plan->geometry.slot},
                                  {b->op->target + b->at, 0},
                                  scalars};

    switch (b->op->type) {

#define X(name, size)  \
    case TUTTI_##name: \
        return reduce_once<name>(work, b->members, b->end - b->at, b->op->redop);
        TUTTI_TYPES(X)
#undef X
    }
}

__device__ void peer_admit_next()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

extern "C" __global__ void __launch_bounds__(TUTTI_PEER_THREADS, TUTTI_PEER_BLOCKS_PER_PROCESSOR)
    tutti_peer(const __grid_constant__ tutti_peer_plan plan)
{
    __shared__ peer_block block;
    __shared__ tutti_peer_plan
        copy_of_plan; // a pointer to the argument would go through global memory
    if (plan.fast_path_share) {
        await_previous_kernel();
        if (peer_try_fast_path(&plan, blockIdx.x, block.work.scalar))
            return;
    }

    static_assert(sizeof(plan) <= TUTTI_PEER_THREADS * sizeof(uint64_t));
    if (threadIdx.x < sizeof(plan) / sizeof(uint64_t))
        reinterpret_cast<uint64_t *>(&copy_of_plan)[threadIdx.x] =
            reinterpret_cast<const uint64_t *>(&plan)[threadIdx.x];
    __syncthreads();
    await_previous_kernel();
    peer_run_block(&block, &copy_of_plan, blockIdx.x, gridDim.x);
}

extern "C" __global__ void tutti_note(const __grid_constant__ tutti_peer_note note)
{
    if (threadIdx.x < note.count)
        (&global_at<tutti_peer_entry>(note.to))[threadIdx.x] = note.entries[threadIdx.x];
}

#endif
