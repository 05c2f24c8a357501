// Reducing and copying with wide loads, for all kernels. The arithmetic is that of src/reduce, bit
// for bit: the _rn intrinsics keep the compiler from fusing a product into a sum.
#ifndef TUTTI_CUDA_VECTORS_H
#define TUTTI_CUDA_VECTORS_H

#include "cuda/plan.h"

#include <cuda/std/limits>
#include <cuda/std/type_traits>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace
{

constexpr int VECTOR_BYTES = 16;
constexpr int WARP = 32;
constexpr int LOADS_IN_FLIGHT = TUTTI_PLAN_COPY_TILE / TUTTI_PLAN_COPY_THREADS / VECTOR_BYTES;

// How an element is stored, and the type that it accumulates in.
template <typename Stored, typename Wide = Stored> struct element {
    using stored = Stored;
    using wide = Wide;
};

using int8 = element<int8_t>;
using uint8 = element<uint8_t>;
using int32 = element<int32_t>;
using uint32 = element<uint32_t>;
using int64 = element<int64_t>;
using uint64 = element<uint64_t>;
using float16 = element<__half, float>;
using float32 = element<float>;
using float64 = element<double>;
using bfloat16 = element<__nv_bfloat16, float>;
using f8e4m3 = element<__nv_fp8_e4m3, float>;
using f8e5m2 = element<__nv_fp8_e5m2, float>;

// Moves as one word, however narrow its elements are.
template <typename T, int N> union pack {
    cuda::std::conditional_t<N == 1, T, uint4> word;
    T at[N];
};

template <typename T> __device__ T &global_at(uint64_t address)
{
    return *static_cast<T *>(__cvta_global_to_generic(address));
}

template <typename T> __device__ void load_if(bool wanted, T &value, uint64_t address)
{
    if (wanted)
        value = global_at<T>(address);
}

template <typename T> __device__ void store(uint64_t address, T value)
{
    global_at<T>(address) = value;
}

// Left to itself, the compiler splits these by element, or waits for each load before the next.
__device__ void load_if(bool wanted, uint4 &value, uint64_t address)
{
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
        : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
        : "l"(address), "r"(int(wanted)));
}

__device__ void store(uint64_t address, uint4 value)
{
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(value.x),
                 "r"(value.y), "r"(value.z), "r"(value.w));
}

// To the assembler, a register that a load may skip is in use from the start of the outermost loop.
// Code that lies within another loop is `Nested`, and clears such registers first.
template <bool Nested, typename T>
__device__ void load_or_clear(bool wanted, T &value, uint64_t address)
{
    if constexpr (Nested)
        value = T{};
    if constexpr (Nested && cuda::std::is_same_v<T, uint4>)
        asm volatile(
            "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
            : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
            : "l"(address), "r"(int(wanted)));
    else
        load_if(wanted, value, address);
}

// Integers wrap.
template <typename T> __device__ T add(T a, T b)
{
    return T(cuda::std::make_unsigned_t<T>(a) + cuda::std::make_unsigned_t<T>(b));
}

template <typename T> __device__ T multiply(T a, T b)
{
    return T(cuda::std::make_unsigned_t<T>(a) * cuda::std::make_unsigned_t<T>(b));
}

__device__ float add(float a, float b)
{
    return __fadd_rn(a, b);
}

__device__ float multiply(float a, float b)
{
    return __fmul_rn(a, b);
}

__device__ double add(double a, double b)
{
    return __dadd_rn(a, b);
}

__device__ double multiply(double a, double b)
{
    return __dmul_rn(a, b);
}

template <tutti_redop Op, typename T> __device__ T combine(T kept, T next)
{
    if (Op == TUTTI_MAX)
        return next > kept || kept != kept ? next : kept;
    if (Op == TUTTI_MIN)
        return next < kept || kept != kept ? next : kept;
    return Op == TUTTI_PROD ? multiply(kept, next) : add(kept, next);
}

// What leaves every bit of the first source as it is: +0 would turn a -0 into +0.
template <tutti_redop Op, typename T> __device__ T identity()
{
    using limits = cuda::std::numeric_limits<T>;
    if (Op == TUTTI_MAX)
        return limits::has_quiet_NaN ? limits::quiet_NaN() : limits::min();
    if (Op == TUTTI_MIN)
        return limits::has_quiet_NaN ? limits::quiet_NaN() : limits::max();
    return Op == TUTTI_PROD ? T(1) : T(-T(0));
}

__device__ uint64_t fresh_word(uint64_t address)
{
    return __ldcv(&global_at<unsigned long long>(address));
}

// The bytes that can move as whole vectors, if all buffers are aligned like `address`.
struct span {
    uint64_t begin, end;
};

__device__ span middle_of(uint64_t address, uint64_t bytes, bool aligned_alike)
{
    uint64_t begin = aligned_alike ? min(-address % VECTOR_BYTES, bytes) : bytes;
    return {begin, bytes - (bytes - begin) % VECTOR_BYTES};
}

template <typename Wide, typename Stored, int N>
__device__ void narrow(const Wide *from, pack<Stored, N> &to)
{
#pragma unroll
    for (int k = 0; k < N; k++)
        to.at[k] = Stored(from[k]);
}

// Converting two at once runs on a faster unit than converting one.
__device__ void narrow(const float *from, pack<__nv_bfloat16, 8> &to)
{
#pragma unroll
    for (int k = 0; k < 8; k += 2) {
        __nv_bfloat162 two = __floats2bfloat162_rn(from[k], from[k + 1]);
        to.at[k] = two.x;
        to.at[k + 1] = two.y;
    }
}

// `work` has the arrays source, scalar and target, and the length of the last, `targets`.
template <typename E, tutti_redop Op, int N, bool Nested = false, typename Work>
__device__ void reduce_elements(const Work &work, unsigned sources, uint64_t offset)
{
    using stored = typename E::stored;
    using wide = typename E::wide;

    // Sixteen accumulators leave no registers for more.
    constexpr int most_loads = N == 16 ? 2 : LOADS_IN_FLIGHT;
    constexpr int batch = N == 1 ? 1 : most_loads;
    wide sum[N];
#pragma unroll
    for (int k = 0; k < N; k++)
        sum[k] = identity<Op, wide>();

#pragma unroll 1
    for (unsigned first = 0; first < sources; first += batch) {
        pack<stored, N> loaded[batch];

#pragma unroll
        for (int i = 0; i < batch; i++)
            load_or_clear<Nested>(first + i < sources, loaded[i].word,
                                  work.source[first + i] + offset);

#pragma unroll
        for (int i = 0; i < batch && first + i < sources; i++) {
            const wide scale = wide(*reinterpret_cast<const stored *>(&work.scalar[first + i]));

#pragma unroll
            for (int k = 0; k < N; k++) {
                wide value = wide(loaded[i].at[k]);
                sum[k] =
                    combine<Op>(sum[k], Op == TUTTI_PREMULSUM ? multiply(value, scale) : value);
            }
        }
    }

#pragma unroll
    for (int k = 0; k < N && Op == TUTTI_AVG; k++) // the count may not fit in a byte
        sum[k] = wide(sum[k] / decltype(+sum[k])(sources));

    pack<stored, N> result;
    narrow(sum, result);

#pragma unroll 1
    for (unsigned target = 0; target < work.targets; target++)
        store(work.target[target] + offset, result.word);
}

// The same for two sources, and for two vectors that lie `gap` apart. The reduction is a sum.
template <typename E, tutti_redop Op, int N, typename Work>
__device__ void reduce_two_by_two(const Work &work, uint64_t offset, uint64_t gap)
{
    using stored = typename E::stored;
    using wide = typename E::wide;
    pack<stored, N> loaded[2][2];

#pragma unroll
    for (int i = 0; i < 4; i++)
        load_or_clear<true>(true, loaded[i / 2][i % 2].word,
                            work.source[i % 2] + offset + i / 2 * gap);

#pragma unroll
    for (int vector = 0; vector < 2; vector++) {
        wide sum[N];

#pragma unroll
        for (int k = 0; k < N; k++) {
            wide terms[2];

#pragma unroll
            for (int i = 0; i < 2; i++) {
                terms[i] = wide(loaded[vector][i].at[k]);
                if (Op == TUTTI_PREMULSUM)
                    terms[i] = multiply(terms[i],
                                        wide(*reinterpret_cast<const stored *>(&work.scalar[i])));
            }
            sum[k] = add(terms[0], terms[1]);
        }
        pack<stored, N> result;
        narrow(sum, result);

#pragma unroll 1
        for (unsigned target = 0; target < work.targets; target++)
            store(work.target[target] + offset + vector * gap, result.word);
    }
}

template <tutti_redop Op> using redop_constant = cuda::std::integral_constant<tutti_redop, Op>;

// Calls `run` with the reduction as a constant.
template <typename E, typename Run> __device__ void with_redop(unsigned redop, Run run)
{
    switch (redop) {
    case TUTTI_SUM:
        return run(redop_constant<TUTTI_SUM>());
    case TUTTI_PROD:
        return run(redop_constant<TUTTI_PROD>());
    case TUTTI_MAX:
        return run(redop_constant<TUTTI_MAX>());
    case TUTTI_MIN:
        return run(redop_constant<TUTTI_MIN>());
    case TUTTI_PREMULSUM:
        return run(redop_constant<TUTTI_PREMULSUM>());
    default:
        if constexpr (cuda::std::is_integral_v<typename E::stored>)
            run(redop_constant<TUTTI_AVG>());
    }
}

// Threads that move neighbouring bytes. Crew `index` of `count` takes every count-th tile.
struct crew {
    unsigned thread, threads, index, count;
};

// Reads `part` of the source once, and writes it to each target.
template <typename Unit, bool Nested>
__device__ void spread(crew by, uint64_t source, const uint64_t *targets, unsigned count, span part)
{
    const uint64_t step = by.threads * sizeof(Unit), tile = LOADS_IN_FLIGHT * step;
#pragma unroll 1
    for (uint64_t offset = part.begin + by.index * tile + by.thread * sizeof(Unit);
         offset < part.end; offset += by.count * tile) {
        Unit loaded[LOADS_IN_FLIGHT];

#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            if constexpr (Nested)
                load_or_clear<true>(offset + i * step < part.end, loaded[i],
                                    source + offset + i * step);
            else if (offset + i * step < part.end) // read once, so it leaves the cache first
                loaded[i] = __ldcs(&global_at<Unit>(source + offset + i * step));
        }

#pragma unroll 1
        for (unsigned target = 0; target < count; target++) {

#pragma unroll
            for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
                if (offset + i * step < part.end)
                    global_at<Unit>(targets[target] + offset + i * step) = loaded[i];
            }
        }
    }
}

// Uses the widest unit to which all buffers are aligned alike.
template <bool Nested>
__device__ __forceinline__ void copy(crew by, uint64_t source, const uint64_t *targets,
                                     unsigned count, uint64_t bytes)
{
    uint64_t unlike = 0;
    for (unsigned target = 0; target < count; target++)
        unlike |= targets[target] ^ source;

    span middle = middle_of(source, bytes, unlike % sizeof(uint32_t) == 0);
    if (unlike % VECTOR_BYTES == 0)
        spread<uint4, Nested>(by, source, targets, count, middle);
    else
        spread<uint32_t, Nested>(by, source, targets, count, middle);

    spread<uint8_t, Nested>(by, source, targets, count, {0, middle.begin});
    spread<uint8_t, Nested>(by, source, targets, count, {middle.end, bytes});
}

// Only after a failure, so it need not be fast.
__device__ void fill_with_ones(crew by, uint64_t address, uint64_t bytes)
{
#pragma unroll 1
    for (uint64_t at = uint64_t(by.index) * by.threads + by.thread; at < bytes;
         at += uint64_t(by.count) * by.threads)
        store<uint8_t>(address + at, 0xff);
}

} // namespace

#endif
