#include "virtual/symbols.h"

#include "base/hash.h"
#include "virtual/devices.h"
#include "virtual/handlers.h"
#include "virtual/objects.h"
#include "virtual/real.h"
#include "virtual/translate.h"
#include "virtual/waits.h"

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

void virtual_symbols_forget(int device)
{
    virtual_objects_lock();
    struct virtual_object *symbol = virtual_object_first(VIRTUAL_OBJECT_SYMBOL);
    for (; symbol; symbol = symbol->next) {
        symbol->devices &= ~virtual_device_bit(device);
        symbol->outdated &= ~virtual_device_bit(device);
    }
    virtual_objects_unlock();
}

/* A new value is taken only from a device that has the present one, once all others have it too.
 * `*readers` gets the devices whose queued kernels still expect that. */
static bool symbol_accept(struct virtual_object *symbol, int device, uint64_t hash,
                          uint64_t *readers)
{
    const uint64_t own = virtual_device_bit(device);
    const uint64_t others = symbol->devices & ~own;

    if (others && symbol->hash != hash) {
        if (!(symbol->devices & own) || symbol->outdated)
            return false;
        symbol->outdated |= others;
        *readers = others;
    }

    symbol->hash = hash;
    symbol->devices |= own;
    symbol->outdated &= ~own;
    return true;
}

/* (symbol, source, size_t bytes, size_t offset, ...) */
int virtual_copy_to_symbol(struct virtual_call *call)
{
    const int device = virtual_device_current();
    const uint64_t hash = source_hash(call);
    uint64_t readers = 0;

    /* A symbol is the address of a variable of the same size in the program. Each card has its own
     * copy, and the card's number goes above the bits of an address. */
    const struct virtual_object unwritten = {
        .kind = VIRTUAL_OBJECT_SYMBOL,
        .handle = (call->arguments[0].word + call->arguments[3].size) |
                  (uint64_t)virtual_device_card(device) << 57,
    };

    virtual_objects_lock();
    struct virtual_object *symbol = virtual_object_find(unwritten.kind, unwritten.handle, 1);
    if (!symbol)
        symbol = virtual_object_insert(&unwritten);
    const bool is_accepted = !symbol || symbol_accept(symbol, device, hash, &readers);
    virtual_objects_unlock();

    for (int reader = 0; reader < virtual_devices.count; reader++) {
        if (readers & virtual_device_bit(reader))
            virtual_device_wait(reader);
    }
    if (is_accepted)
        return virtual_forward(call);

    virtual_job_say("%s: the virtual GPUs of one process share its __device__ and __constant__ "
                    "variables, and can't give one different values. Pass the value to the kernel, "
                    "or use a process for each GPU",
                    call->function->name);
    return VIRTUAL_CUDA_ERROR_NOT_SUPPORTED;
}
