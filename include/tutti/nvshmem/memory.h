/* Work on memory that is mapped, written once for the CPU and the GPU. A size is 1, 2, 4 or 8, and
 * in a kernel it is a constant wherever it matters, so each choice by size folds away. */
#ifndef TUTTI_NVSHMEM_MEMORY_H
#define TUTTI_NVSHMEM_MEMORY_H

#include "state.h"

/* Loads, stores and atomics are whole but unordered. Order comes from tutti_shmem_fence_all(): a
 * writer calls it between its data and its flag, and a reader between the flag and the data. */
#ifdef __CUDACC__
#define TUTTI_SHMEM_GET(T, at) (*(const volatile T *)(at))
#define TUTTI_SHMEM_SET(T, at, value) (*(volatile T *)(at) = (T)(value))
#define TUTTI_SHMEM_UPDATE(gpu, cpu, at, value) atomic##gpu##_system(at, value)
#define TUTTI_SHMEM_EXCHANGE_IF(at, expected, value) atomicCAS_system(at, expected, value)
typedef uint4 tutti_shmem_quad;

TUTTI_SHMEM_INLINE void tutti_shmem_fence_all(void)
{
    __threadfence_system();
}

TUTTI_SHMEM_INLINE uint64_t tutti_shmem_ticks(void)
{
    return (uint64_t)clock64();
}
#else
#define TUTTI_SHMEM_GET(T, at) __atomic_load_n((const T *)(at), __ATOMIC_ACQUIRE)
#define TUTTI_SHMEM_SET(T, at, value) __atomic_store_n((T *)(at), (T)(value), __ATOMIC_RELEASE)
#define TUTTI_SHMEM_UPDATE(gpu, cpu, at, value) __atomic_##cpu(at, value, __ATOMIC_ACQ_REL)
#define TUTTI_SHMEM_EXCHANGE_IF(at, expected, value)                                             \
    (__atomic_compare_exchange_n(at, &(expected), value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST), \
     expected)
typedef struct __attribute__((aligned(16), may_alias)) {
    uint64_t halves[2];
} tutti_shmem_quad;

TUTTI_SHMEM_INLINE void tutti_shmem_fence_all(void)
{
    /* GCC warns of __atomic_thread_fence() in a program that is built with ThreadSanitizer. */
    __sync_synchronize(); // NOLINT(clang-diagnostic-atomic-implicit-seq-cst)
}

TUTTI_SHMEM_INLINE uint64_t tutti_shmem_ticks(void)
{
    static uint64_t ticks; /* it guards no data */
    return __atomic_add_fetch(&ticks, 1, __ATOMIC_RELAXED);
}
#endif

TUTTI_SHMEM_INLINE uint64_t tutti_shmem_load(const void *at, unsigned size)
{
    if (size == 8)
        return TUTTI_SHMEM_GET(uint64_t, at);
    if (size == 4)
        return TUTTI_SHMEM_GET(uint32_t, at);
    return size == 2 ? TUTTI_SHMEM_GET(uint16_t, at) : TUTTI_SHMEM_GET(uint8_t, at);
}

TUTTI_SHMEM_INLINE void tutti_shmem_store(void *at, unsigned size, uint64_t value)
{
    if (size == 8)
        TUTTI_SHMEM_SET(uint64_t, at, value);
    else if (size == 4)
        TUTTI_SHMEM_SET(uint32_t, at, value);
    else if (size == 2)
        TUTTI_SHMEM_SET(uint16_t, at, value);
    else
        TUTTI_SHMEM_SET(uint8_t, at, value);
}

#define TUTTI_SHMEM_DEFINE_UPDATE(name, T)                                        \
    TUTTI_SHMEM_INLINE T name(enum tutti_shmem_op op, T *at, T value, T expected) \
    {                                                                             \
        switch (op) {                                                             \
        case TUTTI_SHMEM_SWAP:                                                    \
            return TUTTI_SHMEM_UPDATE(Exch, exchange_n, at, value);               \
        case TUTTI_SHMEM_ADD:                                                     \
            return TUTTI_SHMEM_UPDATE(Add, fetch_add, at, value);                 \
        case TUTTI_SHMEM_AND:                                                     \
            return TUTTI_SHMEM_UPDATE(And, fetch_and, at, value);                 \
        case TUTTI_SHMEM_OR:                                                      \
            return TUTTI_SHMEM_UPDATE(Or, fetch_or, at, value);                   \
        case TUTTI_SHMEM_XOR:                                                     \
            return TUTTI_SHMEM_UPDATE(Xor, fetch_xor, at, value);                 \
        default:                                                                  \
            return TUTTI_SHMEM_EXCHANGE_IF(at, expected, value);                  \
        }                                                                         \
    }
TUTTI_SHMEM_DEFINE_UPDATE(tutti_shmem_update_4, unsigned)
TUTTI_SHMEM_DEFINE_UPDATE(tutti_shmem_update_8, unsigned long long)

/* Returns what was there, except for a store. Only a load or a store may be narrower than 4. */
TUTTI_SHMEM_INLINE uint64_t tutti_shmem_apply(enum tutti_shmem_op op, void *at, unsigned size,
                                              uint64_t value, uint64_t expected)
{
    if (op == TUTTI_SHMEM_LOAD)
        return tutti_shmem_load(at, size);
    if (op == TUTTI_SHMEM_STORE) {
        tutti_shmem_store(at, size, value);
        return 0;
    }

    return size == 4 ? tutti_shmem_update_4(op, (unsigned *)at, (unsigned)value, (unsigned)expected)
                     : tutti_shmem_update_8(op, (unsigned long long *)at, value, expected);
}

/* One of the threads that share a piece of work. */
struct tutti_shmem_worker {
    unsigned index, count;
};

/* Strides are in elements. A size may be 16 here, and the elements need not be aligned. */
TUTTI_SHMEM_INLINE void tutti_shmem_copy_strided(struct tutti_shmem_worker worker, char *to,
                                                 const char *from, ptrdiff_t to_stride,
                                                 ptrdiff_t from_stride, size_t count, unsigned size)
{
    unsigned unit = size < 8 ? size : 8;
    if (((uintptr_t)to | (uintptr_t)from) % unit)
        unit = 1;

    for (size_t i = worker.index; i < count; i += worker.count) {
        const ptrdiff_t place = (ptrdiff_t)(i * size);
        for (unsigned part = 0; part < size; part += unit)
            tutti_shmem_store(to + place * to_stride + part, unit,
                              tutti_shmem_load(from + place * from_stride + part, unit));
    }
}

/* Turns an integer's bits into a word that has its order. */
TUTTI_SHMEM_INLINE uint64_t tutti_shmem_ordinal(uint64_t bits, unsigned size,
                                                enum tutti_shmem_kind kind)
{
    return (bits << (64 - 8 * size)) ^ ((uint64_t)(kind == TUTTI_SHMEM_SIGNED) << 63);
}

TUTTI_SHMEM_INLINE bool tutti_shmem_satisfies(const struct tutti_shmem_condition *condition,
                                              size_t index, uint64_t bits)
{
    const unsigned size = condition->size;
    const char *values = (const char *)condition->values;
    uint64_t value = values ? tutti_shmem_load(values + index * size, size) : condition->value;
    uint64_t left = tutti_shmem_ordinal(bits, size, condition->kind),
             right = tutti_shmem_ordinal(value, size, condition->kind);

    switch (condition->cmp) {
    case NVSHMEM_CMP_EQ:
        return left == right;
    case NVSHMEM_CMP_NE:
        return left != right;
    case NVSHMEM_CMP_GT:
        return left > right;
    case NVSHMEM_CMP_LE:
        return left <= right;
    case NVSHMEM_CMP_LT:
        return left < right;
    default:
        return left >= right;
    }
}

/* Where a wait or a test has got to. It starts zeroed. */
struct tutti_shmem_scan {
    size_t passed;   /* variables, of a wait for all: one may change again once it has been seen */
    uint64_t result; /* what the call returns, if it returns now */
};

/* Calls for any variable must in time return each that holds, so they start anywhere. The ticks are
 * mixed, since a program's loop may take a fixed number of them. */
TUTTI_SHMEM_INLINE size_t tutti_shmem_any_start(size_t count)
{
    uint64_t bits = tutti_shmem_ticks() * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 32) * 0x9e3779b97f4a7c15ULL;
    return (size_t)((bits >> 32) * (count >> 32 ? 0xffffffffU : count) >> 32);
}

/* Looks at the variables once. Returns whether a wait is over, as it is if there are none. */
TUTTI_SHMEM_INLINE bool tutti_shmem_look(const struct tutti_shmem_condition *condition,
                                         struct tutti_shmem_scan *scan)
{
    const enum tutti_shmem_quorum quorum = condition->quorum;
    const size_t start = quorum == TUTTI_SHMEM_ANY ? tutti_shmem_any_start(condition->count) : 0;
    bool missed = false;
    scan->result = quorum == TUTTI_SHMEM_ANY ? SIZE_MAX : 0;

    TUTTI_SHMEM_ROLLED
    for (size_t step = scan->passed; step < condition->count; step++) {
        const size_t i = start + step - (start + step < condition->count ? 0 : condition->count);
        if (condition->status && condition->status[i])
            continue;

        const char *variable = (const char *)condition->variables + i * condition->size;
        uint64_t bits = tutti_shmem_load(variable, condition->size);
        if (!tutti_shmem_satisfies(condition, i, bits)) {
            missed = true;
            if (quorum == TUTTI_SHMEM_ALL) {
                scan->passed = i;
                return false;
            }
        } else if (quorum == TUTTI_SHMEM_SOME) {
            condition->indices[scan->result++] = i;
        } else if (quorum != TUTTI_SHMEM_ALL) {
            scan->result = quorum == TUTTI_SHMEM_ANY ? i : bits;
            return true;
        }
    }

    if (quorum == TUTTI_SHMEM_ALL)
        scan->result = 1;
    return !missed || (quorum == TUTTI_SHMEM_SOME && scan->result);
}

#endif
