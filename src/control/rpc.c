#include "control/rpc.h"

#include "base/clock.h"
#include "base/sys.h"
#include "net/tcp.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    TICK_MS = 100,
    MOST_CLIENTS = 256, /* others wait in the kernel's queue */
};

static const int64_t time_to_show_secret = 10 * TUTTI_SECOND;
static const int64_t time_to_close = 500 * TUTTI_MS;

/* One question and its answer, from either end. */
struct rpc_conn {
    struct tutti_rpc_call call; /* at the asking end */
    int fd;
    int64_t since;
    char *out; /* with its frame */
    size_t out_size, sent;
    struct tutti_frame frame;
    char *in;
    size_t frame_received, received;
    struct rpc_conn *next;
};

struct tutti_rpc {
    struct tutti_address_book address_book;
    int listening;
    tutti_failure_notice_reader *read;
    void *reader;
    pthread_t thread;
    bool has_thread;
    _Atomic uint32_t has_started; /* for a futex; it guards no data */
    pthread_mutex_t lock;         /* for the rest */
    struct tutti_heartbeat heartbeat;
    struct tutti_rpc_handler *handlers;
    int engines;
    struct rpc_conn *calls, *clients; /* that have a connection */
    int client_count;
    alignas(max_align_t) char answer[TUTTI_RPC_BYTES];
};

static tutti_status conn_compose(const struct tutti_rpc *self, struct rpc_conn *conn, int handler,
                                 const void *body, size_t size, tutti_error *err)
{
    const struct tutti_frame frame = tutti_address_book_frame(&self->address_book, handler, size);
    conn->out_size = sizeof(frame) + size;
    conn->out = tutti_sys_alloc(conn->out_size, err);
    if (!conn->out)
        return TUTTI_E_SYSTEM;
    memcpy(conn->out, &frame, sizeof(frame));
    if (size)
        memcpy(conn->out + sizeof(frame), body, size);
    return TUTTI_OK;
}

/* As tutti_tcp_pull(). Whoever lacks the secret is as good as gone. */
static int conn_receive(const struct tutti_rpc *self, struct rpc_conn *conn)
{
    const struct tutti_frame *frame = &conn->frame;
    tutti_error ignored;
    int errnum = tutti_tcp_pull(conn->fd, &conn->frame, sizeof(*frame), &conn->frame_received);
    if (errnum)
        return errnum;
    if (!tutti_secret_matches(&self->address_book.address, frame->secret) ||
        frame->from >= self->address_book.rank_map->size || frame->bytes > TUTTI_RPC_BYTES)
        return ECONNRESET;
    if (!conn->in && !(conn->in = tutti_sys_alloc(frame->bytes + 1, &ignored)))
        return ENOMEM;
    return tutti_tcp_pull(conn->fd, conn->in, frame->bytes, &conn->received);
}

static void conn_close(struct rpc_conn **place)
{
    struct rpc_conn *conn = *place;
    *place = conn->next;
    if (conn->fd >= 0)
        tutti_tcp_close(conn->fd);
    conn->fd = -1;
}

static void conn_free(struct rpc_conn *conn)
{
    free(conn->out);
    free(conn->in);
    free(conn);
}

static void call_complete(const struct tutti_rpc *self, struct rpc_conn *conn, int errnum)
{
    struct tutti_rpc_call *call = &conn->call;
    char words[128];
    call->answer = conn->in;
    call->answer_size = conn->received;
    if (tutti_tcp_is_hang_up(errnum))
        tutti_error_set(&call->failure, TUTTI_E_REMOTE, 0,
                        "rank %d has ended, or has destroyed its communicator", call->rank);
    else if (errnum)
        tutti_address_book_explain(&self->address_book, call->rank,
                                   strerror_r(errnum, words, sizeof(words)), &call->failure);
    call->state = !errnum                        ? TUTTI_RPC_CALL_ANSWERED
                  : tutti_tcp_is_hang_up(errnum) ? TUTTI_RPC_CALL_GONE
                                                 : TUTTI_RPC_CALL_FAILED;
}

static void rpc_advance_calls(struct tutti_rpc *self)
{
    for (struct rpc_conn **place = &self->calls, *conn; (conn = *place);) {
        int errnum = tutti_tcp_push(conn->fd, conn->out, conn->out_size, &conn->sent);
        if (!errnum)
            errnum = conn_receive(self, conn);
        if (errnum == EAGAIN) {
            place = &conn->next;
        } else {
            conn_close(place);
            call_complete(self, conn, errnum);
        }
    }
}

static tutti_status rpc_answer(struct tutti_rpc *self, struct rpc_conn *conn, tutti_error *err)
{
    struct tutti_rpc_handler *handler = self->handlers;
    while (handler && handler->number != conn->frame.handler)
        handler = handler->next;
    size_t size =
        handler ? handler->answer(handler, conn->frame.from, conn->in, conn->received, self->answer)
                : 0;
    return conn_compose(self, conn, conn->frame.handler, self->answer, size, err);
}

/* Returns whether there is more to do for this client. */
static bool client_serve(struct tutti_rpc *self, struct rpc_conn *conn)
{
    tutti_error ignored;
    if (!conn->out) {
        int errnum = conn_receive(self, conn);
        if (errnum)
            return errnum == EAGAIN &&
                   (conn->in || tutti_now() - conn->since < time_to_show_secret);
        if (conn->frame.handler == TUTTI_RPC_HEARTBEAT) {
            tutti_heartbeat_accept(&self->heartbeat, conn->fd, conn->frame.from);
            conn->fd = -1;
            return false;
        }
        if (rpc_answer(self, conn, &ignored))
            return false;
    }
    return tutti_tcp_push(conn->fd, conn->out, conn->out_size, &conn->sent) == EAGAIN;
}

static void client_drop(struct tutti_rpc *self, struct rpc_conn **place)
{
    struct rpc_conn *conn = *place;
    conn_close(place);
    conn_free(conn);
    self->client_count--;
}

/* A client that can't be taken now waits for the next tick. */
static void rpc_accept_clients(struct tutti_rpc *self)
{
    tutti_error ignored;
    while (self->client_count < MOST_CLIENTS) {
        struct rpc_conn *conn = tutti_sys_alloc(sizeof(*conn), &ignored);
        if (!conn ||
            tutti_tcp_accept(self->listening, self->address_book.silence, &conn->fd, &ignored) ||
            conn->fd < 0 || tutti_address_book_follow(&self->address_book, conn->fd, &ignored)) {
            free(conn);
            return;
        }
        conn->since = tutti_now();
        conn->next = self->clients;
        self->clients = conn;
        self->client_count++;
    }
}

static void rpc_serve_clients(struct tutti_rpc *self)
{
    rpc_accept_clients(self);
    for (struct rpc_conn **place = &self->clients; *place;) {
        if (client_serve(self, *place))
            place = &(*place)->next;
        else
            client_drop(self, place);
    }
}

static void *rpc_run(void *arg)
{
    struct tutti_rpc *self = arg;
    struct epoll_event events[16];
    int64_t limit = INT64_MAX;
    for (bool has_read = false;; epoll_wait(self->address_book.events, events, 16, TICK_MS)) {
        pthread_mutex_lock(&self->lock);
        rpc_serve_clients(self);
        rpc_advance_calls(self);
        const bool has_notice = tutti_heartbeat_advance(&self->heartbeat) && !has_read;
        const struct tutti_heartbeat heartbeat = self->heartbeat;
        pthread_mutex_unlock(&self->lock);
        if (has_notice)
            self->read(self->reader, &heartbeat.heard);
        has_read |= has_notice;
        if ((heartbeat.is_linked || has_read) && !atomic_exchange(&self->has_started, true))
            tutti_sys_futex_wake(&self->has_started);
        if (heartbeat.is_closing)
            limit = tutti_min(limit, tutti_now() + time_to_close);
        if (heartbeat.is_closing && (!heartbeat.links || tutti_now() > limit))
            return NULL;
    }
}

struct tutti_rpc_call *tutti_rpc_call_start(struct tutti_rpc *self, int rank, int handler,
                                            const void *question, size_t size, tutti_error *err)
{
    struct rpc_conn *conn = tutti_sys_alloc(sizeof(*conn), err);
    if (!conn || conn_compose(self, conn, handler, question, size, err)) {
        free(conn);
        return NULL;
    }
    conn->call.rank = rank;
    conn->fd = -1;
    pthread_mutex_lock(&self->lock);
    tutti_status status = tutti_address_book_dial(&self->address_book, rank, &conn->fd, err);
    if (status == TUTTI_E_REMOTE)
        call_complete(self, conn, errno);
    if (!status) {
        conn->next = self->calls;
        self->calls = conn;
    }
    pthread_mutex_unlock(&self->lock);
    if (status != TUTTI_E_SYSTEM)
        return &conn->call;
    conn_free(conn);
    return NULL;
}

void tutti_rpc_call_free(struct tutti_rpc *self, struct tutti_rpc_call **call)
{
    struct rpc_conn *conn = (struct rpc_conn *)*call;
    if (!conn)
        return;
    struct rpc_conn **place = &self->calls;
    pthread_mutex_lock(&self->lock);
    while (*place && *place != conn)
        place = &(*place)->next;
    if (*place)
        conn_close(place);
    pthread_mutex_unlock(&self->lock);
    conn_free(conn);
    *call = NULL;
}

void tutti_rpc_announce(struct tutti_rpc *self, const struct tutti_failure *notice)
{
    pthread_mutex_lock(&self->lock);
    tutti_heartbeat_announce(&self->heartbeat, notice);
    pthread_mutex_unlock(&self->lock);
}

void tutti_rpc_register(struct tutti_rpc *self, struct tutti_rpc_handler *handler)
{
    pthread_mutex_lock(&self->lock);
    if (handler->number == TUTTI_RPC_ENGINES)
        handler->number += self->engines++;
    handler->next = self->handlers;
    self->handlers = handler;
    pthread_mutex_unlock(&self->lock);
}

void tutti_rpc_unregister(struct tutti_rpc *self, struct tutti_rpc_handler *handler)
{
    struct tutti_rpc_handler **place = &self->handlers;
    pthread_mutex_lock(&self->lock);
    while (*place && *place != handler)
        place = &(*place)->next;
    if (*place)
        *place = handler->next;
    pthread_mutex_unlock(&self->lock);
}

static tutti_status rpc_listen(struct tutti_rpc *self, struct tutti_peer_address *own,
                               tutti_error *err)
{
    struct tutti_address_book *address_book = &self->address_book;
    int listening;
    tutti_status status = tutti_interface_choose(&address_book->interface, err);
    if (status)
        return status;
    address_book->events = epoll_create1(EPOLL_CLOEXEC);
    if (address_book->events < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "make an epoll descriptor");
    if (tutti_tcp_listen(&address_book->interface, &own->endpoint, &listening, err) ||
        tutti_address_book_follow(address_book, listening, err))
        return err->status;
    self->listening = listening;
    own->pid = getpid();
    return TUTTI_OK;
}

tutti_status tutti_rpc_open(const struct tutti_rendezvous_client *client,
                            struct tutti_peer_address *own, struct tutti_rpc **out,
                            tutti_error *err)
{
    struct tutti_rpc *self =
        tutti_sys_alloc(sizeof(*self) + client->rank_map->size * sizeof(*own), err);
    if (!self)
        return TUTTI_E_SYSTEM;
    self->address_book = (struct tutti_address_book){
        .rank_map = client->rank_map,
        .peer_addresses = (struct tutti_peer_address *)(self + 1),
        .address = client->id->address,
        .silence = (int)client->settings->value[TUTTI_SET_NET_SILENCE_SECONDS],
        .events = -1,
    };
    self->listening = -1;
    self->heartbeat.address_book = &self->address_book;
    pthread_mutex_init(&self->lock, NULL);
    tutti_status status = rpc_listen(self, own, err);
    if (status)
        tutti_rpc_close(self);
    else
        *out = self;
    return status;
}

const struct tutti_address_book *tutti_rpc_address_book(const struct tutti_rpc *self)
{
    return &self->address_book;
}

tutti_status tutti_rpc_start(struct tutti_rpc *self, tutti_failure_notice_reader *read, void *arg,
                             tutti_stop *stop, tutti_error *err)
{
    self->read = read;
    self->reader = arg;
    tutti_status status = tutti_sys_thread(&self->thread, "tutti-rpc", rpc_run, self, err);
    self->has_thread = !status;
    while (!status && !self->has_started) {
        tutti_sys_futex_wait(&self->has_started, false, 20 * TUTTI_MS);
        status = tutti_stop_check(stop, err);
    }
    return status;
}

void tutti_rpc_close(struct tutti_rpc *self)
{
    if (self->has_thread) {
        pthread_mutex_lock(&self->lock);
        tutti_heartbeat_say_goodbye(&self->heartbeat);
        shutdown(self->listening, SHUT_RDWR); /* refuses clients, and wakes the thread */
        pthread_mutex_unlock(&self->lock);
        pthread_join(self->thread, NULL);
    }
    tutti_heartbeat_close(&self->heartbeat);
    while (self->clients)
        client_drop(self, &self->clients);
    if (self->listening >= 0)
        tutti_tcp_close(self->listening);
    if (self->address_book.events >= 0)
        close(self->address_book.events);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
