#include "virtual/program.h"

#include "virtual/identity.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LONGEST_SECONDS = 50
};

void expect_equal(long long actual, long long expected, const char *text, const char *file,
                  int line)
{
    if (actual == expected)
        return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, text, actual, expected);
    _exit(1);
}

int number_of(const char *text)
{
    return (int)strtol(text ? text : "", NULL, 10);
}

int device_count(void)
{
    int count;

    SUCCEED(cudaGetDeviceCount(&count));
    return count;
}

int current_device(void)
{
    int device;

    SUCCEED(cudaGetDevice(&device));
    return device;
}

int device_of(const void *memory)
{
    struct cuda_pointer_attributes attributes;
    int device;

    SUCCEED(cudaPointerGetAttributes(&attributes, memory));
    SUCCEED(cuPointerGetAttribute(&device, TUTTI_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                  (cu_address)memory));
    EXPECT_EQUAL(device, attributes.device);
    return device;
}

size_t unused_memory(int device)
{
    const int before = current_device();
    size_t unused, total;

    SUCCEED(cudaSetDevice(device));
    SUCCEED(cudaMemGetInfo(&unused, &total));
    SUCCEED(cudaSetDevice(before));
    return unused;
}

void *allocate_on(int device, size_t size)
{
    void *memory;

    SUCCEED(cudaSetDevice(device));
    SUCCEED(cudaMalloc(&memory, size));
    return memory;
}

cu_stream stream_on(int device, unsigned flags)
{
    cu_stream stream;

    SUCCEED(cudaSetDevice(device));
    SUCCEED(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

struct worker {
    pthread_t thread;
    int device;
    void (*run)(int device);
};

static void *worker_run(void *argument)
{
    const struct worker *worker = argument;

    EXPECT_EQUAL(current_device(), 0);
    SUCCEED(cudaSetDevice(worker->device));
    worker->run(worker->device);
    EXPECT_EQUAL(current_device(), worker->device);
    return NULL;
}

void for_each_device_in_threads(int count, void (*run)(int device))
{
    struct worker workers[VIRTUAL_MAX_GPUS];

    for (int device = 0; device < count; device++) {
        workers[device] = (struct worker){.device = device, .run = run};
        SUCCEED(pthread_create(&workers[device].thread, NULL, worker_run, &workers[device]));
    }
    for (int device = 0; device < count; device++)
        SUCCEED(pthread_join(workers[device].thread, NULL));
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    alarm(LONGEST_SECONDS);

#define X(name)                                \
    if (argc > 1 && !strcmp(argv[1], #name)) { \
        scenario_##name(argv + 2);             \
        return 0;                              \
    }
    SCENARIOS(X)
#undef X
    fputs("name a scenario\n", stderr);
    return 2;
}
