/* The same bits from every instruction set and from the GPU, on the values that tell them apart. */
#include "scenario.h"

#include "tutti.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <xmmintrin.h>

enum {
    FLUSH_TO_ZERO = 0x8040, /* results, and operands */
    STATUS_FLAGS = 0x3f
};

static uint64_t read_control(void)
{
    return _mm_getcsr() & ~STATUS_FLAGS;
}

static void write_control(uint64_t bits)
{
    _mm_setcsr(bits);
}
#else
enum {
    FLUSH_TO_ZERO = 1 << 24 | 1 << 19 /* float and double, and half */
};

static uint64_t read_control(void)
{
    uint64_t bits;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
}

static void write_control(uint64_t bits)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(bits));
}
#endif

static bool cpu_has(const char *loops)
{
#ifdef __x86_64__
    if (!strcmp(loops, "avx512"))
        return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return !strcmp(loops, "avx2") ? __builtin_cpu_supports("avx2") : !strcmp(loops, "portable");
#else
    return !strcmp(loops, "neon") || !strcmp(loops, "portable");
#endif
}

/* Skips the job if this CPU lacks the loops that TUTTI_CPU_LOOPS asks for. */
static void require_loops(void)
{
    const char *wanted = getenv("TUTTI_CPU_LOOPS"), *name = "";
    ncclComm_t comm;
    if (!wanted || options.target != TARGET_HOST)
        return;
    ncclResult_t result = ncclCommInitAll(&comm, 1, NULL);
    if (result == ncclInvalidArgument && !cpu_has(wanted))
        tester_end(SKIPPED, "%s", ncclGetLastError(NULL));
    require_success(result);
    require_success(tuttiCommGetEngine(comm, &comm, &name));
    require(strstr(name, wanted), "the engine is %s", name);
    require_success(ncclCommDestroy(comm));
}

static void add_each_reduction(struct batch *batch, const struct tester *tester, tutti_type type,
                               enum values values, size_t count)
{
    for (tutti_redop op = 0; op < TUTTI_REDOP_COUNT; op++) {
        enum kind kind = values == VALUES_EVERY ? REDUCE : ALL_REDUCE;
        struct call call = random_call(tester, kind, 0, hash(count, type * TUTTI_REDOP_COUNT + op));
        call.type = type;
        call.op = op;
        call.count = count;
        call.values = values;
        batch_add(batch, call);
    }
}

/* All patterns need only two ranks. Short lengths reach each loop's head and tail. */
static void awkward(struct tester *tester)
{
    require_loops();
    tester_connect(tester, tester->comm);
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    for (tutti_type type = 0; type < TUTTI_TYPE_COUNT; type++) {
        for (size_t count = 1; count < 300; count += 1 + count / 2)
            add_each_reduction(batch, tester, type, VALUES_AWKWARD, count);
        add_each_reduction(batch, tester, type, VALUES_AWKWARD, 2999);
        if (formats[type].size <= 2 && tester->ranks == 2)
            add_each_reduction(batch, tester, type, VALUES_EVERY, PATTERN_COUNT);
        batch_run(batch);
    }
    batch_close(batch);
    tester_disconnect(tester, tester->comm);
}

/* Each rank has a mode of its own during the calls, and must find it unchanged after them. */
static void floating_point_modes(struct tester *tester)
{
    static const int roundings[] = {FE_TONEAREST, FE_UPWARD, FE_TOWARDZERO, FE_DOWNWARD};
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    for (tutti_type type = TUTTI_float16; type < TUTTI_TYPE_COUNT; type++) {
        add_each_reduction(batch, tester, type, VALUES_AWKWARD, 61);
        add_each_reduction(batch, tester, type, VALUES_AWKWARD, 1500);
        batch_prepare(batch);
        batch_upload(batch);
        fesetround(roundings[(tester->index + type) % COUNT_OF(roundings)]);
        write_control(read_control() | (tester->index % 2 ? 0 : FLUSH_TO_ZERO));
        uint64_t before = read_control();
        batch_issue_all(batch);
        require(read_control() == before, "the floating-point mode changed");
        fesetenv(FE_DFL_ENV);
        batch_download(batch);
        batch_check(batch);
    }
    batch_close(batch);
}

#define LOOPS "TUTTI_CPU_LOOPS="
#define STREAMING "TUTTI_HOST_EAGER_BYTES=0 TUTTI_HOST_STREAM_BYTES=0 "

const struct scenario arithmetic_scenarios[] = {
    {"portable", awkward, ON_HOST, .layouts = "1p 2p 5d", LOOPS "portable", JOB_ALONE},
    {"portable_streaming", awkward, ON_HOST, .layouts = "3p", STREAMING LOOPS "portable",
     JOB_ALONE},
    {"avx2", awkward, ON_HOST, .layouts = "1p 2p 5d", LOOPS "avx2", JOB_ALONE},
    {"avx2_streaming", awkward, ON_HOST, .layouts = "3p", STREAMING LOOPS "avx2", JOB_ALONE},
    {"avx512", awkward, ON_HOST, .layouts = "1p 2p 5d", LOOPS "avx512", JOB_ALONE},
    {"avx512_streaming", awkward, ON_HOST, .layouts = "3p", STREAMING LOOPS "avx512", JOB_ALONE},
    {"neon", awkward, ON_HOST, .layouts = "1p 2p 5d", LOOPS "neon", JOB_ALONE},
    {"neon_streaming", awkward, ON_HOST, .layouts = "3p", STREAMING LOOPS "neon", JOB_ALONE},
    {"kernels", awkward, ON_GPU, .layouts = "1p 2d 3d 8d", .flags = JOB_UNCONNECTED},
    {"floating_point_modes", floating_point_modes, ON_ALL, .layouts = "3p 3d"},
    {0},
};
