/* A communicator: one rank's node, engines and operation counts.
 *
 * Each has a thread of its own, the watchdog. It joins the other ranks, so that init can be
 * grouped, left running or aborted; it stands for the rank's life; and it watches for what the
 * calling thread can't see: a peer that has died or left, and a stream that must be released. */
#ifndef TUTTI_COMM_COMM_H
#define TUTTI_COMM_COMM_H

#include "comm/op_counts.h"
#include "comm/stall_detector.h"
#include "engine/engine.h"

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

struct tutti_comm_options {
    bool blocking;
    char name[48]; /* printable, and may be empty */
};

typedef enum {
    TUTTI_COMM_JOINING,
    TUTTI_COMM_READY,
    TUTTI_COMM_REFUSED,
} tutti_comm_state;

struct tutti_comm {
    /* These three belong to handle.c, and outlive the communicator. */
    _Atomic uint64_t guard;
    uint64_t magic;
    struct tutti_comm *next_spare;

    struct tutti_node node;
    struct tutti_id id;
    struct tutti_comm_options options;
    unsigned serial; /* counts the communicators of this process */
    int device;      /* as the program numbers it; -1 if none was chosen */
    int physical_device;
    struct tutti_engine *engines[TUTTI_MEMORY_COUNT];
    struct tutti_op_counts op_counts;
    struct tutti_scaling *scalings;
    int scaling_count;
    struct tutti_stall_detector detector;
    _Atomic long registrations; /* only a count */
    /* These guard no data. */
    atomic_bool finalized, revoked;
    atomic_bool failure_matters; /* it is a mistake, or it has hit this rank's queued work */

    /* Work that runs in the background. Each decrement of `unfinished` publishes what that work did
     * to the load in tutti_comm_status(). Async calls run in the order of their sequence
     * numbers. */
    _Atomic int unfinished;
    uint32_t async_begun;
    _Atomic uint32_t async_ended;
    tutti_error async_failure; /* the first; published by the store of the flag below */
    atomic_bool async_failed;

    pthread_t watchdog;
    /* The watchdog's store publishes the node and the engines, or else `refusal`, to every load. */
    _Atomic uint32_t state;
    tutti_error refusal;
    atomic_bool has_joined; /* set a little earlier, once it needs no peer to get there */
    /* Commands to the watchdog, which guard no data. */
    _Atomic uint32_t close_mode;   /* a tutti_close_mode */
    _Atomic uint32_t aborted;      /* close_mode == TUTTI_ABORT, for waits to stop on */
    _Atomic uint32_t unreferenced; /* no call uses the communicator any more */
    _Atomic uint32_t draining;     /* the watchdog clears it once no work is queued */
    _Atomic uint32_t commands;     /* grows with each, and wakes the watchdog */
};

/* Returns with the watchdog joining the other ranks. */
tutti_status tutti_comm_create(const struct tutti_id *id, int rank, int size, int device,
                               const struct tutti_comm_options *options, struct tutti_comm **out,
                               tutti_error *err);

/* What ncclCommGetAsyncError() reports: a failure, TUTTI_IN_PROGRESS or TUTTI_OK. */
tutti_status tutti_comm_status(struct tutti_comm *comm, tutti_error *err);

/* Fails unless init and all background work are over. */
tutti_status tutti_comm_require_idle(struct tutti_comm *comm, tutti_error *err);

/* Fails unless the communicator takes operations. */
tutti_status tutti_comm_require_usable(struct tutti_comm *comm, tutti_error *err);

/* Waits until no work of this rank is queued. */
void tutti_comm_drain(struct tutti_comm *comm);

/* Fails the communicator, and has this rank's queued work released at once. */
void tutti_comm_revoke(struct tutti_comm *comm);

/* The caller has entered the handle, and this leaves it. Does nothing more if another thread is
 * already closing it. */
void tutti_comm_close(struct tutti_comm *comm, tutti_close_mode close_mode);

tutti_status tutti_comm_memory_of(const struct tutti_comm *comm, const struct tutti_op *op,
                                  tutti_memory *memory, tutti_error *err);

/* watchdog.c */
void tutti_watchdog_command(struct tutti_comm *comm, _Atomic uint32_t *command, uint32_t value);
void *tutti_watchdog_run(void *comm);

#endif
