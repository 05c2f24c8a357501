/* Where one rank's buffers are: a GPU with a stream on it, or the host, which never touches CUDA.
 */
#ifndef TUTTI_CLI_BENCH_DEVICE_H
#define TUTTI_CLI_BENCH_DEVICE_H

#include "cuda/driver.h"

enum {
    BENCH_HOST = -1
};

struct bench_device {
    int index; /* CUDA's, or BENCH_HOST */
    bool is_virtual;
    cu_context context;
    cu_stream stream;
};

struct bench_device_facts {
    int index;
    char bus_id[32], name[96];
    char card_bus_id[32]; /* differs from bus_id for a virtual GPU: that of the real one */
};

/* Starts the driver. Fails, saying why, if there is no GPU. */
tutti_status bench_count_gpus(int *count, tutti_error *err);

/* The major compute capability, or 0. */
int bench_gpu_generation(int index);

tutti_status bench_device_open(struct bench_device *device, int index,
                               struct bench_device_facts *facts, tutti_error *err);
void bench_device_close(struct bench_device *device);

/* Makes the device this thread's current one. The calls below need that. */
tutti_status bench_device_select(const struct bench_device *device, tutti_error *err);

tutti_status bench_device_alloc(const struct bench_device *device, size_t size, void **memory,
                                tutti_error *err);
void bench_device_free(const struct bench_device *device, void *memory);

/* Host memory that all GPUs copy to and from at full speed. */
tutti_status bench_device_alloc_pinned(const struct bench_device *device, size_t size,
                                       void **memory, tutti_error *err);
void bench_device_free_pinned(const struct bench_device *device, void *memory);

/* In either direction. Complete only after bench_device_wait(). */
tutti_status bench_device_copy(const struct bench_device *device, void *to, const void *from,
                               size_t size, tutti_error *err);

static inline tutti_status bench_device_wait(const struct bench_device *device, tutti_error *err)
{
    if (device->index == BENCH_HOST)
        return TUTTI_OK;
    return tutti_cu_check(tutti_cu.stream_synchronize(device->stream), "wait for the stream", err);
}

/* Byte counts; NaN where the system doesn't tell. */
double bench_device_used(const struct bench_device *device); /* by all processes; 0 on the host */
double bench_host_used(void); /* this process's share of the resident pages */
double bench_host_available(void);

#endif
