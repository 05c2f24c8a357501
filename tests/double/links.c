/* Several GPUs, and what each can reach of the others' memory. */
#include "double/double.h"

#include <stdatomic.h>

enum {
    NO_LINKS,
    ACCESS,
    ACCESS_AND_ATOMICS
};

static atomic_bool enabled[MOST_DEVICES][MOST_DEVICES]; /* they publish nothing */

static int links(void)
{
    return double_setting("CUDA_DOUBLE_LINKS", ACCESS_AND_ATOMICS, NO_LINKS, ACCESS_AND_ATOMICS);
}

cu_result cuDeviceGetP2PAttribute(int *value, int attribute, int from, int to)
{
    cu_result result = require_device(from);
    if (result || from == to)
        return result ? result : TEST_CUDA_ERROR_INVALID_DEVICE;
    if (attribute == TUTTI_CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED)
        *value = links() >= ACCESS;
    else if (attribute == TUTTI_CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)
        *value = links() >= ACCESS_AND_ATOMICS;
    else
        double_abort("link attribute %d is not modelled", attribute);
    return require_device(to);
}

cu_result cuDeviceCanAccessPeer(int *can, int device, int peer)
{
    cu_result result = require_device(device);
    *can = device != peer && links() >= ACCESS;
    return result ? result : require_device(peer);
}

cu_result cuMemcpyPeer(cu_address to, cu_context to_context, cu_address from,
                       cu_context from_context, size_t size)
{
    if (!context_is_live(to_context) || !context_is_live(from_context))
        return TEST_CUDA_ERROR_INVALID_CONTEXT;
    return cuMemcpyAsync(to, from, size, NULL);
}

cu_result link_enable(int peer)
{
    if (peer == current_device())
        return TEST_CUDA_ERROR_INVALID_DEVICE;
    if (links() == NO_LINKS)
        return TEST_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    return atomic_exchange(&enabled[current_device()][peer], true)
               ? TUTTI_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
               : 0;
}

cu_result cuCtxEnablePeerAccess(cu_context peer, unsigned flags)
{
    cu_result result = flags ? TUTTI_CUDA_ERROR_INVALID_VALUE : or_injected(require_context());
    return result ? result : link_enable(context_device(peer));
}

bool link_is_enabled(int from, int to)
{
    return atomic_load(&enabled[from][to]);
}
