#include "window/stream.h"

#include "cuda/program_device.h"
#include "window/stream_state.h"

#include <stdlib.h>

enum {
    /* A stream takes about a thousand calls, and then blocks the host inside the driver. */
    REQUESTS_AHEAD = 64,
};

/* ---- Queuing ---- */

static void references_drop(void *references)
{
    if (atomic_fetch_sub((_Atomic int *)references, 1) == 1)
        free(references);
}

static tutti_status streams_note_capture(struct window_streams *self, tutti_error *err)
{
    if (self->capture_id == self->base.launch.capture_id)
        return TUTTI_OK;

    self->capture_id = self->base.launch.capture_id;
    atomic_fetch_add(self->references, 1);
    atomic_store(&self->resources->base.captures, streams_count_graphs(self));
    return cuda_launch_tie(&self->base.launch, self->references, references_drop, err);
}

/* It is a kernel, since a wait that follows a copy holds up the copies of other streams. */
static tutti_status streams_queue_copy(const struct window_streams *self,
                                       const struct window_stream_step *step, tutti_error *err)
{
    const cu_address to = step->to ? (uintptr_t)step->to : self->resources->piece.address;
    struct tutti_plan plan = {
        .bytes = step->bytes, .members = 1, .member = {{(uintptr_t)step->from, to, 0}}};
    const struct tutti_kernel_run run = {TUTTI_TYPE_COUNT, .jobs = 1, .stream = step->stream};
    struct tutti_device *device = self->resources->base.device;

    if (step->bytes)
        return tutti_device_launch(device, &run, &plan, err);

    /* The program's own last call may be a copy, and another rank's input may be behind it. */
    if (!self->base.launch.has_neighbours)
        return TUTTI_OK;
    return tutti_cu_check(tutti_device_run(device, TUTTI_KERNEL_EMPTY, 1, 1, step->stream, NULL),
                          "launch a kernel", err);
}

#define FLAG_OP(resources, verb, member, word)                                               \
    ((cu_mem_op){.operation = TUTTI_CU_STREAM_MEM_OP_##verb,                                 \
                 .address = (resources)->control.address + offsetof(struct control, member), \
                 .value = (word)})

static tutti_status streams_queue_request(struct window_streams *self,
                                          const struct window_stream_step *step, tutti_error *err)
{
    struct stream_resources *resources = self->resources;
    struct window_request request = step->request;
    uint64_t words[REQUEST_WORDS];

    request.is_replayed = self->base.launch.capture_id != 0;
    memcpy(words, &request, sizeof(words));

    const uint64_t number = atomic_load(&resources->queued) + !request.is_replayed;
    cu_mem_op ops[] = {[REQUEST_WORDS] = FLAG_OP(resources, WRITE_VALUE_32, answered, 0),
                       FLAG_OP(resources, WRITE_VALUE_64, posted, 1),
                       FLAG_OP(resources, WAIT_VALUE_64, answered, 1),
                       FLAG_OP(resources, WRITE_VALUE_64, finished, number)};
    for (size_t i = 0; i < REQUEST_WORDS; i++) {
        ops[i] = FLAG_OP(resources, WRITE_VALUE_64, request, words[i]);
        ops[i].address += i * sizeof(uint64_t);
    }

    cuda_unmap_lock_enter();
    atomic_store(&resources->queued, number);
    const cu_result result = tutti_cu.stream_mem_ops(
        step->stream, sizeof(ops) / sizeof(*ops) - request.is_replayed, ops, 0);
    if (result && !request.is_replayed)
        atomic_fetch_sub(&resources->queued, 1);
    cuda_unmap_lock_leave();

    tutti_worker_wake(&self->proxy);
    return tutti_cu_check(result, "queue flag operations", err);
}

static tutti_status streams_queue_step(struct window_streams *self,
                                       const struct window_stream_step *step, tutti_error *err)
{
    struct cuda_order_event *order_event = &self->resources->order_event;
    const struct cuda_launch *launch = &self->base.launch;
    const struct window_request *request = &step->request;

    if (launch->capture_id && step->window)
        step->window->is_captured = true;
    if (!launch->capture_id && request->verb == WINDOW_WAIT)
        atomic_fetch_add(&self->windows->claimed[window_count_index(self->windows, request)],
                         request->count);

    if ((launch->capture_id && streams_note_capture(self, err)) ||
        cuda_order_event_wait(order_event, launch, err) || streams_queue_copy(self, step, err) ||
        streams_queue_request(self, step, err) || cuda_order_event_record(order_event, launch, err))
        return err->status;

    if (request->signals)
        tutti_signals_note_queued(&self->windows->comm->signals, request->peer, request->slot,
                                  launch->capture_id);
    return cuda_launch_fan_out(&self->base.launch, err);
}

void window_streams_queue(struct window_streams *self, const struct window_stream_step *step)
{
    const struct tutti_device *device = self->resources->base.device;
    struct cuda_launch *launch = &self->base.launch;
    struct tutti_op op = {.stream = step->stream, .engine = &self->base.engine};
    tutti_error err;

    const struct tutti_saved_context before = tutti_device_enter(device);
    if (cuda_launch_start(launch, &op, device, false, &err) || streams_queue_step(self, step, &err))
        tutti_node_fail(self->base.node, &err);
    launch->first = launch->last = NULL;
    tutti_device_leave(device, before);
}

static bool streams_is_capturing(const struct window_streams *self, cu_stream stream)
{
    const struct tutti_saved_context before = tutti_device_enter(self->resources->base.device);
    int is_capturing = 0;
    uint64_t id;

    tutti_cu.capture_info(stream, &is_capturing, &id, NULL, NULL, NULL);
    tutti_device_leave(self->resources->base.device, before);
    return is_capturing;
}

bool window_streams_are_full(const struct window_streams *self, cu_stream stream)
{
    const uint64_t finished = atomic_load(&resources_control(self->resources)->finished);

    return atomic_load(&self->resources->queued) - finished >= REQUESTS_AHEAD &&
           !streams_is_capturing(self, stream);
}

bool window_streams_are_idle(const struct window_streams *self)
{
    return atomic_load(&self->resources->queued) ==
           atomic_load(&resources_control(self->resources)->finished);
}

bool window_streams_may_block_others(const struct window_streams *self, cu_stream stream)
{
    return (self->base.launch.has_neighbours ||
            tutti_wait_blocks_other_devices(self->base.ordinal, stream)) &&
           !streams_is_capturing(self, stream);
}

/* ---- Windows ---- */

/* It is the CUDA worker's task too, and needs the device entered. */
static void streams_free_retired(void *arg)
{
    const struct window_streams *self = arg;
    struct stream_resources *resources = self->resources;
    const uint64_t finished = atomic_load(&resources_control(resources)->finished);

    pthread_mutex_lock(&resources->base.lock);
    struct tutti_window **link = &resources->retired;
    while (*link) {
        struct tutti_window *window = *link;
        if (window->last_request > finished ||
            (window->is_captured && streams_count_graphs(self))) {
            link = &window->next;
        } else {
            *link = window->next;
            window_free(window);
        }
    }
    pthread_mutex_unlock(&resources->base.lock);
}

void window_streams_retire(struct window_streams *self, struct tutti_window *window)
{
    struct stream_resources *resources = self->resources;

    pthread_mutex_lock(&resources->base.lock);
    window->last_request = atomic_load(&resources->queued);
    window->next = resources->retired;
    resources->retired = window;
    pthread_mutex_unlock(&resources->base.lock);

    const struct tutti_saved_context before = tutti_device_enter(resources->base.device);
    streams_free_retired(self);
    tutti_device_leave(resources->base.device, before);
}

tutti_status window_streams_pin_pieces(struct window_streams *self, tutti_error *err)
{
    return window_resources_pin(self->resources, &self->resources->piece, WINDOW_PIECE_BYTES, err);
}

const struct tutti_device *window_streams_device(const struct window_streams *self)
{
    return self->resources->base.device;
}

bool window_streams_have_all_ranks(const struct window_streams *self)
{
    return self->base.launch.ranks_on_gpu == self->base.node->rank_map.size;
}

/* ---- Life ---- */

/* A wait names no memory that could be filled with NaNs. So after a failure its stream stays
 * blocked until the program has shown that it knows. */
bool window_streams_poll(struct window_streams *self, bool hurry)
{
    struct control *control = resources_control(self->resources);
    const bool is_due = cuda_engine_release_is_due(&self->base, hurry);

    if (is_due && hurry)
        atomic_store(&control->released, 1);
    atomic_store(&self->resources->base.captures, streams_count_graphs(self));

    bool pending = window_resources_are_waiting(&self->resources->base);
    self->windows->part.holds_stream = pending && is_due && !hurry;
    if (pending && is_due && hurry)
        pending = !cuda_engine_release_is_stuck(&self->base, atomic_load(&control->finished));
    return cuda_engine_note_pending(&self->base, pending);
}

void window_streams_close(struct window_streams *self)
{
    tutti_worker_stop(&self->proxy);
    cuda_engine_unbind(&self->base);
    if (self->resources) {
        atomic_store(&resources_control(self->resources)->released, 1);
        atomic_store(&self->resources->base.captures, 0);
    }

    if (self->references)
        references_drop(self->references);
    cuda_engine_destroy(&self->base, self->resources ? &self->resources->base : NULL);
}

static tutti_status streams_start(struct window_streams *self, tutti_error *err)
{
    self->references = tutti_sys_alloc(sizeof(*self->references), err);
    if (!self->references)
        return TUTTI_E_SYSTEM;
    atomic_init(self->references, 1);

    if (window_resources_join(self, err) ||
        cuda_engine_bind(&self->base, &self->resources->base, streams_free_retired, err))
        return err->status;
    return tutti_worker_start(&self->proxy, "tutti-signal", window_proxy_run, self, err);
}

tutti_status window_streams_open(struct tutti_windows *windows, const void *buffer,
                                 tutti_error *err)
{
    struct tutti_comm *comm = windows->comm;
    const struct cuda_engine *engine =
        (const struct cuda_engine *)comm->engines.for_memory[TUTTI_MEMORY_CUDA];

    if (atomic_load(&windows->streams))
        return TUTTI_OK;
    if (!engine) {
        *err = comm->engines.refusal;
        return err->status;
    }

    /* With no device, it frees nothing of earlier communicators, which could wait for the GPU. */
    const struct tutti_engine_setup setup = {
        .node = &comm->node, .device = -1, .topology = engine->topology};
    struct window_streams *self = cuda_engine_create(NULL, "windows", sizeof(*self), &setup, err);
    if (!self)
        return TUTTI_E_SYSTEM;

    self->windows = windows;
    self->base.ordinal = engine->ordinal >= 0
                             ? engine->ordinal
                             : cuda_ordinal_for(&(struct tutti_op){.send = buffer});
    if (streams_start(self, err)) {
        window_streams_close(self);
        return err->status;
    }

    atomic_store(&windows->streams, self);
    return TUTTI_OK;
}
