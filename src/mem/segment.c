#include "mem/segment.h"

#include "base/sys.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tutti_segment *segments;

/* A child of fork() does not get the mappings. */
static void segments_reset_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    segments = NULL;
}

__attribute__((constructor)) static void segments_watch_forks(void)
{
    pthread_atfork(NULL, NULL, segments_reset_in_child);
}

tutti_status tutti_segment_create_file(size_t size, int *file, tutti_error *err)
{
    if (tutti_sys_memfd("tutti-node", file, err))
        return TUTTI_E_SYSTEM;
    if (!tutti_sys_resize(*file, size, err))
        return TUTTI_OK;

    close(*file);
    *file = -1;
    return TUTTI_E_SYSTEM;
}

static struct tutti_segment *segment_find(uint64_t key)
{
    struct tutti_segment *segment = segments;

    while (segment && segment->key != key)
        segment = segment->next;
    return segment;
}

static struct tutti_segment *segment_map(uint64_t key, int file, size_t size, tutti_error *err)
{
    struct tutti_segment *segment = tutti_sys_alloc(sizeof(*segment), err);
    void *base;

    if (!segment || tutti_sys_random(&segment->process, sizeof(segment->process), err) ||
        tutti_sys_map_uninherited(file, 0, size, &base, err)) {
        free(segment);
        return NULL;
    }

    segment->base = base;
    segment->size = size;
    segment->key = key;
    segment->next = segments;
    segments = segment;
    return segment;
}

tutti_status tutti_segment_open(uint64_t key, int file, size_t size, struct tutti_segment **out,
                                tutti_error *err)
{
    pthread_mutex_lock(&lock);
    struct tutti_segment *segment = segment_find(key);
    if (!segment)
        segment = segment_map(key, file, size, err);
    if (segment) {
        segment->references++;
        *out = segment;
    }
    pthread_mutex_unlock(&lock);

    return segment ? TUTTI_OK : TUTTI_E_SYSTEM;
}

void tutti_segment_trim(struct tutti_segment *segment, const char *end)
{
    const size_t size = tutti_round_up(end - segment->base, TUTTI_PAGE);

    pthread_mutex_lock(&lock);
    if (size < segment->size && !munmap(segment->base + size, segment->size - size))
        segment->size = size;
    pthread_mutex_unlock(&lock);
}

/* The file has been closed, but an old size of 0 asks for a second mapping of it. */
tutti_status tutti_segment_map_part(struct tutti_segment *segment, char *start, size_t size,
                                    char **out, tutti_error *err)
{
    pthread_mutex_lock(&lock);
    void *part = segment->part ? segment->part : mremap(start, 0, size, MREMAP_MAYMOVE);
    const int errnum = errno;
    if (part != MAP_FAILED) {
        *out = segment->part = part;
        segment->part_size = size;
    }
    pthread_mutex_unlock(&lock);

    return part == MAP_FAILED ? tutti_fail(err, TUTTI_E_SYSTEM, errnum, "map %zu bytes", size)
                              : TUTTI_OK;
}

void tutti_segment_retain(struct tutti_segment *segment)
{
    pthread_mutex_lock(&lock);
    segment->references++;
    pthread_mutex_unlock(&lock);
}

void tutti_segment_release(struct tutti_segment *segment)
{
    pthread_mutex_lock(&lock);
    if (--segment->references == 0) {
        struct tutti_segment **link = &segments;
        while (*link != segment)
            link = &(*link)->next;
        *link = segment->next;
        munmap(segment->base, segment->size);
        if (segment->part)
            munmap(segment->part, segment->part_size);
        free(segment);
    }

    pthread_mutex_unlock(&lock);
}
