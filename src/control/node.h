/* The ranks of one communicator on one host: who they are, who is still there, and the first
 * failure among them. The layers above get a zeroed stretch of the same shared segment.
 *
 * A rank *departs* when it destroys or aborts its communicator, or when its process ends. That
 * fails the communicator only if the rank leaves an operation unfinished, or once another rank
 * needs it. So what it has sent is still received, and the others can go on among themselves. */
#ifndef TUTTI_CONTROL_NODE_H
#define TUTTI_CONTROL_NODE_H

#include "base/inline.h"
#include "base/settings.h"
#include "base/sys.h"
#include "base/types.h"
#include "control/heartbeat.h"
#include "control/query.h"
#include "mem/segment.h"
#include "net/transport.h"

#include <sched.h>
#include <stdalign.h>

typedef enum {
    TUTTI_RANK_PRESENT = 1,
    TUTTI_RANK_LEFT, /* by destroying or aborting its communicator */
    TUTTI_RANK_DEAD, /* its process has ended */
} tutti_presence;

/* Whether a rank has operations that are unfinished. */
typedef enum {
    TUTTI_ACTIVITY_IDLE,
    TUTTI_ACTIVITY_LAUNCHING,
    TUTTI_ACTIVITY_QUEUED, /* it has used streams, and so may have some */
    TUTTI_ACTIVITY_STEP = 4,
} tutti_activity;

struct tutti_rank_shared {
    /* The service thread of the rank's process holds it: see tutti_service_hold_mutex(). */
    alignas(TUTTI_LINE) pthread_mutex_t life;
    _Atomic uint32_t presence;
    /* TUTTI_CAUSE_ABORTED or TUTTI_CAUSE_EXITED, from before it departs in that way. It guards no
     * data. */
    _Atomic uint32_t intent;
    _Atomic pid_t capturing_thread; /* the latest to capture a graph for it; guards no data */
    /* Constant once the communicator has formed. */
    uint64_t process;
    int pid;
    cpu_set_t cpus;
    struct tutti_failure failure; /* written once, before `failed_by` names this rank */
    /* A tutti_activity, plus a TUTTI_ACTIVITY_STEP for each change. Its rank's launches write it,
     * and other ranks read it only after that rank's death. */
    alignas(2 * TUTTI_LINE) _Atomic uint32_t activity;
};

struct tutti_node_shared {
    alignas(TUTTI_LINE) _Atomic uint32_t failed_by; /* 1 + the rank that has the first failure */
    _Atomic uint32_t futex_word;                    /* odd while a rank may be asleep on it */
    struct tutti_rank_shared ranks[];
};

struct tutti_node {
    int rank, size; /* on this host, in the world's order */
    struct tutti_rank_map rank_map;
    struct tutti_node_shared *shared;
    struct tutti_segment *segment;
    char *upper_area;                    /* for the layers above; page-aligned */
    struct tutti_settings settings;      /* this rank's own */
    const struct tutti_settings *agreed; /* rank 0's, for whatever all ranks must choose alike */
    struct tutti_agreed_config agreed_config;
    struct tutti_wait_scope scope;
    int32_t *job_ranks; /* by rank of the world; NULL unless each has one of its own */
    struct tutti_rpc rpc;
    struct tutti_heartbeat heartbeat; /* open only if there are several hosts */
    int signals_per_context;          /* as this rank's config asks */
    bool uses_gpu;
    cpu_set_t cpus;
    bool oversubscribed; /* more ranks than cores */
    bool has_own_cores;  /* no other rank of the world may run on them */
    bool one_process;    /* holds the whole world */
    bool has_siblings;   /* another rank is in this process */
    /* Under the control lock. */
    bool has_written_failure;
    /* The first death that this rank has heard of, or else the first exit or abort. */
    struct tutti_failure departure;
    _Atomic uint32_t departure_cause; /* 0 for none; read without the lock, and guards no data */
    /* A hang-up on another host. It counts as a death once the timer goes off. */
    struct tutti_failure provisional;
    struct tutti_timer provisional_timer;
};

/* The layers above. */
struct tutti_node_hooks {
    size_t (*shared_bytes)(int ranks_here, int ranks_in_all);
    /* Called in mid-join, with the world and the agreed settings known and the segment mapped, but
     * the other ranks perhaps not yet in it. */
    tutti_status (*set_up)(struct tutti_node *node, void *arg, tutti_error *err);
    void *arg;
};

/* The caller has filled in the world's rank and size, and settings, signals_per_context,
 * uses_gpu and cpus, and has opened the scope. `job_rank` may be -1, and the limit's waiter has
 * begun. The rank must leave after a failure too. */
tutti_status tutti_node_join(struct tutti_node *node, const struct tutti_id *id, int job_rank,
                             const struct tutti_node_hooks *hooks,
                             const struct tutti_wait_limit *limit, tutti_error *err);
void tutti_node_leave(struct tutti_node *node);

/* Finds out whether `rank` has departed. If it died with unfinished operations, that fails the
 * communicator. */
tutti_presence tutti_node_probe(struct tutti_node *node, int rank);

/* For a wait outside the engines that needs `rank` of the world. Call it now and then with the same
 * ping, and end that with the wait. */
bool tutti_node_has_departed(struct tutti_node *node, int rank, struct tutti_ping *ping);

/* Waits a moment for the death of a rank that has hung up: its threads end one by one. */
void tutti_node_suspect(struct tutti_node *node, int rank);

/* Makes `err` every rank's error for good, unless the communicator already has one. Any thread
 * may. */
void tutti_node_fail(struct tutti_node *node, const tutti_error *err);

/* As tutti_node_fail(), with any cause. */
void tutti_node_record_failure(struct tutti_node *node, const struct tutti_failure *failure);

/* For a wait that needs `rank` of the world, which has departed. The failure says how, and is `err`
 * if that is not known. */
void tutti_node_fail_for_lack_of(struct tutti_node *node, int rank, const tutti_error *err);

/* Fails the communicator if a rank is known to have died, whether or not it is needed. */
void tutti_node_fail_if_one_died(struct tutti_node *node);

/* The same, after it has probed every rank of this host. */
void tutti_node_look_for_deaths(struct tutti_node *node);

/* Copies node->departure, and returns whether there is one. */
bool tutti_node_departure(const struct tutti_node *node, struct tutti_failure *departure);

/* Says how this rank is about to depart: TUTTI_CAUSE_ABORTED or TUTTI_CAUSE_EXITED. */
void tutti_node_declare(struct tutti_node *node, tutti_cause intent);

/* Opens a transport of the kind that the ranks have agreed on, or on one host TCP over loopback.
 * The caller has set the owner's lock, and holds it. */
tutti_status tutti_node_open_transport(struct tutti_node *node, struct tutti_transport_owner *owner,
                                       bool sleeps, struct tutti_transport **out, tutti_error *err);

/* These four are for node.c. */
void tutti_node_note_departure(struct tutti_node *node, const struct tutti_failure *departure);
void tutti_node_announce_abort(struct tutti_node *node);
void tutti_node_on_hang_up(struct tutti_node *node, const struct tutti_failure *death);
void tutti_node_confirm_hang_up(void *arg);

/* Copies the communicator's failure, and returns whether it has one. */
bool tutti_node_failure(const struct tutti_node *node, struct tutti_failure *failure);

/* As tutti_node_fail(), when this rank revokes the communicator or aborts unfinished work. */
void tutti_node_end(struct tutti_node *node, const tutti_error *err);
bool tutti_node_was_ended(const struct tutti_node *node);

/* Passes a failure that another rank of this host has found on to the other hosts. */
void tutti_node_forward_failure(struct tutti_node *node);

/* Copies the communicator's failure, if any. Another rank's system or CUDA error is a remote error
 * here. */
tutti_status tutti_node_status(const struct tutti_node *node, tutti_error *err);

static inline bool tutti_node_failed(const struct tutti_node *node)
{
    /* Sequentially consistent, like the exchange in node_write_failure(): a rank that announces
     * work on its peers' buffers and then sees no failure is seen by whoever fails later. */
    return TUTTI_UNLIKELY(atomic_load(&node->shared->failed_by));
}

static inline tutti_activity tutti_rank_activity(const struct tutti_rank_shared *entry)
{
    return atomic_load(&entry->activity) % TUTTI_ACTIVITY_STEP;
}

/* For the thread that launches. The store is a release, and so are those that follow it, which
 * keeps them in order for whoever looks after this rank's death. */
static inline void tutti_node_set_activity(struct tutti_node *node, tutti_activity activity)
{
    _Atomic uint32_t *word = &node->shared->ranks[node->rank].activity;
    const uint32_t changes = atomic_load_explicit(word, memory_order_relaxed) / TUTTI_ACTIVITY_STEP;

    atomic_store_explicit(word, (changes + 1) * TUTTI_ACTIVITY_STEP + activity,
                          memory_order_release);
}

static inline bool tutti_node_is_aborting(const struct tutti_node *node)
{
    return atomic_load(&node->shared->ranks[node->rank].intent) == TUTTI_CAUSE_ABORTED;
}

static inline bool tutti_node_spans_hosts(const struct tutti_node *node)
{
    return node->rank_map.hosts > 1;
}

/* The world's number for a rank of the node. */
static inline int tutti_node_global_rank(const struct tutti_node *node, int rank)
{
    return tutti_rank_map_rank(&node->rank_map, node->rank_map.host, rank);
}

static inline bool tutti_node_is_same_process(const struct tutti_node *node, int rank)
{
    return node->shared->ranks[rank].process == node->segment->process;
}

#endif
