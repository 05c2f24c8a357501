/* The two functions of libc that this library stands in for.
 *
 * dlsym(): a program that looks a function up in NVIDIA's library would get past the exports. It is
 * given our entry for it. A copy of CUDA's runtime is not: it checks the driver beneath it, and
 * gets the real one untouched.
 *
 * getenv(): the driver reads CUDA_VISIBLE_DEVICES, and must find cards there. The environment
 * itself keeps the virtual GPUs, for the program and for its children. */
#include "virtual/devices.h"
#include "virtual/exports.h"
#include "virtual/modules.h"
#include "virtual/real.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* A sanitizer calls both functions while it starts, before instrumented code can run. */
#define BEFORE_SANITIZERS __attribute__((no_sanitize("address", "thread", "undefined")))

/* For dlsym.S. Returns what dlsym() is to return, or NULL to leave the call to the real one. */
void *virtual_dlsym_substitute(void *handle, const char *name, const void *caller);

BEFORE_SANITIZERS static bool text_starts_with(const char *text, const char *prefix)
{
    while (*prefix && *text == *prefix) {
        text++;
        prefix++;
    }
    return !*prefix;
}

/* Only the runtime's own function is replaced, and not one of that name in some other library. */
static void *runtime_substitute_in(void *handle, const char *name)
{
    void *real = virtual_real_dlsym()(handle, name);
    if (!real || !virtual_module_is_runtime(virtual_module_at(real)))
        return NULL;

    for (int api = VIRTUAL_RUNTIME_11; api <= VIRTUAL_RUNTIME_13; api++) {
        if (real == dlvsym(handle, name, virtual_runtime_version(api)))
            return virtual_function_find(api, name)->entry;
    }
    return NULL;
}

/* The runtime's entries have versions, so the real dlsym() passes them over even where it searches
 * this library: for a tracer that was preloaded before it, and for RTLD_DEFAULT. */
static void *runtime_substitute(void *handle, const char *name, const void *caller)
{
    if (!virtual_function_find(VIRTUAL_RUNTIME_13, name) ||
        (handle == RTLD_NEXT && !virtual_module_precedes_ours(caller)))
        return NULL;
    if (handle != RTLD_DEFAULT || virtual_real_dlsym()(handle, name))
        return runtime_substitute_in(handle, name);

    /* A library that was opened at run time also searches the libraries that it needs. */
    void *module = dlopen(virtual_module_at(caller), RTLD_LAZY | RTLD_NOLOAD);
    if (!module)
        return NULL;
    void *entry = runtime_substitute_in(module, name);
    dlclose(module);
    return entry;
}

static void static_runtime_report(const char *path)
{
    if (!*path && virtual_job_table_quietly()->layout.is_implicit)
        return; /* program.c has given it a layout that it works in */

    virtual_job_say("%s has CUDA's runtime linked in statically. It sees the real GPU only, as "
                    "device 0, and its memory is not counted. Build it with `nvcc -cudart shared`, "
                    "or give each rank one device with `tutti run -n N --nodes N`",
                    *path ? path : virtual_module_name(path));
}

/* Every runtime gets the driver's functions from cuGetProcAddress(), so the file is read only for a
 * module that asks for that. */
static bool module_needs_real_driver(const char *path, const char *name)
{
    if (virtual_module_is_nvidias(path))
        return true;
    if (!text_starts_with(name, "cuGetProcAddress") || !virtual_module_has_runtime(path))
        return false;

    if (virtual_job_table())
        static_runtime_report(path);
    return true;
}

static void *library_substitute(enum virtual_api api, void *handle, const char *name,
                                const void *caller)
{
    struct virtual_function *function = virtual_function_find(api, name);

    if (!function || handle == RTLD_NEXT ||
        module_needs_real_driver(virtual_module_at(caller), name))
        return NULL;

    void *real = virtual_real_dlsym()(handle, name);
    if (!real || real == (void *)function->entry)
        return NULL;
    return real == (void *)virtual_real_of(function, NULL) ? function->entry : NULL;
}

BEFORE_SANITIZERS void *virtual_dlsym_substitute(void *handle, const char *name, const void *caller)
{
    void *entry;

    if (!text_starts_with(name, "cu") && !(text_starts_with(name, "nvml") && virtual_job_exists()))
        return NULL;

    if (text_starts_with(name, "cuda"))
        entry = runtime_substitute(handle, name, caller);
    else
        entry =
            library_substitute(*name == 'n' ? VIRTUAL_NVML : VIRTUAL_DRIVER, handle, name, caller);

    dlerror(); /* a failed search of ours is not the program's */
    return entry;
}

static bool is_driver(const void *caller)
{
    return text_starts_with(virtual_module_name(virtual_module_at(caller)), "libcuda.so");
}

/* secure_getenv() is libc's getenv() under a name that is not taken here. They differ only in a
 * privileged program, into which nothing is preloaded. */
BEFORE_SANITIZERS __attribute__((visibility("default"))) char *getenv(const char *name)
{
    if (text_starts_with(name, VIRTUAL_VISIBLE_DEVICES) && !name[strlen(VIRTUAL_VISIBLE_DEVICES)] &&
        is_driver(__builtin_return_address(0)) && virtual_job_exists())
        return virtual_devices_select();
    return secure_getenv(name);
}
