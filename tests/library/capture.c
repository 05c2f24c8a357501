/* As driver.c, for graph capture: the library takes no part. */
#include "scenario.h"

#include "harness/graph.h"

#include <pthread.h>

struct bench {
    cu_stream origin, side;
    cu_event event;
    struct buffer bytes; /* pinned, and zero at first */
};

#define require_refusal(call, expected) \
    require((call) == TEST_CUDA_ERROR_##expected, #call " did not fail with " #expected)

static void fill(const struct bench *bench, int index, unsigned char value, cu_stream stream)
{
    require_cu(tutti_cu.fill_async((cu_address)bench->bytes.base + index, value, 1, stream));
}

static void order(const struct bench *bench, cu_stream first, cu_stream then)
{
    require_cu(tutti_cu.event_record(bench->event, first));
    require_cu(tutti_cu.stream_wait_event(then, bench->event, 0));
}

static uint64_t capture_of(cu_stream stream)
{
    uint64_t id = 0;
    int status;
    require_cu(tutti_cu.capture_info(stream, &status, &id, NULL, NULL, NULL));
    return status ? id : 0;
}

static void fork_and_join(struct bench *bench)
{
    uint32_t *words = (uint32_t *)bench->bytes.base;
    cu_mem_op write = {TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_32, (cu_address)&words[2], .value = 7};
    words[3] = 9;
    graph_begin(bench->origin);
    fill(bench, 0, 1, bench->origin);
    order(bench, bench->origin, bench->side);
    require(capture_of(bench->side) && capture_of(bench->side) == capture_of(bench->origin),
            "the side stream is not in the capture");
    fill(bench, 0, 2, bench->side);
    require_cu(tutti_cu.stream_mem_ops(bench->side, 1, &write, 0));
    write.value = 8; /* the graph has its own copy */
    order(bench, bench->side, bench->origin);
    cu_graph_exec graph = graph_end(bench->origin);
    require(!capture_of(bench->side) && !words[0], "the capture goes on, or ran its work");
    for (int replay = 0; replay < 2; replay++) {
        words[0] = words[2] = 0;
        graph_launch(graph, bench->side);
        stream_wait(bench->side);
        require(words[0] == 2 && words[2] == 7 && words[3] == 9, "the graph wrote %u, %u and %u",
                words[0], words[2], words[3]);
    }
    graph_destroy(graph);
}

static void unjoined(struct bench *bench)
{
    cu_graph graph;
    graph_begin(bench->origin);
    order(bench, bench->origin, bench->side);
    fill(bench, 0, 1, bench->side);
    require_refusal(test_cu.capture_end(bench->origin, &graph), STREAM_CAPTURE_UNJOINED);
}

static void outside_event(struct bench *bench)
{
    cu_graph graph;
    require_cu(tutti_cu.event_record(bench->event, bench->side));
    graph_begin(bench->origin);
    require_refusal(tutti_cu.stream_wait_event(bench->origin, bench->event, 0),
                    STREAM_CAPTURE_ISOLATION);
    require_refusal(test_cu.capture_end(bench->origin, &graph), STREAM_CAPTURE_INVALIDATED);
}

/* One graph waits for an event that another records, and whose stream is blocked. */
static void external_events(struct bench *bench)
{
    struct gate gate = gate_create();
    graph_begin(bench->origin);
    require_cu(
        tutti_cu.event_record_with(bench->event, bench->origin, TUTTI_CU_EVENT_RECORD_EXTERNAL));
    cu_graph_exec records = graph_end(bench->origin);
    graph_begin(bench->side);
    require_cu(tutti_cu.stream_wait_event(bench->side, bench->event, TUTTI_CU_EVENT_WAIT_EXTERNAL));
    fill(bench, 0, 1, bench->side);
    cu_graph_exec waits = graph_end(bench->side);
    gate_block(gate, bench->origin);
    graph_launch(records, bench->origin);
    graph_launch(waits, bench->side);
    usleep(20000);
    require(tutti_cu.stream_query(bench->side) == TUTTI_CUDA_ERROR_NOT_READY, "it did not wait");
    gate_open(gate);
    stream_wait(bench->side);
    require(*bench->bytes.base == 1, "the second graph did not run");
    graph_destroy(records);
    graph_destroy(waits);
    gate_destroy(gate);
}

static void note_destruction(void *flag)
{
    atomic_store((atomic_bool *)flag, true); /* it publishes nothing */
}

/* An object lives while there is a graph, an executable or a launch. */
static void user_object(struct bench *bench)
{
    static atomic_bool destroyed;
    struct gate gate = gate_create();
    cu_object object;
    cu_graph graph;
    int status;
    atomic_store(&destroyed, false);
    graph_begin(bench->origin);
    gate_block(gate, bench->origin);
    require_cu(tutti_cu.capture_info(bench->origin, &status, NULL, &graph, NULL, NULL));
    require_cu(tutti_cu.object_create(&object, &destroyed, note_destruction, 1,
                                      TUTTI_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    require_cu(tutti_cu.graph_retain(graph, object, 1, 0));
    require_cu(tutti_cu.object_release(object, 1));
    cu_graph_exec exec = graph_end(bench->origin);
    graph_launch(exec, bench->origin);
    graph_destroy(exec);
    usleep(20000);
    require(!atomic_load(&destroyed), "the object did not outlast the launch");
    gate_open(gate);
    stream_wait(bench->origin);
    require_within(TUTTI_SECOND, atomic_load(&destroyed), "the object was never destroyed");
    gate_destroy(gate);
}

struct attempt {
    int mode;
    cu_result result;
    cu_address address;
};

static void *allocate_in_mode(void *arg)
{
    struct attempt *attempt = arg;
    gpu_enter();
    require_cu(tutti_cu.capture_mode(&attempt->mode));
    attempt->result = tutti_cu.mem_alloc(&attempt->address, 64);
    return NULL;
}

static struct attempt allocate_in_another_thread(int mode)
{
    struct attempt attempt = {.mode = mode};
    pthread_t thread;
    require(!pthread_create(&thread, NULL, allocate_in_mode, &attempt), "can't start a thread");
    pthread_join(thread, NULL);
    return attempt;
}

static void modes(struct bench *bench)
{
    cu_graph graph;
    graph_begin(bench->origin);
    struct attempt relaxed = allocate_in_another_thread(TUTTI_CU_STREAM_CAPTURE_MODE_RELAXED);
    graph_destroy(graph_end(bench->origin));
    require_cu(relaxed.result);
    require_cu(tutti_cu.mem_free(relaxed.address));
    graph_begin(bench->origin);
    require_refusal(allocate_in_another_thread(TEST_CU_STREAM_CAPTURE_MODE_GLOBAL).result,
                    STREAM_CAPTURE_UNSUPPORTED);
    require_refusal(test_cu.capture_end(bench->origin, &graph), STREAM_CAPTURE_INVALIDATED);
}

/* No mode makes it legal to wait for a context that has a captured stream. */
static void whole_context(struct bench *bench)
{
    int mode = TUTTI_CU_STREAM_CAPTURE_MODE_RELAXED;
    cu_graph graph;
    graph_begin(bench->origin);
    require_cu(tutti_cu.capture_mode(&mode));
    require_refusal(tutti_cu.context_synchronize(), STREAM_CAPTURE_UNSUPPORTED);
    require_cu(tutti_cu.capture_mode(&mode));
    require_refusal(test_cu.capture_end(bench->origin, &graph), STREAM_CAPTURE_INVALIDATED);
}

#define CHECKS(X)    \
    X(fork_and_join) \
    X(unjoined) X(outside_event) X(external_events) X(user_object) X(modes) X(whole_context)

#define X(check) CHECK_##check,
enum {
    CHECKS(X)
};
#undef X

static void on_a_bench(struct tester *tester)
{
#define X(check) check,
    static void (*const checks[])(struct bench *) = {CHECKS(X)};
#undef X
    struct bench bench = {stream_create(), stream_create(), .bytes = buffer_alloc_image(64)};
    *(uint64_t *)bench.bytes.base = 0;
    require_cu(tutti_cu.event_create(&bench.event, TUTTI_CU_EVENT_DISABLE_TIMING));
    checks[tester->variant](&bench);
    require_cu(tutti_cu.event_destroy(bench.event));
    buffer_free(&bench.bytes);
    stream_destroy(bench.origin);
    stream_destroy(bench.side);
}

#define X(check) {#check, on_a_bench, ON_CUDA, "1p", NULL, JOB_UNCONNECTED, CHECK_##check},
const struct scenario capture_scenarios[] = {CHECKS(X){0}};
#undef X
