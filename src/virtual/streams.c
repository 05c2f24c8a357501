#include "virtual/streams.h"

#include "virtual/devices.h"
#include "virtual/objects.h"
#include "virtual/real.h"

int virtual_capture_mode_relax(void)
{
    int mode = VIRTUAL_CU_STREAM_CAPTURE_MODE_RELAXED;

    virtual_driver.capture_mode(&mode);
    return mode;
}

void virtual_capture_mode_restore(int mode)
{
    virtual_driver.capture_mode(&mode);
}

int virtual_stream_device(void *stream)
{
    const int device = virtual_object_device(VIRTUAL_OBJECT_STREAM, (uintptr_t)stream);

    return device >= 0 ? device : virtual_device_current();
}

bool virtual_stream_is_blocking(void *stream)
{
    unsigned flags = 0;

    if ((uintptr_t)stream <= (uintptr_t)VIRTUAL_STREAM_PER_THREAD)
        return true;
    return virtual_driver.stream_flags(stream, &flags) || !(flags & VIRTUAL_CU_STREAM_NON_BLOCKING);
}

/* For the legacy stream the call fails while any blocking stream is being captured. */
bool virtual_stream_is_capturing(void *stream)
{
    int status = 0;

    return virtual_driver.stream_is_capturing(stream, &status) || status;
}

bool virtual_stream_is_busy(void *stream)
{
    const int mode = virtual_capture_mode_relax();
    const bool busy = virtual_driver.stream_query(stream) == VIRTUAL_CUDA_ERROR_NOT_READY;

    virtual_capture_mode_restore(mode);
    return busy;
}

void virtual_streams_collect(void)
{
    struct virtual_object *object = virtual_object_first(VIRTUAL_OBJECT_DESTROYED_STREAM);

    while (object) {
        struct virtual_object *next = object->next;
        if (!virtual_stream_is_busy((void *)object->handle)) {
            virtual_driver.stream_destroy((void *)object->handle);
            virtual_object_remove(object);
        }
        object = next;
    }
}
