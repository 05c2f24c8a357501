#include "cuda/topology.h"

#include "cuda/device.h"

#include <string.h>

/* The library's calls go to the real driver, past the virtual GPUs. */
cu_result cuda_physical_gpu_id(int ordinal, cu_uuid *id)
{
    return tutti_cu.device_uuid(id, ordinal);
}

static bool link_has(int attribute, int from, int to)
{
    int value = 0;
    return !tutti_cu.link_attribute(&value, attribute, from, to) && value;
}

static void find_links(struct cuda_gpu_info *own, int devices)
{
    for (int other = 0; other < devices && own->link_count < CUDA_MOST_LINKS; other++) {
        if (other == own->ordinal ||
            !link_has(TUTTI_CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, own->ordinal, other) ||
            cuda_physical_gpu_id(other, &own->links[own->link_count].uuid))
            continue;
        own->links[own->link_count++].link =
            link_has(TUTTI_CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, own->ordinal, other)
                ? CUDA_LINK_ATOMICS
                : CUDA_LINK_ACCESS;
    }
}

void cuda_gpu_info_find(struct cuda_gpu_info *own, bool uses_driver, int ordinal)
{
    int devices = 0;
    own->ordinal = -1;
    if (!uses_driver || tutti_cu.device_count(&devices))
        return;

    own->is_assumed = ordinal < 0 && devices > 1;
    if (ordinal < 0)
        ordinal = 0;
    if (cuda_physical_gpu_id(ordinal, &own->uuid) ||
        tutti_cu.device_memory(&own->memory_bytes, ordinal) ||
        tutti_cu.device_attribute(&own->processors, TUTTI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                  ordinal))
        return;

    own->ordinal = ordinal;
    own->under_mps = tutti_device_is_under_mps(ordinal);
    find_links(own, devices);
}

bool cuda_same_gpu(const struct cuda_gpu_info *a, const struct cuda_gpu_info *b)
{
    return !memcmp(&a->uuid, &b->uuid, sizeof(cu_uuid));
}

bool cuda_all_are_placed(const struct cuda_gpu_info *topology, int ranks)
{
    for (const struct cuda_gpu_info *a = topology; a < topology + ranks; a++) {
        if (a->ordinal < 0)
            return false;
        for (const struct cuda_gpu_info *b = topology; a->is_assumed && b < topology + ranks; b++) {
            if (b != a && (b->is_assumed || cuda_same_gpu(a, b)))
                return false;
        }
    }
    return true;
}

cuda_link cuda_link_between(const struct cuda_gpu_info *from, const struct cuda_gpu_info *to)
{
    for (int i = 0; i < from->link_count; i++) {
        if (!memcmp(&from->links[i].uuid, &to->uuid, sizeof(cu_uuid)))
            return from->links[i].link;
    }
    return cuda_same_gpu(from, to) ? CUDA_LINK_ATOMICS : CUDA_LINK_NONE;
}

int cuda_most_on_one_gpu(const struct cuda_gpu_info *topology, int ranks)
{
    int most = 0;
    for (const struct cuda_gpu_info *a = topology; a < topology + ranks; a++) {
        int count = 0;
        for (const struct cuda_gpu_info *b = a; b < topology + ranks; b++)
            count += a->ordinal >= 0 && b->ordinal >= 0 && cuda_same_gpu(a, b);
        most = count > most ? count : most;
    }

    return most;
}
