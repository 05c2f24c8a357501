/* TCP connections for rendezvous and for failure notices. None blocks, and data goes through UCX
 * instead.
 *
 * Each connection carries a heartbeat, once a second, which the peer's kernel answers. So silence
 * means that a host is dead or cut off, never that a process is busy or stopped. A child of fork()
 * has these sockets closed, so that a hang-up means that their process has ended. */
#ifndef TUTTI_NET_TCP_H
#define TUTTI_NET_TCP_H

#include "net/address.h"

/* With port 0 in the interface's address, the system picks one. */
tutti_status tutti_tcp_listen(const struct tutti_interface *interface, struct tutti_endpoint *where,
                              int *fd, tutti_error *err);

/* A connection fails after `silence` seconds without an answer, unless that is 0. The first sets
 * *fd to -1 if nobody is calling. The second only begins, and gives TUTTI_E_REMOTE, with the
 * cause in errno, if it can tell already that it won't get through. */
tutti_status tutti_tcp_accept(int listener, int silence, int *fd, tutti_error *err);
tutti_status tutti_tcp_dial(const struct tutti_interface *from, const struct tutti_endpoint *to,
                            int silence, int *fd, tutti_error *err);

/* These go on from *done bytes. They return 0 once all `size` have moved, and else EAGAIN or why
 * the connection has failed, which is ECONNRESET for any kind of hang-up. */
int tutti_tcp_push(int fd, const void *bytes, size_t size, size_t *done);
int tutti_tcp_pull(int fd, void *bytes, size_t size, size_t *done);

/* Whether the other host itself said that no process is there. */
bool tutti_tcp_is_hang_up(int errnum);

void tutti_tcp_close(int fd);

#endif
