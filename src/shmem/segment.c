/* The heap's segments, and the registered buffers. Each is a region of src/rma, and an entry of the
 * directory that kernels read. */
#include "shmem/gpu.h"

#include "mem/host_heap.h"

#include <stdlib.h>

_Static_assert((int)TUTTI_SHMEM_MAX_SEGMENTS <= (int)TUTTI_RMA_REGIONS, "a segment is a region");

static struct shmem_job *const job = &tutti_shmem_job;

/* The heap's, before they were aligned. NULL for a registered buffer. */
static void *allocations[TUTTI_SHMEM_MAX_SEGMENTS];

static bool heap_is_device_memory(void)
{
    return shmem_on_gpu() && !job->heap_is_pinned;
}

/* NULL if there is no room. */
static void *memory_alloc(size_t bytes, tutti_error *err)
{
    void *memory;

    if (heap_is_device_memory() ? shmem_gpu_alloc(bytes, &memory, err)
                                : tutti_heap_alloc(bytes, &memory, err))
        return NULL;
    return memory;
}

static void memory_free(void *memory)
{
    if (memory && heap_is_device_memory())
        shmem_gpu_free(memory);
    else if (memory)
        tutti_heap_free(memory);
}

static void segment_free_allocation(int index)
{
    memory_free(allocations[index]);
    allocations[index] = NULL;
}

static int segment_find_unused(const char *call)
{
    for (int index = 0; index < TUTTI_SHMEM_MAX_SEGMENTS; index++) {
        if (!job->directory.segments[index].size)
            return index;
    }
    tutti_shmem_fail(call, "the heap and the registered buffers are already in %d pieces",
                     TUTTI_SHMEM_MAX_SEGMENTS);
}

/* Shows kernels a changed entry. */
static void segment_announce(const char *call, int index)
{
    struct tutti_shmem_directory *directory = &job->directory;

    if (index == directory->segment_count)
        directory->segment_count++;
    if (!shmem_on_gpu())
        return;

    shmem_gpu_mirror(call, &directory->segments[index], sizeof(*directory->segments));
    shmem_gpu_mirror(call, &directory->segment_count, sizeof(directory->segment_count));
}

int shmem_segment_share(const char *call, tutti_mem_kind kind, void *buffer, size_t size)
{
    const int index = segment_find_unused(call);
    struct tutti_shmem_segment *segment = &job->directory.segments[index];
    struct tutti_mem_handle own;
    tutti_error err;

    /* Other hosts can reach it before any PE returns from the gather. */
    tutti_shmem_check(call, tutti_rma_region_open(&job->rma, index, kind, buffer, size, &own, &err),
                      &err);
    struct tutti_mem_handle *all = shmem_gather(call, NVSHMEM_TEAM_WORLD, &own, sizeof(own));
    shmem_check_rma(call, tutti_rma_region_map(&job->rma, index, call, all, &err), &err);
    free(all);

    segment->base = buffer;
    segment->size = size;
    memcpy(segment->at, job->rma.regions[index]->at, job->view.pes * sizeof(*segment->at));
    segment_announce(call, index);
    return index;
}

static bool holds_on_all_pes(const char *call, bool holds)
{
    bool *all = shmem_gather(call, NVSHMEM_TEAM_WORLD, &holds, sizeof(holds));

    holds = !memchr(all, false, job->view.pes);
    free(all);
    return holds;
}

/* All PEs get memory, or all get NULL. */
static void *memory_alloc_on_all_pes(const char *call, size_t bytes)
{
    tutti_error ignored;
    void *memory = memory_alloc(bytes, &ignored);

    if (holds_on_all_pes(call, memory))
        return memory;

    memory_free(memory);
    holds_on_all_pes(call, true); /* PEs that share a GPU need each other's memory back */
    return NULL;
}

/* An offset must be aligned alike on all PEs, so each starts its part on a large boundary. */
int shmem_segment_add(const char *call, size_t least, size_t size, size_t alignment)
{
    void *memory = NULL;
    tutti_error err;

    while (size > least && !(memory = memory_alloc_on_all_pes(call, size + alignment)))
        size = size / 2 / SHMEM_SEGMENT_ALIGNMENT * SHMEM_SEGMENT_ALIGNMENT;
    if (!memory) {
        size = least;
        memory = memory_alloc(size + alignment, &err);
    }
    if (!memory)
        tutti_shmem_fail(call, "the symmetric heap is full, and can't grow: %s", err.text);

    char *base = (char *)memory + -(uintptr_t)memory % alignment;
    const int index = shmem_segment_share(
        call, heap_is_device_memory() ? TUTTI_MEM_DEVICE : TUTTI_MEM_HOST, base, size);
    allocations[index] = memory;
    return index;
}

bool shmem_segment_is_registered(int index)
{
    return job->directory.segments[index].size && !allocations[index];
}

void shmem_segment_unregister(const char *call, int index)
{
    tutti_rma_region_close(&job->rma, index);
    job->directory.segments[index] = (struct tutti_shmem_segment){0};
    segment_announce(call, index);
}

void shmem_segment_remove(const char *call, int index)
{
    shmem_segment_unregister(call, index);
    segment_free_allocation(index);
}

void shmem_segments_unmap(void)
{
    for (int index = 0; index < job->directory.segment_count; index++)
        tutti_rma_region_close(&job->rma, index);
}

void shmem_segments_free(void)
{
    for (int index = 0; index < job->directory.segment_count; index++) {
        segment_free_allocation(index);
        job->directory.segments[index] = (struct tutti_shmem_segment){0};
    }
    job->directory.segment_count = 0;
}

void shmem_segment_zero(const char *call, void *memory, size_t size)
{
    if (shmem_on_gpu())
        shmem_gpu_zero(call, memory, size);
    else
        memset(memory, 0, size);
}
