/* The threads that meet in shared memory: those of all processes that we started, or those of one
 * process that a launcher started. */
#ifndef TUTTI_CLI_BENCH_SHARED_STATE_H
#define TUTTI_CLI_BENCH_SHARED_STATE_H

#include "base/error.h"
#include "base/types.h"
#include "bench/layout.h"
#include "bench/pattern.h"

#include <stdalign.h>
#include <stdatomic.h>

#define BENCH_CACHE_LINE 128

/* How the ranks' figures are combined. The order starts with the four values of -a. */
typedef enum {
    BENCH_FIRST,
    BENCH_MEAN,
    BENCH_LEAST,
    BENCH_MOST,
    BENCH_TOTAL,
} bench_combination;

/* Room for a unique id. */
struct bench_id {
    alignas(uint64_t) char bytes[128];
};

/* Written by its thread alone. */
struct bench_slot {
    alignas(BENCH_CACHE_LINE) atomic_uint progress;
    atomic_bool at_barrier;
    unsigned barriers;
    double value;
    char activity[96]; /* for the message about a failure or a hang */
};

struct bench_shared_state {
    int size;
    bool has_spare_cores;
    atomic_bool failing, finished;
    atomic_bool has_met; /* the launcher's other processes */
    bool found_wrong;    /* some result failed validation */
    struct bench_id id;
    struct bench_rank_facts ranks[TUTTI_MAX_WORLD];
    alignas(BENCH_CACHE_LINE) atomic_uint arrivals, sleepers;
    struct bench_slot slots[TUTTI_MAX_RANKS];
    uint64_t results[BENCH_LONGEST_TABLE]; /* of the current reduction */
};

/* Children of fork() share it. It lasts as long as they and the caller do. */
tutti_status bench_shared_create(int size, struct bench_shared_state **shared, tutti_error *err);

/* What a worker wrote before it is visible to all after it. It has no time limit: if a worker
 * fails, dies or hangs, all the processes are ended. */
void bench_shared_barrier(struct bench_shared_state *shared, int slot);

/* Every worker gives a value and gets the same result. */
double bench_shared_combine(struct bench_shared_state *shared, int slot, double value,
                            bench_combination how);

/* Tells the watch on -T that the slot's worker is making progress. */
static inline void bench_slot_advance(struct bench_slot *slot)
{
    unsigned progress = atomic_load_explicit(&slot->progress, memory_order_relaxed);
    atomic_store_explicit(&slot->progress, progress + 1, memory_order_relaxed);
}

#endif
