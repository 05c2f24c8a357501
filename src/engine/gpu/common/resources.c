#include "engine/gpu/common/resources.h"

#include "cuda/program_device.h"
#include "runtime/timing.h"

#include <stdlib.h>

/* Its writers only ever try for it. */
static pthread_rwlock_t unmap_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t all_resources_lock = PTHREAD_MUTEX_INITIALIZER;
static struct cuda_resources *all_resources;

void cuda_unmap_lock_enter(void)
{
    pthread_rwlock_rdlock(&unmap_lock);
    tutti_program_frees_hold();
}

void cuda_unmap_lock_leave(void)
{
    tutti_program_frees_resume();
    pthread_rwlock_unlock(&unmap_lock);
}

/* release() waits for the streams. cuCtxSynchronize() would too, but it spoils any capture that the
 * program has under way. */
static void resources_destroy(struct cuda_resources *resources)
{
    struct tutti_saved_context before = tutti_device_enter(resources->device);
    resources->ops->release(resources);
    cuda_imports_destroy(&resources->imports);
    tutti_device_leave(resources->device, before);
    tutti_device_close(resources->device);
    tutti_segment_release(resources->segment);
    pthread_mutex_destroy(&resources->lock);
    free(resources);
}

tutti_status cuda_resources_register(const struct cuda_resources *resources, void *memory,
                                     size_t bytes, cu_address *address, tutti_error *err)
{
    struct tutti_saved_context before = tutti_device_enter(resources->device);
    cu_result result = tutti_cu.host_register(memory, bytes, TUTTI_CU_MEMHOSTREGISTER_DEVICEMAP);
    if (!result) {
        result = tutti_cu.host_address(address, memory, 0);
        if (result)
            tutti_cu.host_unregister(memory);
    }

    tutti_device_leave(resources->device, before);
    return tutti_cu_check(result, "register host memory with the GPU", err);
}

/* The new resource set is listed at once, so that a reclaim takes it apart if it never gets a
 * user. */
static tutti_status resources_create(const struct cuda_resources_ops *ops, size_t bytes,
                                     const struct tutti_node *node, int ordinal,
                                     struct cuda_resources **out, tutti_error *err)
{
    struct cuda_resources *resources = tutti_sys_alloc(bytes, err);
    if (!resources)
        return TUTTI_E_SYSTEM;

    tutti_status status = tutti_device_open(ordinal, &resources->device, err);
    if (status) {
        free(resources);
        return status;
    }

    resources->ops = ops;
    resources->segment = node->segment;
    resources->node_shared = node->shared;
    tutti_segment_retain(node->segment);
    pthread_mutex_init(&resources->lock, NULL);
    resources->next = all_resources;
    *out = all_resources = resources;
    return TUTTI_OK;
}

tutti_status cuda_resources_join(const struct cuda_resources_ops *ops, size_t bytes,
                                 const struct tutti_node *node, int ordinal, void *engine,
                                 tutti_error *err)
{
    pthread_mutex_lock(&all_resources_lock);
    struct cuda_resources *resources = ops->common ? all_resources : NULL;
    while (resources &&
           (resources->segment != node->segment || resources->device->ordinal != ordinal))
        resources = resources->next;

    tutti_status status =
        resources ? TUTTI_OK : resources_create(ops, bytes, node, ordinal, &resources, err);
    if (!status)
        status = ops->resources_add_rank(resources, engine, err);
    if (!status)
        resources->references++;
    pthread_mutex_unlock(&all_resources_lock);
    return status;
}

void cuda_resources_leave(struct cuda_resources *resources)
{
    pthread_mutex_lock(&all_resources_lock);
    resources->references--;
    pthread_mutex_unlock(&all_resources_lock);
}

static bool is_unreferenced(const struct cuda_resources *resources)
{
    if (resources->references)
        return false;
    for (const struct cuda_resources *other = all_resources; other; other = other->next) {
        if (other->references && other->segment == resources->segment)
            return false;
    }
    return true;
}

static bool any_wait_is_pending(bool mind_graphs)
{
    for (const struct cuda_resources *resources = all_resources; resources;
         resources = resources->next) {
        if ((mind_graphs && atomic_load(&resources->captures)) ||
            resources->ops->is_waiting(resources))
            return true;
    }
    return false;
}

static void resources_destroy_unreferenced(void)
{
    struct cuda_resources **link = &all_resources;

    while (*link) {
        struct cuda_resources *resources = *link;
        if (is_unreferenced(resources)) {
            *link = resources->next;
            resources_destroy(resources);
        } else {
            link = &resources->next;
        }
    }
}

/* Others hold the unmap lock only for moments, unless the program keeps them out of the driver. */
static bool unmap_lock_take_soon(void)
{
    const int64_t limit = tutti_now() + TUTTI_DELAY(DRIVER_CALL);

    while (pthread_rwlock_trywrlock(&unmap_lock)) {
        if (tutti_now() >= limit)
            return false;
        tutti_sys_sleep(50 * TUTTI_US);
    }
    return true;
}

void cuda_resources_reclaim(bool mind_graphs)
{
    pthread_mutex_lock(&all_resources_lock);
    const struct cuda_resources *unreferenced = all_resources;
    while (unreferenced && !is_unreferenced(unreferenced))
        unreferenced = unreferenced->next;

    if (unreferenced && unmap_lock_take_soon()) {
        if (!any_wait_is_pending(mind_graphs))
            resources_destroy_unreferenced();
        pthread_rwlock_unlock(&unmap_lock);
    }
    pthread_mutex_unlock(&all_resources_lock);
}

static void resources_unmap_stale(struct cuda_resources *resources)
{
    if (!cuda_imports_have_changed(&resources->imports))
        return;

    const struct tutti_saved_context before = tutti_device_enter(resources->device);
    cuda_imports_close_stale(&resources->imports, &resources->node_shared->failed_by,
                             !resources->ops->is_waiting(resources),
                             atomic_load(&resources->captures));
    tutti_device_leave(resources->device, before);
}

void cuda_unmap_stale(void)
{
    pthread_mutex_lock(&all_resources_lock);
    if (!pthread_rwlock_trywrlock(&unmap_lock)) {
        for (struct cuda_resources *resources = all_resources; resources;
             resources = resources->next)
            resources_unmap_stale(resources);
        pthread_rwlock_unlock(&unmap_lock);
    }
    pthread_mutex_unlock(&all_resources_lock);
}
