/* What one rank of a communicator holds: its node, its engines and its operation counts. */
#ifndef TUTTI_COMM_STATE_H
#define TUTTI_COMM_STATE_H

#include "comm/op_waits.h"
#include "control/grow.h"
#include "control/signals.h"
#include "control/split.h"
#include "engine/select.h"
#include "runtime/exit_hook.h"

/* A created reduction. */
struct tutti_scaling {
    bool live, is_address;
    tutti_type type;
    uint64_t scalar;
};

/* What the program has asked of a rank that is going away. */
typedef enum {
    TUTTI_STAY,
    TUTTI_DRAIN, /* let queued work finish */
    TUTTI_ABORT, /* release it now */
} tutti_close_mode;

/* As the process exits with status 0, the watchdog looks once more for queued work. */
typedef enum {
    TUTTI_EXIT_NOT_BEGUN,
    TUTTI_EXIT_BEGUN,
    TUTTI_EXIT_CHECKED,
} tutti_exit_stage;

struct tutti_comm_options {
    bool blocking;
    bool is_for_host_memory;     /* init then leaves the GPU alone */
    bool prints_own_failure;     /* the interface does, so the watchdog need not */
    char name[TUTTI_NAME_BYTES]; /* printable, and may be empty */
    int contexts, signals;       /* of one-sided calls; 0 stands for 1 */
    /* For stall reports. */
    const char *init_call; /* the program's call that makes the communicator; it outlasts init */
    const int32_t
        *job_ranks;    /* by rank, if they are known before the ranks meet; it outlasts init */
    bool has_job_rank; /* or else it is the launcher's number for this process */
    int job_rank;
    struct tutti_default_timeout default_timeout;
};

typedef enum {
    TUTTI_COMM_JOINING,
    TUTTI_COMM_READY,
    TUTTI_COMM_REFUSED,
} tutti_comm_state;

/* What a layer above keeps with a rank. Its functions are as an engine's. */
struct tutti_comm_part {
    bool (*poll)(struct tutti_comm_part *part, bool hurry);
    void (*close)(struct tutti_comm_part *part);
    bool holds_stream; /* poll() sets it while it keeps a failed stream blocked */
};

struct tutti_comm {
    /* These six belong to handle.c, and outlive the communicator. */
    _Atomic uint64_t guard;
    _Atomic uintptr_t owner;
    _Atomic uint32_t owner_entries;
    uint64_t magic;
    unsigned forks;
    struct tutti_comm *next_spare;

    struct tutti_node node;
    struct tutti_id id;
    struct tutti_comm_options options;
    unsigned serial; /* counts the communicators of this process */
    int device;      /* as the program numbers it; -1 if none was chosen */
    int physical_device;
    struct tutti_op_counts op_counts;
    /* For stall reports: the program's call that the next operations are part of, if that is not
     * the operation itself. It is the calling thread's, and the text outlasts those operations. */
    const char *current_call;
    /* These three are the launching thread's. The first has each lane's last task on host memory,
     * while a launch starts. */
    struct tutti_task **lane_ends;
    long unmatched_sends[TUTTI_MEMORY_COUNT]; /* to itself, while a launch is checked */
    bool has_used_streams;
    struct tutti_scaling *scalings;
    int scaling_count;
    _Atomic long registrations; /* only a count */
    /* These flags guard no data. */
    atomic_bool finalized, revoked, suspended;
    atomic_bool refuses_operations; /* any of those three is set */
    atomic_bool failure_matters;    /* it is a mistake, or it has hit this rank's queued work */

    /* The init thread's store publishes the node and the engines, or else `refusal`, to every load.
     */
    _Atomic uint32_t state;
    atomic_bool has_joined; /* set a little earlier, once it needs no peer to get there */
    /* Work that runs in the background. Each decrement of `unfinished` publishes what that work did
     * to the load in tutti_comm_status(). Async calls run in the order of their sequence
     * numbers. */
    _Atomic int unfinished;
    uint32_t async_begun;
    _Atomic uint32_t async_ended;
    atomic_bool async_failed; /* its store publishes `async_failure`, which is the first */
    struct tutti_engines engines;
    tutti_error refusal, async_failure;

    struct tutti_timer watchdog;
    atomic_bool is_watched;
    /* Requests to the watchdog, which guard no data. */
    _Atomic uint32_t close_mode; /* a tutti_close_mode */
    _Atomic uint32_t aborted;    /* close_mode == TUTTI_ABORT, for waits to stop on */
    _Atomic uint32_t drains_asked, drains_done;
    _Atomic uint32_t exit_stage; /* a tutti_exit_stage */
    int64_t departing_since;     /* the watchdog's */
    struct tutti_exit_hook exit_hook;

    struct tutti_split split;
    struct tutti_op_waits op_waits;
    struct tutti_grow grow;
    struct tutti_signals signals;
    /* NULL until it is needed. Its store publishes it to the watchdog's load. */
    _Atomic(struct tutti_comm_part *) one_sided;
};

#endif
