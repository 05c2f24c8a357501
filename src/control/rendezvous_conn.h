/* A rank's connection to the rendezvous server: a local socket on the server's host, and else
 * TCP. */
#ifndef TUTTI_CONTROL_RENDEZVOUS_CONN_H
#define TUTTI_CONTROL_RENDEZVOUS_CONN_H

#include "net/socket.h"

struct tutti_rendezvous_conn {
    int fd;
    bool is_tcp;
    int errnum; /* why a TCP connection has failed */
};

/* A hang-up, or a connection that has failed, is TUTTI_E_REMOTE for all of these. */
tutti_status tutti_rendezvous_conn_send(struct tutti_rendezvous_conn *conn, const void *message,
                                        size_t size, tutti_stop *stop, tutti_error *err);
tutti_status tutti_rendezvous_conn_receive(struct tutti_rendezvous_conn *conn, void *message,
                                           size_t size, tutti_stop *stop, tutti_error *err);

/* For a connection that is readable. Goes on from *done bytes, and gives TUTTI_IN_PROGRESS while
 * the message is incomplete. */
tutti_status tutti_rendezvous_conn_take(struct tutti_rendezvous_conn *conn, void *message,
                                        size_t size, size_t *done, tutti_error *err);

void tutti_rendezvous_conn_close(struct tutti_rendezvous_conn *conn);

#endif
