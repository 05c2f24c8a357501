/* The program's translation units that use CUDA. Each attaches itself when it is loaded, and those
 * with kernels need the view of the job. One that is loaded late gets it at the next allocation,
 * barrier or collective launch. */
#include "shmem/gpu.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tutti_shmem_module *modules;
static struct tutti_shmem_view current;
static atomic_bool some_are_behind; /* only saves taking the lock */

void tuttiShmemAttach(struct tutti_shmem_module *module)
{
    if (module->layout != TUTTI_SHMEM_LAYOUT)
        tutti_shmem_fail("nvshmem.h",
                         "the program was compiled with the headers of another release of Tutti "
                         "than " TUTTI_VERSION ": compile it again");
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

static bool any_module(bool with_kernels)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (const struct tutti_shmem_module *module = modules; module; module = module->next)
        found |= module->publish || !with_kernels;
    pthread_mutex_unlock(&lock);
    return found;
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
    const char *problem = NULL;
    pthread_mutex_lock(&lock);
    if (view)
        current = *view;

    for (struct tutti_shmem_module *module = modules; module && !problem; module = module->next) {
        if (module->publish && (view || !module->published))
            problem = current.on_gpu ? shmem_gpu_publish(module, &current)
                                     : module->publish(&current, NULL);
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

/* The runtime may already be unloading, and then no kernel is left to mislead. */
void shmem_modules_withdraw(void)
{
    modules_publish(&(struct tutti_shmem_view){.on_gpu = current.on_gpu});
}
