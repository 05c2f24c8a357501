/* The heap's segments. Each is one allocation on each PE, which the others of its host map, and
 * stays until finalize: letting go of GPU memory blocks for as long as a stream waits. */
#include "shmem/gpu.h"

#include "shmem/rma_transport.h"

#include <stdio.h>
#include <stdlib.h>

static struct shmem_job *const job = &tutti_shmem_job;

/* What heap_ops gave, before it was aligned. The own PE's is the allocation. */
static char *mappings[TUTTI_SHMEM_MAX_SEGMENTS][TUTTI_SHMEM_MAX_PES];

int shmem_segment_reserve(const char *call)
{
    for (int index = 0; index < TUTTI_SHMEM_MAX_SEGMENTS; index++) {
        if (!job->directory.segments[index].size)
            return index;
    }
    tutti_shmem_fail(call, "the heap and the registered buffers are already in %d pieces",
                     TUTTI_SHMEM_MAX_SEGMENTS);
}

void shmem_segment_announce(const char *call, int index)
{
    struct tutti_shmem_directory *directory = &job->directory;
    if (index == directory->segment_count)
        directory->segment_count++;
    if (!shmem_on_gpu())
        return;
    shmem_gpu_mirror(call, &directory->segments[index], sizeof(*directory->segments));
    shmem_gpu_mirror(call, &directory->segment_count, sizeof(directory->segment_count));
}

/* An offset must be aligned alike on all PEs, so each starts its part on a large boundary. */
static char *allocate_part(const char *call, int index, size_t size,
                           struct shmem_mem_handle *mem_handle)
{
    void *memory;
    tutti_error err;
    if (job->heap_ops->alloc(size + SHMEM_SEGMENT_ALIGNMENT, &memory, mem_handle, &err))
        tutti_shmem_fail(call, "the symmetric heap is full, and can't grow: %s", err.text);
    const size_t skip = -(uintptr_t)memory % SHMEM_SEGMENT_ALIGNMENT;
    mem_handle->offset += skip;
    mappings[index][job->view.pe] = memory;
    return (char *)memory + skip;
}

static char *map_part(const char *call, int index, int pe,
                      const struct shmem_mem_handle *mem_handle, size_t size)
{
    struct shmem_wait_timer timer = {0};
    tutti_status status;
    tutti_error err;
    char what[32];
    snprintf(what, sizeof(what), "the heap of PE %d", pe);
    while ((status = job->heap_ops->map(pe, mem_handle, mem_handle->offset + size,
                                        &mappings[index][pe], &err)) == TUTTI_IN_PROGRESS) {
        tutti_wait_pause(&timer.wait, shmem_world_node(), false);
        if (timer.wait.nap)
            shmem_check_timeout(call, &timer, what);
    }
    if (status) {
        tutti_error_prefix(&err, "map the heap of PE %d", pe);
        shmem_fail_with_team(call, NVSHMEM_TEAM_WORLD, &err);
    }
    return mappings[index][pe] + mem_handle->offset;
}

int shmem_segment_add(const char *call, size_t size)
{
    const int index = shmem_segment_reserve(call);
    struct tutti_shmem_segment *segment = &job->directory.segments[index];
    struct shmem_mem_handle own = {0};
    segment->base = allocate_part(call, index, size, &own);
    if (job->spans_hosts) /* before any peer can return from the gather */
        shmem_rma_transport_expose(call, index, segment->base, size, &own);
    struct shmem_mem_handle *all = shmem_gather(call, NVSHMEM_TEAM_WORLD, &own, sizeof(own));
    for (int pe = 0; pe < job->view.pes; pe++) {
        if (shmem_is_local(pe))
            segment->at[pe] =
                pe == job->view.pe ? segment->base : map_part(call, index, pe, &all[pe], size);
    }
    free(all);
    segment->size = size;
    shmem_segment_announce(call, index);
    return index;
}

void shmem_segments_unmap(void)
{
    for (int index = 0; index < job->directory.segment_count; index++) {
        for (int pe = 0; pe < job->view.pes; pe++) {
            if (pe != job->view.pe && mappings[index][pe])
                job->heap_ops->unmap(pe, mappings[index][pe]);
        }
    }
}

void shmem_segments_free(void)
{
    for (; job->directory.segment_count; job->directory.segment_count--) {
        const int index = job->directory.segment_count - 1;
        if (mappings[index][job->view.pe])
            job->heap_ops->free(mappings[index][job->view.pe]);
        memset(mappings[index], 0, sizeof(*mappings));
        job->directory.segments[index] = (struct tutti_shmem_segment){0};
    }
}
