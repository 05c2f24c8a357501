/* What a watchdog knows of the other ranks: how many calls each has made, and what it waits in. It
 * reads that of its own host's from the segment, and asks the other hosts when it needs to. */
#ifndef TUTTI_COMM_PEER_STATUS_H
#define TUTTI_COMM_PEER_STATUS_H

#include "comm/op_counts.h"
#include "control/query.h"

enum {
    TUTTI_WAIT_RECORD_BYTES = 256
};

struct tutti_rank_status {
    struct tutti_peer_op_counts counts;
    int64_t pid; /* 0 if its host has not answered */
    char wait_record[TUTTI_WAIT_RECORD_BYTES];
};

struct tutti_peer_status {
    struct tutti_rpc_handler handler;
    const struct tutti_op_counts *op_counts;
    struct tutti_wait_record *wait_records; /* shared */
    /* The watchdog's, during one stall. */
    struct tutti_host_query host_query;
    struct tutti_rank_status *remote; /* by rank */
};

size_t tutti_peer_status_bytes(int ranks);
void tutti_peer_status_open(struct tutti_peer_status *peer_status,
                            const struct tutti_op_counts *op_counts, char *shared);
/* Also of one that was never opened. */
void tutti_peer_status_close(struct tutti_peer_status *peer_status);

/* Says what this rank waits in. */
void tutti_peer_status_post(struct tutti_peer_status *peer_status, const char *wait_record);

/* Goes on asking after the ranks that the stall concerns, and checks them. Returns whether each
 * has been asked at least once. */
bool tutti_peer_status_advance(struct tutti_peer_status *peer_status,
                               const struct tutti_stall *stall);
void tutti_peer_status_forget(struct tutti_peer_status *peer_status);

void tutti_peer_status_read(const struct tutti_peer_status *peer_status, int rank,
                            struct tutti_rank_status *status);

/* Marks the ranks that are known not to have called the stall's operation yet. */
void tutti_peer_status_find_missing(const struct tutti_peer_status *peer_status,
                                    struct tutti_stall *stall);

#endif
