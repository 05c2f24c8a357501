/* How ranks meet. Making an id starts a rendezvous server in that process, and each rank then opens
 * a session with it:
 *
 *   rank                         server
 *   hello  ------------------>   checks the release, the rank and the size
 *          <------------------   admitted; again, while others are missing, with who they are
 *          <------------------   counted, when all have come; with each rank's host
 *   a report on its own setup ->
 *          <------------------   formed, when all are set up; with each rank's address
 *
 * Whatever a rank wrote to shared memory before its report, the ranks of its host see after the
 * last reply. The first failure or hang-up goes to every rank in place of its next reply. */
#ifndef TUTTI_CONTROL_RENDEZVOUS_H
#define TUTTI_CONTROL_RENDEZVOUS_H

#include "base/settings.h"
#include "control/rank_map.h"
#include "net/session.h"

enum {
    TUTTI_RENDEZVOUS_TARGET = 0 /* of the server's listener */
};

/* What an ncclUniqueId holds. */
struct tutti_id {
    uint64_t magic;
    struct tutti_process_address process;
    uint64_t key;
    uint64_t host;                  /* the maker's tutti_host_identity() */
    struct tutti_endpoint endpoint; /* for other hosts; none if the maker could not listen */
    char interface[TUTTI_INTERFACE_NAME + 4];
};

/* Who a rank is, and where its RPC server listens. */
struct tutti_peer_address {
    struct tutti_process_address process;
    struct tutti_endpoint endpoint; /* only if there are several hosts */
    int32_t pid;
    int32_t job_rank; /* or -1 */
    int32_t unused;
};

/* What all ranks must know alike. A rank reports its own. It is told rank 0's settings,
 * whether every rank uses a GPU and would use UCX, and the largest count of signals. */
struct tutti_agreed_config {
    struct tutti_settings settings;
    uint32_t uses_gpu;
    uint32_t uses_ucx;
    uint64_t signals_per_context;
};

/* Its first three fields, and the verdict that a reply starts with, never change, so that two
 * releases can refuse each other clearly. */
struct tutti_hello {
    char release[16];
    int32_t rank, size;
    uint64_t build; /* differs if shared memory would be laid out differently */
    uint64_t host;
    uint64_t made_the_id;
    struct tutti_peer_address peer_address;
    struct tutti_agreed_config agreed_config;
};

/* One with a failure may come at any time. */
struct tutti_report {
    tutti_error verdict;
    struct tutti_endpoint endpoint;
};

typedef enum {
    TUTTI_ADMITTED,
    TUTTI_COUNTED,
    TUTTI_FORMED,
} tutti_stage;

/* The first reply of the last two stages is followed by its table, in the same message. */
struct tutti_reply {
    tutti_error verdict;
    int32_t stage;
    int32_t maker; /* a rank in the rendezvous server's process, or -1 */
    uint64_t key;  /* random, for the listeners of the communicator's ranks */
    struct tutti_process_address first_on_host; /* the process of its lowest rank */
    struct tutti_agreed_config agreed_config;
    bool awaited[TUTTI_MAX_WORLD]; /* in this stage */
};

/* ---- rendezvous_server.c ---- */

typedef enum {
    TUTTI_ID_FOR_ANY_HOST,
    TUTTI_ID_FOR_THIS_HOST, /* which opens no port */
} tutti_id_reach;

/* Starts a rendezvous server, which ends by itself once it has served a communicator. */
tutti_status tutti_id_create(struct tutti_id *id, tutti_id_reach reach, tutti_error *err);

/* The same, for a caller that holds the control lock. */
tutti_status tutti_id_create_locked(struct tutti_id *id, tutti_id_reach reach, tutti_error *err);

/* Whether the id's rendezvous server is in this process. */
bool tutti_id_is_ours(const struct tutti_id *id);

/* If it is, ends it, and gives its ranks `reason`. That tells them of a rank which could not even
 * connect. */
void tutti_id_withdraw(const struct tutti_id *id, const tutti_error *reason);

/* A process that is out of resources may be unable to tell its own ranks so. If the id's server was
 * the last in this process to fail for that reason, this returns TUTTI_E_SYSTEM and the cause. */
tutti_status tutti_id_check_lack(const struct tutti_id *id, tutti_error *err);

/* ---- rendezvous_client.c ---- */

/* A rank's side. It starts zeroed, and the caller fills in the first five. */
struct tutti_rendezvous_client {
    const struct tutti_id *id;
    struct tutti_hello hello;                  /* but for the release, the host and `made_the_id` */
    struct tutti_rank_map *rank_map;           /* open, with its rank and size */
    struct tutti_peer_address *peer_addresses; /* room for each rank */
    struct tutti_wait_limit limit;             /* its waiter has begun */
    /* Constant once the ranks are counted. */
    uint64_t key;
    struct tutti_process_address first_on_host;
    struct tutti_agreed_config agreed_config;
    /* The rest belongs to rendezvous_client.c, and is under the control lock. */
    struct tutti_session session;
    struct tutti_interface interface;
    int stage; /* -1 until it is admitted */
    int maker;
    tutti_error failure;
};

/* Waits for all ranks, and arranges the rank map. */
tutti_status tutti_rendezvous_enter(struct tutti_rendezvous_client *client, tutti_error *err);

/* For a rank that waits for something else meanwhile: fails once init has failed, or at the limit.
 * It needs the control lock. */
tutti_status tutti_rendezvous_check(struct tutti_rendezvous_client *client, tutti_error *err);

/* Reports that this rank is set up, and waits for all ranks and their addresses. */
tutti_status tutti_rendezvous_finish(struct tutti_rendezvous_client *client,
                                     const struct tutti_endpoint *endpoint, tutti_error *err);

/* Follows tutti_rendezvous_enter() in every case. The other ranks are told of a `failure`, which
 * may be NULL. */
void tutti_rendezvous_leave(struct tutti_rendezvous_client *client, const tutti_error *failure);

#endif
