/* The status page: the communicators of a process, how many operations each has started and
 * finished, and what the process waits in. It is a memfd with the label TUTTI_STATUS_LABEL, open
 * for as long as it has an entry, so any process of the same user can read it through /proc.
 * Tutti's NCCL and its NVSHMEM each have one.
 *
 * The page holds no pointers. Any change of its layout needs a new TUTTI_STATUS_VERSION. */
#ifndef TUTTI_RUNTIME_STATUS_H
#define TUTTI_RUNTIME_STATUS_H

#include "base/sys.h"
#include "base/types.h"

#include <stdalign.h>

#define TUTTI_STATUS_LABEL "tutti-status"

enum {
    TUTTI_STATUS_VERSION = 1,
    TUTTI_STATUS_COMMS = 2000,
    TUTTI_STATUS_WAITS = 1024,
    TUTTI_NAME_BYTES = 48,
    TUTTI_WAIT_TEXT_BYTES = 200,
};

/* One rank of one communicator. */
struct tutti_comm_record {
    uint64_t id; /* the same on all of its ranks; 0 for waits outside any communicator */
    int32_t rank, size;
    int32_t job_rank;
    int32_t has_siblings; /* another of its ranks is in this process */
    char name[TUTTI_NAME_BYTES];
};

struct tutti_wait_record {
    uint64_t id;   /* among all waits of all processes; never 0 */
    int64_t since; /* nanoseconds on the monotonic clock */
    struct tutti_comm_record comm;
    char call[TUTTI_NAME_BYTES]; /* as the program knows it */
    uint32_t number;             /* of the operation in its lane, or 0 */
    uint32_t lane;
    uint64_t peers[TUTTI_MAX_WORLD / 64]; /* a bit for each awaited rank of the communicator */
    char text[TUTTI_WAIT_TEXT_BYTES];     /* "in operation 5 (all_reduce) of ... for ranks 2-3" */
};

static inline bool tutti_wait_record_awaits(const struct tutti_wait_record *record, int rank)
{
    return record->peers[rank / 64] >> rank % 64 & 1;
}

/* A slot holds its record as words. `version` is odd while they are being written, and a free slot
 * holds zeros. */
struct tutti_comm_slot {
    alignas(2 * TUTTI_LINE) _Atomic uint32_t version;
    /* Operations that have entered and left the library. A GPU may still be running those that have
     * left it. One thread at a time writes these counts, and they guard no data. */
    _Atomic uint64_t started, finished;
    _Atomic uint64_t words[sizeof(struct tutti_comm_record) / sizeof(uint64_t)];
};

struct tutti_wait_slot {
    _Atomic uint32_t version;
    _Atomic uint64_t words[sizeof(struct tutti_wait_record) / sizeof(uint64_t)];
};

struct tutti_status_page {
    _Atomic uint32_t version; /* its store publishes `pid` */
    int32_t pid;
    _Atomic uint32_t comms_used, waits_used; /* no later slot has been taken; they guard no data */
    struct tutti_comm_slot comms[TUTTI_STATUS_COMMS];
    struct tutti_wait_slot waits[TUTTI_STATUS_WAITS];
};

static inline void tutti_comm_slot_count(_Atomic uint64_t *count)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

/* All that follows needs the control lock. */

/* The first slot makes the page, and the last takes it away. */
tutti_status tutti_comm_slot_take(struct tutti_comm_slot **slot, tutti_error *err);
void tutti_comm_slot_write(struct tutti_comm_slot *slot, const struct tutti_comm_record *record);
void tutti_comm_slot_release(struct tutti_comm_slot *slot);

/* The caller has a communicator's slot. Returns NULL if the page is full. */
struct tutti_wait_slot *tutti_wait_slot_take(void);
void tutti_wait_slot_write(struct tutti_wait_slot *slot, const struct tutti_wait_record *record);
void tutti_wait_slot_release(struct tutti_wait_slot *slot);

typedef void tutti_wait_visitor(void *arg, const struct tutti_wait_record *record);

/* Visits each wait of this process, in either library. The caller has a communicator's slot. */
void tutti_status_visit_waits(tutti_wait_visitor *visit, void *arg);

#endif
