/* Init, the heap, and the rest of what only the host does. */
#include "rig.h"

#include "cuda/driver.h"
#include "double/calls.h"
#include "nvshmem/state.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

_Static_assert(sizeof(nvshmemx_uniqueid_t) == 128 && sizeof(nvshmemx_init_attr_t) == 144 &&
                   sizeof(nvshmem_team_config_t) == 64,
               "the structures have NVSHMEM's sizes");

/* A put to the last byte arrives, so the block lies alike on all PEs. */
static void check_symmetric(char *block, size_t size)
{
    nvshmem_char_p(block + size - 1, (char)(rig.pe + 1), rig.next);
    nvshmem_barrier_all();
    CHECK(load_word(block + size - 1, 1) == rig.previous + 1U);
}

static void test_allocation(void)
{
    enum {
        BLOCKS = 12
    };
    char *blocks[BLOCKS] = {0}, *first = nvshmem_malloc(1);
    size_t sizes[BLOCKS];
    nvshmem_free(first);
    nvshmem_free(NULL);
    CHECK(!nvshmem_malloc(0) && !nvshmem_calloc(0, 8) && !nvshmem_calloc(8, 0));
    for (uint64_t round = 0; round < 80; round++) {
        const size_t i = hash(round, 0) % BLOCKS, alignment = (size_t)1 << hash(round, 1) % 22;
        nvshmem_free(blocks[i]);
        sizes[i] = 1 + hash(round, 2) % 5000;
        blocks[i] = round % 2 ? nvshmem_align(alignment, sizes[i]) : nvshmem_malloc(sizes[i]);
        CHECK((uintptr_t)blocks[i] % 256 == 0 &&
              (round % 2 == 0 || (uintptr_t)blocks[i] % alignment == 0));
        for (size_t k = 0; k < BLOCKS; k++)
            CHECK(k == i || !blocks[k] || blocks[k] + sizes[k] <= blocks[i] ||
                  blocks[i] + sizes[i] <= blocks[k]);
        check_symmetric(blocks[i], sizes[i]);
    }
    for (size_t i = 0; i < BLOCKS; i++)
        nvshmem_free(blocks[i]);
    /* The holes have joined again, and what was written there is gone. */
    static const char zeros[ROOM];
    char *whole = nvshmem_calloc(ROOM, 64);
    CHECK(whole == first && holds(whole, zeros, ROOM));
    nvshmem_free(whole);
}

static void test_growth(void)
{
    const size_t size = (size_t)300 << 20;
    char *large = nvshmem_malloc(size), *last = large + size - 8;
    check_symmetric(large, size);
    store_word(rig.source, 8, 7 + rig.pe);
    CHECK(!perform((struct call){
        .verb = FCOLLECT, .type = TYPE_long, .dest = large, .source = rig.source, .count = 1}));
    CHECK(!perform((struct call){.verb = OR_REDUCE,
                                 .type = TYPE_ulong,
                                 .dest = last,
                                 .source = large + 8 * (rig.pes - 1),
                                 .count = 1}));
    CHECK(load_word(last, 8) == 6U + rig.pes);
    nvshmem_free(large);
}

static void test_large_alignments(void)
{
    char *blocks[12];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        const size_t alignment = (size_t)4 << (20 + i % 4);
        blocks[i] = nvshmem_align(alignment, 1000);
        CHECK((uintptr_t)blocks[i] % alignment == 0);
        check_symmetric(blocks[i], 1000);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        nvshmem_free(blocks[i]);
}

/* Each block is too large for the segment of the one before, which is then given back. Without that
 * the job would run out of segments. */
static void test_reuse(void)
{
    for (size_t mib = 257; mib < 257 + (rig.heap_is_pinned ? 2 : 70); mib++) {
        char *block = nvshmem_malloc(mib << 20);
        check_symmetric(block, mib << 20);
        nvshmem_free(block);
    }
}

static void test_queries(void)
{
    char name[NVSHMEM_MAX_NAME_LEN];
    int major, minor, patch, provided;
    nvshmem_info_get_name(name);
    CHECK(strstr(name, "Tutti"));
    nvshmem_info_get_version(&major, &minor);
    CHECK(major == 1 && minor == 3);
    nvshmemx_vendor_get_version_info(&major, &minor, &patch);
    CHECK(major * 10000 + minor * 100 + patch == NVSHMEM_VENDOR_VERSION);
    CHECK(!nvshmemx_mc_ptr(NVSHMEM_TEAM_WORLD, rig.dest));
    CHECK(!nvshmem_init_thread(NVSHMEM_THREAD_MULTIPLE, &provided) &&
          provided == NVSHMEM_THREAD_SERIALIZED);
    nvshmem_finalize(); /* of that init only */
    CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED);
    CHECK(!nvshmemx_buffer_register(name, sizeof(name)) && !nvshmemx_buffer_unregister(name));
    CHECK(nvshmemx_cumodule_init(NULL) == NVSHMEMX_ERROR_INVALID_VALUE);
}

static void test_team_arguments(void)
{
    const int rows[][3] = {{0, 1, 0}, {-1, 1, 1}, {rig.pes, 1, 1},      {0, 1, rig.pes + 1},
                           {0, 0, 2}, {0, -1, 2}, {0, INT_MAX, INT_MAX}};
    nvshmem_team_config_t config = NVSHMEM_TEAM_CONFIG_INITIALIZER;
    nvshmem_team_t team, other;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        team = 0;
        CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, rows[i][0], rows[i][1], rows[i][2],
                                         NULL, 0, &team) &&
              team == NVSHMEM_TEAM_INVALID);
    }
    CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &team));
    CHECK(nvshmem_team_split_2d(NVSHMEM_TEAM_WORLD, 0, NULL, 0, &team, NULL, 0, &other));
    config.num_contexts = 3;
    CHECK(!nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, rig.pes, &config,
                                      NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS, &team));
    config.num_contexts = 0;
    nvshmem_team_get_config(team, &config);
    CHECK(config.num_contexts == 3);
    nvshmem_team_destroy(team);
}

/* The next job numbers its PEs backwards, and has a team from before its heap. */
static void test_unique_id(void)
{
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
    nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
    nvshmem_team_t team;
    const int pe = rig.pes - 1 - rig.pe;
    CHECK(rig.pe != 0 || !nvshmemx_get_uniqueid(&id));
    store_bytes(rig.source, &id, sizeof(id));
    nvshmem_broadcastmem(NVSHMEM_TEAM_WORLD, rig.dest, rig.source, sizeof(id), 0);
    load_bytes(&id, rig.dest, sizeof(id));
    rig_stop();
    CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
    CHECK(nvshmem_my_pe() == rig.pe && nvshmem_team_n_pes(NVSHMEM_TEAM_WORLD) == rig.pes);
    CHECK(!nvshmem_ptr(rig.dest, rig.pe));
    CHECK(!nvshmemx_set_attr_uniqueid_args(pe, rig.pes, &id, &attr));
    CHECK(!nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr) && nvshmem_my_pe() == pe);
    nvshmem_barrier_all();
    CHECK(!nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, rig.pes, NULL, 0, &team));
    CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
    rig_choose_gpu();
    nvshmem_barrier_all();
    CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED + rig.on_gpu);
    rig_equip();
    store_word(rig.source, 4, 1);
    CHECK(!perform((struct call){.verb = SUM_REDUCE,
                                 .type = TYPE_int,
                                 .team = team,
                                 .dest = rig.dest,
                                 .source = rig.source,
                                 .count = 1}));
    CHECK(load_word(rig.dest, 4) == (unsigned)rig.pes);
    rig_stop();
    rig_start();
}

static struct {
#define X(member, symbol, parameters) cu_result(*member) parameters;
    TEST_CU_CALLS(X)
#undef X
} more;

static void bind_more(void)
{
#define X(member, symbol, parameters) *(void **)&more.member = dlsym(rig.driver, #symbol);
    TEST_CU_CALLS(X)
#undef X
}

static cu_address create_buffer(size_t size)
{
    cu_address address;
    int device;
    CHECK(!tutti_cu.context_device(&device) && !tutti_vmm_alloc(&tutti_cu, device, size, &address));
    return address;
}

static void test_own_buffers(void)
{
    const size_t size = TUTTI_VMM_GRANULE;
    if (rig.heap_is_pinned) /* it is refused there */
        return;
    char *own = (char *)(uintptr_t)create_buffer(size);
    char *buffer = nvshmemx_buffer_register_symmetric(own, size, 0);
    check_symmetric(buffer, size);
    store_word(buffer, 4, 1 + rig.pe);
    CHECK(!perform((struct call){
        .verb = MAX_REDUCE, .type = TYPE_int, .dest = buffer + 4, .source = buffer, .count = 1}));
    CHECK(load_word(buffer + 4, 4) == (unsigned)rig.pes);
    CHECK(nvshmemx_buffer_unregister_symmetric(rig.dest, size) == NVSHMEMX_ERROR_INVALID_VALUE);
    CHECK(!nvshmemx_buffer_unregister_symmetric(buffer, size) && !nvshmem_ptr(buffer, rig.next));
    CHECK(!tutti_cu.mem_unmap((uintptr_t)own, size) &&
          !tutti_cu.address_free((uintptr_t)own, size));
}

/* Each replay adds to the next PE's word, and sums the words. */
static void test_graphs(void)
{
    cu_graph graph;
    cu_graph_exec exec;
    uint64_t *sum = (uint64_t *)rig.dest;
    bind_more();
    count_up(0, 0);
    CHECK(!more.capture_begin(rig.stream, TEST_CU_STREAM_CAPTURE_MODE_GLOBAL));
    nvshmemx_uint64_put_signal_on_stream((uint64_t *)rig.extra, (uint64_t *)rig.source + 9, 1,
                                         rig.flags, 1, NVSHMEM_SIGNAL_ADD, rig.next, rig.stream);
    nvshmemx_barrier_all_on_stream(rig.stream);
    nvshmemx_uint64_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, sum, rig.flags, 1, rig.stream);
    CHECK(!more.capture_end(rig.stream, &graph) && !more.graph_instantiate(&exec, graph, 0));
    for (uint64_t replay = 1; replay <= 3; replay++) {
        CHECK(!more.graph_launch(exec, rig.stream));
        await_stream();
        CHECK(load_word(sum, 8) == replay * rig.pes && load_word(rig.extra, 8) == 9);
    }
    CHECK(!more.graph_exec_destroy(exec) && !more.graph_destroy(graph));
}

static bool is_known_to_cuda(const void *address)
{
    unsigned type = 0;
    CHECK(!tutti_cu.pointer_attributes(1, (int[]){TUTTI_CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
                                       (void *[]){&type}, (uintptr_t)address));
    return type;
}

/* A kernel can use only memory that CUDA knows. */
static void test_local_buffers(void)
{
    static _Alignas(4096) long words[512];
    words[9] = 70 + rig.pe;
    CHECK(!nvshmemx_buffer_register(words, sizeof(words)) &&
          !nvshmemx_buffer_register(rig.extra, 8));
    CHECK(is_known_to_cuda(words));
    perform((struct call){.verb = PUT,
                          .type = TYPE_long,
                          .dest = rig.dest,
                          .source = words + 9,
                          .count = 1,
                          .pe = rig.next});
    nvshmem_barrier_all();
    CHECK(load_word(rig.dest, 8) == 70U + rig.previous);
    CHECK(!nvshmemx_buffer_unregister(words) && !nvshmemx_buffer_unregister(rig.extra));
    CHECK(!is_known_to_cuda(words));
    CHECK(!nvshmemx_buffer_register(words, sizeof(words)));
    nvshmemx_buffer_unregister_all();
    CHECK(!is_known_to_cuda(words));
}

/* The double's module has its view in `dest`. test_gpu.py loads real ones. */
static void test_loaded_modules(void)
{
    char image[100];
    cu_module module, foreign;
    if (!dlsym(rig.driver, "doubleLiveObjects"))
        return;
    snprintf(image, sizeof(image), "_Z17tutti_shmem_viewsILi%dEE %p %zu", TUTTI_SHMEM_LAYOUT,
             (void *)rig.dest, sizeof(struct tutti_shmem_view));
    CHECK(!tutti_cu.module_load(&module, image) && !tutti_cu.module_load(&foreign, ""));
    CHECK(nvshmemx_cumodule_init(foreign) && nvshmemx_cumodule_finalize(foreign));

    for (int is_library = 0; is_library < 2; is_library++) {
        struct tutti_shmem_view view = {0};
        store_bytes(rig.dest, &view, sizeof(view));
        CHECK(!(is_library ? nvshmemx_culibrary_init((cu_library)module)
                           : nvshmemx_cumodule_init(module)));
        load_bytes(&view, rig.dest, sizeof(view));
        CHECK(view.pe == rig.pe && view.pes == rig.pes && view.directory);
        CHECK(!(is_library ? nvshmemx_culibrary_finalize((cu_library)module)
                           : nvshmemx_cumodule_finalize(module)));
    }

    /* One finalize ends both inits, so that nothing is written into an unloaded module. */
    CHECK(!nvshmemx_cumodule_init(module) && !nvshmemx_cumodule_init(module));
    CHECK(!nvshmemx_cumodule_finalize(module) && nvshmemx_cumodule_finalize(module));
    CHECK(!tutti_cu.module_unload(module) && !tutti_cu.module_unload(foreign));
}

static void block_default_stream(uint64_t *until, uint64_t value)
{
    cu_mem_op wait = {TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_64, .value = value};
    CHECK(!tutti_cu.host_address(&wait.address, until, 0) &&
          !tutti_cu.stream_mem_ops(NULL, 1, &wait, 0));
}

/* It takes longer than the short limit of a host call. */
static void *unblock_late(void *until)
{
    usleep(400000);
    __atomic_fetch_add((uint64_t *)until, 1, __ATOMIC_RELEASE); /* pairs with the stream's wait */
    return NULL;
}

/* The fill stands for a slow cudaMemset(), which returns before it has taken effect. */
static void test_default_stream(void)
{
    pthread_t thread;
    uint64_t *until;
    bind_more();
    CHECK(!more.pinned_alloc((void **)&until, sizeof(*until), TEST_CU_MEMHOSTALLOC_DEVICEMAP));
    *until = 0;
    count_up(0, 0);

    block_default_stream(until, 1);
    CHECK(!tutti_cu.fill_async((uintptr_t)rig.dest, 5, 1, NULL));
    CHECK(!pthread_create(&thread, NULL, unblock_late, until));
    nvshmem_barrier_all();
    CHECK(__atomic_load_n(until, __ATOMIC_RELAXED) == 1 && nvshmem_char_g(rig.dest, rig.next) == 5);
    pthread_join(thread, NULL);

    /* Work that waits for the calls must not hold them up for good. */
    nvshmemx_signal_wait_until_on_stream(rig.flags, NVSHMEM_CMP_EQ, 1, NULL);
    nvshmem_barrier_all();
    nvshmemx_signal_op(rig.flags, 1, NVSHMEM_SIGNAL_SET, rig.next);
    CHECK(!tutti_cu.stream_synchronize(NULL) && !more.pinned_free(until));
}

/* More streams wait than a process has hardware queues by default, and only the host's call can end
 * that. */
static void test_many_waiting_streams(void)
{
    enum {
        STREAMS = 12
    };
    cu_stream streams[STREAMS];
    /* The double deals its queues out in turn, where a GPU picks one that is free. Under MPS the
     * library asks for no more of them. */
    const bool has_few =
        dlsym(rig.driver, "doubleLiveObjects") || !getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    const size_t count = has_few ? 1 : STREAMS;
    count_up(0, 0);
    for (size_t i = 0; i < count; i++) {
        CHECK(!tutti_cu.stream_create(&streams[i], TUTTI_CU_STREAM_NON_BLOCKING));
        nvshmemx_signal_wait_until_on_stream(rig.flags, NVSHMEM_CMP_EQ, 1, streams[i]);
        nvshmemx_getmem_on_stream(rig.extra, rig.source, 8, rig.pe, streams[i]);
    }
    nvshmem_uint64_atomic_inc(rig.flags, rig.next);
    for (size_t i = 0; i < count; i++)
        CHECK(!tutti_cu.stream_synchronize(streams[i]) && !tutti_cu.stream_destroy(streams[i]));
}

const struct test_case job_cases[] = {
    {"job/allocation", test_allocation, .forms = "h"},
    {"job/growth", test_growth, .forms = "hb"},
    {"job/large_alignments", test_large_alignments, .forms = "h"},
    {"job/reuse", test_reuse, .forms = "h"},
    {"job/queries", test_queries, .forms = "h"},
    {"job/team_arguments", test_team_arguments, .forms = "h"},
    {"job/unique_id", test_unique_id, .forms = "hb"},
    {"job/own_buffers", test_own_buffers, .forms = "sb", .needs_gpu = true},
    {"job/local_buffers", test_local_buffers, .forms = "hb", .needs_gpu = true},
    {"job/loaded_modules", test_loaded_modules, .forms = "h", .needs_gpu = true},
    {"job/default_stream", test_default_stream, .forms = "h", .needs_gpu = true},
    {"job/many_waiting_streams", test_many_waiting_streams, .forms = "h", .needs_gpu = true},
    {"job/graphs", test_graphs, .forms = "s", .needs_gpu = true},
    {0},
};
