/* The wait records of a communicator's operations. The calling thread says what it sleeps in, and
 * the watchdog what a stream is blocked in. The watchdog then works out which ranks are missing:
 * from the segment for its own host, and by asking the other hosts. This also carries the stall
 * detector's probes between the ranks.
 *
 * These functions take the control lock. */
#ifndef TUTTI_COMM_OP_WAITS_H
#define TUTTI_COMM_OP_WAITS_H

#include "comm/op_counts.h"
#include "control/query.h"

struct tutti_op_wait {
    struct tutti_waiter waiter;
    struct tutti_call call;
    int peer;
    /* What the other hosts have said during this wait. */
    struct tutti_host_query host_query;
    struct remote_counts *remote; /* by rank, or NULL */
    bool has_asked_all;
    int64_t asked_for_report; /* 1 + the waiter's last report, when they were last asked anew */
};

/* Starts zeroed. */
struct tutti_op_waits {
    struct tutti_wait_peers peers;
    struct tutti_rpc_handler counts_handler, probe_handler;
    const struct tutti_op_counts *op_counts;
    struct tutti_op_wait caller, stream;
    struct probe_call *probe_calls; /* that await their answers */
};

/* In mid-join. */
void tutti_op_waits_open(struct tutti_op_waits *waits, const struct tutti_op_counts *op_counts);
/* Also of one that was never opened. */
void tutti_op_waits_close(struct tutti_op_waits *waits);

/* The calling thread sleeps in `op`, which is part of the program's call `name`. With a NULL name,
 * the operation's own stands for it. */
void tutti_op_waits_block(struct tutti_op_waits *waits, const struct tutti_op *op,
                          const char *name);
void tutti_op_waits_unblock(struct tutti_op_waits *waits);

/* The lane in which the calling thread sleeps, or -1. */
int tutti_op_waits_caller_lane(const struct tutti_op_waits *waits);

/* For the watchdog. `stall` is what a stream is blocked in, or NULL. If it names no missing rank,
 * the operation counts do. */
void tutti_op_waits_poll(struct tutti_op_waits *waits, const struct tutti_stall *stall);

#endif
