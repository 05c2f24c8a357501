/* A communicator: one rank's team, engines and ledger.
 *
 * Each has a thread of its own, the keeper. It joins the team, so that init can be grouped, left
 * running or aborted; it stands for the rank's life; and it watches for what the calling thread
 * can't see: a peer that has died or left, and a stream that must be released. */
#ifndef TUTTI_COMM_COMM_H
#define TUTTI_COMM_COMM_H

#include "comm/ledger.h"
#include "comm/stall.h"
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
} tutti_parting;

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

    struct tutti_team team;
    struct tutti_id id;
    struct tutti_comm_options options;
    unsigned serial; /* counts the communicators of this process */
    int device;      /* as the program numbers it; -1 if none was chosen */
    int physical_device;
    struct tutti_engine *engines[TUTTI_MEMORY_COUNT];
    struct tutti_ledger ledger;
    struct tutti_scaling *scalings;
    int scaling_count;
    struct tutti_watch watch;
    _Atomic long registrations; /* only a count */
    /* These guard no data. */
    atomic_bool finalized, revoked;
    atomic_bool failure_matters; /* it is a mistake, or it has hit this rank's queued work */

    /* Work that runs in the background. Each decrement of `unfinished` publishes what that work
     * did to the load in tutti_comm_status(). Jobs run in the order of their tickets. */
    _Atomic int unfinished;
    uint32_t jobs_begun;
    _Atomic uint32_t jobs_ended;
    tutti_error job_failure; /* the first; published by the store of the flag below */
    atomic_bool job_failed;

    pthread_t keeper;
    /* The keeper's store publishes the team and the engines, or else `refusal`, to every load. */
    _Atomic uint32_t state;
    tutti_error refusal;
    atomic_bool has_joined; /* set a little earlier, once it needs no peer to get there */
    /* Orders to the keeper, which guard no data. */
    _Atomic uint32_t parting;  /* a tutti_parting */
    _Atomic uint32_t aborted;  /* the same as parting == TUTTI_ABORT, for waits to stop on */
    _Atomic uint32_t deserted; /* no call uses the communicator any more */
    _Atomic uint32_t settling; /* the keeper clears it once no work is queued */
    _Atomic uint32_t orders;   /* grows with each, and wakes the keeper */
};

/* Returns with the keeper joining the team. */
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
void tutti_comm_settle(struct tutti_comm *comm);

/* Fails the team, and has this rank's queued work released at once. */
void tutti_comm_revoke(struct tutti_comm *comm);

/* The caller has entered the handle, and this leaves it. Does nothing more if another thread is
 * already closing it. */
void tutti_comm_close(struct tutti_comm *comm, tutti_parting parting);

tutti_status tutti_comm_memory_of(const struct tutti_comm *comm, const struct tutti_op *op,
                                  tutti_memory *memory, tutti_error *err);

/* keeper.c */
void tutti_keeper_order(struct tutti_comm *comm, _Atomic uint32_t *order, uint32_t value);
void *tutti_keeper_run(void *comm);

#endif
