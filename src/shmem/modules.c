/* The program's translation units that use CUDA. Each attaches itself when it is loaded, and those
 * with kernels need the view of the job. One that is loaded late gets it at the next allocation,
 * barrier or collective launch. The program itself names the modules that it has loaded through
 * the driver. */
#include "shmem/gpu.h"

#include <stdio.h>
#include <stdlib.h>

struct loaded_module {
    struct loaded_module *next;
    void *handle;
    cu_address view;
    bool published;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tutti_shmem_module *modules;
static struct loaded_module *loaded_modules;
static struct tutti_shmem_view current;
static atomic_bool some_are_behind; /* only saves taking the lock */

void tuttiShmemAttach(struct tutti_shmem_module *module)
{
    if (module->publish && module->layout != TUTTI_SHMEM_LAYOUT)
        tutti_shmem_fail("nvshmem.h",
                         "the program's kernels were compiled with the headers of another release "
                         "of Tutti than " TUTTI_VERSION ": compile them again");
    pthread_mutex_lock(&lock);
    module->next = modules;
    modules = module;
    atomic_store(&some_are_behind, true);
    pthread_mutex_unlock(&lock);
}

void tuttiShmemDetach(struct tutti_shmem_module *module)
{
    pthread_mutex_lock(&lock);
    struct tutti_shmem_module **link = &modules;
    while (*link && *link != module)
        link = &(*link)->next;
    if (*link)
        *link = module->next;
    pthread_mutex_unlock(&lock);
}

/* Under the lock. */
static bool modules_include(bool with_kernels)
{
    bool found = loaded_modules;

    for (const struct tutti_shmem_module *module = modules; module; module = module->next)
        found |= module->publish || !with_kernels;
    return found;
}

static bool any_module(bool with_kernels)
{
    pthread_mutex_lock(&lock);
    const bool found = modules_include(with_kernels);
    pthread_mutex_unlock(&lock);
    return found;
}

/* The queue costs memory and a thread's naps, so it waits for the first kernels. Under the lock. */
static const char *modules_open_queue(void)
{
    struct tutti_rma_remote *remote = &tutti_shmem_job.rma.remote;
    static tutti_error err;

    if (!current.directory || !remote->transport || !modules_include(true))
        return NULL;
    if (tutti_rma_remote_serve_kernels(remote, &err))
        return err.text;

    current.queue = remote->kernels.kernels_address;
    return NULL;
}

bool shmem_modules_exist(void)
{
    return any_module(false);
}

bool shmem_modules_have_kernels(void)
{
    return any_module(true);
}

static const char *modules_publish(const struct tutti_shmem_view *view)
{
    pthread_mutex_lock(&lock);
    if (view)
        current = *view;
    const char *problem = modules_open_queue();

    for (struct tutti_shmem_module *module = modules; module && !problem; module = module->next) {
        if (module->publish && (view || !module->published))
            problem = current.on_gpu ? shmem_gpu_publish(module, &current)
                                     : module->publish(&current, NULL);
        module->published = true;
    }

    for (struct loaded_module *module = loaded_modules; module && !problem && current.on_gpu;
         module = module->next) {
        if (view || !module->published)
            problem = shmem_gpu_publish_at(module->view, &current);
        module->published = true;
    }

    atomic_store(&some_are_behind, false);
    pthread_mutex_unlock(&lock);
    return problem;
}

void shmem_modules_publish(const char *call, const struct tutti_shmem_view *view)
{
    const char *problem = view || atomic_load(&some_are_behind) ? modules_publish(view) : NULL;
    if (problem)
        tutti_shmem_fail(call, "prepare the program's kernels: %s", problem);
}

/* The runtime may already be unloading, and then no kernel is left to mislead. The program may have
 * unloaded its own modules, so those are only forgotten. */
void shmem_modules_withdraw(void)
{
    pthread_mutex_lock(&lock);
    while (loaded_modules) {
        struct loaded_module *module = loaded_modules;
        loaded_modules = module->next;
        free(module);
    }
    pthread_mutex_unlock(&lock);

    modules_publish(&(struct tutti_shmem_view){.on_gpu = current.on_gpu});
    current.on_gpu = false;
}

/* 0 if it has none. The name is that of the variable in nvshmem/gpu.cuh, as C++ mangles it. */
static cu_address loaded_module_find_view(void *handle, bool is_library)
{
    cu_address address = 0;
    size_t bytes = 0;
    char name[64];

    snprintf(name, sizeof(name), "_Z17tutti_shmem_viewsILi%dEE", TUTTI_SHMEM_LAYOUT);
    if (!is_library)
        tutti_cu.module_global(&address, &bytes, handle, name);
    else if (tutti_cu.library_global)
        tutti_cu.library_global(&address, &bytes, handle, name);
    return bytes == sizeof(current) ? address : 0;
}

/* Under the lock. Returns whether it was on the list. */
static bool loaded_module_forget(const void *handle)
{
    struct loaded_module **link = &loaded_modules;

    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    if (!*link)
        return false;

    struct loaded_module *module = *link;
    *link = module->next;
    free(module);
    return true;
}

bool tutti_shmem_add_loaded(const char *call, void *handle, bool is_library)
{
    shmem_require_init(call);
    if (shmem_gpu_chosen() < 0 || (tutti_shmem_job.has_heap && !shmem_on_gpu())) {
        tutti_shmem_complain(call, "choose a GPU before the first allocation, and keep it current");
        return false;
    }

    const cu_address view = handle ? loaded_module_find_view(handle, is_library) : 0;
    if (!view) {
        tutti_shmem_complain(call, "it has no kernel that calls NVSHMEM and was compiled as C++14 "
                                   "or later with the headers of Tutti " TUTTI_VERSION);
        return false;
    }

    struct loaded_module *module = malloc(sizeof(*module));
    if (!module)
        tutti_shmem_fail(call, "out of host memory");
    pthread_mutex_lock(&lock);
    loaded_module_forget(handle); /* it may be named twice, or have an unloaded module's address */
    *module = (struct loaded_module){.next = loaded_modules, .handle = handle, .view = view};
    loaded_modules = module;
    atomic_store(&some_are_behind, true);
    pthread_mutex_unlock(&lock);

    if (tutti_shmem_job.has_heap)
        shmem_modules_publish(call, NULL);
    return true;
}

bool tutti_shmem_remove_loaded(const char *call, void *handle)
{
    /* The job's end has forgotten all of them. */
    pthread_mutex_lock(&lock);
    const bool is_found = !tutti_shmem_job.inits || loaded_module_forget(handle);
    pthread_mutex_unlock(&lock);

    if (!is_found)
        tutti_shmem_complain(call, "it has not been initialised for NVSHMEM");
    return is_found;
}
