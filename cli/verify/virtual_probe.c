/* After a failure the process ends, and takes what it holds with it. */
#include "verify/virtual_probe.h"

#include "base/exit.h"
#include "base/text.h"
#include "bench/device.h"
#include "virtual/abi.h"
#include "virtual/identity.h"

#include <dlfcn.h>
#include <stdio.h>

enum {
    FILLED_GPU = 1,
    MARK_BYTES = 2 << 20,
    CHUNK_BYTES = 16 << 20,
    FILLER_BYTE = 0xff,
};

struct probed_gpu {
    struct bench_device device;
    struct bench_device_facts facts;
    char uuid[VIRTUAL_UUID_TEXT];
    void *mark;        /* MARK_BYTES on the GPU, each of which is its index plus 1 */
    size_t free_bytes; /* before FILLED_GPU was filled */
};

struct nvml {
    int (*start)(void);
    int (*get_count)(unsigned *count);
    int (*get_gpu)(unsigned index, void **gpu);
    int (*get_uuid)(void *gpu, char *text, unsigned size);
    int (*get_pci)(void *gpu, struct nvml_pci *pci);
    int (*get_memory)(void *gpu, struct nvml_memory *memory);
};

/* ---- The driver ---- */

static tutti_status gpu_set_bytes(const struct probed_gpu *gpu, cu_address address,
                                  unsigned char value, size_t size, tutti_error *err)
{
    if (tutti_cu_check(tutti_cu.fill_async(address, value, size, gpu->device.stream),
                       "write to its memory", err))
        return err->status;
    return bench_device_wait(&gpu->device, err);
}

static tutti_status gpu_open(struct probed_gpu *gpu, int index, tutti_error *err)
{
    struct virtual_uuid uuid;
    size_t total;

    if (bench_device_open(&gpu->device, index, &gpu->facts, err) ||
        tutti_cu_check(tutti_cu.device_uuid((cu_uuid *)&uuid, index), "read its UUID", err) ||
        bench_device_alloc(&gpu->device, MARK_BYTES, &gpu->mark, err) ||
        gpu_set_bytes(gpu, (cu_address)gpu->mark, index + 1, MARK_BYTES, err) ||
        tutti_cu_check(tutti_cu.mem_info(&gpu->free_bytes, &total), "ask for its memory", err))
        return err->status;

    virtual_uuid_format(&uuid, gpu->uuid);
    if (total != VERIFY_VIRTUAL_BYTES)
        return tutti_fail(err, TUTTI_E_CUDA, 0, "it has %s, and not %s", tutti_size_text(total),
                          tutti_size_text(VERIFY_VIRTUAL_BYTES));
    return TUTTI_OK;
}

static tutti_status gpus_open(struct probed_gpu *gpus, tutti_error *err)
{
    int count;

    if (bench_count_gpus(&count, err))
        return err->status;
    if (count != VERIFY_VIRTUAL_GPUS)
        return tutti_fail(err, TUTTI_E_CUDA, 0, "the driver shows %s, and not %d",
                          tutti_plural(count, "GPU"), VERIFY_VIRTUAL_GPUS);

    for (int index = 0; index < VERIFY_VIRTUAL_GPUS; index++) {
        if (gpu_open(&gpus[index], index, err))
            return tutti_error_prefix(err, "virtual GPU %d", index);

        for (int other = 0; other < index; other++) {
            if (tutti_same(gpus[other].uuid, gpus[index].uuid) ||
                tutti_same(gpus[other].facts.bus_id, gpus[index].facts.bus_id))
                return tutti_fail(err, TUTTI_E_CUDA, 0,
                                  "virtual GPUs %d and %d have the same UUID or PCI address", other,
                                  index);
        }
    }
    return TUTTI_OK;
}

/* Allocates until the GPU refuses, which it must do neither early nor late. */
static tutti_status gpu_fill(const struct probed_gpu *gpu, tutti_error *err)
{
    size_t left = gpu->free_bytes;
    cu_address chunk;
    cu_result result;

    if (bench_device_select(&gpu->device, err))
        return err->status;

    for (; left >= CHUNK_BYTES; left -= CHUNK_BYTES) {
        result = tutti_cu.mem_alloc(&chunk, CHUNK_BYTES);
        if (result == TUTTI_CUDA_ERROR_OUT_OF_MEMORY)
            return tutti_fail(err, TUTTI_E_CUDA, 0, "CUDA_ERROR_OUT_OF_MEMORY with %s free",
                              tutti_size_text(left));
        if (tutti_cu_check(result, "allocate memory", err) ||
            gpu_set_bytes(gpu, chunk, FILLER_BYTE, CHUNK_BYTES, err))
            return err->status;
    }

    result = tutti_cu.mem_alloc(&chunk, CHUNK_BYTES);
    if (result == TUTTI_CUDA_ERROR_OUT_OF_MEMORY)
        return TUTTI_OK;
    if (result)
        return tutti_cu_fail(result, "allocate memory", err);
    return tutti_fail(err, TUTTI_E_CUDA, 0, "it gave more memory than its %s",
                      tutti_size_text(VERIFY_VIRTUAL_BYTES));
}

static tutti_status gpu_check_mark(const struct probed_gpu *gpu, tutti_error *err)
{
    unsigned char *copy = tutti_pool(MARK_BYTES);

    if (bench_device_copy(&gpu->device, copy, gpu->mark, MARK_BYTES, err) ||
        bench_device_wait(&gpu->device, err))
        return err->status;

    for (size_t i = 0; i < MARK_BYTES; i++) {
        if (copy[i] != gpu->device.index + 1)
            return tutti_fail(err, TUTTI_E_CUDA, 0, "its data has changed");
    }
    return TUTTI_OK;
}

static tutti_status gpu_check_unharmed(const struct probed_gpu *gpu, tutti_error *err)
{
    size_t free_bytes, total;
    cu_address chunk;

    if (bench_device_select(&gpu->device, err) ||
        tutti_cu_check(tutti_cu.mem_info(&free_bytes, &total), "ask for its memory", err))
        return err->status;
    if (free_bytes != gpu->free_bytes)
        return tutti_fail(err, TUTTI_E_CUDA, 0, "its free memory went from %zu to %zu bytes",
                          gpu->free_bytes, free_bytes);

    if (tutti_cu_check(tutti_cu.mem_alloc(&chunk, CHUNK_BYTES), "allocate memory", err))
        return err->status;
    return gpu_check_mark(gpu, err);
}

static tutti_status gpus_check_limits(const struct probed_gpu *gpus, tutti_error *err)
{
    if (gpu_fill(&gpus[FILLED_GPU], err))
        return tutti_error_prefix(err, "fill virtual GPU %d", FILLED_GPU);

    for (int index = 0; index < VERIFY_VIRTUAL_GPUS; index++) {
        if (index != FILLED_GPU && gpu_check_unharmed(&gpus[index], err))
            return tutti_error_prefix(err, "virtual GPU %d, once GPU %d was full", index,
                                      FILLED_GPU);
    }
    return TUTTI_OK;
}

/* ---- NVML ---- */

static bool nvml_open(struct nvml *nvml)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);

    if (!library)
        return false;

    *nvml = (struct nvml){
        .start = dlsym(library, "nvmlInit_v2"),
        .get_count = dlsym(library, "nvmlDeviceGetCount_v2"),
        .get_gpu = dlsym(library, "nvmlDeviceGetHandleByIndex_v2"),
        .get_uuid = dlsym(library, "nvmlDeviceGetUUID"),
        .get_pci = dlsym(library, "nvmlDeviceGetPciInfo_v3"),
        .get_memory = dlsym(library, "nvmlDeviceGetMemoryInfo"),
    };
    return nvml->start && nvml->get_count && nvml->get_gpu && nvml->get_uuid && nvml->get_pci &&
           nvml->get_memory;
}

static tutti_status nvml_compare_gpu(const struct nvml *nvml, const struct probed_gpu *gpu,
                                     tutti_error *err)
{
    struct nvml_memory memory;
    struct nvml_pci pci;
    char uuid[96];
    void *handle;

    if (nvml->get_gpu(gpu->device.index, &handle) || nvml->get_uuid(handle, uuid, sizeof(uuid)) ||
        nvml->get_pci(handle, &pci) || nvml->get_memory(handle, &memory))
        return tutti_fail(err, TUTTI_E_CUDA, 0, "NVML does not describe it");

    /* The two write an address with different numbers of digits. */
    if (!tutti_same(uuid, gpu->uuid) ||
        virtual_pci_find(pci.id) != virtual_pci_find(gpu->facts.bus_id))
        return tutti_fail(err, TUTTI_E_CUDA, 0,
                          "it is %s at %s to the driver, and %s at %s to NVML", gpu->uuid,
                          gpu->facts.bus_id, uuid, pci.id);

    const bool looks_full = memory.free < CHUNK_BYTES;
    if (looks_full != (gpu->device.index == FILLED_GPU))
        return tutti_fail(err, TUTTI_E_CUDA, 0, "NVML shows %s free, while GPU %d alone is full",
                          tutti_size_text(memory.free), FILLED_GPU);
    return TUTTI_OK;
}

static tutti_status nvml_compare(const struct probed_gpu *gpus, tutti_error *err)
{
    struct nvml nvml;
    unsigned count;

    if (!nvml_open(&nvml)) {
        puts("nvml: absent");
        return TUTTI_OK;
    }

    int result = nvml.start();
    if (!result)
        result = nvml.get_count(&count);
    if (result)
        return tutti_fail(err, TUTTI_E_CUDA, 0, "NVML does not start (code %d)", result);
    if (count != VERIFY_VIRTUAL_GPUS)
        return tutti_fail(err, TUTTI_E_CUDA, 0, "NVML shows %s, and not %d",
                          tutti_plural(count, "GPU"), VERIFY_VIRTUAL_GPUS);

    for (int index = 0; index < VERIFY_VIRTUAL_GPUS; index++) {
        if (nvml_compare_gpu(&nvml, &gpus[index], err))
            return tutti_error_prefix(err, "virtual GPU %d", index);
    }
    return TUTTI_OK;
}

int verify_virtual_probe(void)
{
    struct probed_gpu gpus[VERIFY_VIRTUAL_GPUS] = {0};
    tutti_error err;
    const bool has_failed =
        gpus_open(gpus, &err) || gpus_check_limits(gpus, &err) || nvml_compare(gpus, &err);

    if (has_failed)
        printf("error: %s\n", err.text);
    tutti_pool_release();
    return has_failed ? TUTTI_EXIT_FAILED : TUTTI_EXIT_OK;
}
