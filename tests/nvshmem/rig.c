#include "rig.h"

#include "cuda/driver.h"

#include <dlfcn.h>
#include <unistd.h>

#if CHAR_MIN
#define TUTTI_char TUTTI_int8
#else
#define TUTTI_char TUTTI_uint8
#endif

struct rig rig;

const struct type_info types[TYPE_COUNT] = {
#define TYPED(name, T, reference) {#name, sizeof(T), TUTTI_##reference},
#define SIZED(bits) {#bits, bits / 8, TUTTI_uint8},
    ALL_TYPES(TYPED) SIZED_TYPES(SIZED){"mem", 1, TUTTI_uint8}};

static cu_stream own_stream;

void rig_fail(const char *file, int line, const char *what)
{
    const struct call *call = &rig.latest;
    fprintf(stderr,
            "%s:%d: PE %d: failed: %s\n  after form %d, verb %d, type %s, count %zu, op %d\n", file,
            line, rig.pe, what, call->form, call->verb, types[call->type].name, call->count,
            call->op);
    _exit(2);
}

void rig_choose_gpu(void)
{
    cu_context context;
    if (!rig.on_gpu)
        return;
    CHECK(!tutti_cu.primary_retain(&context, nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE)));
    CHECK(!tutti_cu.context_set(context));
    CHECK(!tutti_cu.stream_create(&rig.stream, TUTTI_CU_STREAM_NON_BLOCKING));
    CHECK(!tutti_cu.stream_create(&own_stream, TUTTI_CU_STREAM_NON_BLOCKING));
}

void rig_equip(void)
{
    rig.pe = nvshmem_my_pe();
    rig.pes = nvshmem_n_pes();
    rig.next = (rig.pe + 1) % rig.pes;
    rig.previous = (rig.pe + rig.pes - 1) % rig.pes;
    rig.heap_is_pinned = getenv("TEST_NO_SHARING");
    rig.source = nvshmem_calloc(1, ROOM);
    rig.dest = nvshmem_calloc(1, ROOM);
    rig.extra = nvshmem_calloc(1, ROOM);
    rig.flags = nvshmem_calloc(2, sizeof(*rig.flags));
}

void rig_start(void)
{
    nvshmem_init();
    rig_choose_gpu();
    rig_equip();
}

void rig_stop(void)
{
    nvshmem_finalize();
    if (!rig.on_gpu)
        return;
    int device;
    CHECK(!tutti_cu.stream_destroy(rig.stream) && !tutti_cu.stream_destroy(own_stream));
    CHECK(!tutti_cu.context_device(&device) && !tutti_cu.context_set(NULL));
    int (*live_objects)(void) = (int (*)(void))dlsym(rig.driver, "doubleLiveObjects");
    if (!live_objects)
        return;
    CHECK(!tutti_cu.primary_release(device));
    for (int naps = 0; live_objects(); usleep(1000)) /* a graph's objects go in the background */
        CHECK(++naps < 20000);
}

uint64_t begin(struct call call)
{
    call.form = rig.form;
    call.stream = rig.stream;
    rig.latest = call;
    return call.form <= STREAM ? perform_on_host(&call) : perform_in_kernel(&call);
}

void await_stream(void)
{
    if (rig.on_gpu && rig.form == STREAM)
        CHECK(!tutti_cu.stream_synchronize(rig.stream));
}

uint64_t perform(struct call call)
{
    uint64_t result = begin(call);
    await_stream();
    return result;
}

void store_bytes(void *to, const void *from, size_t bytes)
{
    if (!rig.on_gpu)
        memcpy(to, from, bytes);
    else
        CHECK(!tutti_cu.copy_async((uintptr_t)to, (uintptr_t)from, bytes, own_stream) &&
              !tutti_cu.stream_synchronize(own_stream));
}

void load_bytes(void *to, const void *from, size_t bytes)
{
    store_bytes(to, from, bytes);
}

void store_word(void *to, unsigned size, uint64_t bits)
{
    store_bytes(to, &bits, size);
}

uint64_t load_word(const void *from, unsigned size)
{
    uint64_t bits = 0;
    load_bytes(&bits, from, size);
    return bits;
}

uint64_t hash(uint64_t a, uint64_t b)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t mixed = (a + 1) * odd + b;
    mixed = (mixed ^ mixed >> 29) * odd;
    mixed = (mixed ^ mixed >> 32) * odd;
    return mixed ^ mixed >> 31;
}

void make_noise(void *to, size_t bytes, uint64_t seed)
{
    for (size_t done = 0; done < bytes; done += 8) {
        uint64_t word = hash(seed, done);
        memcpy((char *)to + done, &word, bytes - done < 8 ? bytes - done : 8);
    }
}

bool holds(const void *memory, const void *expected, size_t bytes)
{
    static char found[ROOM];
    load_bytes(found, memory, bytes);
    return !memcmp(found, expected, bytes);
}

size_t count_up(size_t on_host, size_t on_gpu)
{
    static size_t words[ROOM / sizeof(size_t)];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = i;
    store_bytes(rig.source, words, ROOM);
    memset(words, 0, ROOM);
    store_bytes(rig.extra, words, ROOM);
    store_bytes(rig.flags, words, 2 * sizeof(*rig.flags));
    nvshmem_barrier_all();
    return rig.on_gpu ? on_gpu : rig.form > STREAM || rig.layout ? on_host / 10 : on_host;
}
