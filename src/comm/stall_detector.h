/* Naming a wait that goes on too long. Each watchdog puts what its rank waits in into words, and
 * posts the words of all of its process's communicators where its peers can read them. A report
 * then says whom a rank waits for and what those wait in, which is how a deadlock shows. */
#ifndef TUTTI_COMM_STALL_DETECTOR_H
#define TUTTI_COMM_STALL_DETECTOR_H

#include "comm/peer_status.h"

struct tutti_stall_detector {
    struct tutti_node *node;
    struct tutti_peer_status peer_status;
    char title[80]; /* the same on every rank */
    /* Under the lock of stall_detector.c. */
    bool is_blocked;
    struct tutti_stall blocked; /* what the calling thread sleeps in */
    tutti_error words;          /* its status is not 0 while the rank waits */
    struct tutti_stall_detector *next;
    /* The watchdog's. */
    struct tutti_stall current;
    int64_t since;
    bool reported;
};

/* `shared` has tutti_peer_status_bytes(). */
void tutti_stall_detector_open(struct tutti_stall_detector *detector,
                               const struct tutti_op_counts *op_counts, char *shared,
                               const struct tutti_id *id, const char *name);
/* Also of one that was never opened. */
void tutti_stall_detector_close(struct tutti_stall_detector *detector);

/* For the calling thread: it sleeps in `op`, or no longer if that is NULL. */
void tutti_stall_detector_block(struct tutti_stall_detector *detector, const struct tutti_op *op);

/* For the watchdog. `stall` is NULL if the rank waits in nothing. If it names no missing rank, the
 * operation counts do. */
bool tutti_stall_detector_blocked_call(struct tutti_stall_detector *detector,
                                       struct tutti_stall *stall);
void tutti_stall_detector_update(struct tutti_stall_detector *detector, struct tutti_stall *stall);

#endif
