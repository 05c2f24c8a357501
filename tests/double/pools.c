/* Pools and arrays, as far as they have a device. An array holds no memory. */
#include "double/double.h"

#include <stdlib.h>

struct CUmemPoolHandle_st {
    int device;
};

static struct CUmemPoolHandle_st default_pools[MOST_DEVICES];

cu_result cuMemPoolCreate(cu_pool *pool, const struct cu_pool_properties *properties)
{
    cu_result result = require_device(properties->location.id);
    if (result)
        return result;

    *pool = double_alloc(sizeof(**pool));
    (*pool)->device = properties->location.id;
    return 0;
}

cu_result cuMemPoolDestroy(cu_pool pool)
{
    free(pool);
    return require_init();
}

cu_result cuDeviceGetMemPool(cu_pool *pool, int device)
{
    cu_result result = require_device(device);
    if (!result) {
        default_pools[device].device = device;
        *pool = &default_pools[device];
    }
    return result;
}

cu_result cuDeviceSetMemPool(int device, cu_pool pool)
{
    cu_result result = require_device(device);
    if (!result && pool != &default_pools[device])
        double_abort("a device's choice of pool is not modelled");
    return result;
}

cu_result cuMemAllocFromPoolAsync(cu_address *address, size_t size, cu_pool pool, cu_stream stream)
{
    cu_result result = require_context();
    if (!result && pool->device != current_device())
        double_abort("an allocation from another GPU's pool is not modelled");
    return result ? result : cuMemAllocAsync(address, size, stream);
}

cu_result cuArray3DCreate_v2(cu_array *array, const struct cu_array_3d *shape)
{
    cu_result result = shape->extent.width ? require_context() : TUTTI_CUDA_ERROR_INVALID_VALUE;
    if (!result)
        *array = double_alloc(1);
    return result;
}

cu_result cuArrayDestroy(cu_array array)
{
    free(array);
    return require_init();
}
