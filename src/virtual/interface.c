/* What Tutti's own libraries ask. base/virtual_gpus.h describes each call. */
#include "base/virtual_gpus.h"
#include "virtual/devices.h"
#include "virtual/exports.h"
#include "virtual/modules.h"
#include "virtual/real.h"
#include "virtual/streams.h"
#include "virtual/waits.h"

static void *find_real(void *library, const char *name)
{
    return virtual_real_dlsym()(library, name);
}

static bool are_in_use(void)
{
    return virtual_job_exists() && virtual_devices_start();
}

static int count_devices(void)
{
    return virtual_module_has_runtime("") ? virtual_devices.card_count : virtual_devices.count;
}

static int card_of(int device)
{
    return virtual_device_exists(device) ? virtual_device_card(device) : -1;
}

static int mem_alloc(unsigned long long *address, size_t size)
{
    struct virtual_call call = {.arguments = {{.pointer = address}, {.size = size}}};

    return virtual_function_call(virtual_function_find(VIRTUAL_DRIVER, "cuMemAlloc_v2"), &call);
}

static int mem_free(unsigned long long address)
{
    struct virtual_call call = {.arguments = {{.word = address}}};

    return virtual_function_call(virtual_function_find(VIRTUAL_DRIVER, "cuMemFree_v2"), &call);
}

/* The legacy default stream is one for all devices of a context, and follows every blocking one. */
static bool stream_blocks_other_devices(int card, void *stream)
{
    return virtual_card_is_shared(card) && virtual_stream_is_blocking(stream);
}

__attribute__((visibility("default"))) const struct tutti_virtual_gpus tuttiVirtualGpus = {
    .find_real = find_real,
    .are_in_use = are_in_use,
    .count = count_devices,
    .current = virtual_device_current,
    .card_of = card_of,
    .mem_alloc = mem_alloc,
    .mem_free = mem_free,
    .stream_blocks_other_devices = stream_blocks_other_devices,
    .frees_hold = virtual_frees_hold,
    .frees_resume = virtual_frees_resume,
};
