/* A __device__ or __constant__ variable exists once in a context, so the devices of a process that
 * share one also share the variable. If each gave it a value of its own, the kernels of all would
 * read the last. Such a copy is refused. */
#include "base/hash.h"
#include "virtual/devices.h"
#include "virtual/handlers.h"
#include "virtual/memory.h"
#include "virtual/real.h"
#include "virtual/translate.h"

/* Bytes on a GPU can't be read here, so their address stands for them. */
static uint64_t source_hash(const struct virtual_call *call)
{
    const union virtual_argument source = call->arguments[1];
    unsigned type = 0;

    virtual_driver.pointer_attribute(&type, VIRTUAL_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, source.word);
    if (!source.pointer || type == VIRTUAL_CU_MEMORYTYPE_DEVICE)
        return source.word;
    return tutti_hash(TUTTI_HASH_START, source.pointer, call->arguments[2].size);
}

/* (symbol, source, size_t bytes, size_t offset, ...) */
int virtual_copy_to_symbol(struct virtual_call *call)
{
    const int device = virtual_device_current();
    const uint64_t own_bit = virtual_device_bit(device);
    struct virtual_object written = {
        .kind = VIRTUAL_OBJECT_SYMBOL,
        /* A symbol is the address of a variable of the same size in the program. */
        .handle = call->arguments[0].word + call->arguments[3].size,
        .device = device,
        .devices = own_bit,
        .hash = source_hash(call),
    };

    virtual_objects_lock();
    const struct virtual_object *before = virtual_object_find(written.kind, written.handle, 1);
    const uint64_t others =
        before ? before->devices & virtual_devices.list[device].card_mask & ~own_bit : 0;
    const bool differs = others && before->hash != written.hash;
    if (!differs) {
        written.devices |= others;
        virtual_object_insert(&written);
    }
    virtual_objects_unlock();

    if (!differs)
        return virtual_forward(call);
    virtual_job_say("%s: the virtual GPUs of one process share its __device__ and __constant__ "
                    "variables, and can't give one different values. Pass the value to the kernel, "
                    "or use a process for each GPU",
                    call->function->name);
    return VIRTUAL_CUDA_ERROR_NOT_SUPPORTED;
}
