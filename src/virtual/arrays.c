/* CUDA arrays. Their layout is the driver's secret, so each counts for its elements alone. */
#include "virtual/devices.h"
#include "virtual/handlers.h"
#include "virtual/memory.h"
#include "virtual/translate.h"

static int array_allocate(struct virtual_call *call, enum virtual_object_kind kind,
                          struct cu_extent extent, uint64_t element_bytes, unsigned flags)
{
    uint64_t bytes = virtual_memory_product(element_bytes, extent.width);

    /* A height or depth of 0 means that there is no such dimension. */
    if (extent.height)
        bytes = virtual_memory_product(bytes, extent.height);
    if (extent.depth)
        bytes = virtual_memory_product(bytes, extent.depth);

    /* All levels of a two-dimensional mipmap come to four thirds of the first. */
    if (kind == VIRTUAL_OBJECT_MIPMAP)
        bytes = virtual_memory_product(bytes, 4) / 3;

    /* Such an array gets its memory from cuMemCreate(), where it is counted. */
    if (flags & (VIRTUAL_CUDA_ARRAY3D_SPARSE | VIRTUAL_CUDA_ARRAY3D_DEFERRED_MAPPING))
        bytes = 0;

    const struct virtual_object object = {
        .kind = kind,
        .device = virtual_device_current(),
        .charge = virtual_memory_cost(bytes),
    };
    return virtual_allocate_object(call, object, true);
}

/* A cudaChannelFormatDesc starts with the bits of each of four channels. */
static uint64_t runtime_element_bytes(const struct virtual_call *call)
{
    const unsigned *bits = call->arguments[1].pointer;

    return bits ? (bits[0] + bits[1] + bits[2] + bits[3]) / 8 : 0;
}

/* (array *out, format, size_t width, size_t height, flags) */
int virtual_runtime_array_create(struct virtual_call *call)
{
    const struct cu_extent extent = {call->arguments[2].size, call->arguments[3].size, 0};

    return array_allocate(call, VIRTUAL_OBJECT_ARRAY, extent, runtime_element_bytes(call),
                          call->arguments[4].number);
}

/* (array *out, format, cudaExtent extent, flags) */
int virtual_runtime_array_3d_create(struct virtual_call *call)
{
    return array_allocate(call, VIRTUAL_OBJECT_ARRAY, virtual_call_extent(call, 2),
                          runtime_element_bytes(call), virtual_call_number_after_extent(call, 3));
}

/* (mipmap *out, format, cudaExtent extent, levels, flags) */
int virtual_runtime_mipmap_create(struct virtual_call *call)
{
    return array_allocate(call, VIRTUAL_OBJECT_MIPMAP, virtual_call_extent(call, 2),
                          runtime_element_bytes(call), virtual_call_number_after_extent(call, 4));
}

/* Packed and compressed formats count as a byte a channel. */
static uint64_t driver_element_bytes(int format, uint64_t channels)
{
    switch (format) {
    case VIRTUAL_CU_AD_FORMAT_UNSIGNED_INT32:
    case VIRTUAL_CU_AD_FORMAT_SIGNED_INT32:
    case VIRTUAL_CU_AD_FORMAT_FLOAT:
        return 4 * channels;
    case VIRTUAL_CU_AD_FORMAT_UNSIGNED_INT16:
    case VIRTUAL_CU_AD_FORMAT_SIGNED_INT16:
    case VIRTUAL_CU_AD_FORMAT_HALF:
        return 2 * channels;
    default:
        return channels;
    }
}

/* (array *out, const CUDA_ARRAY_DESCRIPTOR *shape) */
int virtual_array_create(struct virtual_call *call)
{
    const struct cu_array_2d *shape = call->arguments[1].pointer;

    if (!shape)
        return virtual_forward(call);
    return array_allocate(call, VIRTUAL_OBJECT_ARRAY,
                          (struct cu_extent){shape->width, shape->height, 0},
                          driver_element_bytes(shape->format, shape->channels), 0);
}

static int array_3d_allocate(struct virtual_call *call, enum virtual_object_kind kind)
{
    const struct cu_array_3d *shape = call->arguments[1].pointer;

    if (!shape)
        return virtual_forward(call);
    return array_allocate(call, kind, shape->extent,
                          driver_element_bytes(shape->format, shape->channels), shape->flags);
}

/* (array *out, const CUDA_ARRAY3D_DESCRIPTOR *shape) */
int virtual_array_3d_create(struct virtual_call *call)
{
    return array_3d_allocate(call, VIRTUAL_OBJECT_ARRAY);
}

/* (mipmap *out, const CUDA_ARRAY3D_DESCRIPTOR *shape, levels) */
int virtual_mipmap_create(struct virtual_call *call)
{
    return array_3d_allocate(call, VIRTUAL_OBJECT_MIPMAP);
}

int virtual_array_destroy(struct virtual_call *call)
{
    return virtual_free_object(call, VIRTUAL_OBJECT_ARRAY);
}

int virtual_mipmap_destroy(struct virtual_call *call)
{
    return virtual_free_object(call, VIRTUAL_OBJECT_MIPMAP);
}
