/* What the layer adds to a call of NVIDIA's NCCL: `tutti run --lib nvidia -- record_call LIBRARY`.
 * The layer does not stand before pncclAllReduce, so one process can time the call both ways. It
 * prints the nanoseconds of the host's call without and with the layer: back to back, and then
 * with pauses so long that each call gets its two events. */
#include "base/clock.h"
#include "cuda/driver.h"
#include "nccl.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROUNDS = 501,
    CALLS = 500, /* of a round, back to back */
    PAUSE_US = 400,
    COUNT = 256,
};

typedef __typeof__(ncclAllReduce) all_reduce_function;

static ncclComm_t comm;
static cu_stream stream;
static cu_address buffer;

static void require(bool is_true, const char *what)
{
    if (is_true)
        return;
    fprintf(stderr, "record_call: %s failed\n", what);
    exit(1);
}

static double time_calls(all_reduce_function *all_reduce, int calls)
{
    float *data = (float *)(uintptr_t)buffer;

    require(!tutti_cu.stream_synchronize(stream), "the stream");
    for (const int64_t end = tutti_now() + PAUSE_US * TUTTI_US; tutti_now() < end;)
        continue;

    const int64_t start = tutti_now();
    for (int i = 0; i < calls; i++)
        require(!all_reduce(data, data + COUNT, COUNT, ncclFloat, ncclSum, comm, stream), "a call");
    return (double)(tutti_now() - start) / calls;
}

static int time_compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_medians(all_reduce_function *const functions[2], int calls)
{
    double times[2][ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        for (int way = 0; way < 2; way++)
            times[way][round] = time_calls(functions[way], calls);
    }
    for (int way = 0; way < 2; way++) {
        qsort(times[way], ROUNDS, sizeof(double), time_compare);
        printf("%.0f ", times[way][ROUNDS / 2]);
    }
}

int main(int argc, char **argv)
{
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    cu_context context;
    ncclUniqueId id;
    tutti_error err;

    require(library, "opening the library");
    __typeof__(ncclGetUniqueId) *get_id = dlsym(library, "ncclGetUniqueId");
    __typeof__(ncclCommInitRankConfig) *init = dlsym(library, "ncclCommInitRankConfig");
    __typeof__(ncclCommDestroy) *destroy = dlsym(library, "ncclCommDestroy");
    all_reduce_function *const functions[] = {dlsym(library, "pncclAllReduce"),
                                              dlsym(library, "ncclAllReduce")};
    require(functions[0] && functions[0] != functions[1], "finding the layer");

    require(!tutti_driver_start(&err) && !tutti_cu.primary_retain(&context, 0) &&
                !tutti_cu.context_set(context) &&
                !tutti_cu.stream_create(&stream, TUTTI_CU_STREAM_NON_BLOCKING) &&
                !tutti_cu.mem_alloc(&buffer, sizeof(float) * 2 * COUNT),
            "starting the GPU");
    require(!get_id(&id) && !init(&comm, 1, id, 0, &config), "init");

    print_medians(functions, CALLS);
    print_medians(functions, 1);
    putchar('\n');
    require(!tutti_cu.stream_synchronize(stream) && !destroy(comm), "the end");
    return 0;
}
