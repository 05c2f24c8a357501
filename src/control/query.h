/* Questions that a waiting rank puts again and again, ever less often. Nothing here blocks: the
 * caller comes back now and then. Both structures start zeroed. */
#ifndef TUTTI_CONTROL_QUERY_H
#define TUTTI_CONTROL_QUERY_H

#include "control/rpc.h"

/* Is that rank still there? */
struct tutti_ping {
    struct tutti_rpc_call *call;
    int64_t next, pause;
};

/* Fails once `rank` is known to have gone or to be out of reach. */
tutti_status tutti_ping(const struct tutti_rpc *rpc, struct tutti_ping *ping, int rank,
                        tutti_error *err);
void tutti_ping_end(struct tutti_ping *ping);

enum {
    TUTTI_HOST_QUERY_WIDTH = 16 /* questions at a time */
};

/* The same empty question to one rank of each other host, which answers for all of that host. */
struct tutti_host_query {
    struct tutti_rpc_call *calls[TUTTI_HOST_QUERY_WIDTH];
    int64_t asked_at[TUTTI_HOST_QUERY_WIDTH];
    int hosts_asked; /* in this round */
    unsigned round;
    int64_t next, pause;
};

typedef void tutti_answer_reader(void *arg, int host, const void *answer, size_t size);

/* Has `read` take each answer that has come, and returns true at the end of each round. A rank
 * that does not answer soon is passed over, and the next round asks another. With a `rank` other
 * than -1, only its host is asked. */
bool tutti_query_hosts(const struct tutti_rpc *rpc, struct tutti_host_query *query, int handler,
                       int rank, tutti_answer_reader *read, void *arg);
void tutti_query_hosts_end(struct tutti_host_query *query);

#endif
