/* Tagged messages between hosts. This is all that Tutti uses of UCX, which is opened at run time.
 * One thread at a time may use a worker, and transfers advance only in tutti_ucx_progress(). */
#ifndef TUTTI_NET_UCX_H
#define TUTTI_NET_UCX_H

#include "net/address.h"

#include <pthread.h>
#include <stdatomic.h>

struct tutti_ucx;      /* a worker */
struct tutti_ucx_peer; /* a connection to another one; the worker owns it */

typedef enum {
    TUTTI_TRANSFER_DONE, /* so a zeroed one is idle */
    TUTTI_TRANSFER_BUSY,
    TUTTI_TRANSFER_FAILED,
} tutti_transfer_state;

/* The caller's. It and its buffer must stay in place while it is busy. */
struct tutti_transfer {
    tutti_transfer_state state;
    const char *failure; /* UCX's words; static */
    size_t received;     /* bytes */
    /* The rest belongs to ucx.c. */
    void *request;
    struct tutti_transfer *next, **link;
    struct tutti_send {
        struct tutti_ucx_peer *peer; /* NULL for a flush */
        uint64_t tag;
        const void *buffer;
        size_t bytes;
    } send;
    struct tutti_transfer *next_held;
};

/* What a worker and its user share. It is the user's, and outlives the worker. */
struct tutti_ucx_owner {
    /* Held in every call for the worker, and for every look at a transfer. The process's exit takes
     * it, and stops the worker. */
    pthread_mutex_t *lock;
    /* The exit waits for what was sent to arrive, unless this word is not 0. */
    const _Atomic uint32_t *has_failed;
    bool uses_cuda; /* the process has started it */
    /* Set before the worker closes its connections. It guards no data. */
    atomic_bool is_closed;
};

/* It uses `interface` for TCP, and the RDMA ports that NCCL_IB_DISABLE and NCCL_IB_HCA leave.
 * UCX's own variables override these. A NULL `owner` suits a program that closes the worker before
 * it exits. Only one that `sleeps` may be armed. */
tutti_status tutti_ucx_open(const struct tutti_interface *interface, struct tutti_ucx_owner *owner,
                            bool sleeps, struct tutti_ucx **out, tutti_error *err);

/* Drops whatever is under way. Afterwards no buffer is touched and no transfer is busy. */
void tutti_ucx_close(struct tutti_ucx *ucx);

/* What another worker needs to connect. Constant, and the worker's. */
const void *tutti_ucx_address(const struct tutti_ucx *ucx, size_t *size);
tutti_status tutti_ucx_connect(struct tutti_ucx *ucx, const void *address,
                               struct tutti_ucx_peer **out, tutti_error *err);

/* UCX's words for why the connection has failed, or NULL. A peer that has finished and left also
 * makes it fail. */
const char *tutti_ucx_peer_failure(const struct tutti_ucx_peer *peer);
bool tutti_ucx_has_lost_a_peer(const struct tutti_ucx *ucx);

/* Looks for a TCP connection that has sent data again and again for `silence` seconds, and got no
 * acknowledgement. 0 is never. Call it now and then: it costs little, except once a second after
 * traffic. */
bool tutti_ucx_find_silent(struct tutti_ucx *ucx, int silence, struct tutti_endpoint *remote);

/* Such as "tcp/eth0" or "rc_mlx5/mlx5_0:1, rc_mlx5/mlx5_1:1", once data has moved. */
void tutti_ucx_describe(struct tutti_ucx_peer *peer, char *text, size_t size);

/* A send is done when its buffer is free. Over TCP it never waits for its receive, and the peer
 * keeps a copy until that is posted. So the caller must bound how far a sender runs ahead. */
void tutti_ucx_send(struct tutti_ucx *ucx, struct tutti_ucx_peer *peer, uint64_t tag,
                    const void *buffer, size_t bytes, struct tutti_transfer *transfer);

/* Takes the oldest message whose tag agrees in the bits of `mask`, and fails if that is longer. */
void tutti_ucx_receive(struct tutti_ucx *ucx, uint64_t tag, uint64_t mask, void *buffer,
                       size_t bytes, struct tutti_transfer *transfer);

/* Done once all that was sent has arrived. */
void tutti_ucx_flush(struct tutti_ucx *ucx, struct tutti_transfer *transfer);

/* Returns whether anything happened. */
bool tutti_ucx_progress(struct tutti_ucx *ucx);

/* Whether the exit has stopped the worker. From then on every transfer fails. */
bool tutti_ucx_has_exited(const struct tutti_ucx *ucx);

/* The worker's descriptor, which is readable once there is something to progress, or -1 if there
 * is already. */
int tutti_ucx_arm(struct tutti_ucx *ucx);

#endif
