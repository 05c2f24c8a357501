/* What each rank waits in, and which ranks hold that up. */
#ifndef TUTTI_CLI_JOB_WAITS_H
#define TUTTI_CLI_JOB_WAITS_H

#include "job/words.h"

typedef enum {
    JOB_HAS_NOT_CALLED,
    JOB_IS_BEHIND,     /* its call is queued behind one that waits */
    JOB_GPU_NOT_THERE, /* its call is queued behind work of its own */
} job_reason;

struct job_blocker {
    struct job_rank *rank;
    const struct job_member *member; /* NULL if it has not joined */
    job_reason reason;
};

/* What keeps one operation from finishing. All ranks that wait in a collective share one, so the
 * cost grows with the ranks and not with their pairs. */
struct job_holdup {
    uint32_t number; /* of the collective, or 0 */
    struct job_blocker *blockers;
    int blocker_count, blocker_room;
    struct job_numbers absent; /* ranks of the communicator of which there is no record */
    bool has_rank_behind;
    const struct job_wait *longest;
    int64_t since_last_call; /* or since the last GPU came to it, if that was later */
    struct job_numbers waiters;
    struct job_holdup *next; /* of its communicator */
    int visit, cursor;       /* for the search for cycles */
};

struct job_wait {
    const struct job_member *member;
    const struct tutti_record_call *call;   /* NULL if it is no operation */
    const struct tutti_record_wait *stored; /* NULL if it was told from the calls */
    int64_t begin, length;
    bool is_on_gpu;
    struct job_holdup *holdup;
    struct job_wait *next; /* of its rank, by when they began */
};

/* Fills in the ranks' waits. */
void job_find_waits(struct job *job);

/* "in operation 5 (all_reduce of 4 float32) of communicator 1a2b" */
const char *job_wait_text(const struct job_wait *wait);

static inline bool job_wait_is_init(const struct job_wait *wait)
{
    return wait->member->info->state == TUTTI_RECORD_JOINING;
}

#endif
