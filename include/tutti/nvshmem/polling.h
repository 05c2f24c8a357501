/* How kernels wait for words in host memory. A read of one takes a microsecond, and such reads
 * queue up on the bus: a few hundred threads that polled there would hold up the fences and copies
 * that they wait for. So one thread at a time reads a word, and the others poll a copy in the heap.
 * It comes after gpu.cuh or what stands in for that. */
#ifndef TUTTI_NVSHMEM_POLLING_H
#define TUTTI_NVSHMEM_POLLING_H

/* Copies a word that only grows, unless another thread is doing so. Returns whether it has read it.
 * The fence passes on what the host wrote before the word, to whoever fences after the copy. */
TUTTI_SHMEM_INLINE bool tutti_shmem_refresh(struct tutti_shmem_cached_word *cached,
                                            const void *word, unsigned size)
{
    if (tutti_shmem_load(&cached->is_being_read, 4) ||
        tutti_shmem_apply(TUTTI_SHMEM_SWAP, &cached->is_being_read, 4, 1, 0))
        return false;

    const uint64_t value = tutti_shmem_load(word, size);
    if (value != tutti_shmem_load(&cached->value, 8)) {
        tutti_shmem_fence_all();
        tutti_shmem_store(&cached->value, 8, value);
    }

    tutti_shmem_store(&cached->is_being_read, 4, 0);
    return true;
}

/* Ends the thread if the job is over. Returns whether this thread has read host memory. */
TUTTI_SHMEM_INLINE bool tutti_shmem_check_alarm(void)
{
    struct tutti_shmem_cached_word *alarm = &tutti_shmem_own_view.state->alarm;
    const bool has_read = tutti_shmem_refresh(alarm, &tutti_shmem_own_view.device_error->alarm, 4);

    if (tutti_shmem_load(&alarm->value, 8))
        tutti_shmem_end_thread();
    return has_read;
}

#endif
