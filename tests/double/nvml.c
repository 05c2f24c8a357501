/* A double of NVML, for the GPUs of the driver's double. They have NVLink. Like the real library it
 * calls some of its own exports, and refuses a handle that is not its own. */
#include "double/nvml.h"

#include "double/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define RESERVED_BYTES (UINT64_C(480) << 20)

static char handles[VIRTUAL_MAX_GPUS];
static int gpu_count = -1;

static int handle_check(const void *gpu)
{
    if (gpu_count < 0)
        return TEST_NVML_ERROR_UNINITIALIZED;
    return (uintptr_t)gpu - (uintptr_t)handles < (uintptr_t)gpu_count
               ? 0
               : VIRTUAL_NVML_ERROR_INVALID_ARGUMENT;
}

static int index_of(const void *gpu)
{
    return (int)((uintptr_t)gpu - (uintptr_t)handles);
}

int nvmlInit_v2(void)
{
    const char *count = getenv("CUDA_DOUBLE_GPUS");

    gpu_count = count ? (int)strtol(count, NULL, 10) : 1;
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = gpu_count;
    return gpu_count < 0 ? TEST_NVML_ERROR_UNINITIALIZED : 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **gpu)
{
    *gpu = handles + index % VIRTUAL_MAX_GPUS;
    return handle_check(*gpu);
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **gpu)
{
    char own[VIRTUAL_UUID_TEXT];

    for (unsigned index = 0; nvmlDeviceGetHandleByIndex_v2(index, gpu) == 0; index++) {
        if (nvmlDeviceGetUUID(*gpu, own, sizeof(own)) == 0 && !strcmp(own, uuid))
            return 0;
    }
    return VIRTUAL_NVML_ERROR_NOT_FOUND;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **gpu)
{
    struct nvml_pci pci;

    for (unsigned index = 0; nvmlDeviceGetHandleByIndex_v2(index, gpu) == 0; index++) {
        if (nvmlDeviceGetPciInfo_v3(*gpu, &pci) == 0 && !strcasecmp(pci.id, id))
            return 0;
    }
    return VIRTUAL_NVML_ERROR_NOT_FOUND;
}

int nvmlDeviceGetIndex(void *gpu, unsigned *index)
{
    *index = index_of(gpu);
    return handle_check(gpu);
}

int nvmlDeviceGetName(void *gpu, char *name, unsigned size)
{
    snprintf(name, size, DOUBLE_GPU_NAME);
    return handle_check(gpu);
}

int nvmlDeviceGetUUID(void *gpu, char *uuid, unsigned size)
{
    const struct virtual_uuid own = double_gpu_uuid(index_of(gpu));

    if (size < VIRTUAL_UUID_TEXT)
        return VIRTUAL_NVML_ERROR_INSUFFICIENT_SIZE;
    virtual_uuid_format(&own, uuid);
    return handle_check(gpu);
}

int nvmlDeviceGetPciInfo_v3(void *gpu, struct nvml_pci *pci)
{
    *pci = (struct nvml_pci){.bus = (unsigned char)double_gpu_bus(index_of(gpu))};
    snprintf(pci->short_id, sizeof(pci->short_id), "0000:%02X:00.0", pci->bus);
    snprintf(pci->id, sizeof(pci->id), "00000000:%02X:00.0", pci->bus);
    return handle_check(gpu);
}

int nvmlDeviceGetMemoryInfo(void *gpu, struct nvml_memory *memory)
{
    *memory =
        (struct nvml_memory){DOUBLE_GPU_BYTES + RESERVED_BYTES, DOUBLE_GPU_BYTES, RESERVED_BYTES};
    return handle_check(gpu);
}

int nvmlDeviceGetMemoryInfo_v2(void *gpu, struct nvml_memory_v2 *memory)
{
    *memory = (struct nvml_memory_v2){.version = memory->version,
                                      .total = DOUBLE_GPU_BYTES + RESERVED_BYTES,
                                      .reserved = RESERVED_BYTES,
                                      .free = DOUBLE_GPU_BYTES};
    return handle_check(gpu);
}

int nvmlDeviceGetMigMode(void *gpu, unsigned *mode, unsigned *pending)
{
    *mode = *pending = 0;
    return handle_check(gpu);
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, struct nvml_process *list)
{
    (void)list;
    *count = 0;
    return handle_check(gpu);
}

int nvmlDeviceGetNvLinkState(void *gpu, unsigned link, unsigned *is_up)
{
    *is_up = link < 18;
    return handle_check(gpu);
}

int nvmlDeviceGetP2PStatus(void *gpu, void *peer, int capability, int *status)
{
    (void)capability;
    *status = 0;
    return handle_check(gpu) ? handle_check(gpu) : handle_check(peer);
}
