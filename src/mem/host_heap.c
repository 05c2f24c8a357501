#include "mem/host_heap.h"

#include "base/sys.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum {
    SMALLEST_REGION = 64 << 20,
};

struct block {
    char *memory;
    size_t size;
    uint64_t offset; /* TUTTI_NOT_IN_HEAP once inherited through fork() */
    struct block *next;
};

struct tutti_heap_region {
    char *base;
    size_t size;
    struct tutti_heap_region *older;
};

static struct {
    pthread_mutex_t lock;
    _Atomic(struct block *) blocks; /* by offset; read without the lock only to see if empty */
    int file;
    size_t file_size;
    struct tutti_file_offer offer; /* open for good, once there is a file */
} heap = {.lock = PTHREAD_MUTEX_INITIALIZER, .file = -1};

static void heap_shut(void)
{
    if (heap.file >= 0)
        close(heap.file);
    heap.file = -1;
    heap.file_size = 0;
}

static void heap_lock(void)
{
    pthread_mutex_lock(&heap.lock);
}

static void heap_unlock(void)
{
    pthread_mutex_unlock(&heap.lock);
}

/* The file stays the parent's. The child may use and unmap its blocks, and starts a heap anew. */
static void heap_reset_in_child(void)
{
    for (struct block *block = atomic_load(&heap.blocks); block; block = block->next)
        block->offset = TUTTI_NOT_IN_HEAP;
    heap_shut();
    heap_unlock();
}

static void watch_forks(void)
{
    pthread_atfork(heap_lock, heap_unlock, heap_reset_in_child);
}

static tutti_status heap_start(tutti_error *err)
{
    if (heap.file >= 0)
        return TUTTI_OK;
    if (tutti_sys_memfd("tutti-heap", &heap.file, err) ||
        tutti_file_offer_open(&heap.offer, heap.file, 0, err)) {
        heap_shut();
        return TUTTI_E_SYSTEM;
    }
    return TUTTI_OK;
}

/* Maps the first gap that fits, and links the block in. */
static tutti_status heap_place(struct block *block, tutti_error *err)
{
    struct block *before = NULL, *after = atomic_load(&heap.blocks);
    void *memory;
    for (; after && after->offset - block->offset < block->size; after = after->next) {
        block->offset = after->offset + after->size;
        before = after;
    }

    size_t end = block->offset + block->size;
    if (end > heap.file_size) {
        if (tutti_sys_resize(heap.file, end, err))
            return TUTTI_E_SYSTEM;
        heap.file_size = end;
    }

    if (tutti_sys_map(heap.file, block->offset, block->size, &memory, err))
        return TUTTI_E_SYSTEM;

    madvise(memory, block->size, MADV_HUGEPAGE);
    block->memory = memory;
    block->next = after;
    if (before)
        before->next = block;
    else
        atomic_store(&heap.blocks, block);

    return TUTTI_OK;
}

tutti_status tutti_heap_alloc(size_t size, void **memory, tutti_error *err)
{
    /* A memory file is not subject to the check that makes malloc() refuse the impossible. */
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct sysinfo machine;
    if (!sysinfo(&machine) && size / machine.mem_unit > machine.totalram + machine.totalswap)
        return tutti_fail(err, TUTTI_E_SYSTEM, ENOMEM, "allocate %zu bytes", size);

    struct block *block = tutti_sys_alloc(sizeof(*block), err);
    if (!block)
        return TUTTI_E_SYSTEM;

    block->size = tutti_round_up(size, TUTTI_PAGE);
    pthread_once(&once, watch_forks);
    heap_lock();

    bool failed = heap_start(err) || heap_place(block, err);
    heap_unlock();
    if (failed) {
        free(block);
        return TUTTI_E_SYSTEM;
    }

    *memory = block->memory;
    return TUTTI_OK;
}

bool tutti_heap_free(void *memory)
{
    struct block *before = NULL, *block;
    heap_lock();

    for (block = atomic_load(&heap.blocks); block && block->memory != memory; block = block->next)
        before = block;

    bool found = block;
    if (found) {
        if (before)
            before->next = block->next;
        else
            atomic_store(&heap.blocks, block->next);
        munmap(block->memory, block->size);
        if (block->offset != TUTTI_NOT_IN_HEAP)
            fallocate(heap.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)block->offset,
                      (off_t)block->size);
        free(block);
    }

    heap_unlock();
    return found;
}

uint64_t tutti_heap_locate(const void *buffer, size_t size)
{
    uint64_t offset = TUTTI_NOT_IN_HEAP;
    if (!atomic_load(&heap.blocks))
        return offset;

    heap_lock();
    for (struct block *block = atomic_load(&heap.blocks);
         block && block->offset != TUTTI_NOT_IN_HEAP; block = block->next) {
        uintptr_t inside = (uintptr_t)buffer - (uintptr_t)block->memory;
        if (inside < block->size && size <= block->size - inside) {
            offset = block->offset + inside;
            break;
        }
    }

    heap_unlock();
    return offset;
}

struct tutti_file_address tutti_heap_address(void)
{
    return heap.offer.address;
}

/* Takes `file` over. */
static tutti_status view_add_region(struct tutti_heap_view *view, int file, uint64_t end,
                                    tutti_error *err)
{
    struct tutti_heap_region *region = tutti_sys_alloc(sizeof(*region), err);
    const size_t size = tutti_round_up(2 * end, SMALLEST_REGION);
    void *base;

    const bool has_failed = !region || tutti_sys_map_uninherited(file, 0, size, &base, err);
    close(file);
    if (has_failed) {
        free(region);
        return TUTTI_E_SYSTEM;
    }

    *region = (struct tutti_heap_region){.base = base, .size = size, .older = view->newest};
    view->newest = region;
    return TUTTI_OK;
}

tutti_status tutti_heap_view_map(struct tutti_heap_view *view,
                                 const struct tutti_file_address *owner, uint64_t end, char **base,
                                 tutti_error *err)
{
    int file;

    if (!view->newest || view->newest->size < end) {
        tutti_status status = tutti_file_fetch(&view->request, owner, &file, err);
        if (!status)
            status = view_add_region(view, file, end, err);
        if (status)
            return status;
    }

    *base = view->newest->base;
    return TUTTI_OK;
}

void tutti_heap_view_close(struct tutti_heap_view *view)
{
    tutti_file_request_cancel(&view->request);
    while (view->newest) {
        struct tutti_heap_region *region = view->newest;
        view->newest = region->older;
        munmap(region->base, region->size);
        free(region);
    }
}
