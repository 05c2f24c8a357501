/* NVIDIA's driver: the files that make it up, and whether CUDA starts on it. */
#include "machine/loader.h"
#include "machine/probes.h"
#include "virtual/table.h"

#include <dlfcn.h>
#include <stdlib.h>

static void probe_user_library(struct tutti_loader *loader, const char *name, const char *key,
                               json_t *facts)
{
    const char *path = tutti_real_path(tutti_loader_candidates(loader, name, NULL)[0]);
    if (!path)
        return;
    json_t *library = tutti_object(facts, key);
    tutti_put_str(library, "path", path);
    tutti_put_str(library, "version", tutti_match(path, "\\.so\\.(\\d{3,}\\.[\\d.]+)$"));
}

static bool fabric_manager_runs(const char *root)
{
    for (TUTTI_WORDS(process, tutti_glob(root, "proc/[0-9]*")))
        if (tutti_starts(tutti_read(process, "comm"), "nv-fabricmanage")) /* cut to 15 bytes */
            return true;
    return false;
}

void tutti_probe_driver(const struct tutti_request *request, json_t *facts)
{
    const char *root = request->root;
    const char *banner = tutti_read(root, "proc/driver/nvidia/version");
    const char *module = tutti_match(banner, "^NVRM.*?\\s(\\d{3,}\\.[\\d.]+)\\s");

    tutti_put_str(facts, "module", module ? module : tutti_read(root, "sys/module/nvidia/version"));
    if (banner)
        tutti_put_bool(facts, "open", tutti_match(banner, "Open Kernel Module"));
    tutti_put_bool(facts, "peermem",
                   *tutti_glob(root, "sys/{module/nvidia_peermem,kernel/mm/memory_peers/nv_mem*}"));
    if (*tutti_glob(root, "{proc/driver/nvidia-nvswitch/devices/*,dev/nvidia-nvswitch[0-9]*}"))
        tutti_put_bool(facts, "fabric_manager", fabric_manager_runs(root));

    struct tutti_loader *loader = tutti_loader_new(root);
    probe_user_library(loader, "libcuda.so.1", "libcuda", facts);
    probe_user_library(loader, "libnvidia-ml.so.1", "libnvml", facts);
}

/* Not through cuda/driver.h, which refuses a driver too old for our library: those matter here.
 * No context is made, so no GPU memory is taken. */
void tutti_probe_cuda_driver(const struct tutti_request *request, json_t *facts)
{
    (void)request;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return;

    int (*init)(unsigned) = dlsym(library, "cuInit");
    int (*get_version)(int *) = dlsym(library, "cuDriverGetVersion");
    int (*get_count)(int *) = dlsym(library, "cuDeviceGetCount");
    int version, count;
    if (!init || !get_version || !get_count)
        return;

    tutti_put_int(facts, "init", init(0));
    if (!get_version(&version) && version)
        tutti_put_str(facts, "version", tutti_text("%d.%d", version / 1000, version % 1000 / 10));
    if (!get_count(&count))
        tutti_put_int(facts, "devices", count);
    if (getenv(VIRTUAL_TABLE_VARIABLE))
        tutti_put_bool(facts, "virtual", true);
}
