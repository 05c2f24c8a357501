/* The driver's behaviour that the library's protocol rests on. The library takes no part: the rows
 * that also run on a GPU show that the double tells the truth. */
#include "scenario.h"

#include "harness/gpu.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

struct facts {
    unsigned type;
    int is_legacy;
    uint64_t handle_kinds;
    unsigned long long id;
    cu_address base;
    size_t size;
};

static struct facts facts_of(const void *address)
{
    struct facts facts = {0};
    int attributes[] = {TUTTI_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                        TUTTI_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                        TUTTI_CU_POINTER_ATTRIBUTE_BUFFER_ID,
                        TUTTI_CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                        TUTTI_CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
                        TUTTI_CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES};
    void *values[] = {&facts.type, &facts.is_legacy, &facts.id,
                      &facts.base, &facts.size,      &facts.handle_kinds};
    require_cu(
        tutti_cu.pointer_attributes(COUNT_OF(values), attributes, values, (cu_address)address));
    return facts;
}

static void attributes(struct tester *tester)
{
    static const struct {
        enum memory memory;
        unsigned type;
    } rows[] = {
        {MEMORY_LEGACY, TUTTI_CU_MEMORYTYPE_DEVICE}, {MEMORY_VMM, TUTTI_CU_MEMORYTYPE_DEVICE},
        {MEMORY_POOL, TUTTI_CU_MEMORYTYPE_DEVICE},   {MEMORY_MANAGED, TUTTI_CU_MEMORYTYPE_DEVICE},
        {MEMORY_PINNED, TUTTI_CU_MEMORYTYPE_HOST},   {MEMORY_PAGEABLE, 0},
        {MEMORY_PLAIN, TUTTI_CU_MEMORYTYPE_DEVICE}};
    (void)tester;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct buffer buffer = buffer_alloc(rows[i].memory, TUTTI_VMM_GRANULE);
        struct facts facts = facts_of(buffer.base + 100);
        tester_doing("look at memory of kind %d", rows[i].memory);
        require(facts.type == rows[i].type, "the type is %u", facts.type);
        require(!!facts.is_legacy == (rows[i].memory == MEMORY_LEGACY), "is_legacy is %d",
                facts.is_legacy);
        require((facts.handle_kinds & TUTTI_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) ==
                    (rows[i].memory == MEMORY_PLAIN),
                "the kinds of handle are %#llx", (unsigned long long)facts.handle_kinds);
        require(!facts.handle_kinds ||
                    (facts.base == (cu_address)buffer.base && facts.size == buffer.size),
                "the mapping has %zu bytes", facts.size);
        buffer_free(&buffer);
    }
}

static void reused_address(struct tester *tester)
{
    struct buffer buffer = buffer_alloc(MEMORY_PLAIN, TUTTI_VMM_GRANULE);
    struct facts old = facts_of(buffer.base);
    (void)tester;
    buffer_free(&buffer);
    require(!facts_of((void *)old.base).type, "freed memory is still known");
    buffer = buffer_alloc(MEMORY_PLAIN, TUTTI_VMM_GRANULE);
    require((cu_address)buffer.base == old.base, "the address was not used again");
    require(facts_of(buffer.base).id != old.id, "the buffer id was used again");
    buffer_free(&buffer);
}

static void sharing(struct tester *tester)
{
    const unsigned flags = TEST_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
    const uint64_t word = 0x0123456789abcdef;
    gpu_turn_to(0);
    struct buffer own = buffer_alloc(MEMORY_LEGACY, TUTTI_VMM_GRANULE);
    cu_ipc_handle handle;
    cu_address mapped;
    uint64_t seen = 0;
    require_cu(test_cu.ipc_export(&handle, (cu_address)own.base));
    tester_share(tester, 0, &handle, sizeof(handle));
    if (tester->index == 0) {
        require(test_cu.ipc_open(&mapped, handle, flags), "a process opened its own handle");
    } else {
        require_cu(test_cu.ipc_open(&mapped, handle, flags));
        require_cu(tutti_cu.copy_async(mapped, (cu_address)&word, sizeof(word), NULL));
        stream_wait(NULL);
        require_cu(test_cu.ipc_close(mapped));
    }
    tester_barrier();
    buffer_copy(&own, &seen, own.base, sizeof(seen), NULL);
    stream_wait(NULL);
    require(tester->index || seen == word, "the peer's write did not arrive");
    buffer_free(&own);
}

/* Publishes nothing. */
static atomic_bool freed;

static void *free_buffer(void *buffer)
{
    gpu_enter();
    buffer_free(buffer);
    atomic_store(&freed, true);
    return NULL;
}

/* A blocked stream holds up its events, their waiters, and any cuMemFree(), even of a byte
 * beside one that stays. */
static void blocked_stream(struct tester *tester)
{
    struct buffer buffer = buffer_alloc(MEMORY_LEGACY, 1), kept = buffer_alloc(MEMORY_LEGACY, 1);
    cu_stream first = stream_create(), second = stream_create();
    struct gate gate = gate_create();
    pthread_t thread;
    cu_event event;
    (void)tester;
    require_cu(tutti_cu.event_create(&event, TUTTI_CU_EVENT_DISABLE_TIMING));
    gate_block(gate, first);
    require_cu(tutti_cu.event_record(event, first));
    require_cu(tutti_cu.stream_wait_event(second, event, 0));
    require(tutti_cu.event_query(event) == TUTTI_CUDA_ERROR_NOT_READY, "the event happened");
    require(tutti_cu.stream_query(second) == TUTTI_CUDA_ERROR_NOT_READY, "the waiter went on");
    require(!pthread_create(&thread, NULL, free_buffer, &buffer), "can't start a thread");
    usleep(50000);
    require(!atomic_load(&freed), "cuMemFree did not wait");
    gate_open(gate);
    pthread_join(thread, NULL);
    stream_wait(second);
    require_cu(tutti_cu.event_query(event));
    require_cu(tutti_cu.event_destroy(event));
    stream_destroy(first);
    stream_destroy(second);
    buffer_free(&kept);
    gate_destroy(gate);
}

static void shared_queues(struct tester *tester)
{
    struct gate closed = gate_create(), open = gate_create();
    cu_stream streams[9];
    (void)tester;
    gate_open(open);
    for (int i = 0; i < 9; i++) {
        streams[i] = stream_create();
        gate_block(i ? open : closed, streams[i]);
    }
    for (int i = 1; i < 8; i++)
        stream_wait(streams[i]);
    require(tutti_cu.stream_query(streams[8]), "the ninth stream overtook the first");
    gate_open(closed);
    stream_wait(streams[8]);
}

/* The variant says that each wait follows a fill, and not the upload itself. */
static void copy_queues(struct tester *tester)
{
    struct gate gate = gate_create();
    struct buffer image = buffer_alloc_image(8), buffer = buffer_alloc(MEMORY_LEGACY, 8);
    cu_stream streams[5];
    for (int i = 0; i < 5; i++) {
        streams[i] = stream_create();
        buffer_copy(&buffer, buffer.base, image.base, 8, streams[i]);
        if (tester->variant)
            buffer_scribble(&buffer, 8, streams[i]);
        if (i < 4)
            gate_block(gate, streams[i]);
    }
    if (!tester->variant) {
        usleep(20000);
        require(tutti_cu.stream_query(streams[4]), "the fifth upload overtook the waits");
        gate_open(gate);
    }
    stream_wait(streams[4]);
    gate_open(gate);
}

static void *open_soon(void *gate)
{
    usleep(50000);
    gate_open(*(struct gate *)gate);
    return NULL;
}

static void full_stream(struct tester *tester)
{
    struct gate gate = gate_create();
    cu_stream stream = stream_create();
    pthread_t thread;
    (void)tester;
    for (int i = 0; i < 1000; i++)
        gate_block(gate, stream);
    require(!pthread_create(&thread, NULL, open_soon, &gate), "can't start a thread");
    for (int i = 0; i < 100; i++)
        gate_block(gate, stream);
    require(atomic_load(gate.open), "a blocked stream took 1,100 calls");
    pthread_join(thread, NULL);
    stream_wait(stream);
    stream_destroy(stream);
    gate_destroy(gate);
}

static void no_context(struct tester *tester)
{
    cu_address address;
    (void)tester;
    require_cu(tutti_cu.context_set(NULL));
    require(tutti_cu.mem_alloc(&address, 64) == TEST_CUDA_ERROR_INVALID_CONTEXT,
            "an allocation needed no context");
}

enum misuse {
    OVERRUN,
    FREED_MEMORY,
    DESTROYED_STREAM
};

static void misuse(struct tester *tester)
{
    struct buffer buffer = buffer_alloc(MEMORY_LEGACY, 64), stale = buffer;
    cu_stream stream = stream_create();
    tester_expect_death(tester, SIGABRT);
    if (tester->variant == FREED_MEMORY)
        buffer_free(&buffer);
    if (tester->variant == DESTROYED_STREAM)
        stream_destroy(stream);
    buffer_scribble(&stale, stale.size + (tester->variant == OVERRUN), stream);
    stream_wait(stream);
    tester_end(FAILED, "the double let it pass");
}

static void two_gpus(struct tester *tester)
{
    cu_uuid uuids[3];
    (void)tester;
    require_cu(tutti_cu.device_uuid(&uuids[0], 0));
    require_cu(tutti_cu.device_uuid(&uuids[1], 1));
    require(memcmp(&uuids[0], &uuids[1], sizeof(*uuids)) != 0, "two GPUs have one UUID");
    require(tutti_cu.device_uuid(&uuids[2], 2), "there is a third GPU");
}

const struct scenario driver_scenarios[] = {
    {"attributes", attributes, ON_CUDA, .layouts = "1p", .flags = JOB_UNCONNECTED},
    {"reused_address", reused_address, ON_CUDA, .layouts = "1p", .flags = JOB_UNCONNECTED},
    {"sharing", sharing, ON_CUDA, .layouts = "2p", .flags = JOB_UNCONNECTED},
    {"blocked_stream", blocked_stream, ON_CUDA, .layouts = "1p", .flags = JOB_UNCONNECTED},
    {"shared_queues", shared_queues, ON_DOUBLE, .layouts = "1p", .flags = JOB_ALONE},
    {"copy_queues_held", copy_queues, ON_DOUBLE, .layouts = "1p", .flags = JOB_ALONE},
    {"copy_queues_left", copy_queues, ON_DOUBLE, .layouts = "1p", .flags = JOB_ALONE, true},
    {"two_gpus", two_gpus, ON_DOUBLE, .layouts = "1p", "CUDA_DOUBLE_GPUS=2", .flags = JOB_ALONE},
    {"full_stream", full_stream, ON_DOUBLE, .layouts = "1p", .flags = JOB_UNCONNECTED},
    {"no_context", no_context, ON_CUDA, .layouts = "1p", .flags = JOB_UNCONNECTED},
    {"overrun", misuse, ON_DOUBLE, .layouts = "1p", .flags = JOB_ALONE, OVERRUN},
    {"freed_memory", misuse, ON_DOUBLE, .layouts = "1p", .flags = JOB_ALONE, FREED_MEMORY},
    {"destroyed_stream", misuse, ON_DOUBLE, .layouts = "1p", .flags = JOB_ALONE, DESTROYED_STREAM},
    {0},
};
