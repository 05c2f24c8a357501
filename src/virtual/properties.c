/* What a device says of itself. The real call comes first, and checks the arguments. */
#include "virtual/devices.h"
#include "virtual/handlers.h"
#include "virtual/real.h"
#include "virtual/translate.h"

#include <stdio.h>
#include <string.h>

static int index_of(union virtual_argument device)
{
    return virtual_devices.list[device.number].index;
}

/* (int *count) */
int virtual_get_count(struct virtual_call *call)
{
    int result = virtual_forward(call);

    if (!result)
        *(int *)call->arguments[0].pointer = virtual_devices.count;
    return result;
}

/* (CUdevice *device, int ordinal) */
int virtual_get_ordinal(struct virtual_call *call)
{
    int result = virtual_forward(call);

    if (!result)
        *(int *)call->arguments[0].pointer = call->arguments[1].number;
    return result;
}

/* (int *value, attribute, device) */
int virtual_get_attribute(struct virtual_call *call)
{
    int *value = call->arguments[0].pointer;

    int result = virtual_forward(call);
    if (result)
        return result;

    switch (call->arguments[1].number) {
    case VIRTUAL_CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
        *value = VIRTUAL_PCI_DOMAIN;
        break;
    case VIRTUAL_CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        *value = virtual_pci_bus(index_of(call->arguments[2]));
        break;
    case VIRTUAL_CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
    case VIRTUAL_CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED:
    case VIRTUAL_CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        *value = 0;
        break;
    }
    return 0;
}

/* (CUuuid *uuid, device) */
int virtual_get_uuid(struct virtual_call *call)
{
    struct virtual_uuid *uuid = call->arguments[0].pointer;
    int result = virtual_forward(call);

    if (!result)
        *uuid = virtual_devices.table->layout.uuids[index_of(call->arguments[1])];
    return result;
}

/* (char *text, int size, device) */
int virtual_get_bus_id(struct virtual_call *call)
{
    char id[VIRTUAL_PCI_TEXT];

    int result = virtual_forward(call);
    if (result)
        return result;

    virtual_pci_format(index_of(call->arguments[2]), 4, id);
    snprintf(call->arguments[0].pointer, call->arguments[1].number, "%s", id);
    return 0;
}

/* (device *out, const char *text) */
int virtual_get_by_bus_id(struct virtual_call *call)
{
    int *found = call->arguments[0].pointer;
    const char *text = call->arguments[1].pointer;

    if (!found || !text)
        return virtual_forward(call);

    const int index = virtual_pci_find(text);
    for (int device = 0; device < virtual_devices.count; device++) {
        if (virtual_devices.list[device].index == index) {
            *found = device;
            return 0;
        }
    }

    /* The card's own address is no device's, but CUDA has the right error for any other text. */
    call->arguments[0].pointer = &(int){0};
    int result = virtual_forward(call);
    return result ? result : VIRTUAL_CUDA_ERROR_INVALID_DEVICE;
}

/* (size_t *bytes, device) */
int virtual_get_memory(struct virtual_call *call)
{
    int result = virtual_forward(call);

    if (!result)
        *(size_t *)call->arguments[0].pointer = virtual_devices.table->layout.capacity;
    return result;
}

/* (unsigned *bytes, device) */
int virtual_get_memory_32(struct virtual_call *call)
{
    int result = virtual_forward(call);
    if (result)
        return result;

    uint64_t capacity = virtual_devices.table->layout.capacity;
    *(unsigned *)call->arguments[0].pointer = capacity < UINT32_MAX ? capacity : UINT32_MAX;
    return 0;
}

/* (cudaDeviceProp *properties, device) */
int virtual_get_properties(struct virtual_call *call)
{
    char *properties = call->arguments[0].pointer;

    int result = virtual_forward(call);
    if (result)
        return result;

    const int index = index_of(call->arguments[1]);
    const uint64_t capacity = virtual_devices.table->layout.capacity;
    const int pci[] = {virtual_pci_bus(index), 0, VIRTUAL_PCI_DOMAIN};
    const bool is_13 = call->function->api == VIRTUAL_RUNTIME_13;

    memcpy(properties + CUDA_PROPERTY_UUID, &virtual_devices.table->layout.uuids[index],
           sizeof(struct virtual_uuid));
    memcpy(properties + CUDA_PROPERTY_MEMORY, &capacity, sizeof(capacity));
    memcpy(properties + (is_13 ? CUDA_PROPERTY_PCI : CUDA_PROPERTY_PCI_BEFORE_13), pci,
           sizeof(pci));
    return 0;
}

/* For what needs NVLink or a fabric, which no virtual GPU has. */
int virtual_refuse(struct virtual_call *call)
{
    (void)call;
    return VIRTUAL_CUDA_ERROR_NOT_SUPPORTED;
}
