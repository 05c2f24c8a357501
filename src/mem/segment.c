#include "mem/segment.h"

#include "base/clock.h"
#include "base/sys.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const int64_t longest_pause = 10 * TUTTI_MS;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tutti_segment *segments;

static struct tutti_segment *segment_find(const struct tutti_address *address)
{
    struct tutti_segment *segment = segments;
    while (segment && (segment->pid != getpid() ||
                       memcmp(segment->name, address->name, sizeof(address->name)) != 0))
        segment = segment->next;
    return segment;
}

static struct tutti_segment *segment_create(const struct tutti_address *address, int fd,
                                            size_t size, tutti_error *err)
{
    void *base;
    struct tutti_segment *segment = tutti_sys_alloc(sizeof(*segment), err);
    if (!segment || tutti_sys_random(&segment->process, sizeof(segment->process), err) ||
        tutti_sys_map(fd, 0, size, &base, err)) {
        free(segment);
        return NULL;
    }
    /* A core dump would fill in the untouched pages, and a data loader's workers would keep the
     * memory after the job. */
    madvise(base, size, MADV_DONTDUMP);
    madvise(base, size, MADV_DONTFORK);
    segment->base = base;
    segment->size = size;
    memcpy(segment->name, address->name, sizeof(address->name));
    segment->pid = getpid();
    segment->next = segments;
    segments = segment;
    return segment;
}

static tutti_status map_once(const struct tutti_address *address, int fd, size_t size,
                             struct tutti_segment **out, tutti_error *err)
{
    pthread_mutex_lock(&lock);
    struct tutti_segment *segment = segment_find(address);
    if (!segment)
        segment = segment_create(address, fd, size, err);
    if (segment) {
        segment->references++;
        *out = segment;
    }
    pthread_mutex_unlock(&lock);
    return segment ? TUTTI_OK : TUTTI_E_SYSTEM;
}

/* Until `fd` is readable, or for `ns` at most. */
static tutti_status segment_await(const struct tutti_neighbours *neighbours, int fd, int64_t ns,
                                  tutti_error *err)
{
    struct pollfd polled[] = {{.fd = neighbours->alarm, .events = POLLIN},
                              {.fd = fd, .events = POLLIN}};
    ppoll(polled, 2, &(struct timespec){.tv_nsec = ns}, NULL);
    if (polled[0].revents)
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "init has been called off");
    return tutti_stop_check(neighbours->stop, err);
}

static tutti_status hand_out(const struct tutti_neighbours *neighbours, int file, tutti_error *err)
{
    int listening, fd;
    tutti_status status = tutti_socket_listen(&neighbours->address, &listening, err);
    if (status)
        return status;
    for (int served = 1; served < neighbours->size;) {
        status = segment_await(neighbours, listening, longest_pause, err);
        if (!status && tutti_socket_accept(listening, &fd, err) == TUTTI_E_SYSTEM)
            status = TUTTI_E_SYSTEM;
        if (status)
            break;
        served += fd >= 0 && tutti_socket_hand_over(fd, &neighbours->address, file);
    }
    tutti_socket_close(listening);
    return status;
}

static tutti_status segment_make(const struct tutti_neighbours *neighbours, size_t size, int *file,
                                 tutti_error *err)
{
    if (tutti_sys_memfd("tutti-node", file, err) || tutti_sys_resize(*file, size, err))
        return TUTTI_E_SYSTEM;
    return neighbours->size > 1 ? hand_out(neighbours, *file, err) : TUTTI_OK;
}

/* The first rank may not be listening yet. If it has gone, the alarm says so. */
static tutti_status segment_fetch(const struct tutti_neighbours *neighbours, int *file,
                                  tutti_error *err)
{
    for (int64_t pause = 50 * TUTTI_US;; pause = tutti_min(2 * pause, longest_pause)) {
        int request;
        tutti_status status =
            tutti_socket_ask(&neighbours->address, neighbours->stop, &request, err);
        if (!status)
            status = tutti_socket_collect(request, neighbours->stop, file, err);
        if (status != TUTTI_E_REMOTE || (status = segment_await(neighbours, -1, pause, err)))
            return status;
    }
}

tutti_status tutti_segment_open(const struct tutti_neighbours *neighbours, size_t size,
                                struct tutti_segment **out, tutti_error *err)
{
    int file = -1;
    tutti_status status = neighbours->rank ? segment_fetch(neighbours, &file, err)
                                           : segment_make(neighbours, size, &file, err);
    if (!status)
        status = map_once(&neighbours->address, file, size, out, err);
    if (file >= 0)
        close(file);
    return status;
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
        free(segment);
    }
    pthread_mutex_unlock(&lock);
}
