/* Puts, gets, atomics and signals: check the arguments, and take the PE's path. */
#include "shmem/job.h"

static struct shmem_job *const job = &tutti_shmem_job;

const struct tutti_shmem_segment *shmem_segment_of(const char *call, const void *address,
                                                   size_t bytes)
{
    const struct tutti_shmem_segment *segment = tutti_shmem_find(&job->directory, address, bytes);
    if (!segment)
        shmem_refuse(call, TUTTI_SHMEM_BAD_ADDRESS, (uintptr_t)address);
    return segment;
}

static void check_pe(const char *call, int pe)
{
    if ((unsigned)pe >= (unsigned)job->view.pes)
        shmem_refuse(call, TUTTI_SHMEM_BAD_PE, pe);
}

static inline struct shmem_remote access_locate(const char *call, const void *address, size_t bytes,
                                                int pe)
{
    const struct tutti_shmem_segment *segment = shmem_segment_of(call, address, bytes);
    return (struct shmem_remote){pe, segment, (uintptr_t)address - (uintptr_t)segment->base};
}

/* `lowest` and `bytes` are what the elements from `first` on cover. */
static inline void access_transfer(struct tutti_shmem_caller here, const char *first,
                                   const char *lowest, size_t bytes, int pe,
                                   const struct shmem_transfer *how)
{
    check_pe(here.call, pe);
    if (!how->shape.count)
        return;
    struct shmem_remote remote = access_locate(here.call, lowest, bytes, pe);
    remote.offset += first - lowest;
    if (!how->local)
        tutti_shmem_fail(here.call, "%s is NULL", how->puts ? "source" : "dest");
    job->paths[pe]->transfer(here, &remote, how);
}

void tutti_shmem_put(struct tutti_shmem_caller here, void *dest, const void *source, size_t bytes,
                     int pe, bool blocking)
{
    access_transfer(here, dest, dest, bytes, pe,
                    &(struct shmem_transfer){(void *)source, true, blocking, {bytes, 1, 1, 1}});
}

void tutti_shmem_get(struct tutti_shmem_caller here, void *dest, const void *source, size_t bytes,
                     int pe, bool blocking)
{
    access_transfer(here, source, source, bytes, pe,
                    &(struct shmem_transfer){dest, false, blocking, {bytes, 1, 1, 1}});
}

void tutti_shmem_strided(struct tutti_shmem_caller here, void *to, const void *from,
                         ptrdiff_t to_stride, ptrdiff_t from_stride, size_t count, unsigned size,
                         int pe, bool puts)
{
    const char *first = puts ? to : from, *lowest = first;
    size_t bytes =
        count ? tutti_shmem_span(&lowest, puts ? to_stride : from_stride, count, size) : 0;
    access_transfer(
        here, first, lowest, bytes, pe,
        &(struct shmem_transfer){
            puts ? (void *)from : to, puts, true, {count, size, to_stride, from_stride}});
}

static inline uint64_t access_apply(struct tutti_shmem_caller here, void *at, int pe,
                                    const struct tutti_atomic *how)
{
    check_pe(here.call, pe);
    const struct shmem_remote remote = access_locate(here.call, at, how->size, pe);
    if ((uintptr_t)at & (how->size - 1))
        tutti_shmem_fail(here.call, "%p is not aligned to its %u-byte element", at, how->size);
    return job->paths[pe]->atomic(here, &remote, how);
}

uint64_t tutti_shmem_atomic(struct tutti_shmem_caller here, enum tutti_shmem_op op, void *at,
                            unsigned size, uint64_t value, uint64_t expected, int pe)
{
    return access_apply(here, at, pe, &(struct tutti_atomic){op, size, value, expected, true});
}

void tutti_shmem_update(struct tutti_shmem_caller here, enum tutti_shmem_op op, void *at,
                        unsigned size, uint64_t value, int pe)
{
    access_apply(here, at, pe, &(struct tutti_atomic){op, size, value, 0, false});
}

/* A path keeps its order, so the signal follows the put without a fence. */
void tutti_shmem_signal(struct tutti_shmem_caller here, uint64_t *flag, uint64_t value, int op,
                        int pe, bool after_put)
{
    (void)after_put;
    if (op != NVSHMEM_SIGNAL_SET && op != NVSHMEM_SIGNAL_ADD)
        shmem_refuse(here.call, TUTTI_SHMEM_BAD_SIGNAL_OP, op);
    tutti_shmem_update(here, op == NVSHMEM_SIGNAL_SET ? TUTTI_SHMEM_STORE : TUTTI_SHMEM_ADD, flag,
                       sizeof(*flag), value, pe);
}

void tutti_shmem_fence(struct tutti_shmem_caller here)
{
    shmem_require_init(here.call);
    /* For stores through nvshmem_ptr() and plain puts. It pairs with the loads of a wait. */
    atomic_thread_fence(memory_order_release);
}

void tutti_shmem_quiet(struct tutti_shmem_caller here)
{
    shmem_require_init(here.call);
    if (job->heap_ops)
        job->heap_ops->path->quiet(here);
    if (job->spans_hosts)
        shmem_remote_path.quiet(here);
}
