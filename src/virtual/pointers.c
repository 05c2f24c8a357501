/* Questions about an address. One that this library has no record of, such as pinned host memory or
 * another process's, is the calling thread's device's. */
#include "virtual/devices.h"
#include "virtual/handlers.h"
#include "virtual/handles.h"
#include "virtual/objects.h"
#include "virtual/translate.h"

/* (cudaPointerAttributes *attributes, address) */
int virtual_runtime_pointer_attributes(struct virtual_call *call)
{
    struct cuda_pointer_attributes_start *attributes = call->arguments[0].pointer;
    int result = virtual_forward(call);

    if (!result)
        attributes->device = virtual_object_device_on(VIRTUAL_OBJECT_MEMORY,
                                                      call->arguments[1].word, attributes->device);
    return result;
}

static void pointer_attribute_translate(int attribute, void *value, uint64_t address)
{
    if (attribute == VIRTUAL_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
        *(int *)value = virtual_object_device_on(VIRTUAL_OBJECT_MEMORY, address, *(int *)value);
    } else if (attribute == VIRTUAL_CU_POINTER_ATTRIBUTE_CONTEXT) {
        const int device = virtual_object_device(VIRTUAL_OBJECT_MEMORY, address);
        *(void **)value = virtual_context_to_handle(
            *(void **)value, device >= 0 ? device : virtual_device_current());
    }
}

/* (void *value, attribute, address) */
int virtual_pointer_attribute(struct virtual_call *call)
{
    const union virtual_argument *arguments = call->arguments;
    int result = virtual_call_real(call);

    if (!result)
        pointer_attribute_translate(arguments[1].number, arguments[0].pointer, arguments[2].word);
    return result;
}

/* (unsigned count, attribute *attributes, void **values, address) */
int virtual_pointer_attributes(struct virtual_call *call)
{
    const int *attributes = call->arguments[1].pointer;
    void *const *values = call->arguments[2].pointer;
    int result = virtual_call_real(call);

    for (int i = 0; !result && i < call->arguments[0].number; i++)
        pointer_attribute_translate(attributes[i], values[i], call->arguments[3].word);
    return result;
}

/* (address, ...): advice on managed memory, or a prefetch */
int virtual_advise(struct virtual_call *call)
{
    const int device = virtual_call_device(call);

    int result = virtual_forward(call);
    if (result || device < 0)
        return result;

    virtual_objects_lock();
    struct virtual_object *object =
        virtual_object_find(VIRTUAL_OBJECT_MEMORY, call->arguments[0].word, 1);
    if (object)
        object->advised_device = device;
    virtual_objects_unlock();
    return 0;
}

static int advised_device(uint64_t address, int card)
{
    virtual_objects_lock();
    const struct virtual_object *object = virtual_object_find(VIRTUAL_OBJECT_MEMORY, address, 1);
    const int device = object ? object->advised_device : -1;
    virtual_objects_unlock();

    return device >= 0 && virtual_device_card(device) == card ? device : virtual_card_device(card);
}

/* The driver knows only the card, so the answer is the device that the latest advice named. The
 * attributes that end in _ID also number NUMA nodes, which then show as that device too. */
static void range_attribute_translate(int attribute, int *cards, size_t bytes, uint64_t address)
{
    switch (attribute) {
    case VIRTUAL_CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION:
    case VIRTUAL_CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID:
    case VIRTUAL_CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
    case VIRTUAL_CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID:
    case VIRTUAL_CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY:
        for (size_t i = 0; i < bytes / sizeof(*cards); i++)
            cards[i] = advised_device(address, cards[i]);
    }
}

/* (void *value, size_t bytes, attribute, address, size) */
int virtual_range_attribute(struct virtual_call *call)
{
    const union virtual_argument *arguments = call->arguments;
    int result = virtual_forward(call);

    if (!result)
        range_attribute_translate(arguments[2].number, arguments[0].pointer, arguments[1].size,
                                  arguments[3].word);
    return result;
}

/* (void **values, size_t *bytes, attribute *attributes, size_t count, address, size) */
int virtual_range_attributes(struct virtual_call *call)
{
    void *const *values = call->arguments[0].pointer;
    const size_t *bytes = call->arguments[1].pointer;
    const int *attributes = call->arguments[2].pointer;
    int result = virtual_forward(call);

    for (size_t i = 0; !result && i < call->arguments[3].size; i++)
        range_attribute_translate(attributes[i], values[i], bytes[i], call->arguments[4].word);
    return result;
}
