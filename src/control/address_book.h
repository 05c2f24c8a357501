/* How a rank calls the RPC server of any other. */
#ifndef TUTTI_CONTROL_ADDRESS_BOOK_H
#define TUTTI_CONTROL_ADDRESS_BOOK_H

#include "control/rendezvous.h"

struct tutti_address_book {
    const struct tutti_rank_map *rank_map;
    struct tutti_peer_address *peer_addresses; /* by rank */
    struct tutti_interface interface;
    struct tutti_address address; /* for its secret */
    int silence;                  /* seconds */
    int events;                   /* an epoll that has every connection, by its edges */
};

/* What each call and each answer starts with. */
struct tutti_frame {
    uint64_t secret[2];
    uint16_t handler, from;
    uint32_t bytes; /* that follow */
};

struct tutti_frame tutti_address_book_frame(const struct tutti_address_book *address_book,
                                            int handler, size_t bytes);

/* Has the RPC server woken for `fd`, or else closes that. */
tutti_status tutti_address_book_follow(const struct tutti_address_book *address_book, int fd,
                                       tutti_error *err);

/* As tutti_tcp_dial(). */
tutti_status tutti_address_book_dial(const struct tutti_address_book *address_book, int rank,
                                     int *fd, tutti_error *err);

/* Describes a connection to `rank` that failed for `cause`, with both ends' addresses. */
tutti_status tutti_address_book_explain(const struct tutti_address_book *address_book, int rank,
                                        const char *cause, tutti_error *err);

#endif
