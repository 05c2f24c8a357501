/* Where a process sees one real GPU, its large cudaMalloc() blocks come from cuMemCreate() instead.
 * Only such memory can be mapped by the peers of a collective and be given back while they wait:
 * see cuda/vmm.h.
 *
 * Each block has an anchor, a tiny allocation of the real cudaMalloc(). It gives the block what
 * only such memory has: a context to end with, and a free that waits for that context. */
#ifndef TUTTI_VIRTUAL_SHAREABLE_H
#define TUTTI_VIRTUAL_SHAREABLE_H

#include <semaphore.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct virtual_block {
    uint64_t base;
    size_t size;
    uint64_t physical;
    uint64_t anchor, anchor_id;
    uint64_t key[2];  /* of its IPC handle; zero until it has one */
    int opens;        /* if it is another process's, the times that its handle has been opened */
    sem_t is_reached; /* by the stream that frees it */
    struct virtual_block *next, *previous;
};

/* Maps `physical`, which it takes over, and lists a copy of the block with its base. */
int virtual_block_add(struct virtual_block *block);

/* cuMemFree(), which also takes a block. */
int virtual_memory_free(uint64_t address);

/* The rest need the lock, and the pointers that they return last while it is held. */
void virtual_blocks_lock(void);
void virtual_blocks_unlock(void);

struct virtual_block *virtual_block_holding(uint64_t address);
struct virtual_block *virtual_block_with_key(const uint64_t key[2]);

#endif
