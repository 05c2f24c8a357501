/* A double of the CUDA driver, for testing protocols with no GPU. It is strict and asynchronous
 * wherever the real one is, and aborts where the real one would corrupt memory. docs/testing.md
 * lists what it models.
 *
 *   devices.c      the GPUs, and which of them a process sees
 *   context.c      contexts and error texts
 *   memory.c       the address space, and sharing it between processes
 *   physical.c     memory of cuMemCreate()
 *   pools.c        pools and arrays
 *   queue.c        the hardware queues, and the one thread that plays the GPU
 *   copy_queues.c  how waits hold up the copies of other streams
 *   stream.c       streams and events
 *   transfer.c     waits, writes, copies and fills
 *   capture.c      turning a stream's calls into a graph, and what is forbidden meanwhile
 *   graph.c        graphs, their launches, and user objects
 *   links.c        peer access between GPUs
 *   kernels.c      the library's kernels
 *   peer.c         the kernel of the peer engine
 *   access.c       the kernel of one-sided calls */
#ifndef TUTTI_TESTS_DOUBLE_H
#define TUTTI_TESTS_DOUBLE_H

#include "cuda/plan.h"
#include "double/device_calls.h"

/* The tables declare the exports, so a definition can't drift from its callers. */
#define X(member, symbol, parameters) \
    __attribute__((visibility("default"))) cu_result symbol parameters;
TUTTI_CU_CALLS(X)
TUTTI_CU_NEWER_CALLS(X)
TEST_CU_CALLS(X)
TEST_CU_DEVICE_CALLS(X)
DOUBLE_CALLS(X)
#undef X

_Noreturn void double_abort(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Zeroed, and never NULL. */
void *double_alloc(size_t size);
/* It runs for good, and takes no signal. */
void double_thread(void *(*run)(void *));
int double_setting(const char *name, int fallback, int smallest, int largest);

enum {
    MOST_DEVICES = 16,
    DOUBLE_PROCESSORS = 132,
};

/* 0 before cuInit(), and in a child of fork(). */
int count_devices(void);
cu_result require_init(void);
cu_result require_device(int device);
cu_result require_context(void);
/* For a call that CUDA counts as "potentially unsafe" during a capture. */
cu_result require_unsafe(void);
/* The same, and then waits for the streams of the current GPU and of those that reach it, or of
 * `all` GPUs. */
cu_result require_idle(bool all);
/* Passes `result` on, unless it is success and doubleFailCall() has chosen this call. */
cu_result or_injected(cu_result result);
/* Counts what a program must give back. */
void count_objects(int change);
/* Of the current context, which must exist. */
int current_device(void);
int context_device(cu_context context);
cu_context primary_context(int device);
bool context_is_live(cu_context context);
/* How much faster than real time a kernel's clock runs. */
int clock_speed(void);
void clock_start(void);

/* Lets the current GPU's kernels use the memory of `peer`. */
cu_result link_enable(int peer);
bool link_is_enabled(int from, int to);
/* 1 + the GPU whose kernel this thread is running, or 0. */
extern _Thread_local int kernel_device;

/* Where the CPU finds what the GPU sees at `address`. Aborts unless all of it is live. */
void *memory_reach(cu_address address, size_t size, const char *access);

size_t physical_size(cu_physical physical);
/* The memfd behind it, or -1 if it can't be exported. */
int physical_file(cu_physical physical);
/* Takes a reference, which cuMemRelease() gives back. */
cu_physical physical_retain(cu_physical physical);

enum residence {
    PAGEABLE,
    PINNED,
    ON_DEVICE
};

enum residence memory_residence(cu_address address);

/* A point in a hardware queue, which is passed once all work before it is done. Zeros make one
 * that has always been passed. */
struct mark {
    int queue;
    uint64_t count;
};

enum work_kind {
    WORK_ORDERING,
    WORK_FLAGS,
    WORK_COMPUTE, /* kernels, fills, and copies within the GPU */
    WORK_UPLOAD,
    WORK_DOWNLOAD,
};

struct work {
    /* Runs in the GPU's thread. Returning false blocks the queue, and it is called again. */
    bool (*attempt)(struct work *work);
    size_t size; /* of the block that it starts. A graph's launch copies those bytes. */
    enum work_kind kind;
    int kernel_device;
    bool stirred; /* set by an attempt that got somewhere, though not to the end */
    struct mark after;
    struct work *next;
};

/* A zeroed block that starts with a work. */
void *work_create(size_t size, bool (*attempt)(struct work *work));
struct work *work_wait(struct mark mark);

void queue_start(void);
int queue_next(void);
/* Takes over `work`. */
struct mark queue_submit(int queue, struct work *work);
bool queue_passed(struct mark mark);
void queue_wait(struct mark mark);
/* Waits for everything that this process has queued so far on the GPUs whose bits are set. */
void queue_wait_all(unsigned devices);

/* Waits, and meanwhile blocks the calls of all other threads. */
void monopolise_until(struct mark mark);

cu_result stream_read_end(cu_stream stream, struct mark *end);
/* Takes over `work` as queue_submit() does, even on failure. */
cu_result stream_submit(cu_stream stream, struct work *work);
bool stream_is_on_current_device(cu_stream stream);
bool stream_is_capturing(cu_stream stream);

/* Invalidates the captures that this thread's mode tells it to respect, or `all` captures, and
 * fails if there is one. */
cu_result capture_forbid(bool all);

/* Starts the thread that runs user objects' destructors. */
void graph_start(void);
extern _Thread_local bool in_destructor;

size_t memory_unused(int device);

/* Whether CUDA_DOUBLE_FLAW names this one. */
bool double_has_flaw(const char *name);

#endif
