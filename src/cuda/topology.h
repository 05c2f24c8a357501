/* Which GPU each rank of a host is on, and which others that can reach. Each rank writes its entry
 * in mid-join, so once the communicator has formed all of them draw the same conclusions. */
#ifndef TUTTI_CUDA_TOPOLOGY_H
#define TUTTI_CUDA_TOPOLOGY_H

#include "cuda/driver.h"

enum {
    CUDA_MOST_LINKS = 32
};

typedef enum {
    CUDA_LINK_NONE, /* or the other GPU is hidden from this process */
    CUDA_LINK_ACCESS,
    CUDA_LINK_ATOMICS, /* as well as access */
} cuda_link;

struct cuda_gpu_info {
    int ordinal;     /* in its own process; -1 if it has no GPU yet, and then the rest is zero */
    bool is_assumed; /* it has chosen none of several, and this is the first, which NCCL takes */
    cu_uuid uuid;    /* the physical id */
    size_t memory_bytes;
    int processors;
    bool under_mps;
    int link_count;
    struct {
        cu_uuid uuid;
        cuda_link link;
    } links[CUDA_MOST_LINKS];
};

/* The id of the card itself. The virtual GPUs of one card show the program UUIDs of their own, but
 * all have this one. `ordinal` is the real driver's. */
cu_result cuda_physical_gpu_id(int ordinal, cu_uuid *id);

/* `ordinal` is -1 for a rank that has chosen no GPU. One that the driver won't describe counts as
 * none. */
void cuda_gpu_info_find(struct cuda_gpu_info *own, bool uses_driver, int ordinal);

static inline bool cuda_gpu_is_known(const struct cuda_gpu_info *info)
{
    return info->ordinal >= 0 && !info->is_assumed;
}

/* Whether every rank has a GPU. An assumed one counts if no other rank is on it, as when the other
 * ranks have chosen GPUs 1 and up. */
bool cuda_all_are_placed(const struct cuda_gpu_info *topology, int ranks);

/* Comparing two ranks needs both to have a GPU. */
bool cuda_same_gpu(const struct cuda_gpu_info *a, const struct cuda_gpu_info *b);
cuda_link cuda_link_between(const struct cuda_gpu_info *from, const struct cuda_gpu_info *to);

/* The most ranks that are known to share a GPU. */
int cuda_most_on_one_gpu(const struct cuda_gpu_info *topology, int ranks);

#endif
