#include "virtual/peers.h"

#include "virtual/devices.h"
#include "virtual/errors.h"
#include "virtual/handlers.h"
#include "virtual/handles.h"
#include "virtual/modules.h"
#include "virtual/translate.h"

#include <string.h>

/* By device, a bit for each peer that it has enabled. These guard no data. */
static _Atomic uint64_t enabled[VIRTUAL_MAX_GPUS];

/* Given peer access, these replace NCCL's all-reduce by kernels that spin until their peers run. On
 * one card each such kernel wastes a time slice, or blocks the queue that its peer is in. None has
 * a variable that turns that off for two GPUs. */
static bool module_spins_on_peers(const char *path)
{
    return strstr(path, "/vllm/") || strstr(path, "/sgl_kernel/") ||
           strstr(path, "/xla_cuda_plugin");
}

bool virtual_peers_are_offered(void)
{
    return !virtual_module_find(module_spins_on_peers, 0, NULL, 0);
}

void virtual_peers_forget(int device)
{
    atomic_store(&enabled[device], 0);
    for (int other = 0; other < virtual_devices.count; other++)
        atomic_fetch_and(&enabled[other], ~virtual_device_bit(device));
}

static bool are_siblings(int device, int peer)
{
    return virtual_device_exists(device) && virtual_device_exists(peer) && device != peer &&
           virtual_devices_share_card(device, peer);
}

/* (int *can, device, peer) */
int virtual_can_access_peer(struct virtual_call *call)
{
    int *can = call->arguments[0].pointer;

    if (!can || !are_siblings(call->arguments[1].number, call->arguments[2].number))
        return virtual_forward(call);
    *can = virtual_peers_are_offered();
    return 0;
}

/* (int *value, attribute, device, peer) */
int virtual_get_peer_attribute(struct virtual_call *call)
{
    int *value = call->arguments[0].pointer;
    const int attribute = call->arguments[1].number;

    if (!value || !are_siblings(call->arguments[2].number, call->arguments[3].number))
        return virtual_forward(call);
    if (attribute < VIRTUAL_CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK ||
        attribute > VIRTUAL_CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED)
        return VIRTUAL_CUDA_ERROR_INVALID_VALUE;

    /* Between the first and the last are plain access, native atomics and access to arrays. */
    *value = attribute >= VIRTUAL_CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED &&
             attribute <= VIRTUAL_CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED &&
             virtual_peers_are_offered();
    return 0;
}

/* (unsigned *capabilities, operations, unsigned count, device, peer) */
int virtual_get_peer_atomics(struct virtual_call *call)
{
    unsigned *capabilities = call->arguments[0].pointer;
    const unsigned count = call->arguments[2].number;

    if (!capabilities || !are_siblings(call->arguments[3].number, call->arguments[4].number))
        return virtual_forward(call);

    /* Every card has the atomics on integers of 32 and 64 bits. */
    const unsigned common =
        VIRTUAL_CU_ATOMIC_CAPABILITY_SIGNED | VIRTUAL_CU_ATOMIC_CAPABILITY_UNSIGNED |
        VIRTUAL_CU_ATOMIC_CAPABILITY_SCALAR_32 | VIRTUAL_CU_ATOMIC_CAPABILITY_SCALAR_64;
    const bool offered = virtual_peers_are_offered();
    for (unsigned i = 0; i < count; i++)
        capabilities[i] = offered ? common : 0;
    return 0;
}

/* The runtime names the peer by its number, and the driver by its context. */
static int call_peer(const struct virtual_call *call)
{
    if (virtual_call_is_runtime(call))
        return virtual_call_device(call);
    return virtual_handle_device(call->arguments[0].pointer);
}

/* (peer, unsigned flags) */
int virtual_enable_peer(struct virtual_call *call)
{
    const int device = virtual_device_current(), peer = call_peer(call);

    if (peer < 0 || peer == device || call->arguments[1].number)
        return virtual_forward(call);
    if (atomic_load(&enabled[device]) & virtual_device_bit(peer))
        return VIRTUAL_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;

    if (!are_siblings(device, peer)) {
        /* Another pair of devices on the same two cards may have been first. */
        int result = virtual_forward(call);
        if (result == VIRTUAL_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
            virtual_last_error_clear(call);
        else if (result)
            return result;
    }
    atomic_fetch_or(&enabled[device], virtual_device_bit(peer));
    return 0;
}

/* (peer). The cards keep their access, since other devices may use it. */
int virtual_disable_peer(struct virtual_call *call)
{
    const int device = virtual_device_current(), peer = call_peer(call);

    if (peer < 0 || peer == device)
        return virtual_forward(call);

    const uint64_t bit = virtual_device_bit(peer);
    if (atomic_fetch_and(&enabled[device], ~bit) & bit)
        return 0;
    return VIRTUAL_CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
}
