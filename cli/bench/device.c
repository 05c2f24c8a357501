#include "bench/device.h"

#include "base/sys.h"
#include "cuda/memory.h"
#include "cuda/vmm.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

tutti_status bench_count_gpus(int *count, tutti_error *err)
{
    if (tutti_driver_start(err) || tutti_cu_check(tutti_cu.device_count(count), "count GPUs", err))
        return err->status;
    return *count ? TUTTI_OK : tutti_fail(err, TUTTI_E_CUDA, 0, "the driver shows no GPU");
}

int bench_gpu_generation(int index)
{
    int major, attribute = TUTTI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    return tutti_cu.device_attribute(&major, attribute, index) ? 0 : major;
}

/* tutti_cu shows the virtual GPUs, so this goes past them to the real driver. */
static cu_result device_find_card(int index, struct bench_device_facts *facts)
{
    const struct tutti_virtual_gpus *gpus = dlsym(RTLD_DEFAULT, TUTTI_VIRTUAL_GPUS_SYMBOL);

    memcpy(facts->card_bus_id, facts->bus_id, sizeof(facts->card_bus_id));
    if (!gpus || !gpus->are_in_use())
        return 0;

    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(tutti_cu.device_bus_id) get_bus_id = gpus->find_real(driver, "cuDeviceGetPCIBusId");
    return get_bus_id(facts->card_bus_id, sizeof(facts->card_bus_id), gpus->card_of(index));
}

static tutti_status device_describe(int index, struct bench_device_facts *facts, tutti_error *err)
{
    cu_result result = tutti_cu.device_name(facts->name, sizeof(facts->name), index);
    if (!result)
        result = tutti_cu.device_bus_id(facts->bus_id, sizeof(facts->bus_id), index);
    if (!result)
        result = device_find_card(index, facts);
    return tutti_cu_check(result, "describe it", err);
}

tutti_status bench_device_open(struct bench_device *device, int index,
                               struct bench_device_facts *facts, tutti_error *err)
{
    *device = (struct bench_device){.index = index};
    *facts = (struct bench_device_facts){.index = index, .name = "host memory"};
    if (index == BENCH_HOST)
        return TUTTI_OK;
    if (device_describe(index, facts, err) ||
        tutti_cu_check(tutti_cu.primary_retain(&device->context, index), "make a context", err) ||
        bench_device_select(device, err) ||
        tutti_cu_check(tutti_cu.stream_create(&device->stream, TUTTI_CU_STREAM_NON_BLOCKING),
                       "make a stream", err))
        return tutti_error_prefix(err, "GPU %d", index);

    device->is_virtual = strcmp(facts->bus_id, facts->card_bus_id) != 0;
    return TUTTI_OK;
}

void bench_device_close(struct bench_device *device)
{
    if (device->index == BENCH_HOST)
        return;
    tutti_cu.stream_destroy(device->stream);
    tutti_cu.primary_release(device->index);
}

tutti_status bench_device_select(const struct bench_device *device, tutti_error *err)
{
    if (device->index == BENCH_HOST)
        return TUTTI_OK;
    return tutti_cu_check(tutti_cu.context_set(device->context), "select the GPU", err);
}

static tutti_status alloc_pages(size_t size, void **memory, tutti_error *err)
{
    int errnum = posix_memalign(memory, getpagesize(), size);
    return errnum ? tutti_fail(err, TUTTI_E_SYSTEM, errnum, "allocate %zu bytes", size) : TUTTI_OK;
}

tutti_status bench_device_alloc(const struct bench_device *device, size_t size, void **memory,
                                tutti_error *err)
{
    cu_address address = 0;
    if (device->index == BENCH_HOST)
        return alloc_pages(size, memory, err);

    /* In whole large pages, as frameworks allocate. */
    cu_result result = tutti_cu.mem_alloc(&address, tutti_round_up(size, TUTTI_VMM_GRANULE));
    if (result == TUTTI_CUDA_ERROR_OUT_OF_MEMORY)
        return tutti_fail(err, TUTTI_E_SYSTEM, 0, "GPU %d has no room for %zu more bytes; lower -e",
                          device->index, size);

    *memory = (void *)address;
    return tutti_cu_check(result, "allocate device memory", err);
}

void bench_device_free(const struct bench_device *device, void *memory)
{
    if (device->index == BENCH_HOST)
        free(memory);
    else
        tutti_cu.mem_free((cu_address)memory);
}

tutti_status bench_device_alloc_pinned(const struct bench_device *device, size_t size,
                                       void **memory, tutti_error *err)
{
    size = (size + getpagesize() - 1) / getpagesize() * getpagesize();
    if (alloc_pages(size, memory, err))
        return err->status;

    memset(*memory, 0, size); /* or the pages would later count as the library's */
    if (device->index == BENCH_HOST)
        return TUTTI_OK;

    cu_result result = tutti_cu.host_register(*memory, size, TUTTI_CU_MEMHOSTREGISTER_PORTABLE);
    if (result)
        free(*memory);
    return tutti_cu_check(result, "pin host memory", err);
}

void bench_device_free_pinned(const struct bench_device *device, void *memory)
{
    if (device->index != BENCH_HOST)
        tutti_cu.host_unregister(memory);
    free(memory);
}

tutti_status bench_device_copy(const struct bench_device *device, void *to, const void *from,
                               size_t size, tutti_error *err)
{
    if (device->index == BENCH_HOST) {
        memcpy(to, from, size);
        return TUTTI_OK;
    }
    return tutti_cu_check(
        tutti_cu.copy_async((cu_address)to, (cu_address)from, size, device->stream),
        "copy between host and GPU", err);
}

double bench_device_used(const struct bench_device *device)
{
    size_t unused, total;
    if (device->index == BENCH_HOST)
        return 0;
    if (device->is_virtual) /* which does not count what the library takes for itself */
        return NAN;
    return tutti_cu.mem_info(&unused, &total) ? NAN : (double)(total - unused);
}

/* Adds up the lines "`key` N kB" of a file in /proc. */
static double sum_kilobytes(const char *path, const char *key)
{
    char line[256];
    double bytes = NAN;
    FILE *file = fopen(path, "re");
    if (!file)
        return NAN;

    while (fgets(line, sizeof(line), file))
        if (!strncmp(line, key, strlen(key)))
            bytes = (isnan(bytes) ? 0 : bytes) + 1024 * strtod(line + strlen(key), NULL);

    fclose(file);
    return bytes;
}

double bench_host_used(void)
{
    double bytes = sum_kilobytes("/proc/self/smaps_rollup", "Pss:");
    return isnan(bytes) ? sum_kilobytes("/proc/self/smaps", "Pss:") : bytes;
}

double bench_host_available(void)
{
    return sum_kilobytes("/proc/meminfo", "MemAvailable:");
}
