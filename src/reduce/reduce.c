#include "reduce/reduce.h"

#include "reduce/sets.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>

static bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx2(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

/* The sticky exception flags in the low six bits are no part of the mode. */
enum {
    DEFAULT_MODE = 0x1f80,
    MODE_BITS = 0xffc0,
};

static uint64_t get_mode(void)
{
    return _mm_getcsr();
}

static void set_mode(uint64_t mode)
{
    _mm_setcsr(mode);
}
#elif defined(__aarch64__)
enum {
    DEFAULT_MODE = 0,
    MODE_BITS = 0x7ffffff,
};

static uint64_t get_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static void set_mode(uint64_t mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
#error "Tutti runs on x86-64 and AArch64, as CUDA does"
#endif

/* In the order of TUTTI_CPU_LOOPS's words, which is best first. */
static const struct {
    const struct tutti_loops *loops;
    bool (*runs_here)(void); /* NULL if it always does */
} sets[] = {
#if defined(__x86_64__)
    [1] = {&tutti_loops_avx512, has_avx512},
    [2] = {&tutti_loops_avx2, has_avx2},
#else
    [3] = {&tutti_loops_neon, NULL},
#endif
    [4] = {&tutti_loops_portable, NULL},
};

tutti_status tutti_loops_choose(unsigned choice, const struct tutti_loops **loops, tutti_error *err)
{
    for (unsigned i = 0; i < sizeof(sets) / sizeof(*sets); i++) {
        if ((!choice || choice == i) && sets[i].loops &&
            (!sets[i].runs_here || sets[i].runs_here())) {
            *loops = sets[i].loops;
            return TUTTI_OK;
        }
    }

    return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                      "TUTTI_CPU_LOOPS names an instruction set that this processor lacks");
}

void tutti_reduce_run(tutti_reduce_loop *loop, const struct tutti_reduce_args *reduce)
{
    uint64_t mode = get_mode();
    if ((mode & MODE_BITS) == DEFAULT_MODE) {
        loop(reduce);
        return;
    }

    set_mode(DEFAULT_MODE);
    loop(reduce);
    set_mode(mode);
}

/* In integers, so that the thread's rounding mode has no say. 1/n is never half way between two
 * neighbours unless it is a power of two below the subnormals, where rounding down is to even. */
uint64_t tutti_reciprocal(tutti_type type, int n)
{
    static const struct {
        int fraction_bits, bias;
    } formats[TUTTI_TYPE_COUNT] = {
        [TUTTI_float16] = {10, 15},  [TUTTI_float32] = {23, 127}, [TUTTI_float64] = {52, 1023},
        [TUTTI_bfloat16] = {7, 127}, [TUTTI_f8e4m3] = {3, 7},     [TUTTI_f8e5m2] = {2, 15},
    };
    int fraction_bits = formats[type].fraction_bits, bias = formats[type].bias;
    int shift = 0; /* 1/n = significand / 2^shift */

    while ((1LL << shift) < n && shift < bias - 1)
        shift++;

    unsigned __int128 one = (unsigned __int128)1 << (fraction_bits + shift);
    uint64_t significand = (uint64_t)((2 * one + n - 1) / (2 * (uint64_t)n));
    return ((uint64_t)(bias - shift - 1) << fraction_bits) + significand;
}
