/* The symmetric allocator. All PEs make the same requests, so each gets the same offsets from a
 * free list of its own. The records are in host memory, wherever the heap is. */
#include "shmem/gpu.h"

#include "mem/free_list.h"

#include <search.h>
#include <stdlib.h>

enum {
    GRAIN = 256, /* the alignment of cudaMalloc() */
    SMALLEST_SEGMENT = 256 << 20,
};

/* The free list has each segment at its index times this, so that no two of them touch. */
#define SEGMENT_STRIDE (UINT64_C(1) << 56)

_Static_assert(TUTTI_SHMEM_MAX_SEGMENTS <= UINT64_MAX / SEGMENT_STRIDE + 1, "all segments fit");

struct block {
    char *start;
    uint64_t place; /* in the free list */
    size_t size;
    uint64_t serial; /* it was this allocation of the job, from 1 */
};

static struct shmem_job *const job = &tutti_shmem_job;

static struct {
    struct tutti_free_list unused;
    void *used; /* a tsearch() tree, by address */
    size_t total_bytes;
    size_t alignments[TUTTI_SHMEM_MAX_SEGMENTS]; /* that each segment has on every PE */
    uint64_t allocations;
} heap;

static int by_address(const void *a, const void *b)
{
    uintptr_t left = (uintptr_t)((const struct block *)a)->start,
              right = (uintptr_t)((const struct block *)b)->start;
    return (left > right) - (left < right);
}

/* A PE that lost a range would no longer get the same offsets as the others. */
static void heap_require_memory(const char *call, bool has_it)
{
    if (!has_it)
        tutti_shmem_fail(call, "out of host memory");
}

/* Gives back the segments that hold nothing. The first always holds the flags. */
static void heap_shrink(const char *call)
{
    for (int index = 1; index < job->directory.segment_count; index++) {
        const size_t size = job->directory.segments[index].size;
        if (!tutti_free_list_take_exactly(&heap.unused, index * SEGMENT_STRIDE, size))
            continue;

        heap.total_bytes -= size;
        shmem_segment_remove(call, index);
    }
}

/* Adds a segment with room for `size` after its first `reserved` bytes. Both are multiples of the
 * grain. Later segments are larger while memory lasts, so that few are needed. */
static void heap_grow(const char *call, size_t reserved, size_t size, size_t alignment)
{
    /* Unpinning blocks for as long as a stream waits. */
    if (!job->heap_is_pinned)
        heap_shrink(call);

    size_t usual =
        heap.total_bytes / 4 > SMALLEST_SEGMENT ? heap.total_bytes / 4 : SMALLEST_SEGMENT;
    /* NVIDIA's library rounds the setting up, and some programs use more than they have set. */
    if (!heap.total_bytes)
        usual = tutti_round_up(tutti_min(usual, job->symmetric_size), SHMEM_SEGMENT_ALIGNMENT);
    usual = tutti_round_up(usual, GRAIN);
    alignment = alignment > SHMEM_SEGMENT_ALIGNMENT ? alignment : SHMEM_SEGMENT_ALIGNMENT;

    const int index = shmem_segment_add(call, reserved + size, reserved + usual, alignment);
    size = job->directory.segments[index].size - reserved;
    heap.alignments[index] = alignment;
    heap.total_bytes += size;
    heap_require_memory(call,
                        tutti_free_list_add(&heap.unused, index * SEGMENT_STRIDE + reserved, size));
}

static void heap_zero(const char *call, void *memory, size_t size)
{
    shmem_segment_zero(call, memory, size);
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_BARRIER, 0, 0);
}

int shmem_gpu_for_heap(void)
{
    if (job->has_heap)
        return shmem_on_gpu() ? job->rma.gpu.device->ordinal : -1;

    /* A program with kernels that has chosen no GPU gets the first, as it does from CUDA. */
    const int chosen = shmem_gpu_chosen();
    return chosen < 0 && shmem_modules_have_kernels() && shmem_gpu_count() ? 0 : chosen;
}

void shmem_place_heap(const char *call)
{
    _Static_assert(SHMEM_FLAGS_BYTES % GRAIN == 0, "the first block is aligned");
    _Static_assert(SHMEM_KERNEL_STATE_OFFSET + sizeof(struct tutti_shmem_kernel_state) <=
                       SHMEM_FLAGS_BYTES,
                   "it has room");

    if (job->has_heap)
        return;

    const int device = shmem_gpu_for_heap();
    shmem_checked_barrier(call, NVSHMEM_TEAM_WORLD, SHMEM_PLACE, device >= 0, 0);

    struct tutti_shmem_view view = job->view;
    job->gpu_sharers = 1;
    job->heap_is_pinned = false;
    if (device >= 0) {
        shmem_gpu_open(call, device, &view);
        shmem_monitor_watch_gpu();
        shmem_survey_gpus(call);
    }
    job->has_heap = true;

    heap_grow(call, SHMEM_FLAGS_BYTES, GRAIN, 1);
    heap_zero(call, job->directory.segments[0].base, SHMEM_FLAGS_BYTES);
    view.state = (void *)(job->directory.segments[0].base + SHMEM_KERNEL_STATE_OFFSET);
    shmem_modules_publish(call, &view);

    /* An engine's first operation waits for the GPU, which later may be waiting for a peer. */
    if (device >= 0) {
        shmem_comms_prepare_for_threads(call);
        shmem_gpu_barrier(shmem_from_host(call), NVSHMEM_TEAM_WORLD);
    }
}

void shmem_heap_close(void)
{
    tutti_free_list_clear(&heap.unused);
    tdestroy(heap.used, free);
    memset(&heap, 0, sizeof(heap));
}

/* An aligned offset is of no use in a segment that is less aligned. Such ranges are set aside until
 * one is found that will do. */
static uint64_t heap_find_place(const char *call, size_t size, size_t alignment)
{
    struct tutti_free_list aside = {0};
    size_t aside_count = 0;
    uint64_t place, rejected;

    for (;;) {
        heap_require_memory(call, tutti_free_list_take(&heap.unused, size, alignment, &place));
        if (place == TUTTI_NO_RANGE) {
            heap_grow(call, 0, alignment > GRAIN ? size + alignment : size, alignment);
        } else if (heap.alignments[place / SEGMENT_STRIDE] < alignment) {
            heap_require_memory(call, tutti_free_list_add(&aside, place, size));
            aside_count++;
        } else {
            break;
        }
    }

    while (aside_count--)
        heap_require_memory(call, tutti_free_list_take(&aside, size, 1, &rejected) &&
                                      tutti_free_list_add(&heap.unused, rejected, size));
    return place;
}

static struct block *heap_take(const char *call, size_t size, size_t alignment)
{
    const uint64_t place = heap_find_place(call, size, alignment);

    struct block *block = malloc(sizeof(*block));
    if (!block)
        tutti_shmem_fail(call, "out of host memory");
    *block = (struct block){
        .start = job->directory.segments[place / SEGMENT_STRIDE].base + place % SEGMENT_STRIDE,
        .place = place,
        .size = size,
        .serial = ++heap.allocations,
    };
    heap_require_memory(call, tsearch(block, &heap.used, by_address));
    return block;
}

static void check_request(const char *call, size_t size, size_t alignment)
{
    if (!alignment || alignment & (alignment - 1))
        tutti_shmem_fail(call, "the alignment is %zu, and must be a power of two", alignment);
    if (size > SEGMENT_STRIDE / 4 || alignment > SEGMENT_STRIDE / 4)
        tutti_shmem_fail(call, "the symmetric heap is full: %zu bytes are more than any memory",
                         size > alignment ? size : alignment);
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
    const struct block *block = heap_take(call, tutti_round_up(size, GRAIN), alignment);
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
    heap_require_memory(call, tutti_free_list_add(&heap.unused, block->place, block->size));
    free(block);
}
