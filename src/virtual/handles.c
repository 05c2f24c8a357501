#include "virtual/handles.h"

#include "virtual/devices.h"
#include "virtual/objects.h"
#include "virtual/real.h"

enum {
    HANDLE_SPACING = 64,
    HANDLE_PADDING = 1 << 20,
};

/* A handle of ours points into zeros, which take no memory. If it reaches a call that is not
 * translated, NVIDIA's code finds an invalid object there and returns an error. */
static _Alignas(HANDLE_SPACING) char zeros[2 * VIRTUAL_MAX_GPUS * HANDLE_SPACING + HANDLE_PADDING];
static char *const context_aliases = zeros;
static char *const nvml_handles = zeros + VIRTUAL_MAX_GPUS * HANDLE_SPACING;

/* By card. Each member is set once, and publishes nothing else. */
static struct {
    _Atomic(void *) context; /* the driver keeps this handle, also after a reset */
    _Atomic int owner;       /* 1 + the device that has the real handle */
} primaries[VIRTUAL_MAX_GPUS];

static int handle_position(const char *first, const void *handle)
{
    const uintptr_t offset = (uintptr_t)handle - (uintptr_t)first;

    if (offset % HANDLE_SPACING || offset / HANDLE_SPACING >= VIRTUAL_MAX_GPUS)
        return -1;
    return offset / HANDLE_SPACING;
}

void *virtual_primary_context(int card)
{
    void *context = atomic_load(&primaries[card].context);
    unsigned flags;
    int active = 0;

    if (context)
        return context;

    /* Retaining is the only way to ask, and would make a context that does not exist yet. */
    if (virtual_driver.primary_state(card, &flags, &active) || !active ||
        virtual_driver.primary_retain(&context, card))
        return NULL;
    virtual_driver.primary_release(card);
    atomic_store(&primaries[card].context, context);
    return context;
}

void *virtual_real_context(void)
{
    void *context = NULL;

    return virtual_driver.context_get(&context) ? NULL : context;
}

/* Returns the device that has the card's real handle, which becomes `device` if none has. */
static int primary_claim(int card, int device)
{
    int owner = atomic_load(&primaries[card].owner);

    if (!owner && atomic_compare_exchange_strong(&primaries[card].owner, &owner, device + 1))
        return device;
    return owner - 1;
}

void *virtual_context_to_handle(void *context, int device)
{
    const int card = virtual_devices.list[device].card;

    if (!context || context != virtual_primary_context(card) ||
        primary_claim(card, device) == device)
        return context;
    return context_aliases + device * HANDLE_SPACING;
}

void *virtual_handle_to_context(void *handle)
{
    const int device = handle_position(context_aliases, handle);

    if (!virtual_device_exists(device))
        return handle;
    return virtual_primary_context(virtual_devices.list[device].card);
}

int virtual_handle_device(void *handle)
{
    const int device = handle_position(context_aliases, handle);

    if (virtual_device_exists(device))
        return device;

    for (int card = 0; handle && card < virtual_devices.card_count; card++) {
        if (handle == virtual_primary_context(card))
            return primary_claim(card, virtual_card_device(card));
    }
    return virtual_object_device(VIRTUAL_OBJECT_CONTEXT, (uintptr_t)handle);
}

void *virtual_nvml_handle(int index)
{
    return nvml_handles + index * HANDLE_SPACING;
}

int virtual_nvml_index(const void *handle)
{
    return handle_position(nvml_handles, handle);
}

/* NVML is asked each time, since its handles end with nvmlShutdown(). */
void *virtual_nvml_card(void *handle)
{
    static struct virtual_function look_up = {"nvmlDeviceGetHandleByUUID", .api = VIRTUAL_NVML};
    const struct virtual_table *table = virtual_job_table();
    const int index = virtual_nvml_index(handle);
    void *card = NULL;

    if (index < 0 || !table)
        return handle;

    const struct virtual_layout *layout = &table->layout;
    const union virtual_argument arguments[VIRTUAL_ARGUMENTS] = {
        {.pointer = (char *)layout->cards[virtual_card_index(layout, index)].name},
        {.pointer = &card},
    };
    virtual_entry *real = virtual_real_of(&look_up, NULL);
    return real && virtual_invoke(real, arguments) == 0 ? card : handle;
}
