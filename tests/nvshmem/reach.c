/* What only PEs on different hosts make hard. The cases hold on one host too. */
#include "rig.h"

#include "cuda/driver.h"

#include <glob.h>
#include <sched.h>
#include <unistd.h>

static void check_transfer(uint32_t *source, uint32_t *dest, uint32_t *words, size_t length,
                           struct call call)
{
    const bool gets = call.verb == GET_NBI || call.verb == IGET;
    const ptrdiff_t to = call.dest_stride < 0 ? (ptrdiff_t)length - 1 : 0;
    const ptrdiff_t from = call.source_stride < 0 ? (ptrdiff_t)length - 1 : 0;
    memset(words, 0, length * sizeof(*words));
    store_bytes(dest, words, length * sizeof(*words));
    nvshmem_barrier_all();
    call.type = TYPE_uint32;
    call.dest = dest + to;
    call.source = source + from;
    call.pe = rig.next;
    perform(call);
    nvshmem_barrier_all();
    load_bytes(words, dest, length * sizeof(*words));
    for (ptrdiff_t i = 0; i < (ptrdiff_t)call.count; i++) {
        const uint32_t owner = gets ? rig.next : rig.previous;
        CHECK(words[to + i * call.dest_stride] == (owner << 24) + from + i * call.source_stride);
    }
    CHECK(!words[to + (ptrdiff_t)call.count * call.dest_stride]);
}

/* They outgrow a packet, and the contiguous ones also the limit on unanswered bytes and a stream
 * slot. */
static void test_long_transfers(void)
{
    const size_t length = 1100003, few = 70001;
    uint32_t *source = nvshmem_malloc(4 * length), *dest = nvshmem_malloc(4 * length);
    uint32_t *words = malloc(4 * length);
    const struct call calls[] = {
        {.verb = PUT_NBI, .count = length - 1, .dest_stride = 1, .source_stride = 1},
        {.verb = GET_NBI, .count = length - 1, .dest_stride = 1, .source_stride = 1},
        {.verb = IPUT, .count = few, .dest_stride = -2, .source_stride = 3},
        {.verb = IGET, .count = few, .dest_stride = 2, .source_stride = -3},
    };
    CHECK(words);
    for (size_t i = 0; i < length; i++)
        words[i] = ((uint32_t)rig.pe << 24) + i;
    store_bytes(source, words, 4 * length);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        check_transfer(source, dest, words, length, calls[i]);
    free(words);
    nvshmem_free(dest);
    nvshmem_free(source);
}

/* The GPU helper cuts these up, by their length and their alignment. */
static void test_short_puts(void)
{
    const size_t length = 8200, counts[] = {1, 2, 3, 7, 8, 9, 15, 1023, 8191, 8192};
    uint32_t *source = nvshmem_malloc(4 * length), *dest = nvshmem_malloc(4 * length + 4);
    uint32_t *words = malloc(4 * length);
    CHECK(words);
    for (size_t i = 0; i < length; i++)
        words[i] = ((uint32_t)rig.pe << 24) + i;
    store_bytes(source, words, 4 * length);
    for (size_t i = 0; i < 2 * COUNT_OF(counts); i++)
        check_transfer(
            source, dest + i % 2, words, length,
            (struct call){
                .verb = PUT_NBI, .count = counts[i / 2], .dest_stride = 1, .source_stride = 1});
    free(words);
    nvshmem_free(dest);
    nvshmem_free(source);
}

/* Each PE's slice is more than one cell of the kernels' queue. It is in place. */
static void test_long_reduction(void)
{
    const size_t count = 40001 * (size_t)rig.pes, pes = rig.pes;
    uint64_t *sums = nvshmem_malloc(8 * count), *words = malloc(8 * count);
    CHECK(words);
    for (size_t i = 0; i < count; i++)
        words[i] = i * (rig.pe + 1);
    store_bytes(sums, words, 8 * count);
    perform((struct call){
        .verb = SUM_REDUCE, .type = TYPE_uint64, .dest = sums, .source = sums, .count = count});
    load_bytes(words, sums, 8 * count);
    for (size_t i = 0; i < count; i++)
        CHECK(words[i] == i * pes * (pes + 1) / 2);
    free(words);
    nvshmem_free(sums);
}

/* A kernel ends with its put under way, and the stream's barrier must complete that. */
static void test_stream_after_kernel(void)
{
    const size_t size = 8 << 20;
    char *source = nvshmem_calloc(1, size), *dest = nvshmem_calloc(1, size);
    store_word(source + size - 8, 8, 1 + rig.pe);
    perform((struct call){.verb = PUT_NBI,
                          .type = TYPE_mem,
                          .dest = dest,
                          .source = source,
                          .count = size,
                          .pe = rig.next});
    nvshmemx_barrier_all_on_stream(rig.stream);
    CHECK(!rig.on_gpu || !tutti_cu.stream_synchronize(rig.stream));
    CHECK(load_word(dest + size - 8, 8) == 1U + rig.previous);
    nvshmem_free(dest);
    nvshmem_free(source);
}

/* More than may be unanswered, to every PE at once. A quiet completes them with no barrier: a third
 * PE is told, and looks. */
static void test_quiet(void)
{
    enum {
        EACH = 100
    };
    uint64_t *words = (uint64_t *)rig.extra, got[EACH];
    count_up(0, 0);
    for (int i = 0; i < EACH * rig.pes; i++)
        nvshmem_uint64_atomic_add(words + rig.pe, 1, i % rig.pes);
    nvshmem_quiet();
    nvshmemx_signal_op(rig.flags, 1, NVSHMEM_SIGNAL_SET, rig.next);
    nvshmem_signal_wait_until(rig.flags, NVSHMEM_CMP_EQ, 1);
    for (int pe = 0; pe < rig.pes; pe++)
        CHECK(nvshmem_uint64_g(words + rig.previous, pe) == EACH);
    for (int i = 0; i < EACH; i++)
        nvshmem_uint64_get_nbi(got + i, (uint64_t *)rig.source + i, 1, i % rig.pes);
    nvshmem_quiet();
    for (uint64_t i = 0; i < EACH; i++)
        CHECK(got[i] == i);
}

/* It makes no call of NVSHMEM's until the flag is set. With a GPU it waits inside the driver, in a
 * copy to pageable memory behind a blocked stream. */
static void stay_busy(void)
{
    uint64_t flag = 0;
    if (!rig.on_gpu) {
        while (!__atomic_load_n(rig.flags, __ATOMIC_ACQUIRE))
            sched_yield();
        return;
    }
    nvshmemx_signal_wait_until_on_stream(rig.flags, NVSHMEM_CMP_EQ, 1, rig.stream);
    CHECK(!tutti_cu.copy_async((uintptr_t)&flag, (uintptr_t)rig.flags, sizeof(flag), rig.stream));
    CHECK(!tutti_cu.stream_synchronize(rig.stream) && flag == 1);
}

static void test_busy_target(void)
{
    const int target = rig.pes - 1;
    uint64_t *words = (uint64_t *)rig.extra;
    count_up(0, 0);
    if (rig.pe == 0) {
        for (uint64_t i = 0; i < 20; i++)
            CHECK(nvshmem_uint64_atomic_fetch_add(words, 1, target) == i);
        CHECK(
            perform((struct call){
                .verb = G, .type = TYPE_size, .source = (size_t *)rig.source + 7, .pe = target}) ==
            7);
        perform((struct call){.verb = PUT_SIGNAL,
                              .type = TYPE_size,
                              .dest = words + 1,
                              .source = (size_t *)rig.source + 9,
                              .count = 1,
                              .flag = rig.flags,
                              .value = 1,
                              .op = NVSHMEM_SIGNAL_ADD,
                              .pe = target});
    }
    if (rig.pe == target) {
        stay_busy();
        CHECK(load_word(words, 8) == 20 && load_word(words + 1, 8) == 9);
    }
}

/* Both have a put under way at once. */
static void test_two_streams(void)
{
    size_t *source = (size_t *)rig.source, *dest = (size_t *)rig.extra;
    cu_stream other;
    count_up(0, 0);
    CHECK(!tutti_cu.stream_create(&other, TUTTI_CU_STREAM_NON_BLOCKING));
    nvshmemx_size_put_signal_on_stream(dest + 1, source + 6, 1, rig.flags, 1, NVSHMEM_SIGNAL_SET,
                                       rig.next, other);
    nvshmemx_signal_wait_until_on_stream(rig.flags, NVSHMEM_CMP_EQ, 1, rig.stream);
    nvshmemx_size_put_on_stream(dest, source + 5, 1, rig.next, rig.stream);
    await_stream();
    CHECK(!tutti_cu.stream_synchronize(other) && !tutti_cu.stream_destroy(other));
    nvshmem_barrier_all();
    CHECK(load_word(dest, 8) == 5 && load_word(dest + 1, 8) == 6);
}

/* How often the progress thread has gone to sleep. */
static long rma_progress_sleeps(void)
{
    long sum = 0;
    glob_t found;
    CHECK(!glob("/proc/self/task/*/status", 0, NULL, &found));
    for (char **path = found.gl_pathv; *path; path++) {
        char text[4096] = "";
        FILE *file = fopen(*path, "r");
        if (file && fread(text, 1, sizeof(text) - 1, file) && strstr(text, "tutti-rma")) {
            const char *switches = strstr(text, "\nvoluntary_ctxt_switches:");
            sum += switches ? strtol(strchr(switches, ':') + 1, NULL, 10) : 0;
        }
        if (file)
            fclose(file);
    }
    globfree(&found);
    return sum;
}

/* A progress thread that spun would never go to sleep, and one that napped would do so all the
 * time, as it does only for kernels. */
static void test_idle_rma_progress(void)
{
    perform((struct call){.verb = P, .type = TYPE_int, .dest = rig.dest, .pe = rig.next});
    nvshmem_barrier_all();
    for (int tries = 0; rig.layout; tries++) {
        const long before = rma_progress_sleeps();
        usleep(300000);
        const long sleeps = rma_progress_sleeps() - before;
        if (sleeps >= 1 && sleeps < (rig.has_kernels ? 400 : 10))
            break;
        CHECK(tries < 50);
    }
}

const struct test_case reach_cases[] = {
    {"reach/long_transfers", test_long_transfers, .forms = "sb"},
    {"reach/short_puts", test_short_puts, .forms = "sb"},
    {"reach/long_reduction", test_long_reduction, .forms = "b"},
    {"reach/stream_after_kernel", test_stream_after_kernel, .forms = "b"},
    {"reach/quiet", test_quiet, .forms = "h"},
    {"reach/busy_target", test_busy_target, .forms = "hs"},
    {"reach/two_streams", test_two_streams, .forms = "s", .needs_gpu = true},
    {"reach/idle_progress", test_idle_rma_progress, .forms = "s"},
    {0},
};
