#include "cuda/program_device.h"

#include <dlfcn.h>
#include <stdatomic.h>

/* By physical GPU, a bit for each of its devices that has had a communicator. They guard no data.
 */
static _Atomic uint64_t devices_used[TUTTI_MAX_VIRTUAL_GPUS];

static bool gpus_are_virtual(void)
{
    return tutti_virtual_gpus && tutti_virtual_gpus->are_in_use();
}

int tutti_program_device_count(void)
{
    int count;

    if (gpus_are_virtual())
        return tutti_virtual_gpus->count();
    return tutti_cu.device_count(&count) ? 0 : count;
}

int tutti_program_device_current(void)
{
    int physical;

    if (tutti_cu.context_device(&physical))
        return -1;
    return gpus_are_virtual() ? tutti_virtual_gpus->current() : physical;
}

int tutti_physical_device(int device)
{
    if (!tutti_driver_in_use(true))
        return dlsym(RTLD_DEFAULT, TUTTI_VIRTUAL_GPUS_SYMBOL) ? -1 : device;
    return gpus_are_virtual() ? tutti_virtual_gpus->card_of(device) : device;
}

cu_result tutti_program_alloc(cu_address *address, size_t size)
{
    if (gpus_are_virtual())
        return tutti_virtual_gpus->mem_alloc(address, size);
    return tutti_cu.mem_alloc(address, size);
}

cu_result tutti_program_free(cu_address address)
{
    return gpus_are_virtual() ? tutti_virtual_gpus->mem_free(address) : tutti_cu.mem_free(address);
}

void tutti_program_device_use(int device)
{
    const int physical = gpus_are_virtual() ? tutti_virtual_gpus->card_of(device) : -1;

    if (physical >= 0)
        atomic_fetch_or(&devices_used[physical], UINT64_C(1) << device);
}

/* Devices that share a context also share its hardware queues, and wait for each other in calls
 * such as the loading of a module. So no stream may wait once several of them communicate. */
bool tutti_wait_blocks_other_devices(int physical, cu_stream stream)
{
    if (!gpus_are_virtual())
        return false;
    return __builtin_popcountll(atomic_load(&devices_used[physical])) > 1 ||
           tutti_virtual_gpus->stream_blocks_other_devices(physical, stream);
}

void tutti_program_frees_hold(void)
{
    if (tutti_virtual_gpus)
        tutti_virtual_gpus->frees_hold();
}

void tutti_program_frees_resume(void)
{
    if (tutti_virtual_gpus)
        tutti_virtual_gpus->frees_resume();
}
