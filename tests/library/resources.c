/* Too little of something, a great deal of data, and what the library takes while it has little
 * to do. */
#include "scenario.h"

#include "base/clock.h"
#include "harness/census.h"
#include "harness/gpu.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void limit_descriptors(rlim_t count)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = count < limit.rlim_max ? count : limit.rlim_max;
    require(!setrlimit(RLIMIT_NOFILE, &limit), "can't limit the descriptors");
}

/* Allows one more descriptor each time, until init succeeds. */
static void few_descriptors(struct tester *tester)
{
    int first_free = open("/dev/null", O_RDONLY), spare = 0;
    close(first_free);
    for (;; spare++) {
        tester_doing("init with %d descriptors", spare);
        limit_descriptors(first_free + spare);
        ncclResult_t result = ncclCommInitAll(tester->comm, tester->ranks, NULL);
        limit_descriptors(1024);
        if (result == ncclSuccess)
            break;
        require_error(result, ncclSystemError, "Too many open files");
        require(spare < 64, "init never succeeds");
    }
    require(spare > 0, "init needed no descriptor, so no failure was tested");
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    add_each_kind(batch, tester, 5000, 0);
    batch_run(batch);
    batch_close(batch);
    tester_disconnect(tester, tester->comm);
}

/* Idle communicators share their process's thread and connections. */
static void many_communicators(struct tester *tester)
{
    enum {
        ON_ONE_HOST = 500,
        ON_SEVERAL = 200
    };
    static ncclComm_t comms[ON_ONE_HOST];
    const int most = options.hosts > 1 ? ON_SEVERAL : ON_ONE_HOST;
    const int count = TUTTI_SANITIZED ? most / 10 : most;
    const int few = 4;
    struct census with_few = {0};

    limit_descriptors(1024);
    for (int i = 0; i < count; i++) {
        tester_doing("make communicator %d", i);
        tester_connect(tester, &comms[i]);
        if (i == few)
            with_few = census_take();
    }
    require_within(TUTTI_SECOND, census_take().threads <= with_few.threads,
                   "the threads have grown from %d to %d", with_few.threads, census_take().threads);

    const struct tester last = tester_with(tester, &comms[count - 1]);
    require_usable(&last);
    for (int i = 0; i < count; i++)
        tester_disconnect(tester, &comms[i]);
}

static void too_much_memory(struct tester *tester)
{
    static const size_t sizes[] = {(size_t)1 << 50, SIZE_MAX - 4096, SIZE_MAX};
    ncclResult_t expected =
        options.target == TARGET_HOST ? ncclSystemError : ncclUnhandledCudaError;
    void *memory;
    (void)tester;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        tester_doing("allocate %zu bytes", sizes[i]);
        require_error(ncclMemAlloc(&memory, sizes[i]), expected, "bytes");
    }
    require_success(ncclMemAlloc(&memory, 4096));
    require_success(ncclMemFree(memory));
}

static int64_t cpu_time(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * TUTTI_SECOND + used.tv_nsec;
}

/* It is CPU time that counts, so a busy machine can't fail this. The variant is the kind. */
static void idle_wait(struct tester *tester)
{
    const int64_t delay = 400 * TUTTI_MS;
    struct batch *batch = batch_open(tester, (struct batch_setup){0});
    batch_add(batch, (struct call){.kind = tester->variant, .count = 8, .root = 0, .peer = 1});
    batch_prepare(batch);
    batch_upload(batch);
    if (tester->index == 0)
        nanosleep(&(struct timespec){.tv_nsec = delay}, NULL);
    int64_t start = cpu_time();
    batch_issue_all(batch);
    int64_t used = cpu_time() - start;
    require(used < delay / 5, "the wait took %d ms of CPU time", (int)(used / TUTTI_MS));
    batch_download(batch);
    batch_check(batch);
    batch_close(batch);
}

/* The driver is there to be found, and a job on host memory must still leave it alone. */
static void cuda_left_alone(struct tester *tester)
{
    void *driver = gpu_open_double();
    cu_result (*device_count)(int *);
    int count;
    tester_connect(tester, tester->comm);
    struct batch *batch = batch_open_in(tester, MEMORY_PAGEABLE);
    add_each_kind(batch, tester, 100, 0);
    batch_run(batch);
    batch_close(batch);
    tester_disconnect(tester, tester->comm);
    *(void **)&device_count = dlsym(driver, "cuDeviceGetCount");
    require(device_count(&count) == TUTTI_CUDA_ERROR_NOT_INITIALIZED, "CUDA was initialised");
}

/* Too large for a batch, which keeps three copies. The data is a piece that repeats, with a length
 * that divides no power of two, and the last piece has guard bytes behind it. */
static void past_two_billion(struct tester *tester)
{
    const size_t piece = 127 << 16, count = ((size_t)1 << 31) + 12345, total = count + 64;
    struct call call = {.type = TUTTI_int8, .op = TUTTI_SUM, .count = piece, .seed = options.seed};
    if (TUTTI_SANITIZED)
        tester_end(SKIPPED, "too large for a sanitizer");
    struct buffer data = buffer_alloc(MEMORY_PLAIN, total), image = buffer_alloc_image(piece);
    struct buffer wanted = buffer_alloc(MEMORY_PAGEABLE, piece);
    tester_doing("all_reduce of %zu int8", count);
    call_write_input(&call, tester->ranks, tester->rank[0], image.base);
    call_write_result(&call, tester->ranks, tester->rank[0], wanted.base);
    for (size_t at = 0; at < total; at += piece)
        buffer_copy(&data, data.base + at, image.base, total - at < piece ? total - at : piece,
                    NULL);
    require_success(
        ncclAllReduce(data.base, data.base, count, ncclInt8, ncclSum, tester->comm[0], NULL));
    stream_wait(NULL);
    char guard[64];
    memcpy(guard, image.base + count % piece, sizeof(guard));
    for (size_t at = 0; at < total; at += piece) {
        size_t size = total - at < piece ? total - at : piece;
        if (size < piece)
            memcpy(wanted.base + count % piece, guard, sizeof(guard));
        buffer_copy(&data, image.base, data.base + at, size, NULL);
        stream_wait(NULL);
        require(!memcmp(image.base, wanted.base, size), "the piece at %zu is wrong", at);
    }
    tester_barrier();
    buffer_free(&data);
    buffer_free(&image);
    buffer_free(&wanted);
}

static void address_space(struct tester *tester)
{
    const size_t before = census_segment_bytes();

    tester_connect(tester, tester->comm);
    const size_t mib_each = ((census_segment_bytes() - before) / tester->ranks) >> 20;
    require(mib_each <= 12, "a communicator maps %zu MiB for each rank", mib_each);
    tester_disconnect(tester, tester->comm);
}

const struct scenario resources_scenarios[] = {
    {"few_descriptors", few_descriptors, ON_HOST, .layouts = "3d", .flags = JOB_ALONE},
    {"many_communicators", many_communicators, ON_HOST, .layouts = "8p", .flags = JOB_ALONE},
    {"address_space", address_space, ON_HOST, "8p", .flags = JOB_ALONE | JOB_ONE_HOST},
    {"too_much_memory", too_much_memory, ON_ALL, .layouts = "1p"},
    {"idle_collective", idle_wait, ON_HOST, .layouts = "3p", .variant = ALL_REDUCE},
    {"idle_receive", idle_wait, ON_HOST, .layouts = "2p", .variant = TRANSFER},
    {"cuda_left_alone", cuda_left_alone, ON_HOST, .layouts = "2p", .flags = JOB_ALONE},
    {"past_two_billion", past_two_billion, ON_HOST | ON_GPU, .layouts = "2p", .flags = JOB_FRESH},
    {0},
};
