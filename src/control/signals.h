/* The signals of NCCL's one-sided calls. A rank has a count for each sender and slot, which only
 * grows. The counts are in the node's segment, so a rank of the same host adds to one itself. A
 * rank of another host sends a message, and the service thread adds. Either way the receiver makes
 * no call, and needs to have made none.
 *
 * Any thread may use these functions. */
#ifndef TUTTI_CONTROL_SIGNALS_H
#define TUTTI_CONTROL_SIGNALS_H

#include "control/node.h"

enum {
    TUTTI_SIGNAL_SLOTS = 64
};

/* One rank's. It starts zeroed. */
struct tutti_signals {
    struct tutti_rpc_handler handler;
    struct tutti_node *node;
    _Atomic pid_t *threads;   /* by rank of the node: the latest to make a one-sided call, or 0 */
    _Atomic uint64_t *counts; /* by rank of the node, slot and sender */
    /* The same, by sender of the node: those that it has sent or queued. They guard no data. */
    _Atomic uint64_t *queued;
    /* By rank: the links to it, and then those from it. Under the control lock, and NULL on one
     * host. */
    struct signal_link *links;
};

size_t tutti_signals_bytes(int ranks_here, int ranks_in_all);

/* In mid-join. */
tutti_status tutti_signals_open(struct tutti_signals *signals, struct tutti_node *node,
                                char *shared, tutti_error *err);
/* Also of one that was never opened. */
void tutti_signals_close(struct tutti_signals *signals);

/* Returns once the signal is counted, or `rank` has departed. `call` is for stall reports. */
tutti_status tutti_signals_send(struct tutti_signals *signals, const char *call, int rank, int slot,
                                tutti_error *err);

/* How many have come from `rank`. The caller sees what that rank wrote before it sent them. */
uint64_t tutti_signals_count(const struct tutti_signals *signals, int rank, int slot);

/* The signals that are sent or queued. Only those within this host are counted, and a graph may
 * send any number. */
void tutti_signals_note_queued(const struct tutti_signals *signals, int rank, int slot,
                               bool is_captured);
uint64_t tutti_signals_count_queued(const struct tutti_signals *signals, int rank, int slot);

#endif
