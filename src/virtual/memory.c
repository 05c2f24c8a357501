#include "virtual/memory.h"

#include "virtual/devices.h"
#include "virtual/errors.h"
#include "virtual/handlers.h"
#include "virtual/handles.h"
#include "virtual/real.h"
#include "virtual/translate.h"
#include "virtual/waits.h"

/* More than any GPU has, and far from overflowing when it is rounded. */
#define TOO_MANY_BYTES (UINT64_C(1) << 60)

enum {
    SMALL_UNIT = 512,
    LARGE_UNIT = 2 << 20,
    /* The driver keeps some memory for itself, and pools grow in steps. */
    CARD_MARGIN = 256 << 20,
};

static uint64_t round_up(uint64_t bytes, uint64_t unit)
{
    return bytes < TOO_MANY_BYTES ? (bytes + unit - 1) / unit * unit : TOO_MANY_BYTES;
}

uint64_t virtual_memory_cost(uint64_t bytes)
{
    return round_up(bytes, bytes > LARGE_UNIT ? LARGE_UNIT : SMALL_UNIT);
}

uint64_t virtual_memory_product(uint64_t a, uint64_t b)
{
    uint64_t product;

    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

static void card_report_full(void)
{
    atomic_store(&virtual_devices.table->card_was_full, true);
    virtual_job_say("the real GPU is out of memory, although the virtual GPU is not. It also holds "
                    "a CUDA context of some hundred MiB for each process, and other programs' "
                    "memory. Use fewer or smaller virtual GPUs");
}

int virtual_context_result(int result)
{
    if (result == VIRTUAL_CUDA_ERROR_OUT_OF_MEMORY)
        card_report_full();
    return result;
}

/* A pool can also run into a limit of its own. */
static bool card_lacks(uint64_t bytes)
{
    size_t unused, total;

    return virtual_driver.mem_info(&unused, &total) || unused < bytes + CARD_MARGIN;
}

void *virtual_context_use(int device)
{
    void *context = virtual_real_context();

    if (context == virtual_primary_context(virtual_device_card(device)))
        virtual_device_activate(device);
    return context;
}

int virtual_allocate(struct virtual_call *call, const struct virtual_object *object)
{
    const int index = virtual_devices.list[object->device].index;
    tutti_error err;

    if (!call->arguments[0].pointer)
        return virtual_forward(call);

    tutti_status status = virtual_table_charge(virtual_devices.table, index, object->charge, &err);
    if (status && status != TUTTI_E_CUDA)
        virtual_job_say("%s", err.text);
    if (status) {
        *(void **)call->arguments[0].pointer = NULL;
        return VIRTUAL_CUDA_ERROR_OUT_OF_MEMORY;
    }

    virtual_free_deferred(object->device, false);
    int result = virtual_forward(call);
    if (result == VIRTUAL_CUDA_ERROR_OUT_OF_MEMORY && virtual_free_deferred(object->device, true)) {
        virtual_last_error_clear(call);
        result = virtual_forward(call);
    }

    if (result)
        virtual_object_refund(object);
    else
        virtual_table_update_peak(virtual_devices.table, index);
    if (result == VIRTUAL_CUDA_ERROR_OUT_OF_MEMORY && card_lacks(object->charge))
        card_report_full();
    return result;
}

static void object_add_returned(const struct virtual_call *call, struct virtual_object object,
                                bool in_context)
{
    object.handle = *(const uint64_t *)call->arguments[0].pointer;
    object.advised_device = object.device;
    if (in_context)
        object.context = virtual_context_use(object.device);

    if (object.handle)
        virtual_object_add(&object);
    else
        virtual_object_refund(&object);
}

int virtual_allocate_object(struct virtual_call *call, struct virtual_object object,
                            bool in_context)
{
    int result = virtual_allocate(call, &object);

    if (!result)
        object_add_returned(call, object, in_context);
    return result;
}

static struct virtual_object memory_on_current_device(uint64_t bytes)
{
    return (struct virtual_object){
        .kind = VIRTUAL_OBJECT_MEMORY,
        .extent = bytes,
        .device = virtual_device_current(),
        .charge = virtual_memory_cost(bytes),
    };
}

/* (address *out, size_t bytes) */
int virtual_alloc(struct virtual_call *call)
{
    return virtual_allocate_object(call, memory_on_current_device(call->arguments[1].size), true);
}

/* (address *out, size_t bytes, flags). CUDA lets such memory exceed a GPU, so it is not counted. */
int virtual_alloc_managed(struct virtual_call *call)
{
    struct virtual_object object = memory_on_current_device(call->arguments[1].size);

    object.charge = 0;
    return virtual_allocate_object(call, object, true);
}

/* The pitch is known only afterwards, so the charge goes by the usual one. */
static int rows_allocate(struct virtual_call *call, size_t width, uint64_t rows,
                         const size_t *pitch)
{
    struct virtual_object object =
        memory_on_current_device(virtual_memory_product(round_up(width, SMALL_UNIT), rows));

    int result = virtual_allocate(call, &object);
    if (result)
        return result;

    object.extent = *pitch * rows;
    object_add_returned(call, object, true);
    return 0;
}

/* (address *out, size_t *pitch, size_t width, size_t height, ...) */
int virtual_alloc_pitch(struct virtual_call *call)
{
    const union virtual_argument *arguments = call->arguments;

    return rows_allocate(call, arguments[2].size, arguments[3].size, arguments[1].pointer);
}

/* AArch64 passes the address of a copy. x86-64 puts it on the stack, where the seventh of a
 * function's words and those after it are. */
struct cu_extent virtual_call_extent(const struct virtual_call *call, int position)
{
#ifdef __aarch64__
    return *(const struct cu_extent *)call->arguments[position].pointer;
#else
    const union virtual_argument *stack = call->arguments + 6;

    (void)position;
    return (struct cu_extent){stack[0].size, stack[1].size, stack[2].size};
#endif
}

int virtual_call_number_after_extent(const struct virtual_call *call, int position)
{
#ifdef __aarch64__
    return call->arguments[position].number;
#else
    return call->arguments[position - 1].number;
#endif
}

/* (cudaPitchedPtr *out, cudaExtent extent) */
int virtual_alloc_3d(struct virtual_call *call)
{
    const struct cuda_pitched_pointer_start *out = call->arguments[0].pointer;
    const struct cu_extent extent = virtual_call_extent(call, 1);

    if (!out)
        return virtual_forward(call);
    return rows_allocate(call, extent.width, virtual_memory_product(extent.height, extent.depth),
                         &out->pitch);
}

/* The object has left its table before the real call, after which its handle may be used again. */
static int object_free(struct virtual_call *call, const struct virtual_object *object)
{
    int result = virtual_forward(call);

    if (result)
        virtual_object_add(object);
    else
        virtual_object_refund(object);
    return result;
}

int virtual_free_object(struct virtual_call *call, enum virtual_object_kind kind)
{
    struct virtual_object object;

    if (!virtual_object_take(kind, call->arguments[0].word, &object))
        return virtual_forward(call);
    return object_free(call, &object);
}

/* (address, stream) */
int virtual_free_async(struct virtual_call *call)
{
    return virtual_free_object(call, VIRTUAL_OBJECT_MEMORY);
}

static bool free_would_wait_for_others(const struct virtual_object *object)
{
    return object->context && virtual_device_shares_context(object->device) &&
           object->context == virtual_primary_context(virtual_device_card(object->device));
}

/* (address) */
int virtual_free(struct virtual_call *call)
{
    struct virtual_object object;

    /* Programs free NULL to make their device's context. */
    if (!virtual_object_take(VIRTUAL_OBJECT_MEMORY, call->arguments[0].word, &object)) {
        int result = virtual_context_result(virtual_forward(call));
        if (!result)
            virtual_context_use(virtual_device_current());
        return result;
    }
    if (!free_would_wait_for_others(&object))
        return object_free(call, &object);

    int result = virtual_device_wait(object.device);
    if (!result) {
        virtual_object_refund(&object);
        object.kind = VIRTUAL_OBJECT_FREED_MEMORY;
        object.charge = 0;
    }
    virtual_object_add(&object);
    virtual_free_deferred(object.device, false);
    return result;
}

/* (size_t *unused, size_t *total), of which either may be NULL */
int virtual_get_memory_info(struct virtual_call *call)
{
    size_t *unused = call->arguments[0].pointer, *total = call->arguments[1].pointer;

    int result = virtual_context_result(virtual_forward(call));
    if (result)
        return result;

    virtual_free_deferred(virtual_device_current(), false);

    const int index = virtual_devices.list[virtual_device_current()].index;
    const uint64_t capacity = virtual_devices.table->layout.capacity;
    if (unused)
        *unused = capacity - virtual_table_used(virtual_devices.table, index);
    if (total)
        *total = capacity;
    return 0;
}
