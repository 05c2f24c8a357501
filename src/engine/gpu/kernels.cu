// The kernels of cuda/plan.h and engine/gpu/relay/copy_list.h, and with them all others: they are
// loaded as one module.
#include "cuda/vectors.h"
#include "engine/gpu/peer/kernel.h"
#include "engine/gpu/relay/copy_list.h"

namespace
{

constexpr int RELAY_TRIES = 200; // some tens of microseconds

// One job's buffers, worked out once a block. Targets are in no particular order.
struct job {
    uint64_t source[TUTTI_MAX_RANKS], target[TUTTI_MAX_RANKS], scalar[TUTTI_MAX_RANKS];
    unsigned targets;
};

__device__ uint64_t source_block(const tutti_plan &plan, unsigned member, unsigned block)
{
    bool staged = plan.traits[member] & TUTTI_MEMBER_SOURCE_STAGED;
    return plan.member[member].source + block * (staged ? plan.staged_stride : plan.stride);
}

__device__ uint64_t target_block(const tutti_plan &plan, unsigned member, unsigned block)
{
    bool staged = plan.traits[member] & TUTTI_MEMBER_TARGET_STAGED;
    return plan.member[member].target + block * (staged ? plan.staged_stride : plan.stride);
}

// A block that gets no pass, because of a cancel or because another launch has the same relay word,
// reads the host itself.
__device__ bool is_cancelled(const tutti_plan &plan)
{
    const bool first = blockIdx.x == 0 && blockIdx.y == 0;
    for (int tries = 0; !first && tries < RELAY_TRIES; tries++) {
        if (fresh_word(plan.relay) == plan.pass)
            return false;
    }

    if (fresh_word(plan.cancel))
        return true;

    __stcg(&global_at<unsigned long long>(plan.relay), plan.pass);
    return false;
}

// Also the barrier after which the block may add targets.
__device__ bool begin_is_cancelled(const tutti_plan &plan, job &work)
{
    if (threadIdx.x == 0)
        work.targets = 0;
    if (!__syncthreads_or(threadIdx.x == 0 && plan.cancel && is_cancelled(plan)))
        return false;

#pragma unroll 1
    for (uint64_t at = uint64_t(blockIdx.x) * blockDim.x + threadIdx.x;
         blockIdx.y == 0 && at < plan.output_bytes; at += uint64_t(gridDim.x) * blockDim.x)
        store<uint8_t>(plan.output + at, 0xff);
    return true;
}

template <typename E, tutti_redop Op>
__device__ void reduce_all(const tutti_plan &plan, const job &work, span middle)
{
    constexpr int size = sizeof(typename E::stored);
    const uint64_t thread = uint64_t(blockIdx.x) * TUTTI_PLAN_REDUCE_THREADS + threadIdx.x;
    const uint64_t threads = uint64_t(gridDim.x) * TUTTI_PLAN_REDUCE_THREADS;
    const uint64_t gap = middle.end - middle.begin;

#pragma unroll 1
    for (uint64_t offset = middle.begin + thread * VECTOR_BYTES; offset < middle.end;
         offset += threads * VECTOR_BYTES)
        reduce_elements<E, Op, VECTOR_BYTES / size>(work, plan.members, offset);

#pragma unroll 1
    for (uint64_t odd = thread * size; odd < plan.bytes - gap; odd += threads * size)
        reduce_elements<E, Op, 1>(work, plan.members, odd < middle.begin ? odd : odd + gap);
}

template <typename E> __device__ void reduce(const tutti_plan &plan)
{
    using stored = typename E::stored;
    __shared__ job work;
    const unsigned member = threadIdx.x, block = blockIdx.y;
    const uint64_t model = source_block(plan, 0, block);
    uint64_t unlike = 0;
    if (begin_is_cancelled(plan, work))
        return;

    if (member < plan.members) {
        const tutti_plan_member &own = plan.member[member];
        work.source[member] = source_block(plan, member, block);
        work.scalar[member] = own.scalar;
        if (plan.traits[member] & TUTTI_MEMBER_SCALAR_INDIRECT)
            *reinterpret_cast<stored *>(&work.scalar[member]) =
                *reinterpret_cast<stored *>(own.scalar);
        unlike = work.source[member] ^ model;
        if (own.target && (member == block || !(plan.shape & TUTTI_PLAN_SPLIT))) {
            work.target[atomicAdd(&work.targets, 1)] = own.target;
            unlike |= own.target ^ model;
        }
    }

    span middle = middle_of(model, plan.bytes, !__syncthreads_or(unlike % VECTOR_BYTES));
    with_redop<E>(plan.redop, [&](auto op) { reduce_all<E, op.value>(plan, work, middle); });
}

} // namespace

#define KERNEL(name, threads)                                                                    \
    extern "C" __global__ void __launch_bounds__(threads, TUTTI_PLAN_RESIDENT_THREADS / threads) \
        name(const __grid_constant__ tutti_plan plan)

KERNEL(tutti_copy, TUTTI_PLAN_COPY_THREADS)
{
    __shared__ job work;
    const unsigned member = threadIdx.x, sender = plan.first_sender + blockIdx.y;
    const bool split = plan.shape & TUTTI_PLAN_SPLIT;
    if (begin_is_cancelled(plan, work) || !plan.member[sender].source)
        return;

    if (member < plan.members && plan.member[member].target) {
        uint64_t from = source_block(plan, sender, split ? member : 0);
        uint64_t to = target_block(plan, member, plan.shape & TUTTI_PLAN_JOIN ? blockIdx.y : 0);
        if (from != to) {
            unsigned index = atomicAdd(&work.targets, 1);
            work.source[index] = from;
            work.target[index] = to;
        }
    }

    __syncthreads();
    const unsigned together = split ? 1 : work.targets;
#pragma unroll 1
    for (unsigned i = 0; i < work.targets; i += together)
        copy<false>({threadIdx.x, TUTTI_PLAN_COPY_THREADS, blockIdx.x, gridDim.x}, work.source[i],
                    &work.target[i], together, plan.bytes);
}

#define X(name, bytes)                                     \
    KERNEL(tutti_reduce_##name, TUTTI_PLAN_REDUCE_THREADS) \
    {                                                      \
        reduce<name>(plan);                                \
    }
TUTTI_TYPES(X)
#undef X

namespace
{

// Warps take the rows in turn, and share them if there are fewer rows than warps. `rows_before`
// staggers the moves, so that short ones go to different warps.
__device__ void carry_out(const tutti_move &move, unsigned rows_before)
{
    const unsigned warps = gridDim.x * (TUTTI_MOVE_THREADS / WARP);
    const unsigned warp = (blockIdx.x * (TUTTI_MOVE_THREADS / WARP) + threadIdx.x / WARP + warps -
                           rows_before % warps) %
                          warps;
    const unsigned rows = move.rows, each = max(warps / rows, 1U);
    const crew by = {threadIdx.x % WARP, WARP, warp % each, each};
#pragma unroll 1
    for (unsigned row = warp / each; row < rows; row += warps) {
        const uint64_t to = move.to + row * move.to_stride;
        if (move.from)
            copy<true>(by, move.from + row * move.from_stride, &to, 1, move.bytes);
        else
            fill_with_ones(by, to, move.bytes);
    }
}

} // namespace

// Reads of host memory are slow, so the first moves are fetched together with their count.
extern "C" __global__ void __launch_bounds__(TUTTI_MOVE_THREADS) tutti_relay(tutti_move_plan plan)
{
    constexpr unsigned head = sizeof(tutti_copy_list) / sizeof(uint64_t);
    __shared__ union {
        struct {
            tutti_copy_list copy_list;
            tutti_move moves[TUTTI_MOVES_AT_ONCE];
        } known;
        uint64_t words[sizeof(known) / sizeof(uint64_t)];
    } sheet;

    const tutti_copy_list &copy_list = sheet.known.copy_list;
    unsigned first = 0, rows = 0;
    do {
        __syncthreads();
        if (threadIdx.x >= (first ? head : 0) && threadIdx.x < sizeof(sheet) / sizeof(uint64_t))
            sheet.words[threadIdx.x] = fresh_word(plan.copy_list + first * sizeof(tutti_move) +
                                                  threadIdx.x * sizeof(uint64_t));
        __syncthreads();
        if (copy_list.unanswered)
            fill_with_ones({threadIdx.x, TUTTI_MOVE_THREADS, blockIdx.x, gridDim.x}, plan.output,
                           plan.output_bytes);
        if (copy_list.unanswered || copy_list.copy_round != plan.copy_round)
            return;

#pragma unroll 1
        for (unsigned i = 0; i < TUTTI_MOVES_AT_ONCE && first + i < copy_list.count; i++) {
            carry_out(sheet.known.moves[i], rows);
            rows += sheet.known.moves[i].rows;
        }
        first += TUTTI_MOVES_AT_ONCE;
    } while (first < copy_list.count);
}

extern "C" __global__ void __launch_bounds__(TUTTI_PLAN_COPY_THREADS)
    tutti_guard(tutti_guard_plan plan)
{
    if (__syncthreads_or(threadIdx.x == 0 && fresh_word(plan.cancel)))
        fill_with_ones({threadIdx.x, TUTTI_PLAN_COPY_THREADS, 0, 1}, plan.output,
                       plan.output_bytes);
}

extern "C" __global__ void tutti_empty()
{
}
