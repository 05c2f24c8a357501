/* How ranks meet. Making an id starts a rendezvous server in that process, and each rank then says:
 *
 *   rank                         server
 *   hello  ------------------>   checks the secret, the release, the rank and the size
 *          <------------------   admitted; again once it knows which rank made the id
 *          <------------------   counted, when all have come; with each rank's host
 *   a report on its own setup ->
 *          <------------------   formed, when all are set up; with each rank's address
 *
 * The two tables follow only if there are several hosts. Whatever a rank wrote to shared memory
 * before its report, its neighbours see after the last reply. The first failure or hang-up goes to
 * every rank in place of its next reply. */
#ifndef TUTTI_CONTROL_RENDEZVOUS_H
#define TUTTI_CONTROL_RENDEZVOUS_H

#include "base/settings.h"
#include "control/rank_map.h"
#include "control/rendezvous_conn.h"
#include "net/address.h"

#define TUTTI_MAGIC UINT64_C(0x3130697474755489)

/* What an ncclUniqueId holds. */
struct tutti_id {
    uint64_t magic;
    struct tutti_address address;
    uint64_t host;                  /* the maker's tutti_host_identity() */
    struct tutti_endpoint endpoint; /* for other hosts; none if the maker could not listen */
    char interface[TUTTI_INTERFACE_NAME + 4];
};

/* This layout, and the verdict that a reply starts with, never change, so that two releases can
 * refuse each other clearly. */
struct tutti_hello {
    uint64_t magic;
    uint64_t secret[2];
    char release[16];
    int32_t rank, size;
    uint64_t build; /* differs if shared memory would be laid out differently */
    uint64_t host;
    uint64_t made_the_id;
};

/* Where a rank's RPC server listens. */
struct tutti_peer_address {
    struct tutti_endpoint endpoint;
    int32_t pid;
};

/* What all ranks must know alike. A rank reports its own. It is told rank 0's settings, and
 * whether every rank uses a GPU. */
struct tutti_agreed_config {
    struct tutti_settings settings;
    uint64_t uses_gpu;
};

struct tutti_report {
    tutti_error verdict;
    struct tutti_peer_address peer_address;
    struct tutti_agreed_config agreed_config;
};

typedef enum {
    TUTTI_ADMITTED,
    TUTTI_COUNTED,
    TUTTI_FORMED,
} tutti_stage;

struct tutti_reply {
    tutti_error verdict;
    int32_t stage;
    int32_t maker; /* a rank in the rendezvous server's process, or -1 */
    int64_t hosts;
    uint64_t name[2]; /* random, for the sockets at which each host's ranks meet */
    struct tutti_agreed_config agreed_config;
};

/* Starts a rendezvous server, which ends by itself once it has served a communicator. */
tutti_status tutti_id_create(struct tutti_id *id, tutti_error *err);

/* Whether the id's rendezvous server is in this process. */
bool tutti_id_is_ours(const struct tutti_id *id);

/* If it is, ends it, and gives its ranks `reason`. That tells them of a rank which could not even
 * connect. */
void tutti_id_withdraw(const struct tutti_id *id, const tutti_error *reason);

/* A rendezvous server that can't accept a rank can only hang up on it. If the id's rendezvous
 * server was the last in this process to end for want of a resource, replaces `err` with that
 * cause. */
void tutti_id_explain(const struct tutti_id *id, tutti_error *err);

/* A rank's side. The caller fills in the first four. */
struct tutti_rendezvous_client {
    const struct tutti_id *id;
    struct tutti_rank_map *rank_map; /* open, with its rank and size */
    const struct tutti_settings *settings;
    tutti_stop *stop;
    struct tutti_address neighbours;   /* where the ranks of this host meet */
    struct tutti_rendezvous_conn conn; /* readable, until the report, only if init has failed */
    struct tutti_interface interface;
    struct tutti_reply reply; /* the last */
    bool is_admitted;
};

/* Waits for all ranks, and arranges the world. On success the caller owes the next call. */
tutti_status tutti_rendezvous_enter(struct tutti_rendezvous_client *client, uint64_t build,
                                    tutti_error *err);

/* Sends the report, waits for all ranks, and hangs up. With no report it only fetches the failure
 * that has made the connection readable. `peer_addresses` is needed if there are several hosts. */
tutti_status tutti_rendezvous_finish(struct tutti_rendezvous_client *client,
                                     const struct tutti_report *report,
                                     struct tutti_peer_address *peer_addresses, tutti_error *err);

#endif
