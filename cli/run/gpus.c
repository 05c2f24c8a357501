#include "run/gpus.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/process.h"
#include "cuda/driver.h"
#include "virtual/abi.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DRIVER_SONAME "libcuda.so.1"
#define NVML_MEMORY_V2 (2 << 24 | sizeof(struct nvml_memory_v2))

/* ---- In a child, since CUDA can't be used in the children of a process that has started it ----
 */

static void answer_add_gpu(json_t *gpus, const char *name, uint64_t bytes)
{
    json_t *gpu = tutti_add(gpus);

    tutti_put_str(gpu, "name", name);
    tutti_put_int(gpu, "bytes", bytes);
}

static const char *library_folder(void *library)
{
    struct link_map *map;

    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map))
        return NULL;
    return tutti_match(tutti_real_path(map->l_name), "^(.*)/");
}

/* Returns false for a GPU that is split by MIG, of which CUDA shows a part. */
static bool nvml_describe(void *nvml, unsigned index, json_t *gpus)
{
    int (*get_gpu)(unsigned, void **) = dlsym(nvml, "nvmlDeviceGetHandleByIndex_v2");
    int (*get_uuid)(void *, char *, unsigned) = dlsym(nvml, "nvmlDeviceGetUUID");
    int (*get_memory)(void *, struct nvml_memory_v2 *) = dlsym(nvml, "nvmlDeviceGetMemoryInfo_v2");
    int (*get_mig)(void *, unsigned *, unsigned *) = dlsym(nvml, "nvmlDeviceGetMigMode");
    struct nvml_memory_v2 memory = {.version = NVML_MEMORY_V2};
    unsigned mig = 0, pending;
    char uuid[96];
    void *gpu;

    if (!get_gpu || !get_uuid || !get_memory || !get_mig || get_gpu(index, &gpu) ||
        get_uuid(gpu, uuid, sizeof(uuid)) || get_memory(gpu, &memory))
        return false;
    if (get_mig(gpu, &mig, &pending) == 0 && mig)
        return false;

    answer_add_gpu(gpus, uuid, memory.total - memory.reserved);
    return true;
}

/* Starting CUDA takes a quarter of a second, and NVML a tenth of that. NVML's answer is taken only
 * where it must be the same as CUDA's: both libraries are of one install, and no list of the user's
 * depends on CUDA's order of the GPUs. */
static bool nvml_find_gpus(json_t *gpus)
{
    const char *list = getenv(VIRTUAL_VISIBLE_DEVICES);
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    unsigned count = 0;

    if (!nvml ||
        !tutti_same(library_folder(nvml), library_folder(dlopen(DRIVER_SONAME, RTLD_LAZY))))
        return false;

    int (*start)(void) = dlsym(nvml, "nvmlInit_v2");
    int (*get_count)(unsigned *) = dlsym(nvml, "nvmlDeviceGetCount_v2");
    if (!start || !get_count || start() || get_count(&count) || !count)
        return false;
    if (list && (count > 1 || strcmp(list, "0") != 0))
        return false;

    for (unsigned index = 0; index < count; index++) {
        if (!nvml_describe(nvml, index, gpus))
            return false;
    }
    return true;
}

/* For a part of a GPU, the call's first version gives the UUID of the whole. */
static void driver_describe(void *driver, int device, json_t *gpus)
{
    cu_result (*get_whole_uuid)(struct virtual_uuid *, int) = dlsym(driver, "cuDeviceGetUuid");
    cu_result (*get_memory)(size_t *, int) = dlsym(driver, "cuDeviceTotalMem_v2");
    struct virtual_uuid uuid = {{0}}, whole;
    char name[VIRTUAL_UUID_TEXT];
    size_t bytes = 0;

    tutti_cu.device_uuid((cu_uuid *)&uuid, device);
    if (get_memory)
        get_memory(&bytes, device);

    virtual_uuid_format(&uuid, name);
    bool is_part = get_whole_uuid && get_whole_uuid(&whole, device) == 0 &&
                   memcmp(&whole, &uuid, sizeof(uuid)) != 0;
    answer_add_gpu(gpus, is_part ? tutti_text("MIG%s", strchr(name, '-')) : name, bytes);
}

static void child_find_gpus(const void *unused, json_t *answer)
{
    json_t *gpus = tutti_array(answer, "gpus");
    tutti_error err;
    int count = 0;

    (void)unused;
    if (nvml_find_gpus(gpus))
        return;

    json_array_clear(gpus);
    if (tutti_driver_start(&err) ||
        tutti_cu_check(tutti_cu.device_count(&count), "count the GPUs", &err))
        tutti_put_str(answer, "absence", err.text);

    void *driver = dlopen(DRIVER_SONAME, RTLD_LAZY);
    for (int device = 0; device < count; device++)
        driver_describe(driver, device, gpus);
}

/* ---- In the caller ---- */

/* CUDA numbers the devices in the order of the list, up to the first entry that it can't use. */
static void gpus_read(struct run_gpus *gpus, const json_t *answer, bool by_uuid)
{
    const char *list = getenv(VIRTUAL_VISIBLE_DEVICES);
    const char **entries = tutti_split(list, ", ");

    gpus->absence = tutti_text("%s", tutti_get(answer, "absence") ? tutti_str(answer, "absence")
                                                                  : "CUDA shows none");
    for (TUTTI_EACH(found, answer, "gpus")) {
        const int device = gpus->count;
        if (device == TUTTI_MAX_RANKS || (list && !entries[device]))
            break;

        struct run_gpu *gpu = &gpus->list[gpus->count++];
        snprintf(gpu->card.name, sizeof(gpu->card.name), "%s", tutti_str(found, "name"));
        virtual_uuid_parse(gpu->card.name + strlen("GPU-"), &gpu->card.uuid);
        gpu->bytes = tutti_int(found, "bytes");
        gpu->entry = list ? entries[device] : tutti_text("%d", device);
        if (list && by_uuid && isdigit((unsigned char)*gpu->entry))
            gpu->entry = gpu->card.name;
    }
}

static tutti_status gpus_export(const struct run_gpus *gpus, tutti_error *err)
{
    const char *list = "";

    for (int i = 0; i < gpus->count; i++)
        list = tutti_text("%s%s%s", list, i ? "," : "", gpus->list[i].entry);
    if (setenv(VIRTUAL_VISIBLE_DEVICES, list, 1))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "set " VIRTUAL_VISIBLE_DEVICES);
    return TUTTI_OK;
}

tutti_status run_gpus_find(struct run_gpus *gpus, bool by_uuid, tutti_error *err)
{
    const int64_t deadline = tutti_now() + RUN_DRIVER_SECONDS * TUTTI_SECOND;
    struct tutti_child child = tutti_child_start(child_find_gpus, NULL);
    json_t *answer;

    if (tutti_child_finish(&child, deadline, &answer, err)) {
        if (tutti_now() >= deadline)
            return tutti_fail(err, TUTTI_E_CUDA, 0, RUN_DRIVER_HANGS);
        tutti_error_append(err, ". `tutti doctor` may say why");
        return tutti_error_prefix(err, "count the GPUs: the process that asked the NVIDIA driver");
    }

    gpus_read(gpus, answer, by_uuid);
    json_decref(answer);
    if (by_uuid && gpus->count && getenv(VIRTUAL_VISIBLE_DEVICES))
        return gpus_export(gpus, err);
    return TUTTI_OK;
}
