#include "control/heartbeat.h"

#include "base/clock.h"
#include "base/sys.h"
#include "net/tcp.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A rank may exit right after its last operation, whose data this one has yet to read. It may also
 * have exited because of another's failure, which is the better explanation. */
static const int64_t provisional_delay = 250 * TUTTI_MS;

/* Each goes out once at most. */
enum kind {
    WELCOME,
    FAILURE,
    GOODBYE,
    KINDS
};

struct note {
    uint32_t kind;
    struct tutti_failure notice;
};

struct tutti_link {
    int fd, rank;
    bool is_known; /* to the other end, which therefore owes a goodbye */
    struct note in;
    size_t received;
    char out[sizeof(struct tutti_frame) + KINDS * sizeof(struct note)];
    size_t queued, sent;
    struct tutti_link *next;
};

static void heartbeat_record_failure(struct tutti_heartbeat *heartbeat,
                                     struct tutti_failure failure, int64_t delay)
{
    int64_t from = tutti_now() + delay;
    if (heartbeat->heard.error.status && heartbeat->confirmed_from <= from)
        return;
    heartbeat->heard = failure;
    heartbeat->confirmed_from = from;
}

static void link_queue(struct tutti_link *link, const void *bytes, size_t size)
{
    memcpy(link->out + link->queued, bytes, size);
    link->queued += size;
}

static struct tutti_link *add_link(struct tutti_heartbeat *heartbeat, int fd, int rank,
                                   const void *opening, size_t size)
{
    tutti_error err;
    struct tutti_link *link = tutti_sys_alloc(sizeof(*link), &err);
    if (!link) {
        tutti_tcp_close(fd);
        heartbeat_record_failure(
            heartbeat,
            (struct tutti_failure){.rank = heartbeat->address_book->rank_map->rank, .error = err},
            0);
        return NULL;
    }
    *link = (struct tutti_link){fd, rank, .next = heartbeat->links};
    heartbeat->links = link;
    link_queue(link, opening, size);
    if (heartbeat->told.error.status)
        link_queue(link, &(struct note){FAILURE, heartbeat->told}, sizeof(struct note));
    return link;
}

void tutti_heartbeat_accept(struct tutti_heartbeat *heartbeat, int fd, int rank)
{
    struct tutti_link *link =
        add_link(heartbeat, fd, rank, &(struct note){.kind = WELCOME}, sizeof(struct note));
    if (!link)
        return;
    link->is_known = true;
    if (heartbeat->is_closing)
        link_queue(link, &(struct note){.kind = GOODBYE}, sizeof(struct note));
}

static void heartbeat_on_peer_lost(struct tutti_heartbeat *heartbeat, int rank, bool is_known,
                                   int errnum)
{
    const struct tutti_address_book *address_book = heartbeat->address_book;
    struct tutti_peer_address peer_address = address_book->peer_addresses[rank];
    char words[128];
    tutti_error err;
    peer_address.endpoint.port = 0;
    if (tutti_tcp_is_hang_up(errnum)) {
        tutti_error_set(&err, TUTTI_E_REMOTE, 0, "rank %d (process %d at %s) exited or was killed",
                        rank, peer_address.pid, tutti_endpoint_print(&peer_address.endpoint).text);
        if (is_known)
            heartbeat_record_failure(heartbeat,
                                     (struct tutti_failure){TUTTI_CAUSE_DIED, rank, .error = err},
                                     provisional_delay);
        return;
    }
    if (is_known) {
        tutti_error_set(&err, TUTTI_E_REMOTE, 0, "the host of ");
        tutti_rank_map_append_host(address_book->rank_map, address_book->rank_map->host_of[rank],
                                   &err);
        tutti_error_append(&err,
                           " (%s) is dead or cut off: it has not answered rank %d through "
                           "interface %s for %d s",
                           tutti_endpoint_print(&peer_address.endpoint).text,
                           address_book->rank_map->rank, address_book->interface.name,
                           address_book->silence);
    } else {
        tutti_address_book_explain(address_book, rank, strerror_r(errnum, words, sizeof(words)),
                                   &err);
    }
    heartbeat_record_failure(heartbeat,
                             (struct tutti_failure){TUTTI_CAUSE_CUT_OFF, rank, .error = err}, 0);
}

/* The other hosts in turn, each from the rank with the same local rank, so that links spread
 * out. */
static int next_candidate(struct tutti_heartbeat *heartbeat)
{
    const struct tutti_rank_map *rank_map = heartbeat->address_book->rank_map;
    int index = heartbeat->passed++;
    for (int step = 1; step < rank_map->hosts; step++) {
        int host = (rank_map->host + step) % rank_map->hosts,
            ranks = tutti_rank_map_ranks_on(rank_map, host);
        if (index < ranks)
            return tutti_rank_map_rank(
                rank_map, host,
                (tutti_rank_map_local_rank(rank_map, rank_map->rank) + index) % ranks);
        index -= ranks;
    }
    heartbeat->passed--;
    return -1;
}

static void link_forward(struct tutti_heartbeat *heartbeat)
{
    const struct tutti_frame frame =
        tutti_address_book_frame(heartbeat->address_book, TUTTI_RPC_HEARTBEAT, 0);
    for (int rank, fd; !heartbeat->forward && (rank = next_candidate(heartbeat)) >= 0;) {
        tutti_error err;
        tutti_status status = tutti_address_book_dial(heartbeat->address_book, rank, &fd, &err);
        if (!status)
            heartbeat->forward = add_link(heartbeat, fd, rank, &frame, sizeof(frame));
        else if (status == TUTTI_E_REMOTE)
            heartbeat_on_peer_lost(heartbeat, rank, false, errno);
        else
            heartbeat_record_failure(
                heartbeat,
                (struct tutti_failure){.rank = heartbeat->address_book->rank_map->rank,
                                       .error = err},
                0);
    }
    heartbeat->is_linked |= !heartbeat->forward && !heartbeat->heard.error.status;
}

/* Returns whether the link lasts. What has arrived is read even if sending has failed. */
static bool link_advance(struct tutti_heartbeat *heartbeat, struct tutti_link *link)
{
    const int unsent = tutti_tcp_push(link->fd, link->out, link->queued, &link->sent);
    tutti_error *failure = &link->in.notice.error;
    int errnum;
    for (; !(errnum = tutti_tcp_pull(link->fd, &link->in, sizeof(link->in), &link->received));
         link->received = 0) {
        link->is_known = true;
        heartbeat->is_linked |= link == heartbeat->forward;
        tutti_text_make_printable(failure->text, sizeof(failure->text));
        if (link->in.kind == FAILURE && failure->status)
            heartbeat_record_failure(heartbeat, link->in.notice, 0);
        if (link->in.kind == GOODBYE)
            return false;
    }
    /* Only the first call to fail is told why. */
    if (unsent && unsent != EAGAIN)
        errnum = unsent;
    if (errnum != EAGAIN)
        heartbeat_on_peer_lost(heartbeat, link->rank, link->is_known, errnum);
    return errnum == EAGAIN;
}

static void link_drop(struct tutti_heartbeat *heartbeat, struct tutti_link **place)
{
    struct tutti_link *link = *place;
    *place = link->next;
    if (link == heartbeat->forward)
        heartbeat->forward = NULL;
    tutti_tcp_close(link->fd);
    free(link);
}

bool tutti_heartbeat_advance(struct tutti_heartbeat *heartbeat)
{
    for (struct tutti_link **place = &heartbeat->links; *place;) {
        if (link_advance(heartbeat, *place))
            place = &(*place)->next;
        else
            link_drop(heartbeat, place);
    }
    if (!heartbeat->is_closing)
        link_forward(heartbeat);
    return heartbeat->heard.error.status && tutti_now() >= heartbeat->confirmed_from;
}

/* At once, since the process may be about to exit. */
static void heartbeat_broadcast(struct tutti_heartbeat *heartbeat, const struct note *note)
{
    for (struct tutti_link *link = heartbeat->links; link; link = link->next)
        link_queue(link, note, sizeof(*note));
    tutti_heartbeat_advance(heartbeat);
}

void tutti_heartbeat_announce(struct tutti_heartbeat *heartbeat, const struct tutti_failure *notice)
{
    if (heartbeat->told.error.status || heartbeat->is_closing)
        return;
    heartbeat->told = *notice;
    heartbeat_broadcast(heartbeat, &(struct note){FAILURE, *notice});
}

void tutti_heartbeat_say_goodbye(struct tutti_heartbeat *heartbeat)
{
    heartbeat->is_closing = true;
    heartbeat_broadcast(heartbeat, &(struct note){.kind = GOODBYE});
}

void tutti_heartbeat_close(struct tutti_heartbeat *heartbeat)
{
    while (heartbeat->links)
        link_drop(heartbeat, &heartbeat->links);
}
