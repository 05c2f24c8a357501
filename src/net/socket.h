/* Local sockets that keep message boundaries, can carry a descriptor, have no name in the file
 * system, and join processes of one user only. */
#ifndef TUTTI_NET_SOCKET_H
#define TUTTI_NET_SOCKET_H

#include "base/error.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Anyone on the host can list the name, so a listener also asks for the secret. */
struct tutti_address {
    uint64_t name[2];
    uint64_t secret[2];
};

/* A wait that takes one ends with TUTTI_E_REMOTE soon after it stops being 0. */
typedef const _Atomic uint32_t tutti_stop;

tutti_status tutti_stop_check(tutti_stop *stop, tutti_error *err);

tutti_status tutti_socket_listen(const struct tutti_address *address, int *fd, tutti_error *err);

/* Sets *fd to -1 if the client has gone or is another user's. TUTTI_E_REMOTE means that a client
 * had to be dropped; after any other failure it is still waiting. */
tutti_status tutti_socket_accept(int listener, int *fd, tutti_error *err);

/* TUTTI_E_REMOTE if nobody listens there. */
tutti_status tutti_socket_connect(const struct tutti_address *address, tutti_stop *stop, int *fd,
                                  tutti_error *err);

/* Never blocks. `passed` is a descriptor to send along, or -1. */
tutti_status tutti_socket_send(int fd, const void *message, size_t size, int passed,
                               tutti_error *err);

/* Waits for a message of exactly `size` bytes; anything else, or a hang-up, is TUTTI_E_REMOTE.
 * If `passed` is not NULL it gets the descriptor that came along, which the caller owns, or -1. */
tutti_status tutti_socket_receive(int fd, void *message, size_t size, int *passed, tutti_stop *stop,
                                  tutti_error *err);

/* Passing a file to whoever shows the address's secret. The giver takes over an accepted
 * connection, and returns whether it has sent the file. The taker asks, and then collects, which
 * waits until *fd is readable and closes it. */
bool tutti_socket_hand_over(int fd, const struct tutti_address *address, int file);
tutti_status tutti_socket_ask(const struct tutti_address *address, tutti_stop *stop, int *fd,
                              tutti_error *err);
tutti_status tutti_socket_collect(int fd, tutti_stop *stop, int *file, tutti_error *err);

/* Hangs up, even if a child of fork() still holds a copy of the descriptor. */
void tutti_socket_close(int fd);

static inline bool tutti_secret_matches(const struct tutti_address *address, const uint64_t *secret)
{
    return !((address->secret[0] ^ secret[0]) | (address->secret[1] ^ secret[1]));
}

#endif
