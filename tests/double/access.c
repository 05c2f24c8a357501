/* The kernel of src/cuda/access.c, which serves one-sided copies, atomics, waits and reductions. */
#include "double/kernels.h"
#include "reference/shmem_arithmetic.h"

#include "cuda/access_kernel.h"

#include <stdatomic.h>

struct access {
    struct work work;
    struct tutti_access_request request;
    unsigned threads;
    struct tutti_shmem_scan scan;
};

static _Atomic int polling_kernels; /* only a count */

#define REACH(pointer, bytes) \
    ((pointer) = (pointer) ? memory_reach((uintptr_t)(pointer), bytes, "a kernel's access") : NULL)

static char *reach_strided(const char *first, ptrdiff_t stride, size_t count, unsigned size)
{
    const char *lowest = first;
    size_t bytes = tutti_shmem_span(&lowest, stride, count, size);
    return (char *)memory_reach((uintptr_t)lowest, bytes, "a kernel's access") + (first - lowest);
}

static void reach_segment(const struct tutti_shmem_segment **segment,
                          const struct tutti_shmem_team *team, struct tutti_shmem_segment *copy)
{
    *copy = *(const struct tutti_shmem_segment *)memory_reach((uintptr_t)*segment, sizeof(*copy),
                                                              "a kernel's access");
    for (int place = 0; place < team->size; place++)
        REACH(copy->at[tutti_shmem_member(team, place)], copy->size);
    *segment = copy;
}

/* It is the kernel's own code, once the addresses are the CPU's. */
static bool attempt_access(struct work *work)
{
    struct access *access = (struct access *)work;
    struct tutti_access_request r = access->request;
    struct tutti_shmem_segment source, dest;
    bool done = true;
    REACH(r.alarm, sizeof(*r.alarm));
    if (r.kind == TUTTI_ACCESS_STRIDED) {
        r.strided.to =
            reach_strided(r.strided.to, r.strided.to_stride, r.strided.count, r.strided.size);
        r.strided.from =
            reach_strided(r.strided.from, r.strided.from_stride, r.strided.count, r.strided.size);
    } else if (r.kind == TUTTI_ACCESS_ATOMIC) {
        REACH(r.atomic.at, r.atomic.size);
        REACH(r.atomic.result, sizeof(*r.atomic.result));
    } else if (r.kind == TUTTI_ACCESS_WAIT) {
        REACH(r.wait.variables, r.wait.count * r.wait.size);
        REACH(r.wait.values, r.wait.count * r.wait.size);
        REACH(r.wait.status, r.wait.count * sizeof(*r.wait.status));
    } else {
        REACH(r.reduction.team, sizeof(*r.reduction.team));
        reach_segment(&r.reduction.source, r.reduction.team, &source);
        reach_segment(&r.reduction.dest, r.reduction.team, &dest);
    }
    for (unsigned thread = access->threads; thread--;)
        done &= tutti_access_attempt((struct tutti_shmem_worker){thread, access->threads}, &r,
                                     &access->scan);
    return done || tutti_shmem_load(r.alarm, sizeof(*r.alarm));
}

struct work *access_work(const struct grid *grid, const void *request)
{
    struct access *access = work_create(sizeof(*access), attempt_access);

    access->request = *(const struct tutti_access_request *)request;
    access->threads = grid->blocks * grid->threads;
    atomic_fetch_add(&polling_kernels, access->request.kind == TUTTI_ACCESS_WAIT);
    return &access->work;
}

int doublePollingKernels(void)
{
    return atomic_load(&polling_kernels);
}
