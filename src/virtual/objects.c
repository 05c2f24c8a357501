#include "virtual/objects.h"

#include "virtual/devices.h"

#include <search.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Each object is in its kind's tree, for look-ups, and in its kind's list, for walks. */
static struct {
    void *tree;
    struct virtual_object *first;
} kinds[VIRTUAL_OBJECT_KIND_COUNT];

void virtual_objects_lock(void)
{
    pthread_mutex_lock(&lock);
}

void virtual_objects_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

/* A child of fork() can't use CUDA, but must get CUDA's error and not a lock that is held. */
__attribute__((constructor)) static void objects_prepare_for_fork(void)
{
    pthread_atfork(virtual_objects_lock, virtual_objects_unlock, virtual_objects_unlock);
}

static uint64_t object_last(const struct virtual_object *object)
{
    return object->handle + (object->extent ? object->extent - 1 : 0);
}

/* Ranges that overlap are equal. No two in a tree do. */
static int object_compare(const void *left, const void *right)
{
    const struct virtual_object *a = left, *b = right;

    if (object_last(a) < b->handle)
        return -1;
    return object_last(b) < a->handle;
}

struct virtual_object *virtual_object_find(enum virtual_object_kind kind, uint64_t handle,
                                           size_t extent)
{
    const struct virtual_object key = {.handle = handle, .extent = extent};
    struct virtual_object **node = tfind(&key, &kinds[kind].tree, object_compare);

    return node ? *node : NULL;
}

struct virtual_object *virtual_object_first(enum virtual_object_kind kind)
{
    return kinds[kind].first;
}

void virtual_object_refund(const struct virtual_object *object)
{
    if (object->charge)
        virtual_table_refund(virtual_devices.table, virtual_devices.list[object->device].index,
                             object->charge);
}

void virtual_object_remove(struct virtual_object *object)
{
    tdelete(object, &kinds[object->kind].tree, object_compare);
    if (object->previous)
        object->previous->next = object->next;
    else
        kinds[object->kind].first = object->next;
    if (object->next)
        object->next->previous = object->previous;

    virtual_object_refund(object);
    free(object);
}

/* An object in the way was freed where this library could not see it, as by a static runtime. */
struct virtual_object *virtual_object_insert(const struct virtual_object *object)
{
    struct virtual_object *stale;

    while ((stale = virtual_object_find(object->kind, object->handle, object->extent)))
        virtual_object_remove(stale);

    struct virtual_object *copy = malloc(sizeof(*copy));
    if (copy)
        *copy = *object;
    if (!copy || !tsearch(copy, &kinds[object->kind].tree, object_compare)) {
        virtual_object_refund(object);
        free(copy);
        return NULL;
    }

    copy->previous = NULL;
    copy->next = kinds[object->kind].first;
    if (copy->next)
        copy->next->previous = copy;
    kinds[object->kind].first = copy;
    return copy;
}

void virtual_object_retire(struct virtual_object *object, enum virtual_object_kind kind)
{
    const struct virtual_object retired = {
        .kind = kind,
        .handle = object->handle,
        .device = object->device,
        .context = object->context,
    };

    virtual_object_remove(object);
    virtual_object_insert(&retired);
}

void virtual_object_add(const struct virtual_object *object)
{
    virtual_objects_lock();
    virtual_object_insert(object);
    virtual_objects_unlock();
}

bool virtual_object_take(enum virtual_object_kind kind, uint64_t handle,
                         struct virtual_object *object)
{
    virtual_objects_lock();
    struct virtual_object *found = virtual_object_find(kind, handle, 1);
    bool taken = found && found->handle == handle;
    if (taken) {
        *object = *found;
        found->charge = 0;
        virtual_object_remove(found);
    }

    virtual_objects_unlock();
    return taken;
}

uint64_t virtual_object_remove_any(enum virtual_object_kind kind, const void *context, int device)
{
    virtual_objects_lock();
    struct virtual_object *object = kinds[kind].first;
    while (object && (object->context != context || (device >= 0 && object->device != device)))
        object = object->next;

    const uint64_t handle = object ? object->handle : 0;
    if (object)
        virtual_object_remove(object);
    virtual_objects_unlock();
    return handle;
}

int virtual_object_device(enum virtual_object_kind kind, uint64_t handle)
{
    virtual_objects_lock();
    const struct virtual_object *found = virtual_object_find(kind, handle, 1);
    int device = found ? found->device : -1;
    virtual_objects_unlock();
    return device;
}

int virtual_object_device_on(enum virtual_object_kind kind, uint64_t handle, int card)
{
    const int device = virtual_object_device(kind, handle);

    return device >= 0 && virtual_device_card(device) == card ? device : virtual_card_device(card);
}

void virtual_objects_forget_context(const void *context)
{
    virtual_objects_lock();
    for (int kind = 0; context && kind < VIRTUAL_OBJECT_KIND_COUNT; kind++) {
        struct virtual_object *next;
        for (struct virtual_object *object = kinds[kind].first; object; object = next) {
            next = object->next;
            if (object->context == context)
                virtual_object_remove(object);
        }
    }

    virtual_objects_unlock();
}
