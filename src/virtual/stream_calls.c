/* The calls that make, destroy and ask about streams. */
#include "virtual/devices.h"
#include "virtual/handlers.h"
#include "virtual/handles.h"
#include "virtual/memory.h"
#include "virtual/objects.h"
#include "virtual/streams.h"
#include "virtual/translate.h"

static void stream_record(void *stream, int device, void *context)
{
    virtual_object_add(&(struct virtual_object){
        .kind = VIRTUAL_OBJECT_STREAM,
        .handle = (uintptr_t)stream,
        .device = device,
        .context = context,
    });
}

/* (stream *out, ...) */
int virtual_stream_create(struct virtual_call *call)
{
    int result = virtual_context_result(virtual_forward(call));
    if (result)
        return result;

    const int device = virtual_device_current();
    stream_record(*(void **)call->arguments[0].pointer, device, virtual_context_use(device));
    return 0;
}

/* (stream *out, green context, ...) */
int virtual_green_stream_create(struct virtual_call *call)
{
    void *context = call->arguments[1].pointer;
    const int device = virtual_object_device(VIRTUAL_OBJECT_CONTEXT, (uintptr_t)context);

    /* The runtime also has such a handle for a primary context. */
    if (device < 0)
        return virtual_stream_create(call);

    int result = virtual_forward(call);
    if (!result)
        stream_record(*(void **)call->arguments[0].pointer, device, context);
    return result;
}

/* (stream). A wait for the device covers the work of its destroyed streams too, so a stream that
 * still has some is kept until that has ended. */
int virtual_stream_destroy(struct virtual_call *call)
{
    void *stream = call->arguments[0].pointer;
    bool is_kept = false;

    virtual_objects_lock();
    virtual_streams_collect();
    struct virtual_object *object =
        virtual_object_find(VIRTUAL_OBJECT_STREAM, (uintptr_t)stream, 1);
    if (object)
        is_kept = object->context == virtual_primary_context(virtual_device_card(object->device)) &&
                  !virtual_stream_is_capturing(stream) && virtual_stream_is_busy(stream);
    if (is_kept)
        virtual_object_retire(object, VIRTUAL_OBJECT_DESTROYED_STREAM);
    else if (object)
        virtual_object_remove(object);
    virtual_objects_unlock();

    return is_kept ? 0 : virtual_forward(call);
}

/* (stream, device *out) */
int virtual_stream_get_device(struct virtual_call *call)
{
    const int device = virtual_object_device(VIRTUAL_OBJECT_STREAM, call->arguments[0].word);
    int result = virtual_forward(call);

    if (!result && device >= 0)
        *(int *)call->arguments[1].pointer = device;
    return result;
}

/* (stream, CUcontext *context, ...) */
int virtual_stream_get_context(struct virtual_call *call)
{
    void **context = call->arguments[1].pointer;
    int result = virtual_forward(call);

    if (!result && context)
        *context =
            virtual_context_to_handle(*context, virtual_stream_device(call->arguments[0].pointer));
    return result;
}
