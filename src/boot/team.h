/* The ranks of one communicator on one host: who they are, who is still there, and the first
 * failure among them. The layers above get a zeroed stretch of the same shared segment. */
#ifndef TUTTI_BOOT_TEAM_H
#define TUTTI_BOOT_TEAM_H

#include "base/settings.h"
#include "base/sys.h"
#include "base/types.h"
#include "boot/mailbox.h"
#include "boot/segment.h"

#include <sched.h>
#include <stdalign.h>

typedef enum {
    TUTTI_MEMBER_PRESENT = 1,
    TUTTI_MEMBER_LEFT, /* by destroying or aborting its communicator */
    TUTTI_MEMBER_DEAD,
} tutti_presence;

/* A rank's part in a split. The store of `round` publishes the rest to the load in regroup.c. */
struct tutti_ballot {
    _Atomic uint32_t round;
    int color, key;
};

/* The id of a new team, from its first rank. Published like a ballot. */
struct tutti_invitation {
    _Atomic uint32_t round;
    struct tutti_id id;
};

struct tutti_member {
    /* A robust mutex, held by the thread that joined. The kernel marks it when that thread dies,
     * which needs no descriptor or process id and is not inherited by fork(). */
    alignas(TUTTI_LINE) pthread_mutex_t life;
    _Atomic uint32_t presence;
    /* Constant once the team has formed. */
    uint64_t process;
    int pid;
    cpu_set_t cpus;
    tutti_error failure; /* written once, before the board names this rank */
    bool failure_is_an_end;
    /* A rank can be one split ahead of another, but not two. */
    struct tutti_ballot ballots[2];
    struct tutti_invitation invitations[TUTTI_MAX_RANKS]; /* by sender */
};

struct tutti_board {
    alignas(TUTTI_LINE) _Atomic uint32_t failed_by; /* 1 + the rank that has the first failure */
    _Atomic uint32_t bell;                          /* odd while a rank may be asleep on it */
    struct tutti_member members[];
};

struct tutti_team {
    int rank, size; /* on this host, in the world's order */
    struct tutti_world world;
    struct tutti_board *board;
    struct tutti_segment *segment;
    char *shared;                        /* for the layers above; page-aligned */
    struct tutti_settings settings;      /* this rank's own */
    const struct tutti_settings *agreed; /* rank 0's, for whatever all ranks must choose alike */
    struct tutti_terms terms;
    /* Only if the world has other hosts. */
    struct tutti_envoy *envoy;
    struct tutti_mailbox mailbox;
    bool uses_gpu;
    cpu_set_t cpus;
    bool crowded;      /* more ranks than cores */
    bool one_process;  /* holds the whole world */
    bool has_siblings; /* another rank is in this process */
    atomic_flag failure_written;
    uint32_t splits, invitations_taken[TUTTI_MAX_RANKS];
};

/* The layers above. */
struct tutti_tenant {
    size_t (*shared_bytes)(int ranks_here, int ranks_in_all);
    /* Called in mid-join, with the world known and the segment mapped, but the other ranks perhaps
     * not yet in it. */
    tutti_status (*set_up)(struct tutti_team *team, void *arg, tutti_error *err);
    void *arg;
};

/* The caller has filled in the world's rank and size, and settings, uses_gpu and cpus. The calling
 * thread stands for the rank's life until it calls tutti_team_leave(), which it must do on failure
 * too. */
tutti_status tutti_team_join(struct tutti_team *team, const struct tutti_id *id,
                             const struct tutti_tenant *tenant, tutti_stop *stop, tutti_error *err);
void tutti_team_leave(struct tutti_team *team);

/* Finds out whether `rank` has died, and fails the team if so. */
tutti_presence tutti_team_probe(struct tutti_team *team, int rank);

/* Waits a moment for the death of a rank that has hung up: its threads end one by one. */
void tutti_team_suspect(struct tutti_team *team, int rank);

/* Makes `err` every rank's error for good, unless the team already has one. Any thread may. */
void tutti_team_fail(struct tutti_team *team, const tutti_error *err);

/* The same, for a rank that has gone or stopped it, which need not be anybody's mistake. */
void tutti_team_end(struct tutti_team *team, const tutti_error *err);
bool tutti_team_was_ended(const struct tutti_team *team);

/* Passes a failure that another rank of this host has found on to the other hosts. */
void tutti_team_spread(struct tutti_team *team);

/* Copies the team's failure, if any. Another rank's system or CUDA error is a remote error here. */
tutti_status tutti_team_status(const struct tutti_team *team, tutti_error *err);

static inline bool tutti_team_failed(const struct tutti_team *team)
{
    /* Sequentially consistent, like the exchange in tutti_team_fail(): a rank that announces work
     * on its peers' buffers and then sees no failure is seen by whoever fails later. */
    return atomic_load(&team->board->failed_by) != 0;
}

/* The world's number for a rank of the team. */
static inline int tutti_team_world_rank(const struct tutti_team *team, int rank)
{
    return tutti_world_rank(&team->world, team->world.host, rank);
}

static inline bool tutti_team_is_local(const struct tutti_team *team, int rank)
{
    return team->board->members[rank].process == team->segment->process;
}

#endif
