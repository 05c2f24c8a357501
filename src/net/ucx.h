/* Tagged messages between hosts. This is all that Tutti uses of UCX, which is opened at run time.
 * One thread at a time may use a worker, and transfers advance only in tutti_ucx_progress(). */
#ifndef TUTTI_NET_UCX_H
#define TUTTI_NET_UCX_H

#include "net/address.h"

#include <pthread.h>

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
        bool confirmed;
    } send;
    struct tutti_transfer *next_held;
};

/* It uses `interface` for TCP, and the RDMA ports that NCCL_IB_DISABLE and NCCL_IB_HCA leave.
 * UCX's own variables override these. The caller holds `lock` in every call for the worker, and
 * whenever it looks at a transfer: the process's exit takes it, and stops the worker. NULL suits a
 * program that closes the worker before it exits. Only one that `sleeps` may be armed. */
tutti_status tutti_ucx_open(const struct tutti_interface *interface, pthread_mutex_t *lock,
                            bool sleeps, struct tutti_ucx **out, tutti_error *err);

/* Drops whatever is under way. Afterwards no buffer is touched and no transfer is busy. */
void tutti_ucx_close(struct tutti_ucx *ucx);

/* What another worker needs to connect. Constant, and the worker's. */
const void *tutti_ucx_address(const struct tutti_ucx *ucx, size_t *size);
tutti_status tutti_ucx_connect(struct tutti_ucx *ucx, const void *address,
                               struct tutti_ucx_peer **out, tutti_error *err);

/* Such as "tcp/eth0" or "rc_mlx5/mlx5_0:1, rc_mlx5/mlx5_1:1", once data has moved. */
void tutti_ucx_describe(struct tutti_ucx_peer *peer, char *text, size_t size);

/* A send is done when its buffer is free. One that is `confirmed` also waits for its receive. */
void tutti_ucx_send(struct tutti_ucx *ucx, struct tutti_ucx_peer *peer, uint64_t tag,
                    const void *buffer, size_t bytes, bool confirmed,
                    struct tutti_transfer *transfer);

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
