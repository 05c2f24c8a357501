#include "harness/probe.h"

#include <string.h>

static void fill(const struct probe *probe, const struct buffer *buffer, unsigned char value)
{
    memset(probe->image.base, value, probe->image.size);
    buffer_copy(buffer, buffer->base, probe->image.base, probe->image.size, probe->stream);
    stream_wait(probe->stream);
}

struct probe probe_open(const struct tester *tester, enum memory memory, size_t bytes)
{
    tester_doing("allocate a probe");
    tester_barrier();
    struct probe probe = {.rank = tester->rank[0],
                          .stream = stream_create(),
                          .source = buffer_alloc(memory, bytes),
                          .target = buffer_alloc(memory, bytes),
                          .image = buffer_alloc_image(bytes)};
    fill(&probe, &probe.source, 1);
    fill(&probe, &probe.target, PROBE_UNTOUCHED);
    tester_barrier();
    return probe;
}

void probe_close(struct probe *probe)
{
    tester_doing("free a probe");
    tester_barrier();
    buffer_free(&probe->source);
    buffer_free(&probe->target);
    buffer_free(&probe->image);
    stream_destroy(probe->stream);
    tester_barrier();
}

ncclResult_t probe_call(const struct probe *probe, struct call call, ncclComm_t comm)
{
    tester_doing("call %s", shapes[call.kind].name);
    return call_try(&call, probe->rank,
                    &(struct operands){.source = probe->source.base,
                                       .target = probe->target.base,
                                       .comm = comm,
                                       .stream = probe->stream});
}

ncclResult_t probe_sum(const struct probe *probe, ncclComm_t comm)
{
    return probe_call(probe, (struct call){.type = TUTTI_uint64, .count = probe->image.size / 8},
                      comm);
}

cu_graph_exec probe_capture_sum(const struct probe *probe, ncclComm_t comm)
{
    graph_begin(probe->stream);
    require_success(probe_sum(probe, comm));
    return graph_end(probe->stream);
}

void probe_require_sum(const struct probe *probe, ncclComm_t comm)
{
    int ranks;
    require_success(ncclCommCount(comm, &ranks));
    require_success(probe_sum(probe, comm));
    probe_require(probe, 0, probe->image.size, ranks);
    fill(probe, &probe->target, PROBE_UNTOUCHED);
}

bool probe_is_stream_ordered(const struct probe *probe)
{
    return options.target != TARGET_HOST && probe->target.memory != MEMORY_PAGEABLE;
}

bool probe_is_idle(const struct probe *probe)
{
    cu_result result = probe->stream ? tutti_cu.stream_query(probe->stream) : 0;
    if (result != TUTTI_CUDA_ERROR_NOT_READY)
        gpu_check(result, "query the stream");
    return !result;
}

static void require_bytes(const struct probe *probe, const struct buffer *buffer, size_t from,
                          size_t to, unsigned char value)
{
    const unsigned char *bytes = (unsigned char *)probe->image.base;
    buffer_copy(buffer, probe->image.base, buffer->base, probe->image.size, probe->stream);
    stream_wait(probe->stream);
    if (from == to ||
        (bytes[from] == value && !memcmp(bytes + from, bytes + from + 1, to - from - 1)))
        return;
    while (bytes[from] == value)
        from++;
    tester_end(FAILED, "byte %zu of the %s is %#x, not %#x", from,
               buffer == &probe->source ? "source" : "target", bytes[from], value);
}

void probe_require(const struct probe *probe, size_t from, size_t to, unsigned char value)
{
    tester_doing("look at the buffers");
    require_bytes(probe, &probe->source, 0, probe->image.size, 1);
    require_bytes(probe, &probe->target, from, to, value);
}

void probe_await_error(const struct probe *probe, ncclComm_t comm, ncclResult_t returned,
                       ncclResult_t expected, const char *words)
{
    tester_doing("wait for the error");
    if (returned)
        require_error(returned, expected, words);
    require_within(TUTTI_SECOND, state_of(comm), "no error came");
    require_error(state_of(comm), expected, words);
    require_error(probe_sum(probe, comm), expected, words);
    require_error(state_of(comm), expected, words);
}
