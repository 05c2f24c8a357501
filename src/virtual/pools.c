/* Memory that streams and graphs allocate. Each device has a default pool of its own, so that its
 * statistics and settings are its own. An allocation counts from the call that makes it to the call
 * that frees it. What a pool keeps beyond that does not, since the driver gives it to the process's
 * other allocations on need. */
#include "virtual/devices.h"
#include "virtual/handlers.h"
#include "virtual/memory.h"
#include "virtual/real.h"
#include "virtual/streams.h"
#include "virtual/translate.h"

#include <stdlib.h>

/* By device, and guarded by the lock of the objects. */
static struct {
    void *default_pool; /* NULL until it is needed */
    void *chosen;       /* NULL unless the program has set another */
} pools[VIRTUAL_MAX_GPUS];

static struct virtual_object pool_object(void *pool, int device)
{
    return (struct virtual_object){
        .kind = VIRTUAL_OBJECT_POOL,
        .handle = (uintptr_t)pool,
        .device = device,
    };
}

static int default_pool_create(int device)
{
    const struct cu_pool_properties properties = {
        .type = VIRTUAL_CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {VIRTUAL_CU_MEM_LOCATION_TYPE_DEVICE, virtual_device_card(device)},
    };
    void *pool;

    const int mode = virtual_capture_mode_relax();
    int result = virtual_driver.pool_create(&pool, &properties);
    virtual_capture_mode_restore(mode);
    if (result)
        return result;

    const struct virtual_object object = pool_object(pool, device);
    virtual_object_insert(&object);
    pools[device].default_pool = pool;
    return 0;
}

static int device_get_pool(int device, bool wants_default, void **pool)
{
    int result = 0;

    virtual_objects_lock();
    if (!wants_default && pools[device].chosen) {
        *pool = pools[device].chosen;
    } else {
        if (!pools[device].default_pool)
            result = default_pool_create(device);
        *pool = pools[device].default_pool;
    }
    virtual_objects_unlock();
    return result;
}

/* The calls that take a location also take a type of memory, and only the usual one is ours. */
static int call_pool_device(const struct virtual_call *call)
{
    const union virtual_argument *location = virtual_call_argument(call, VIRTUAL_LOCATIONS);

    if (location && location[1].number != VIRTUAL_CU_MEM_ALLOCATION_TYPE_PINNED)
        return -1;
    return virtual_call_device(call);
}

static int pool_get(struct virtual_call *call, bool wants_default)
{
    const int device = call_pool_device(call);

    if (device < 0 || !call->arguments[0].pointer)
        return virtual_forward(call);
    return device_get_pool(device, wants_default, call->arguments[0].pointer);
}

/* (pool *out, device) or (pool *out, location, type) */
int virtual_pool_get_default(struct virtual_call *call)
{
    return pool_get(call, true);
}

int virtual_pool_get_current(struct virtual_call *call)
{
    return pool_get(call, false);
}

/* (device, pool) or (location, type, pool) */
int virtual_pool_set_current(struct virtual_call *call)
{
    const int device = call_pool_device(call);
    void *pool = call->arguments[virtual_call_argument(call, VIRTUAL_LOCATIONS) ? 2 : 1].pointer;

    if (device < 0 || !pool)
        return virtual_forward(call);

    const int owner = virtual_object_device(VIRTUAL_OBJECT_POOL, (uintptr_t)pool);
    if (owner >= 0 && owner != device)
        return VIRTUAL_CUDA_ERROR_INVALID_VALUE;

    virtual_objects_lock();
    pools[device].chosen = pool;
    virtual_objects_unlock();
    return 0;
}

/* (pool *out, properties). Pools of host or managed memory are no device's. */
int virtual_pool_create(struct virtual_call *call)
{
    const struct cu_pool_properties *properties = call->arguments[1].pointer;

    int result = virtual_forward(call);
    if (result)
        return result;

    const struct virtual_object object = pool_object(
        *(void **)call->arguments[0].pointer, virtual_location_device(&properties->location));
    if (object.device >= 0 && properties->type == VIRTUAL_CU_MEM_ALLOCATION_TYPE_PINNED)
        virtual_object_add(&object);
    return 0;
}

/* (pool) */
int virtual_pool_destroy(struct virtual_call *call)
{
    void *pool = call->arguments[0].pointer;
    bool is_default = false;

    virtual_objects_lock();
    for (int device = 0; pool && device < virtual_devices.count; device++) {
        if (pools[device].default_pool == pool)
            is_default = true;
        else if (pools[device].chosen == pool)
            pools[device].chosen = NULL;
    }
    virtual_objects_unlock();

    if (is_default)
        return VIRTUAL_CUDA_ERROR_INVALID_VALUE;
    return virtual_free_object(call, VIRTUAL_OBJECT_POOL);
}

/* The device that a location names, if that is another one on the pool's card, or else -1. */
static int pool_sibling(const struct virtual_object *pool, const struct cu_location *location)
{
    const int device = virtual_location_device(location);

    if (!pool || device < 0 || device == pool->device)
        return -1;
    return virtual_devices_share_card(device, pool->device) ? device : -1;
}

/* (pool, const access *list, size_t count). The pool's own card always has access, so for its other
 * devices the right is only noted. */
int virtual_pool_set_access(struct virtual_call *call)
{
    const struct cu_access *list = call->arguments[1].pointer;
    const size_t count = call->arguments[2].size;
    size_t kept = 0;

    if (!list || !count)
        return virtual_forward(call);
    struct cu_access *others = calloc(count, sizeof(*others));
    if (!others)
        return VIRTUAL_CUDA_ERROR_OUT_OF_MEMORY;

    virtual_objects_lock();
    struct virtual_object *pool =
        virtual_object_find(VIRTUAL_OBJECT_POOL, call->arguments[0].word, 1);
    for (size_t i = 0; i < count; i++) {
        const int sibling = pool_sibling(pool, &list[i].location);
        if (sibling < 0)
            others[kept++] = list[i];
        else if (list[i].flags)
            pool->devices |= virtual_device_bit(sibling);
        else
            pool->devices &= ~virtual_device_bit(sibling);
    }
    virtual_objects_unlock();

    call->arguments[1].pointer = others;
    call->arguments[2].size = virtual_access_translate(others, kept);
    int result = kept ? virtual_forward(call) : 0;
    free(others);
    return result;
}

/* (flags *out, pool, location) */
int virtual_pool_get_access(struct virtual_call *call)
{
    int result = virtual_forward(call);
    if (result)
        return result;

    virtual_objects_lock();
    const struct virtual_object *pool =
        virtual_object_find(VIRTUAL_OBJECT_POOL, call->arguments[1].word, 1);
    const int sibling = pool_sibling(pool, call->arguments[2].pointer);
    if (sibling >= 0 && !(pool->devices & virtual_device_bit(sibling)))
        *(int *)call->arguments[0].pointer = 0;
    virtual_objects_unlock();
    return 0;
}

static struct virtual_object pool_memory(int device, size_t bytes)
{
    return (struct virtual_object){
        .kind = VIRTUAL_OBJECT_MEMORY,
        .extent = bytes,
        .device = device,
        .charge = virtual_memory_cost(bytes),
    };
}

/* (address *out, size_t bytes, pool, stream) */
int virtual_alloc_from_pool(struct virtual_call *call)
{
    const int device = virtual_object_device(VIRTUAL_OBJECT_POOL, call->arguments[2].word);

    if (device < 0)
        return virtual_forward(call);
    return virtual_allocate_object(call, pool_memory(device, call->arguments[1].size), false);
}

/* (address *out, size_t bytes, stream). It becomes a call of the function above. */
int virtual_alloc_async(struct virtual_call *call)
{
    static struct virtual_function from_pool[VIRTUAL_API_COUNT] = {
        [VIRTUAL_DRIVER] = {"cuMemAllocFromPoolAsync", .api = VIRTUAL_DRIVER},
        [VIRTUAL_RUNTIME_11] = {"cudaMallocFromPoolAsync", .api = VIRTUAL_RUNTIME_11},
        [VIRTUAL_RUNTIME_12] = {"cudaMallocFromPoolAsync", .api = VIRTUAL_RUNTIME_12},
        [VIRTUAL_RUNTIME_13] = {"cudaMallocFromPoolAsync", .api = VIRTUAL_RUNTIME_13},
    };
    struct virtual_call from_pool_call = *call;
    void *stream = call->arguments[2].pointer;
    const int device = virtual_stream_device(stream);

    from_pool_call.real = virtual_real_of(&from_pool[call->function->api], call->caller);
    if (!from_pool_call.real ||
        device_get_pool(device, false, &from_pool_call.arguments[2].pointer))
        return virtual_forward(call);

    if (!stream && virtual_call_is_per_thread(call))
        stream = VIRTUAL_STREAM_PER_THREAD;
    from_pool_call.arguments[3].pointer = stream;
    return virtual_allocate_object(&from_pool_call, pool_memory(device, call->arguments[1].size),
                                   false);
}

static int alloc_node_add(struct virtual_call *call, const struct cu_alloc_node *node)
{
    const int device = virtual_location_device(&node->pool.location);

    if (device < 0)
        return virtual_forward(call);

    struct virtual_object object = pool_memory(device, node->bytes);
    int result = virtual_allocate(call, &object);
    if (result)
        return result;

    object.handle = node->address;
    virtual_object_add(&object);
    return 0;
}

static int free_node_add(struct virtual_call *call, uint64_t address)
{
    struct virtual_object object;
    int result = virtual_forward(call);

    if (!result && virtual_object_take(VIRTUAL_OBJECT_MEMORY, address, &object))
        virtual_object_refund(&object);
    return result;
}

/* (node *out, graph, dependencies, ..., parameters): an allocation node, or one of any type */
int virtual_add_node(struct virtual_call *call)
{
    const union virtual_argument *alloc = virtual_call_argument(call, VIRTUAL_ALLOC_NODE);

    if (alloc)
        return alloc->pointer ? alloc_node_add(call, alloc->pointer) : virtual_forward(call);

    const struct cu_graph_node *node = virtual_call_argument(call, VIRTUAL_GRAPH_NODE)->pointer;
    if (node && node->type == VIRTUAL_CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return alloc_node_add(call, &node->alloc);
    if (node && node->type == VIRTUAL_CU_GRAPH_NODE_TYPE_MEM_FREE)
        return free_node_add(call, node->freed_address);
    return virtual_forward(call);
}

/* (node *out, graph, dependencies, count, address) */
int virtual_add_free_node(struct virtual_call *call)
{
    return free_node_add(call, call->arguments[4].word);
}

/* (node, parameters *out). The list of rights is the driver's own, and keeps the cards. */
int virtual_get_alloc_node(struct virtual_call *call)
{
    struct cu_alloc_node *node = call->arguments[1].pointer;

    int result = virtual_forward(call);
    if (result || node->pool.location.type != VIRTUAL_CU_MEM_LOCATION_TYPE_DEVICE)
        return result;

    node->pool.location.id =
        virtual_object_device_on(VIRTUAL_OBJECT_MEMORY, node->address, node->pool.location.id);
    return 0;
}
