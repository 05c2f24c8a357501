/* One GPU as the library uses it: its primary context, with the kernels loaded. */
#ifndef TUTTI_CUDA_DEVICE_H
#define TUTTI_CUDA_DEVICE_H

#include "cuda/driver.h"
#include "cuda/plan.h"

enum {
    TUTTI_SPARE_STREAMS = 8, /* as many as a context has hardware queues */
};

/* X(name, symbol): the kernels besides those of plan.h. */
#define TUTTI_KERNELS(X)    \
    X(RELAY, "tutti_relay") \
    X(PEER, "tutti_peer") X(NOTE, "tutti_note") X(EMPTY, "tutti_empty") X(GUARD, "tutti_guard")

typedef enum {
#define X(name, symbol) TUTTI_KERNEL_##name,
    TUTTI_KERNELS(X)
#undef X
    TUTTI_KERNEL_COUNT
} tutti_kernel;

struct tutti_device {
    int ordinal;
    cu_uuid uuid;
    cu_context context;
    /* For after a failure, when making them could block. */
    cu_stream spare_streams[TUTTI_SPARE_STREAMS];
    cu_event probe; /* never recorded: asking after it tells whether the context still works */
    /* The rest belongs to device.c. */
    int references, processors;
    int compiled_for; /* the kernels' compute capability, as 90 for 9.0 */
    cu_module module;
    cu_function copy, reduce[TUTTI_TYPE_COUNT], kernels[TUTTI_KERNEL_COUNT];
    cu_address relay;
    _Atomic uint64_t passes; /* only a counter */
    struct tutti_device *next;
};

/* Loading waits for the GPU, so every kernel is loaded here, before any stream can be blocked. */
tutti_status tutti_device_open(int ordinal, struct tutti_device **out, tutti_error *err);

/* The last close waits for all of the context's work. */
void tutti_device_close(struct tutti_device *device);

/* A thread's state from before it entered a device. */
struct tutti_saved_context {
    cu_context context;
    int capture_mode;
};

/* Makes the device's context current, and keeps our calls from spoiling anybody's graph capture. */
struct tutti_saved_context tutti_device_enter(const struct tutti_device *device);
void tutti_device_leave(const struct tutti_device *device, struct tutti_saved_context before);

struct tutti_kernel_run {
    tutti_type type; /* TUTTI_TYPE_COUNT for a copy */
    int jobs;
    bool captured;
    cu_stream stream;
};

tutti_status tutti_device_launch(struct tutti_device *device, const struct tutti_kernel_run *launch,
                                 struct tutti_plan *plan, tutti_error *err);

/* `plan` is the kernel's one argument, if it has any. */
cu_result tutti_device_run(const struct tutti_device *device, tutti_kernel kernel, unsigned blocks,
                           unsigned threads, cu_stream stream, void *plan);

/* Queues a kernel that may start while the stream's previous kernel ends, and must wait for that
 * one itself. Not during a capture. */
cu_result tutti_device_run_early(const struct tutti_device *device, tutti_kernel kernel,
                                 unsigned blocks, unsigned threads, cu_stream stream, void *plan);

/* Queues some harmless work, and so returns only once the driver takes any. */
void tutti_device_ping(const struct tutti_device *device);

/* Has `drop` called once the graph is gone, in a thread where it must not use the driver. That also
 * happens on failure. */
cu_result tutti_graph_tie(cu_graph graph, void *data, void (*drop)(void *));

/* A driver that is too old to say may be under MPS. */
bool tutti_device_is_under_mps(int ordinal);

/* The calling thread's device, or -1 if it has no context. */
int tutti_device_current(void);

#endif
