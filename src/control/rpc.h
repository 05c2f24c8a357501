/* A rank's thread for dealing with other hosts, whatever the program is doing. It runs the
 * heartbeat, answers questions, and puts this rank's own. Each question has a connection to itself,
 * so a rank holds few descriptors however many hosts there are. It works on after the communicator
 * has failed. */
#ifndef TUTTI_CONTROL_RPC_H
#define TUTTI_CONTROL_RPC_H

#include "control/heartbeat.h"

enum {
    TUTTI_RPC_BYTES = 64 << 10, /* of a question or an answer */
    TUTTI_RPC_NONE = 0,         /* its empty answer shows that the rank is there */
    TUTTI_RPC_MAIL,
    TUTTI_RPC_PEER_STATUS,
    TUTTI_RPC_ENGINES, /* and up, in the order in which they are opened */
};

/* Runs under the RPC server's lock, and returns the size of its answer. A handler that is not
 * registered gives an empty one. */
struct tutti_rpc_handler {
    size_t (*answer)(struct tutti_rpc_handler *handler, int from, const void *question, size_t size,
                     void *answer);
    int number;
    struct tutti_rpc_handler *next;
};

typedef enum {
    TUTTI_RPC_CALL_PENDING,
    TUTTI_RPC_CALL_ANSWERED,
    TUTTI_RPC_CALL_GONE,   /* the rank has ended or left */
    TUTTI_RPC_CALL_FAILED, /* its host can't be reached, or this process has run out of something */
} tutti_rpc_call_state;

/* A question on its way. */
struct tutti_rpc_call {
    /* The RPC server's store publishes the rest to every load that finds it no longer pending. */
    _Atomic tutti_rpc_call_state state;
    int rank;
    const void *answer;
    size_t answer_size;
    tutti_error failure; /* unless it is answered */
};

struct tutti_rpc;

typedef void tutti_failure_notice_reader(void *arg, const struct tutti_failure *notice);

/* Listens, and fills in `own`. The address book's entries must be filled in before the start. */
tutti_status tutti_rpc_open(const struct tutti_rendezvous_client *client,
                            struct tutti_peer_address *own, struct tutti_rpc **out,
                            tutti_error *err);
const struct tutti_address_book *tutti_rpc_address_book(const struct tutti_rpc *rpc);

/* Returns once the next host knows this rank, or a failure notice has come. The RPC server calls
 * `read` once at most, and not under its lock. */
tutti_status tutti_rpc_start(struct tutti_rpc *rpc, tutti_failure_notice_reader *read, void *arg,
                             tutti_stop *stop, tutti_error *err);

/* No call or handler may be left. */
void tutti_rpc_close(struct tutti_rpc *rpc);

/* The rest are for any thread. */
void tutti_rpc_announce(struct tutti_rpc *rpc, const struct tutti_failure *notice);

/* For TUTTI_RPC_ENGINES, this sets the handler's number to the next one. */
void tutti_rpc_register(struct tutti_rpc *rpc, struct tutti_rpc_handler *handler);
void tutti_rpc_unregister(struct tutti_rpc *rpc, struct tutti_rpc_handler *handler);

/* NULL on failure, which is a TUTTI_E_SYSTEM. A stopped process keeps a call pending. */
struct tutti_rpc_call *tutti_rpc_call_start(struct tutti_rpc *rpc, int rank, int handler,
                                            const void *question, size_t size, tutti_error *err);

/* Frees *call, pending or not, if there is one, and sets it to NULL. */
void tutti_rpc_call_free(struct tutti_rpc *rpc, struct tutti_rpc_call **call);

#endif
