#include "control/heartbeat.h"

#include "runtime/control_lock.h"
#include "runtime/timing.h"

#include <stdlib.h>
#include <string.h>

enum note_kind {
    NOTE_WELCOME,
    NOTE_FAILURE,
    NOTE_DEPARTURE,
    NOTE_EXITING,
    NOTE_GOODBYE,
};

struct note {
    uint32_t kind;
    struct tutti_failure notice; /* only in NOTE_FAILURE and NOTE_DEPARTURE */
};

struct heartbeat_link {
    struct tutti_session session;
    struct tutti_heartbeat *heartbeat;
    int rank;
    bool is_known;   /* to the other end, which therefore owes a goodbye */
    bool is_exiting; /* the other end is */
    int errnum;      /* why its connection has failed, or 0 */
    struct heartbeat_link *next;
};

static void link_send(struct heartbeat_link *link, enum note_kind kind)
{
    const struct tutti_heartbeat *heartbeat = link->heartbeat;
    const bool has_notice = kind == NOTE_FAILURE || kind == NOTE_DEPARTURE;
    const struct note note = {kind,
                              kind == NOTE_FAILURE ? heartbeat->failure : heartbeat->departure};

    tutti_session_send(&link->session, &note, has_notice ? sizeof(note) : sizeof(note.kind));
}

/* Tells a new link what the others have been told. */
static void link_catch_up(struct heartbeat_link *link)
{
    if (link->heartbeat->failure.error.status)
        link_send(link, NOTE_FAILURE);
    if (link->heartbeat->departure.error.status)
        link_send(link, NOTE_DEPARTURE);
    if (link->heartbeat->is_exiting)
        link_send(link, NOTE_EXITING);
}

static void heartbeat_broadcast(struct tutti_heartbeat *heartbeat, enum note_kind kind)
{
    for (struct heartbeat_link *link = heartbeat->links; link; link = link->next)
        link_send(link, kind);
}

static void heartbeat_fail(struct tutti_heartbeat *heartbeat, const tutti_error *err)
{
    const struct tutti_failure failure = {.rank = heartbeat->rpc->rank_map->rank, .error = *err};

    heartbeat->on_news(heartbeat->arg, TUTTI_NEWS_FAILURE, &failure);
}

static void heartbeat_describe_silence(const struct tutti_rpc *rpc, int rank, const char *host,
                                       tutti_error *err)
{
    tutti_error_set(err, TUTTI_E_REMOTE, 0, "the host of ");
    tutti_rank_map_append_host(rpc->rank_map, rpc->rank_map->host_of[rank], err);
    tutti_error_append(err,
                       " (%s) is dead or cut off: it has not answered %s through interface %s for "
                       "%d s",
                       host, tutti_rank_name(rpc->rank_map->rank).text, rpc->interface.name,
                       rpc->silence);
}

/* A rank that hangs up before it knows of the link may just have left. */
static void heartbeat_on_peer_lost(struct tutti_heartbeat *heartbeat,
                                   const struct heartbeat_link *link)
{
    const struct tutti_rpc *rpc = heartbeat->rpc;
    struct tutti_peer_address peer = rpc->peer_addresses[link->rank];
    struct tutti_failure failure = {.cause = TUTTI_CAUSE_CUT_OFF, .rank = link->rank};
    tutti_heartbeat_news news = TUTTI_NEWS_FAILURE;
    const bool has_hung_up = tutti_socket_is_hang_up(link->errnum);

    if (has_hung_up && !link->is_known)
        return;
    peer.endpoint.port = 0;
    const struct tutti_endpoint_text host = tutti_endpoint_print(&peer.endpoint);

    if (has_hung_up) {
        news = link->is_exiting ? TUTTI_NEWS_DEPARTURE : TUTTI_NEWS_HANG_UP;
        failure.cause = link->is_exiting ? TUTTI_CAUSE_EXITED : TUTTI_CAUSE_DIED;
        tutti_error_set(&failure.error, TUTTI_E_REMOTE, 0,
                        "%s (process %d at %s) exited or was killed",
                        tutti_rank_name(link->rank).text, peer.pid, host.text);
    } else if (link->is_known && !tutti_errnum_is_lack(link->errnum)) {
        heartbeat_describe_silence(rpc, link->rank, host.text, &failure.error);
    } else if (tutti_rpc_explain_errno(rpc, link->rank, link->errnum, &failure.error) ==
               TUTTI_E_SYSTEM) {
        heartbeat_fail(heartbeat, &failure.error);
        return;
    }
    heartbeat->on_news(heartbeat->arg, news, &failure);
}

/* The other hosts in turn, each from the rank with the same local rank, so that links spread out.
 * Returns -1 once all have been tried. */
static int heartbeat_next_candidate(struct tutti_heartbeat *heartbeat)
{
    const struct tutti_rank_map *rank_map = heartbeat->rpc->rank_map;
    const int local_rank = tutti_rank_map_local_rank(rank_map, rank_map->rank);
    int index = heartbeat->passed;

    for (int step = 1; step < rank_map->hosts; step++) {
        const int host = (rank_map->host + step) % rank_map->hosts;
        const int ranks = tutti_rank_map_ranks_on(rank_map, host);
        if (index < ranks) {
            heartbeat->passed++;
            return tutti_rank_map_rank(rank_map, host, (local_rank + index) % ranks);
        }
        index -= ranks;
    }
    return -1;
}

static void link_on_message(struct tutti_session *session, struct tutti_message *message);
static void link_on_close(struct tutti_session *session, int errnum);

/* NULL on failure, which becomes the communicator's. */
static struct heartbeat_link *link_create(struct tutti_heartbeat *heartbeat, int rank)
{
    tutti_error err;

    struct heartbeat_link *link = tutti_sys_alloc(sizeof(*link), &err);
    if (!link) {
        heartbeat_fail(heartbeat, &err);
        return NULL;
    }

    *link = (struct heartbeat_link){
        .session = {.on_message = link_on_message, .on_close = link_on_close},
        .heartbeat = heartbeat,
        .rank = rank,
        .next = heartbeat->links,
    };
    heartbeat->links = link;
    return link;
}

static void heartbeat_link_forward(struct tutti_heartbeat *heartbeat)
{
    const int rank = heartbeat_next_candidate(heartbeat);
    struct heartbeat_link *link = rank < 0 ? NULL : link_create(heartbeat, rank);
    tutti_error err;

    heartbeat->forward = link;
    if (link && tutti_rpc_session_open(heartbeat->rpc, &link->session, rank, TUTTI_RPC_HEARTBEAT,
                                       NULL, 0, &err))
        heartbeat_fail(heartbeat, &err);
    else if (link)
        link_catch_up(link);

    if (!link || !tutti_session_is_open(&link->session))
        heartbeat->is_linked = true;
}

/* Deals with the links that have closed. That needs the ranks' addresses, so it waits for the
 * start. */
static void heartbeat_advance(struct tutti_heartbeat *heartbeat)
{
    struct heartbeat_link **place = &heartbeat->links;

    if (!heartbeat->has_started && !heartbeat->is_closing)
        return;

    while (*place) {
        struct heartbeat_link *link = *place;
        if (tutti_session_is_open(&link->session)) {
            place = &link->next;
            continue;
        }

        *place = link->next;
        if (link == heartbeat->forward)
            heartbeat->forward = NULL;
        if (link->errnum && !heartbeat->is_closing)
            heartbeat_on_peer_lost(heartbeat, link);
        free(link);
    }

    if (!heartbeat->forward && !heartbeat->is_closing)
        heartbeat_link_forward(heartbeat);
}

static void link_on_close(struct tutti_session *session, int errnum)
{
    struct heartbeat_link *link = (struct heartbeat_link *)session;

    link->errnum = errnum;
    heartbeat_advance(link->heartbeat);
}

static void link_on_message(struct tutti_session *session, struct tutti_message *message)
{
    struct heartbeat_link *link = (struct heartbeat_link *)session;
    struct tutti_heartbeat *heartbeat = link->heartbeat;
    struct note note = {.kind = NOTE_GOODBYE};

    memcpy(&note, message->bytes, tutti_min(message->size, sizeof(note)));
    if (note.kind == NOTE_GOODBYE) {
        tutti_session_close(session);
        heartbeat_advance(heartbeat);
        return;
    }

    link->is_known = true;
    link->is_exiting |= note.kind == NOTE_EXITING;
    heartbeat->is_linked |= link == heartbeat->forward;
    tutti_text_make_printable(note.notice.error.text, sizeof(note.notice.error.text));
    if (note.notice.error.status)
        heartbeat->on_news(heartbeat->arg,
                           note.kind == NOTE_FAILURE ? TUTTI_NEWS_FAILURE : TUTTI_NEWS_DEPARTURE,
                           &note.notice);
}

static void heartbeat_on_request(struct tutti_rpc_handler *handler,
                                 const struct tutti_rpc_request *request)
{
    struct tutti_heartbeat *heartbeat = (struct tutti_heartbeat *)handler;

    struct heartbeat_link *link = link_create(heartbeat, request->from);
    if (!link)
        return;
    link->is_known = true;
    tutti_session_accept(&link->session, request->session);

    link_catch_up(link);
    link_send(link, heartbeat->is_closing ? NOTE_GOODBYE : NOTE_WELCOME);
}

void tutti_heartbeat_open(struct tutti_heartbeat *heartbeat, struct tutti_rpc *rpc)
{
    heartbeat->handler = (struct tutti_rpc_handler){.on_request = heartbeat_on_request,
                                                    .number = TUTTI_RPC_HEARTBEAT};
    heartbeat->rpc = rpc;
    tutti_rpc_register(rpc, &heartbeat->handler);
}

tutti_status tutti_heartbeat_start(struct tutti_heartbeat *heartbeat,
                                   const struct tutti_wait_limit *limit, tutti_error *err)
{
    tutti_status status = TUTTI_OK;

    if (!heartbeat->rpc)
        return TUTTI_OK;

    tutti_control_lock();
    heartbeat->has_started = true;
    heartbeat_advance(heartbeat);
    while (!heartbeat->is_linked && !status) {
        tutti_wait_set_peer(limit->waiter, heartbeat->forward->rank);
        tutti_control_sleep(TUTTI_DELAY(LIMIT_CHECK));
        status = heartbeat->is_linked ? TUTTI_OK : tutti_wait_limit_check(limit, err);
    }
    tutti_control_unlock();
    return status;
}

void tutti_heartbeat_announce(struct tutti_heartbeat *heartbeat, const struct tutti_failure *notice)
{
    tutti_control_lock();
    if (!heartbeat->failure.error.status && !heartbeat->is_closing) {
        heartbeat->failure = *notice;
        heartbeat_broadcast(heartbeat, NOTE_FAILURE);
    }
    tutti_control_unlock();
}

void tutti_heartbeat_announce_departure(struct tutti_heartbeat *heartbeat,
                                        const struct tutti_failure *departure)
{
    tutti_control_lock();
    heartbeat->departure = *departure;
    if (!heartbeat->is_closing)
        heartbeat_broadcast(heartbeat, NOTE_DEPARTURE);
    tutti_control_unlock();
}

void tutti_heartbeat_announce_exit(struct tutti_heartbeat *heartbeat)
{
    tutti_control_lock();
    heartbeat->is_exiting = true;
    if (!heartbeat->is_closing)
        heartbeat_broadcast(heartbeat, NOTE_EXITING);
    tutti_control_unlock();
}

void tutti_heartbeat_close(struct tutti_heartbeat *heartbeat)
{
    const int64_t deadline = tutti_now() + TUTTI_DELAY(GOODBYE);

    if (!heartbeat->rpc)
        return;

    tutti_control_lock();
    heartbeat->is_closing = true;
    heartbeat_advance(heartbeat);
    heartbeat_broadcast(heartbeat, NOTE_GOODBYE);
    while (heartbeat->links && tutti_now() < deadline)
        tutti_control_sleep(TUTTI_DELAY(LIMIT_CHECK));

    for (struct heartbeat_link *link = heartbeat->links; link; link = link->next)
        tutti_session_close(&link->session);
    heartbeat_advance(heartbeat);
    tutti_rpc_unregister(heartbeat->rpc, &heartbeat->handler);
    tutti_control_unlock();
}
