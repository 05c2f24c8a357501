#include "virtual/real.h"

#include "base/hash.h"
#include "virtual/modules.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>

/* Every glibc has its dlsym() under the first version of the processor's port. */
#ifdef __aarch64__
#define DLSYM_VERSION "GLIBC_2.17"
#else
#define DLSYM_VERSION "GLIBC_2.2.5"
#endif

enum {
    CALLER_CACHE_SIZE = 256 /* places in the program from which a thread calls a local runtime */
};

struct virtual_driver virtual_driver;

/* A sanitizer comes here while it starts, before instrumented code can run. */
__attribute__((no_sanitize("address", "thread", "undefined"))) virtual_dlsym_function *
virtual_real_dlsym(void)
{
    static _Atomic(virtual_dlsym_function *) known; /* points to code, so it publishes nothing */

    virtual_dlsym_function *real = atomic_load_explicit(&known, memory_order_relaxed);
    if (!real) {
        real = dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
        atomic_store_explicit(&known, real, memory_order_relaxed);
    }
    return real;
}

const char *virtual_runtime_version(enum virtual_api api)
{
    static const char *const versions[VIRTUAL_API_COUNT] = {
        [VIRTUAL_RUNTIME_11] = VIRTUAL_RUNTIME_11_VERSION,
        [VIRTUAL_RUNTIME_12] = VIRTUAL_RUNTIME_12_VERSION,
        [VIRTUAL_RUNTIME_13] = VIRTUAL_RUNTIME_13_VERSION,
    };

    return versions[api];
}

static void *library_find(enum virtual_api api, const char *name)
{
    void *library = dlopen(api == VIRTUAL_DRIVER ? "libcuda.so.1" : "libnvidia-ml.so.1", RTLD_NOW);

    return library ? virtual_real_dlsym()(library, name) : NULL;
}

/* Searches a loaded module and the libraries that it needs. */
static void *runtime_find_in(const char *path, enum virtual_api api, const char *name)
{
    void *module = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!module)
        return NULL;

    void *found = dlvsym(module, name, virtual_runtime_version(api));
    if (!found)
        dlclose(module);
    return found;
}

/* Each copy of the runtime has its own last error and its own kernels, so the caller's is best. One
 * that needs none, such as ctypes, got the function from dlsym(). */
static void *runtime_find_local(enum virtual_api api, const char *name, const void *caller)
{
    void *found = runtime_find_in(virtual_module_at(caller), api, name);
    char path[PATH_MAX];

    for (int i = 0; !found && virtual_module_find(virtual_module_is_runtime, i, path, sizeof(path));
         i++)
        found = runtime_find_in(path, api, name);
    return found;
}

static void *function_find_global(enum virtual_api api, const char *name)
{
    if (!virtual_api_is_runtime(api))
        return library_find(api, name);

    /* The reference that this takes keeps the function where it is. */
    void *found = dlvsym(RTLD_NEXT, name, virtual_runtime_version(api));
    if (found)
        dlopen(virtual_module_at(found), RTLD_LAZY | RTLD_NOLOAD);
    return found;
}

virtual_entry *virtual_real_find(enum virtual_api api, const char *name, const void *caller)
{
    void *found = function_find_global(api, name);

    if (!found && virtual_api_is_runtime(api))
        found = runtime_find_local(api, name, caller);
    dlerror(); /* a failed search of ours is not the program's */
    return found;
}

virtual_entry *virtual_real_resolve(struct virtual_function *function, const void *caller)
{
    static _Thread_local struct cached {
        const struct virtual_function *function;
        const void *caller;
        virtual_entry *real;
    } cache[CALLER_CACHE_SIZE];

    const uint64_t key = tutti_hash_pair((uintptr_t)caller, (uintptr_t)function);
    struct cached *cached = &cache[key % CALLER_CACHE_SIZE];
    if (cached->function == function && cached->caller == caller)
        return cached->real;

    virtual_entry *real = virtual_real_find(function->api, function->name, caller);
    if (real && real == function_find_global(function->api, function->name))
        atomic_store_explicit(&function->real, real, memory_order_relaxed);
    else if (real)
        *cached = (struct cached){function, caller, real};
    dlerror();
    return real;
}

int virtual_missing_error(enum virtual_api api)
{
    return api == VIRTUAL_NVML ? VIRTUAL_NVML_ERROR_FUNCTION_NOT_FOUND
                               : VIRTUAL_CUDA_ERROR_NOT_FOUND;
}

int virtual_call_sibling(const struct virtual_call *call, const char *name,
                         const union virtual_argument *arguments)
{
    const enum virtual_api api = call->function->api;
    virtual_entry *sibling = virtual_real_find(api, name, call->caller);

    return sibling ? virtual_invoke(sibling, arguments) : virtual_missing_error(api);
}

static int driver_lacks_call(void)
{
    return VIRTUAL_CUDA_ERROR_NOT_FOUND;
}

static void *driver_find_call(const char *name)
{
    void *found = virtual_real_find(VIRTUAL_DRIVER, name, NULL);

    return found ? found : (void *)driver_lacks_call;
}

/* No lock is held while the loader is asked. Another thread may be inside the loader, in a
 * constructor that calls CUDA. */
bool virtual_driver_bind(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static atomic_bool bound; /* its store publishes virtual_driver to the load here */

    if (atomic_load(&bound))
        return true;

    const struct virtual_driver found = {
#define X(member, symbol, parameters) .member = driver_find_call(#symbol),
        VIRTUAL_DRIVER_CALLS(X)
#undef X
    };
    if ((void *)found.device_count == (void *)driver_lacks_call)
        return false;

    pthread_mutex_lock(&lock);
    if (!atomic_load(&bound))
        virtual_driver = found;
    atomic_store(&bound, true);
    pthread_mutex_unlock(&lock);
    return true;
}
