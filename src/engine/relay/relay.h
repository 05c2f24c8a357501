/* The relay: CUDA memory in any layout. Data goes through pinned memory, in pieces, and a thread of
 * the rank's, the pilot, runs each piece on an engine for host memory.
 *
 * The pilot never calls the driver, which a program that waits in it can block. So all GPU work is
 * queued beforehand, as a chain of turns that are all alike:
 *
 *   stream   write `unanswered`;  wait for go, kernel, write `passed`;  wait for go, ...
 *   pilot            clear it; leave orders, raise go;        leave orders, raise go; ...
 *
 * The pilot decides what a turn moves, so one chain serves all lanes of a group in whatever order
 * their peers allow, a graph can hold it, and after a failure it writes the NaNs. An operation of P
 * pieces takes P + 1 steps: step 0 loads pieces 0 and 1, and step s unloads piece s - 1 and loads
 * piece s + 1, while piece s is with the peers. Each turn holds a step of at least one lane, which
 * bounds their number, and those that are left over do nothing.
 *
 * A launch becomes a trip. Trips run one at a time, in the order in which the driver gets them. */
#ifndef TUTTI_ENGINE_RELAY_RELAY_H
#define TUTTI_ENGINE_RELAY_RELAY_H

#include "cuda/orders.h"
#include "engine/cuda/claim.h"
#include "engine/cuda/engines.h"
#include "engine/cuda/janitor.h"
#include "engine/cuda/launch.h"

enum {
    RELAY_MOVES_PER_STEP = 3,
};

/* An operation, as it was at the time of the call. */
struct relay_op {
    struct tutti_call call;
    cu_address send, recv;
    uint64_t scalar;
    bool scalar_is_address;
    size_t piece; /* bytes of a block */
    uint64_t pieces;
    struct relay_lane *lane;
    bool leads;                  /* its lane, in this trip */
    const struct relay_op *next; /* in that lane */
};

struct relay_trip {
    /* The engine's, the calling thread's, and a graph's. Whoever drops the last frees it. */
    _Atomic int references;
    bool replayed;
    _Atomic uint64_t turns; /* lowered if a failure keeps some from being queued; only a count */
    struct relay_trip *next;
    size_t count;
    struct relay_op ops[];
};

enum relay_phase {
    RELAY_COMPARING, /* the ranks' calls */
    RELAY_GATHERING, /* them all, since they differ */
    RELAY_CARRYING,
};

struct relay_lane {
    int index, peer;
    /* Pinned: two slots for each direction that it has, and then a scalar. */
    char *memory;
    cu_address device_memory;
    size_t slot_bytes;
    struct relay_op *latest; /* the calling thread's, while it plans a trip */
    /* The pilot's. */
    const struct relay_op *op; /* NULL once it has no more in this trip */
    enum relay_phase phase;
    uint64_t steps_ordered, steps_passed, pieces_done;
    struct tutti_op inner; /* its engine is NULL unless it is under way */
    uint32_t inner_calls, ops_begun;
    struct cuda_claim claims[2], answer[2];
    struct relay_lane *next; /* in this trip */
};

/* Pinned. A stream writes only the low half of `go` and waits on the whole, so the high half can
 * open it for good. Raising it publishes the orders and the slots to the stream's kernel, and the
 * stream's write of `passed` hands them back. */
struct relay_desk {
    _Atomic uint64_t go, passed;
    _Atomic uint64_t plain_trips; /* that the stream has reached; it follows `unanswered` */
    alignas(TUTTI_LINE) struct tutti_orders orders;
    struct tutti_move moves[];
};

struct relay_site {
    struct cuda_site base;
    struct relay_desk *desk;
    cu_address device_desk;
    struct cuda_baton baton;
    cu_event joint;
    /* These guard no data. */
    _Atomic uint64_t plain_trips; /* that have been queued */
    atomic_bool in_trip, closed;
    int lane_count;
    struct relay_lane *lanes[]; /* each made at first need */
};

struct relay_pilot {
    pthread_t thread;
    atomic_bool runs;
    /* These guard no data. */
    _Atomic uint32_t rings;
    atomic_bool dismissed, release_is_due;
    _Atomic uint64_t turns_opened; /* in plain trips */
    /* Its own. */
    struct relay_trip *trip;
    struct relay_lane *lanes; /* those of the trip */
    uint64_t opened;          /* turns of the trip */
    bool all_opened;
    bool broken;   /* for good: an inner operation has failed */
    size_t spoilt; /* operations of the trip that have been seen to since */
    int64_t next_reaping;
};

struct relay_engine {
    struct tutti_engine base;
    int ordinal;
    char *shared;
    _Atomic(struct tutti_engine *) inner; /* opened at first need; the keeper tends it */
    /* For stall reports, on one host only: the operations that each rank and lane has reached. */
    _Atomic uint32_t *reached;
    /* Another rank of this process may be on the same GPU. Their streams may share a hardware
     * queue, so a turn is queued only once it is open. */
    bool has_neighbours;
    bool host_waits; /* the same for the present launch, which may have other reasons too */
    _Atomic(struct relay_site *) site;
    struct cuda_claim *all_claims; /* by rank of the world */
    /* The calling thread's. */
    struct cuda_launch launch;
    struct relay_trip *trip;
    uint64_t queued;       /* turns of that trip */
    uint64_t turns_queued; /* in plain trips */
    unsigned blocks;
    bool baton_taken;
    pthread_mutex_t lock; /* guards the next three */
    struct relay_trip *trips;
    const struct relay_lane *stalled_lane; /* NULL unless the pilot sleeps in `stalled` */
    struct cuda_claim stalled;
    struct relay_pilot pilot;
    struct cuda_janitor janitor;
};

/* The stream writes the trip's address there. */
static inline _Atomic uint64_t *relay_unanswered(struct relay_desk *desk)
{
    return (_Atomic uint64_t *)&desk->orders.unanswered;
}

static inline size_t relay_most_moves(const struct relay_site *site)
{
    return (size_t)RELAY_MOVES_PER_STEP * site->lane_count;
}

static inline size_t relay_blocks(const struct relay_engine *self, bool has_one_for_each_rank)
{
    return has_one_for_each_rank ? self->base.team->world.size : 1;
}

static inline size_t relay_output_bytes(const struct relay_engine *self, const struct relay_op *op)
{
    size_t blocks = relay_blocks(self, tutti_shapes[op->call.kind].join);
    return op->recv ? blocks * tutti_call_bytes(&op->call) : 0;
}

/* site.c */
tutti_status relay_site_join(struct relay_engine *self, tutti_error *err);
bool relay_is_waiting(const struct cuda_site *site);
tutti_status relay_lane_of(struct relay_engine *self, const struct tutti_op *op,
                           struct relay_lane **out, tutti_error *err);

/* trip.c: the calling thread's side */
tutti_step relay_trip_queue(struct relay_engine *self);
tutti_status relay_trip_end(struct relay_engine *self, tutti_error *err);
/* Drops the engine's reference. */
void relay_trip_retire(struct relay_engine *self, struct relay_trip *trip);

/* lane.c: the pilot's work on one lane */
void relay_lane_begin(struct relay_engine *self, struct relay_lane *lane,
                      const struct relay_op *op);
/* Advances the inner operations. TUTTI_STEP_DONE is not among the results. */
tutti_step relay_lane_advance(struct relay_engine *self, struct relay_lane *lane);
/* Adds its next step to the orders, if that can be taken. */
bool relay_lane_order(struct relay_engine *self, struct relay_lane *lane);
void relay_lane_abandon(struct relay_lane *lane);

/* pilot.c */
tutti_status relay_pilot_start(struct relay_engine *self, tutti_error *err);
void relay_pilot_ring(struct relay_pilot *pilot);
void relay_pilot_stop(struct relay_engine *self);

#endif
