/* The symmetric allocator. All PEs make the same requests, so each gets the same offsets from a
 * first fit of its own. The records are in host memory, wherever the heap is. */
#include "shmem/gpu.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

enum {
    GRAIN = 256, /* the alignment of cudaMalloc() */
    SMALLEST_SEGMENT = 256 << 20,
};

struct block {
    int segment;
    char *start;
    size_t size;
    uint64_t serial;    /* of one in use: it was this allocation of the job, from 1 */
    struct block *next; /* of a hole */
};

static struct shmem_job *const job = &tutti_shmem_job;

static struct {
    struct block *holes; /* by segment, and then by address */
    void *used;          /* a tsearch() tree, by address */
    size_t used_bytes, total_bytes;
    uint64_t allocations;
} heap;

static int by_address(const void *a, const void *b)
{
    uintptr_t left = (uintptr_t)((const struct block *)a)->start,
              right = (uintptr_t)((const struct block *)b)->start;
    return (left > right) - (left < right);
}

static struct block *make_block(const char *call, int segment, char *start, size_t size)
{
    struct block *block = malloc(sizeof(*block));
    if (!block)
        tutti_shmem_fail(call, "out of host memory");
    *block = (struct block){segment, start, size, 0, NULL};
    return block;
}

static void merge_with_next(struct block *hole)
{
    struct block *next = hole ? hole->next : NULL;
    if (!next || next->segment != hole->segment || hole->start + hole->size != next->start)
        return;
    hole->size += next->size;
    hole->next = next->next;
    free(next);
}

static void add_hole(struct block *hole)
{
    struct block *before = NULL, **link = &heap.holes;
    for (; *link && ((*link)->segment != hole->segment ? (*link)->segment < hole->segment
                                                       : by_address(*link, hole) < 0);
         link = &(*link)->next)
        before = *link;

    hole->next = *link;
    *link = hole;
    merge_with_next(hole);
    merge_with_next(before);
}

/* Adds a segment with room for `size` after its first `reserved` bytes. Later ones are larger, so
 * that few are needed. */
static void heap_grow(const char *call, size_t reserved, size_t size)
{
    size_t usual =
        heap.total_bytes / 4 > SMALLEST_SEGMENT ? heap.total_bytes / 4 : SMALLEST_SEGMENT;
    usual = tutti_min(usual, job->heap_limit);
    size = tutti_round_up(size > usual ? size : usual, GRAIN);
    int index = shmem_segment_add(call, reserved + size);
    heap.total_bytes += size;
    add_hole(make_block(call, index, job->directory.segments[index].base + reserved, size));
}

static void heap_zero(const char *call, void *memory, size_t size)
{
    shmem_segment_zero(call, memory, size);
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_BARRIER, 0, 0);
}

/* Without MPS, each PE has the whole GPU in its turn. */
static int heap_count_gpu_sharers(const char *call)
{
    const struct tutti_device *device = job->rma.gpu.device;
    cu_uuid *all = shmem_gather(call, NVSHMEM_TEAM_WORLD, &device->uuid, sizeof(device->uuid));
    int count = 0;

    for (int pe = 0; pe < job->view.pes; pe++)
        count += memcmp(&all[pe], &device->uuid, sizeof(device->uuid)) == 0;
    free(all);
    return tutti_device_is_under_mps(device->ordinal) ? count : 1;
}

void shmem_place_heap(const char *call)
{
    _Static_assert(SHMEM_FLAGS_BYTES % GRAIN == 0, "the first block is aligned");

    if (job->has_heap)
        return;

    /* A program with kernels that has chosen no GPU gets the first, as it does from CUDA. */
    int device = shmem_gpu_chosen();
    if (device < 0 && shmem_modules_have_kernels() && shmem_gpu_count())
        device = 0;
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_PLACE, device >= 0, 0);

    struct tutti_shmem_view view = job->view;
    if (device >= 0)
        shmem_gpu_open(call, device, &view);
    job->gpu_sharers = device >= 0 ? heap_count_gpu_sharers(call) : 1;
    job->has_heap = true;

    heap_grow(call, SHMEM_FLAGS_BYTES, 0);
    heap_zero(call, job->directory.segments[0].base, SHMEM_FLAGS_BYTES);
    shmem_modules_publish(call, &view);

    /* An engine's first operation waits for the GPU, which later may be waiting for a peer. */
    if (device >= 0)
        shmem_gpu_barrier(shmem_from_host(call), NVSHMEM_TEAM_WORLD);
}

void shmem_heap_close(void)
{
    while (heap.holes) {
        struct block *hole = heap.holes;
        heap.holes = hole->next;
        free(hole);
    }
    tdestroy(heap.used, free);
    memset(&heap, 0, sizeof(heap));
}

/* NULL if no hole has room. */
static struct block *heap_carve(const char *call, size_t size, size_t alignment)
{
    for (struct block **link = &heap.holes, *hole; (hole = *link); link = &hole->next) {
        const size_t skip = -(uintptr_t)hole->start & (alignment - 1);
        if (skip + size > hole->size)
            continue;
        const size_t rest = hole->size - skip - size;
        *link = hole->next;
        if (skip)
            add_hole(make_block(call, hole->segment, hole->start, skip));
        if (rest)
            add_hole(make_block(call, hole->segment, hole->start + skip + size, rest));
        hole->start += skip;
        hole->size = size;
        return hole;
    }

    return NULL;
}

static void check_request(const char *call, size_t size, size_t alignment)
{
    if (!alignment || alignment & (alignment - 1) || alignment > SHMEM_SEGMENT_ALIGNMENT)
        tutti_shmem_fail(call, "the alignment is %zu, and must be a power of two up to %d",
                         alignment, SHMEM_SEGMENT_ALIGNMENT);
    if (size > PTRDIFF_MAX / 2)
        tutti_shmem_fail(call, "the symmetric heap is full: %zu bytes are more than any memory",
                         size);
    if (job->heap_limit != UINT64_MAX &&
        heap.used_bytes + size > tutti_round_up(job->heap_limit, GRAIN))
        tutti_shmem_fail(call,
                         "the symmetric heap is full: %zu bytes are asked for and %zu in use, and "
                         "NVSHMEM_SYMMETRIC_SIZE allows %" PRIu64 ": raise it, or unset it",
                         size, heap.used_bytes, job->heap_limit);
}

void *tutti_shmem_alloc(const char *call, size_t size, size_t alignment, bool zeroed)
{
    if (alignment != 1)
        shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_ALIGN, alignment, 0);
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_ALLOC, size, 0);
    check_request(call, size, alignment);
    if (!size)
        return NULL;

    shmem_place_heap(call);
    shmem_modules_publish(call, NULL);
    const size_t whole = tutti_round_up(size, GRAIN);
    struct block *block;
    while (!(block = heap_carve(call, whole, alignment)))
        heap_grow(call, 0, whole);

    block->serial = ++heap.allocations;
    heap.used_bytes += whole;
    if (!tsearch(block, &heap.used, by_address))
        tutti_shmem_fail(call, "out of host memory");
    if (zeroed)
        heap_zero(call, block->start, size);
    return block->start;
}

void tutti_shmem_free(const char *call, void *memory)
{
    shmem_require_init(call);
    if (!memory)
        return;

    struct block **found = tfind(&(struct block){.start = memory}, &heap.used, by_address);
    if (!found)
        tutti_shmem_fail(call, "%p did not come from nvshmem_malloc, or has been freed", memory);

    struct block *block = *found;
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_FREE, block->serial, 0);
    tdelete(block, &heap.used, by_address);
    heap.used_bytes -= block->size;
    add_hole(block);
}
