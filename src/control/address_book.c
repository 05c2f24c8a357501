#include "control/address_book.h"

#include "net/tcp.h"

#include <errno.h>
#include <sys/epoll.h>

struct tutti_frame tutti_address_book_frame(const struct tutti_address_book *address_book,
                                            int handler, size_t bytes)
{
    const uint64_t *secret = address_book->address.secret;
    return (struct tutti_frame){
        {secret[0], secret[1]}, handler, address_book->rank_map->rank, bytes};
}

tutti_status tutti_address_book_follow(const struct tutti_address_book *address_book, int fd,
                                       tutti_error *err)
{
    struct epoll_event edges = {.events = EPOLLIN | EPOLLOUT | EPOLLET};
    if (!epoll_ctl(address_book->events, EPOLL_CTL_ADD, fd, &edges))
        return TUTTI_OK;
    tutti_tcp_close(fd);
    return tutti_fail(err, TUTTI_E_SYSTEM, errno, "watch a connection");
}

tutti_status tutti_address_book_dial(const struct tutti_address_book *address_book, int rank,
                                     int *fd, tutti_error *err)
{
    int connection;
    tutti_status status =
        tutti_tcp_dial(&address_book->interface, &address_book->peer_addresses[rank].endpoint,
                       address_book->silence, &connection, err);
    if (!status)
        status = tutti_address_book_follow(address_book, connection, err);
    if (!status)
        *fd = connection;
    return status;
}

tutti_status tutti_address_book_explain(const struct tutti_address_book *address_book, int rank,
                                        const char *cause, tutti_error *err)
{
    return tutti_fail(
        err, TUTTI_E_REMOTE, 0, "rank %d at %s (interface %s) can't reach rank %d at %s: %s",
        address_book->rank_map->rank, tutti_endpoint_print(&address_book->interface.address).text,
        address_book->interface.name, rank,
        tutti_endpoint_print(&address_book->peer_addresses[rank].endpoint).text, cause);
}
