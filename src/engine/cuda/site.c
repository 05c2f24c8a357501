#include "engine/cuda/site.h"

#include "cuda/program_device.h"

#include <stdlib.h>

/* A sweep only ever tries for it. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t sites_lock = PTHREAD_MUTEX_INITIALIZER;
static struct cuda_site *sites;

void cuda_gate_enter(void)
{
    pthread_rwlock_rdlock(&gate);
    tutti_program_wait_begin();
}

void cuda_gate_leave(void)
{
    tutti_program_wait_end();
    pthread_rwlock_unlock(&gate);
}

/* Each call that lets go of memory first waits for the streams. cuCtxSynchronize() would too, but
 * it spoils any capture that the program has under way. */
static void destroy(struct cuda_site *site)
{
    struct tutti_visit before = tutti_device_enter(site->device);
    cuda_imports_destroy(&site->imports);
    site->ops->release(site);
    tutti_device_leave(site->device, before);
    tutti_device_close(site->device);
    tutti_segment_release(site->segment);
    pthread_mutex_destroy(&site->lock);
    free(site);
}

tutti_status cuda_site_register(const struct cuda_site *site, void *memory, size_t bytes,
                                cu_address *address, tutti_error *err)
{
    struct tutti_visit before = tutti_device_enter(site->device);
    cu_result result = tutti_cu.host_register(memory, bytes, TUTTI_CU_MEMHOSTREGISTER_DEVICEMAP);
    if (!result) {
        result = tutti_cu.host_address(address, memory, 0);
        if (result)
            tutti_cu.host_unregister(memory);
    }
    tutti_device_leave(site->device, before);
    return tutti_cu_check(result, "register host memory with the GPU", err);
}

/* The new site is listed at once, so that a sweep takes it apart if it never gets a user. */
static tutti_status create(const struct cuda_site_ops *ops, size_t bytes,
                           struct tutti_segment *segment, int ordinal, struct cuda_site **out,
                           tutti_error *err)
{
    struct cuda_site *site = tutti_sys_alloc(bytes, err);
    if (!site)
        return TUTTI_E_SYSTEM;
    tutti_status status = tutti_device_open(ordinal, &site->device, err);
    if (status) {
        free(site);
        return status;
    }
    site->ops = ops;
    site->segment = segment;
    tutti_segment_retain(segment);
    pthread_mutex_init(&site->lock, NULL);
    site->next = sites;
    *out = sites = site;
    return TUTTI_OK;
}

tutti_status cuda_site_join(const struct cuda_site_ops *ops, size_t bytes,
                            const struct tutti_team *team, int ordinal, void *engine,
                            tutti_error *err)
{
    pthread_mutex_lock(&sites_lock);
    struct cuda_site *site = ops->common ? sites : NULL;
    while (site && (site->segment != team->segment || site->device->ordinal != ordinal))
        site = site->next;
    tutti_status status = site ? TUTTI_OK : create(ops, bytes, team->segment, ordinal, &site, err);
    if (!status)
        status = ops->admit(site, engine, err);
    if (!status)
        site->references++;
    pthread_mutex_unlock(&sites_lock);
    return status;
}

void cuda_site_leave(struct cuda_site *site)
{
    pthread_mutex_lock(&sites_lock);
    site->references--;
    pthread_mutex_unlock(&sites_lock);
}

static bool is_deserted(const struct cuda_site *site)
{
    if (site->references)
        return false;
    for (const struct cuda_site *other = sites; other; other = other->next) {
        if (other->references && other->segment == site->segment)
            return false;
    }
    return true;
}

static bool any_wait_is_pending(enum cuda_sweep depth)
{
    for (const struct cuda_site *site = sites; site; site = site->next) {
        if ((site->captures && depth == CUDA_SWEEP_IDLY) || site->ops->is_waiting(site))
            return true;
    }
    return false;
}

static bool anything_to_sweep(void)
{
    for (const struct cuda_site *site = sites; site; site = site->next) {
        if (is_deserted(site) || cuda_imports_have_news(&site->imports))
            return true;
    }
    return false;
}

static void sweep_sites(bool all_mappings)
{
    for (struct cuda_site **link = &sites, *site; (site = *link);) {
        if (is_deserted(site)) {
            *link = site->next;
            destroy(site);
            continue;
        }
        struct tutti_visit before = tutti_device_enter(site->device);
        cuda_imports_close(&site->imports, all_mappings);
        tutti_device_leave(site->device, before);
        link = &site->next;
    }
}

bool cuda_sweep(enum cuda_sweep depth)
{
    bool swept = false, all_mappings = depth == CUDA_SWEEP_ALL;
    pthread_mutex_lock(&sites_lock);
    if (!pthread_rwlock_trywrlock(&gate)) {
        bool needed = all_mappings || anything_to_sweep();
        swept = !needed || !any_wait_is_pending(depth);
        if (needed && swept)
            sweep_sites(all_mappings);
        pthread_rwlock_unlock(&gate);
    }
    pthread_mutex_unlock(&sites_lock);
    return swept;
}
