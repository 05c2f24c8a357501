#include "bench/benchmarks.h"

#include "base/types.h"

#include <string.h>

enum {
    NOBODY = -1,
    EVERYBODY = -2,
    BLOCK_ALIGNMENT = 16, /* as in nccl-tests, so that the rows of both have the same sizes */
};

/* One group of sends and receives. `to` and `from` are each a rank, NOBODY, or EVERYBODY for one
 * block with each rank. */
static ncclResult_t call_exchange(const struct bench_call *c, size_t offset, int to, int from)
{
    const struct bench_library *library = c->library;
    size_t block = c->count * tutti_types[c->type].size;
    char *input = c->input + offset, *output = c->output + offset;
    ncclResult_t result = library->ncclGroupStart();
    if (result)
        return result;

    if (to >= 0)
        result = library->ncclSend(input, c->count, c->type, to, c->comm, c->stream);

    for (int i = 0; to == EVERYBODY && i < c->ranks && !result; i++)
        result = library->ncclSend(input + i * block, c->count, c->type, i, c->comm, c->stream);

    if (from >= 0 && !result)
        result = library->ncclRecv(output, c->count, c->type, from, c->comm, c->stream);

    for (int i = 0; from == EVERYBODY && i < c->ranks && !result; i++)
        result = library->ncclRecv(output + i * block, c->count, c->type, i, c->comm, c->stream);

    ncclResult_t end = library->ncclGroupEnd();
    return result ? result : end;
}

#define BUFFERS(c, offset) c->input + offset, c->output + offset, c->count, c->type

static ncclResult_t call_all_reduce(const struct bench_call *c, size_t offset)
{
    return c->library->ncclAllReduce(BUFFERS(c, offset), c->op, c->comm, c->stream);
}

static ncclResult_t call_all_gather(const struct bench_call *c, size_t offset)
{
    return c->library->ncclAllGather(BUFFERS(c, offset), c->comm, c->stream);
}

static ncclResult_t call_reduce_scatter(const struct bench_call *c, size_t offset)
{
    return c->library->ncclReduceScatter(BUFFERS(c, offset), c->op, c->comm, c->stream);
}

static ncclResult_t call_broadcast(const struct bench_call *c, size_t offset)
{
    return c->library->ncclBroadcast(BUFFERS(c, offset), c->root, c->comm, c->stream);
}

static ncclResult_t call_reduce(const struct bench_call *c, size_t offset)
{
    return c->library->ncclReduce(BUFFERS(c, offset), c->op, c->root, c->comm, c->stream);
}

/* NCCL has calls for the next three from 2.28 on. */
static ncclResult_t call_alltoall(const struct bench_call *c, size_t offset)
{
    if (!c->library->ncclAlltoAll)
        return call_exchange(c, offset, EVERYBODY, EVERYBODY);
    return c->library->ncclAlltoAll(BUFFERS(c, offset), c->comm, c->stream);
}

static ncclResult_t call_gather(const struct bench_call *c, size_t offset)
{
    if (!c->library->ncclGather)
        return call_exchange(c, offset, c->root, c->rank == c->root ? EVERYBODY : NOBODY);
    return c->library->ncclGather(BUFFERS(c, offset), c->root, c->comm, c->stream);
}

static ncclResult_t call_scatter(const struct bench_call *c, size_t offset)
{
    if (!c->library->ncclScatter)
        return call_exchange(c, offset, c->rank == c->root ? EVERYBODY : NOBODY, c->root);
    return c->library->ncclScatter(BUFFERS(c, offset), c->root, c->comm, c->stream);
}

static ncclResult_t call_sendrecv(const struct bench_call *c, size_t offset)
{
    return call_exchange(c, offset, c->rank + 1 < c->ranks ? c->rank + 1 : 0,
                         (c->rank ? c->rank : c->ranks) - 1);
}

/* CMakeLists.txt makes a link NAME_perf for each collective. */
#define COLLECTIVE(name) #name, BENCH_NCCL, {"out_of_place", "in_place" }, call_##name

const struct bench_benchmark bench_benchmarks[] = {
    {COLLECTIVE(all_reduce), BENCH_FROM_ALL, .bus_passes = 2},
    {COLLECTIVE(all_gather), BENCH_FROM_EACH, .bus_passes = 1},
    {COLLECTIVE(reduce_scatter), BENCH_FROM_ALL, .scatters = true, .bus_passes = 1},
    {COLLECTIVE(broadcast), BENCH_FROM_ROOT, .bus_passes = 0},
    {COLLECTIVE(reduce), BENCH_FROM_ALL, .to_root = true},
    {COLLECTIVE(alltoall), BENCH_FROM_EACH, .scatters = true, .exchanges = true, .bus_passes = 1},
    {COLLECTIVE(gather), BENCH_FROM_EACH, .to_root = true, .bus_passes = 1},
    {COLLECTIVE(scatter), BENCH_FROM_ROOT, .scatters = true, .bus_passes = 1},
    {COLLECTIVE(sendrecv), BENCH_FROM_PREVIOUS, .exchanges = true},
    {"put", BENCH_NVSHMEM, {"put", "put_nbi"}, .source = BENCH_FROM_PREVIOUS},
    {"get", BENCH_NVSHMEM, {"get", "get_nbi"}, .source = BENCH_FROM_PREVIOUS},
    {"atomic",
     BENCH_NVSHMEM,
     {"fetch_add", "add"},
     .source = BENCH_FROM_PREVIOUS,
     .has_one_size = true,
     .element_bytes = sizeof(uint64_t)},
    {"barrier",
     BENCH_NVSHMEM,
     {"barrier_all", "sync_all"},
     .source = BENCH_FROM_EACH,
     .has_one_size = true},
    {0},
};

size_t bench_block_count(const struct bench_benchmark *benchmark, int ranks, size_t element_size,
                         size_t *bytes)
{
    bool in_blocks = benchmark->scatters || benchmark->source == BENCH_FROM_EACH;
    size_t blocks = in_blocks ? ranks : 1, unit = in_blocks ? BLOCK_ALIGNMENT : element_size;
    size_t block = *bytes / blocks / unit * unit;
    *bytes = block * blocks;
    return block / element_size;
}

struct bench_title bench_half_title(const struct bench_benchmark *benchmark, int half)
{
    struct bench_title title = {""};
    const char *name = benchmark->halves[half];
    for (size_t i = 0; name[i]; i++)
        title.text[i] = name[i] == '_' && benchmark->call ? '-' : name[i];
    return title;
}

const struct bench_benchmark *bench_benchmark_named(const char *name)
{
    for (const struct bench_benchmark *row = bench_benchmarks; row->name; row++)
        if (!strcmp(name, row->name))
            return row;
    return NULL;
}

double bench_bus_factor(const struct bench_benchmark *benchmark, int ranks)
{
    return benchmark->bus_passes ? benchmark->bus_passes * (ranks - 1.0) / ranks : 1;
}
