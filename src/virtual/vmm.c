/* The driver's virtual memory management. Physical memory counts until its last handle and its last
 * mapping have gone. The driver then gives the handle's value to the next allocation, so the calls
 * that can end one hold the lock of the objects. */
#include "virtual/devices.h"
#include "virtual/handlers.h"
#include "virtual/memory.h"
#include "virtual/real.h"
#include "virtual/translate.h"

#include <stdlib.h>

static struct virtual_object *physical_find(uint64_t handle)
{
    return virtual_object_find(VIRTUAL_OBJECT_PHYSICAL, handle, 1);
}

static void physical_drop_reference(uint64_t handle)
{
    struct virtual_object *physical = physical_find(handle);

    if (physical && --physical->references == 0)
        virtual_object_remove(physical);
}

/* (handle *out, size_t bytes, properties, flags) */
int virtual_physical_create(struct virtual_call *call)
{
    const struct cu_allocation_properties *properties = call->arguments[2].pointer;
    const struct virtual_object object = {
        .kind = VIRTUAL_OBJECT_PHYSICAL,
        .device = properties ? virtual_location_device(&properties->location) : -1,
        .charge = virtual_memory_cost(call->arguments[1].size),
        .references = 1,
    };

    return object.device < 0 ? virtual_forward(call) : virtual_allocate_object(call, object, false);
}

/* Memory that is new to this process is another's, which pays for it. It belongs to the device that
 * was current when it arrived. */
static int physical_add_reference(struct virtual_call *call, bool may_be_new)
{
    int result = virtual_forward(call);
    if (result)
        return result;

    const struct virtual_object imported = {
        .kind = VIRTUAL_OBJECT_PHYSICAL,
        .handle = *(const uint64_t *)call->arguments[0].pointer,
        .device = virtual_device_current(),
        .references = 1,
    };

    virtual_objects_lock();
    struct virtual_object *physical = physical_find(imported.handle);
    if (physical)
        physical->references++;
    else if (may_be_new)
        virtual_object_insert(&imported);
    virtual_objects_unlock();
    return 0;
}

/* (handle *out, shareable handle, its type) */
int virtual_physical_import(struct virtual_call *call)
{
    return physical_add_reference(call, true);
}

/* (handle *out, address) */
int virtual_physical_retain(struct virtual_call *call)
{
    return physical_add_reference(call, false);
}

/* (handle) */
int virtual_physical_release(struct virtual_call *call)
{
    virtual_objects_lock();
    int result = virtual_forward(call);
    if (!result)
        physical_drop_reference(call->arguments[0].word);
    virtual_objects_unlock();
    return result;
}

/* (properties *out, handle) */
int virtual_physical_get_properties(struct virtual_call *call)
{
    struct cu_allocation_properties *properties = call->arguments[0].pointer;

    int result = virtual_forward(call);
    if (result || properties->location.type != VIRTUAL_CU_MEM_LOCATION_TYPE_DEVICE)
        return result;

    properties->location.id = virtual_object_device_on(
        VIRTUAL_OBJECT_PHYSICAL, call->arguments[1].word, properties->location.id);
    return 0;
}

/* (address, size_t bytes, offset, handle, flags) */
int virtual_map(struct virtual_call *call)
{
    int result = virtual_forward(call);
    if (result)
        return result;

    virtual_objects_lock();
    struct virtual_object *physical = physical_find(call->arguments[3].word);
    if (physical) {
        const struct virtual_object mapping = {
            .kind = VIRTUAL_OBJECT_MEMORY,
            .handle = call->arguments[0].word,
            .extent = call->arguments[1].size,
            .device = physical->device,
            .physical = physical->handle,
        };
        physical->references += virtual_object_insert(&mapping) != NULL;
    }
    virtual_objects_unlock();
    return 0;
}

static void range_forget_mappings(uint64_t address, size_t bytes)
{
    struct virtual_object *mapping;

    while ((mapping = virtual_object_find(VIRTUAL_OBJECT_MEMORY, address, bytes))) {
        physical_drop_reference(mapping->physical);
        virtual_object_remove(mapping);
    }
}

/* (address, size_t bytes), which may cover several mappings */
int virtual_unmap(struct virtual_call *call)
{
    virtual_objects_lock();
    int result = virtual_forward(call);
    if (!result)
        range_forget_mappings(call->arguments[0].word, call->arguments[1].size);
    virtual_objects_unlock();
    return result;
}

/* A card has one right for all its devices, so what is set for a peer must not take away what the
 * owner has. */
static void access_keep_owners(struct cu_access *entry, int owner, uint64_t address)
{
    const int device = virtual_location_device(&entry->location);
    unsigned long long flags = 0;

    if (owner < 0 || device < 0 || device == owner || !virtual_devices_share_card(device, owner))
        return;

    const struct cu_location card = {entry->location.type, virtual_device_card(device)};
    if (virtual_driver.mem_access(&flags, &card, address) == 0 && entry->flags < (int)flags)
        entry->flags = flags;
}

/* (address, size_t bytes, const access *list, size_t count) */
int virtual_set_access(struct virtual_call *call)
{
    const uint64_t address = call->arguments[0].word;
    const struct cu_access *list = call->arguments[2].pointer;
    const size_t count = call->arguments[3].size;

    if (!list || !count)
        return virtual_forward(call);
    struct cu_access *copy = calloc(count, sizeof(*copy));
    if (!copy)
        return VIRTUAL_CUDA_ERROR_OUT_OF_MEMORY;

    const int owner = virtual_object_device(VIRTUAL_OBJECT_MEMORY, address);
    for (size_t i = 0; i < count; i++) {
        copy[i] = list[i];
        access_keep_owners(&copy[i], owner, address);
    }

    call->arguments[2].pointer = copy;
    call->arguments[3].size = virtual_access_translate(copy, count);
    int result = virtual_forward(call);
    free(copy);
    return result;
}
