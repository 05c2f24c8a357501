/* Choosing a device, and the life of its contexts. */
#include "virtual/devices.h"
#include "virtual/handlers.h"
#include "virtual/handles.h"
#include "virtual/memory.h"
#include "virtual/objects.h"
#include "virtual/peers.h"
#include "virtual/real.h"
#include "virtual/symbols.h"
#include "virtual/translate.h"
#include "virtual/waits.h"

#include <pthread.h>

enum {
    STACK_DEPTH = 128
};

/* By device, how often the program has retained its primary context. Only counts. */
static _Atomic int retains[VIRTUAL_MAX_GPUS];

/* The devices that go with the driver's stack of contexts. */
static _Thread_local unsigned char stack[STACK_DEPTH];
static _Thread_local unsigned stack_height;

/* With one card, a runtime that has answered cudaGetDevice() once can give no other answer. */
static _Thread_local bool card_is_known;

static void card_forget(void)
{
    card_is_known = false;
}

/* A child of fork() must get the runtime's error. */
__attribute__((constructor)) static void contexts_prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, card_forget);
}

static void stack_push(int covered, int device)
{
    stack[stack_height++ % STACK_DEPTH] = covered;
    if (device >= 0)
        virtual_device_choose(device);
}

static void stack_pop(void)
{
    virtual_device_choose(stack_height ? stack[--stack_height % STACK_DEPTH] : 0);
}

/* (int *device). PyTorch makes this call and the next several times for each kernel, so they do
 * without virtual_forward(). */
int virtual_get_device(struct virtual_call *call)
{
    int *device = call->arguments[0].pointer;

    if (!device)
        return virtual_call_real(call);
    if (card_is_known) {
        *device = virtual_device_current();
        return 0;
    }

    int result = ((int (*)(int *))(void *)call->real)(device);
    if (!result) {
        *device = virtual_card_device(*device);
        card_is_known = virtual_devices.card_count == 1;
    }
    return result;
}

/* (int device) */
int virtual_set_device(struct virtual_call *call)
{
    const int device = call->arguments[0].number;
    int result =
        virtual_context_result(((int (*)(int))(void *)call->real)(virtual_device_card(device)));

    if (!result) {
        virtual_device_activate(device);
        virtual_device_choose(device);
    }
    return result;
}

/* (int device, ...) */
int virtual_init_device(struct virtual_call *call)
{
    int result = virtual_context_result(virtual_forward(call));

    if (!result)
        virtual_device_activate(call->arguments[0].number);
    return result;
}

/* (int *devices, int count). Every virtual GPU can be used, so the first is always the one. */
int virtual_set_valid_devices(struct virtual_call *call)
{
    const int *devices = call->arguments[0].pointer;
    const int count = call->arguments[1].number;

    if (!devices || count < 1)
        return virtual_forward(call);

    int card = virtual_device_card(devices[0]);
    for (int i = 0; i < count; i++) {
        if (!virtual_device_exists(devices[i]))
            card = virtual_device_card(devices[i]);
    }

    call->arguments[0].pointer = &card;
    call->arguments[1].number = 1;
    int result = virtual_forward(call);
    if (!result && !virtual_device_is_chosen())
        virtual_device_choose(devices[0]);
    return result;
}

/* Ends what one device has in a context that others go on using. Pool and VMM memory stays, as it
 * does in a real reset. */
static void device_discard_objects(int device, void *context)
{
    static const enum virtual_object_kind retirements[][2] = {
        {VIRTUAL_OBJECT_MEMORY, VIRTUAL_OBJECT_FREED_MEMORY},
        {VIRTUAL_OBJECT_STREAM, VIRTUAL_OBJECT_DESTROYED_STREAM},
    };
    uint64_t array;

    virtual_device_wait(device);

    virtual_objects_lock();
    for (size_t i = 0; i < sizeof(retirements) / sizeof(*retirements); i++) {
        struct virtual_object *object = virtual_object_first(retirements[i][0]);
        while (object) {
            struct virtual_object *next = object->next;
            if (object->device == device && object->context == context)
                virtual_object_retire(object, retirements[i][1]);
            object = next;
        }
    }
    virtual_objects_unlock();

    while ((array = virtual_object_remove_any(VIRTUAL_OBJECT_ARRAY, context, device)))
        virtual_driver.array_destroy((void *)array);
    while ((array = virtual_object_remove_any(VIRTUAL_OBJECT_MIPMAP, context, device)))
        virtual_driver.mipmap_destroy((void *)array);
    virtual_free_deferred(device, false);
}

static void device_end(int device)
{
    virtual_symbols_forget(device);
    virtual_peers_forget(device);
    virtual_device_deactivate(device);
}

/* The real context is reset only with the last device that uses it. */
static int device_reset(struct virtual_call *call, int device)
{
    void *context = virtual_primary_context(virtual_device_card(device));

    if (context && virtual_device_shares_context(device)) {
        device_discard_objects(device, context);
    } else {
        int result = virtual_forward(call);
        if (result)
            return result;
        virtual_objects_forget_context(context);
    }

    device_end(device);
    return 0;
}

/* (void) */
int virtual_reset_device(struct virtual_call *call)
{
    return device_reset(call, virtual_device_current());
}

/* (device) */
int virtual_primary_reset(struct virtual_call *call)
{
    const int device = call->arguments[0].number;

    return virtual_device_exists(device) ? device_reset(call, device) : virtual_forward(call);
}

/* (CUcontext *context, device) */
int virtual_primary_retain(struct virtual_call *call)
{
    void **context = call->arguments[0].pointer;
    const int device = call->arguments[1].number;

    int result = virtual_context_result(virtual_forward(call));
    if (result)
        return result;

    atomic_fetch_add(&retains[device], 1);
    virtual_device_activate(device);
    *context = virtual_context_to_handle(*context, device);
    return 0;
}

/* (device) */
int virtual_primary_release(struct virtual_call *call)
{
    const int device = call->arguments[0].number;
    unsigned flags;
    int active = 1;

    if (!virtual_device_exists(device))
        return virtual_forward(call);

    /* One device must not use up the references of another. */
    const int retained = atomic_fetch_sub(&retains[device], 1);
    if (retained <= 0) {
        atomic_fetch_add(&retains[device], 1);
        if (virtual_device_shares_context(device))
            return VIRTUAL_CUDA_ERROR_INVALID_CONTEXT;
    }

    /* A runtime holds a reference of its own on each device that it has used. */
    const int card = virtual_device_card(device);
    void *context = virtual_primary_context(card);
    if (retained == 1 && !virtual_runtime_is_used() && virtual_device_shares_context(device)) {
        device_discard_objects(device, context);
        device_end(device);
    }

    int result = virtual_forward(call);
    if (result || virtual_driver.primary_state(card, &flags, &active) || active)
        return result;

    virtual_objects_forget_context(context);
    for (int other = 0; other < virtual_devices.count; other++) {
        if (virtual_devices_share_card(device, other))
            device_end(other);
    }
    return 0;
}

/* (device, unsigned *flags, int *active). PyTorch asks this to keep off devices that it has not
 * used. A context that came into being unseen is taken for the calling thread's device's. */
int virtual_primary_get_state(struct virtual_call *call)
{
    const int device = call->arguments[0].number;
    int *active = call->arguments[2].pointer;

    int result = virtual_forward(call);
    if (result || !*active || virtual_device_is_active(device))
        return result;

    *active = !virtual_device_shares_context(device) && device == virtual_device_current();
    return 0;
}

static void context_record(const struct virtual_call *call, int device, bool is_green)
{
    void *context = *(void **)call->arguments[0].pointer;

    virtual_object_add(&(struct virtual_object){
        .kind = VIRTUAL_OBJECT_CONTEXT,
        .handle = (uintptr_t)context,
        .device = device,
        .context = context,
        .is_green = is_green,
    });
}

/* (CUcontext *context, ..., device, ...). It is a real context of its own, and becomes current. */
int virtual_context_create(struct virtual_call *call)
{
    const int before = virtual_device_current();

    int result = virtual_context_result(virtual_forward(call));
    if (result)
        return result;

    context_record(call, virtual_call_device(call), false);
    stack_push(before, virtual_call_device(call));
    return 0;
}

/* (CUgreenCtx *context, resources, device, flags) */
int virtual_green_create(struct virtual_call *call)
{
    int result = virtual_context_result(virtual_forward(call));

    if (!result)
        context_record(call, virtual_call_device(call), true);
    return result;
}

/* (CUcontext *context, CUgreenCtx green) */
int virtual_green_get_context(struct virtual_call *call)
{
    const int device = virtual_object_device(VIRTUAL_OBJECT_CONTEXT, call->arguments[1].word);
    int result = virtual_forward(call);

    if (!result && device >= 0)
        context_record(call, device, true);
    return result;
}

/* (CUcontext context). One that is current is also popped. */
int virtual_context_destroy(struct virtual_call *call)
{
    void *context = virtual_handle_to_context(call->arguments[0].pointer);
    const bool was_current = context == virtual_real_context();

    int result = virtual_forward(call);
    if (result)
        return result;

    virtual_objects_forget_context(context);
    if (was_current)
        stack_pop();
    return 0;
}

/* (CUcontext context). NULL pops the stack. */
int virtual_context_set_current(struct virtual_call *call)
{
    void *handle = call->arguments[0].pointer;

    int result = virtual_forward(call);
    if (result)
        return result;

    const int device = virtual_handle_device(handle);
    if (device >= 0)
        virtual_device_choose(device);
    else if (!handle)
        stack_pop();
    return 0;
}

/* (CUcontext *context, ...) */
int virtual_context_get_current(struct virtual_call *call)
{
    void **context = call->arguments[0].pointer;
    int result = virtual_forward(call);

    if (!result)
        *context = virtual_context_to_handle(*context, virtual_device_current());
    return result;
}

/* (CUcontext context) */
int virtual_context_push(struct virtual_call *call)
{
    const int before = virtual_device_current();
    int result = virtual_forward(call);

    if (!result)
        stack_push(before, virtual_handle_device(call->arguments[0].pointer));
    return result;
}

/* (CUcontext *popped), which may be NULL */
int virtual_context_pop(struct virtual_call *call)
{
    void **popped = call->arguments[0].pointer;
    const int device = virtual_device_current();

    int result = virtual_forward(call);
    if (result)
        return result;

    if (popped)
        *popped = virtual_context_to_handle(*popped, device);
    stack_pop();
    return 0;
}

/* (device *out, context). NULL stands for the current one. */
int virtual_context_get_device(struct virtual_call *call)
{
    int result = virtual_forward(call);
    if (result)
        return result;

    const int device = virtual_handle_device(call->arguments[1].pointer);
    if (device >= 0)
        *(int *)call->arguments[0].pointer = device;
    return 0;
}
