#include "cuda/helper.h"

#include <dlfcn.h>
#include <string.h>

tutti_status tutti_gpu_helper_enter(const char *driver, const cu_uuid *gpu, tutti_error *err)
{
    cu_context context;
    cu_uuid uuid;
    dlopen(driver, RTLD_NOW); /* the loader then answers a request for its SONAME with this copy */
    if (tutti_driver_start(err))
        return TUTTI_E_CUDA;
    for (int device = 0; !tutti_cu.device_uuid(&uuid, device); device++) {
        if (memcmp(&uuid, gpu, sizeof(uuid)) != 0)
            continue;
        cu_result result = tutti_cu.primary_retain(&context, device);
        return tutti_cu_check(result ? result : tutti_cu.context_set(context),
                              "make a second context", err);
    }
    return tutti_fail(err, TUTTI_E_CUDA, 0, "a new process does not see the GPU");
}
