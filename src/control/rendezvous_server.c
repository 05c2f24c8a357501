/* The rendezvous server's side of rendezvous.h: one thread for each unique id. */
#include "control/rendezvous_state.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/sys.h"
#include "net/tcp.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* Clients that have not shown the secret can be only this many. The oldest makes room for the
     * next client. */
    MOST_UNAUTHENTICATED = 256,
    /* After a failure, ranks that come this much later still learn the cause. */
    LINGER_MS = 60000,
    UNAUTHENTICATED = -1,
};

enum listen_kind {
    LOCAL,
    REMOTE,
    LISTEN_KINDS
};

struct client {
    struct tutti_rendezvous_conn conn;
    int rank;
    bool is_in_this_process;
    uint64_t order;
    size_t received;
    union {
        struct tutti_hello hello;
        struct tutti_report report;
    };
};

struct rendezvous_server {
    struct tutti_address address;
    struct tutti_settings settings;
    struct tutti_rendezvous_state state;
    struct tutti_rendezvous_conn listen_fds[LISTEN_KINDS];
    int spare; /* a descriptor, or -1 */
    struct client *clients;
    struct pollfd *polled; /* the clients, then the listening sockets; in the same allocation */
    int capacity, client_count, unauthenticated;
    uint64_t accepted;
    uint64_t seconds_stalled; /* since the last rank came */
    /* Written under the lock. */
    int pid;
    tutti_error withdrawal;
    _Atomic uint32_t is_withdrawn;
    struct rendezvous_server *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static struct rendezvous_server *servers;
static struct {
    struct tutti_address address;
    tutti_error cause;
} last_starved;

static bool has_failed(const struct rendezvous_server *self)
{
    return self->state.reply.verdict.status;
}

/* Needs the lock, and comes before the hang-up that it explains. */
static void note_if_starved(const struct rendezvous_server *self, const tutti_error *cause)
{
    if (cause->status == TUTTI_E_SYSTEM) {
        last_starved.address = self->address;
        last_starved.cause = *cause;
    }
}

static struct rendezvous_server **server_find(const struct tutti_address *address)
{
    struct rendezvous_server **link = &servers;
    while (*link &&
           ((*link)->pid != getpid() || memcmp(&(*link)->address, address, sizeof(*address)) != 0))
        link = &(*link)->next;
    return link;
}

static void server_drop_client(struct rendezvous_server *self, int index)
{
    tutti_rendezvous_conn_close(&self->clients[index].conn);
    self->unauthenticated -= self->clients[index].rank == UNAUTHENTICATED;
    self->clients[index] = self->clients[--self->client_count];
}

static void server_drop_oldest_unauthenticated(struct rendezvous_server *self)
{
    int oldest = -1;
    for (int index = 0; index < self->client_count; index++) {
        const struct client *client = &self->clients[index];
        if (client->rank == UNAUTHENTICATED &&
            (oldest < 0 || client->order < self->clients[oldest].order))
            oldest = index;
    }
    server_drop_client(self, oldest);
}

static tutti_status server_grow(struct rendezvous_server *self, tutti_error *err)
{
    const int capacity = 2 * self->capacity + 8;
    struct client *clients = tutti_sys_alloc(
        capacity * sizeof(*clients) + (capacity + LISTEN_KINDS) * sizeof(struct pollfd), err);
    if (!clients)
        return TUTTI_E_SYSTEM;
    if (self->client_count)
        memcpy(clients, self->clients, self->client_count * sizeof(*clients));
    free(self->clients);
    self->clients = clients;
    self->polled = (struct pollfd *)(clients + capacity);
    self->capacity = capacity;
    return TUTTI_OK;
}

static void close_spare(struct rendezvous_server *self)
{
    if (self->spare >= 0)
        close(self->spare);
    self->spare = -1;
}

/* Out of descriptors, it gives up its spare one, so that clients can at least be told why. */
static bool make_room(struct rendezvous_server *self, const tutti_error *cause)
{
    bool has_hope = self->spare >= 0 || self->client_count;
    tutti_rendezvous_state_fail(&self->state, cause);
    close_spare(self);
    tutti_sys_sleep(TUTTI_MS);
    return has_hope;
}

static bool server_accept(struct rendezvous_server *self, enum listen_kind kind)
{
    const int silence = (int)self->settings.value[TUTTI_SET_NET_SILENCE_SECONDS];
    struct tutti_rendezvous_conn conn = {.is_tcp = kind == REMOTE};
    tutti_error err;
    if (self->client_count == self->capacity && server_grow(self, &err))
        return make_room(self, &err);
    tutti_status status = conn.is_tcp
                              ? tutti_tcp_accept(self->listen_fds[kind].fd, silence, &conn.fd, &err)
                              : tutti_socket_accept(self->listen_fds[kind].fd, &conn.fd, &err);
    self->state.greeted += status == TUTTI_E_REMOTE; /* it won't call again */
    if (status)
        return make_room(self, &err);
    if (conn.fd < 0)
        return true;
    if (self->unauthenticated == MOST_UNAUTHENTICATED)
        server_drop_oldest_unauthenticated(self);
    self->clients[self->client_count++] =
        (struct client){conn, UNAUTHENTICATED, .order = self->accepted++};
    self->unauthenticated++;
    return true;
}

static void server_on_client_lost(struct rendezvous_server *self, const struct client *client)
{
    const int errnum = tutti_tcp_is_hang_up(client->conn.errnum) ? 0 : client->conn.errnum;
    tutti_error err;
    tutti_error_set(&err, TUTTI_E_REMOTE, errnum, "rank %d %s during init", client->rank,
                    errnum ? "was cut off" : "ended or aborted");
    tutti_rendezvous_state_fail(&self->state, &err);
}

static void server_reply(struct rendezvous_server *self, struct client *client)
{
    const struct tutti_reply *reply = &self->state.reply;
    tutti_error err;
    size_t size;
    const void *table = tutti_rendezvous_state_table(&self->state, &size);
    tutti_status status =
        tutti_rendezvous_conn_send(&client->conn, reply, sizeof(*reply), &self->is_withdrawn, &err);
    if (!status && table)
        status = tutti_rendezvous_conn_send(&client->conn, table, size, &self->is_withdrawn, &err);
    if (status == TUTTI_E_REMOTE)
        server_on_client_lost(self, client);
    else if (status)
        tutti_rendezvous_state_fail(&self->state, &err);
}

/* Those of this process come last, since they may exit once they know. */
static void server_reply_to_ranks(struct rendezvous_server *self)
{
    for (int late = 0; late < 2; late++) {
        for (struct client *client = self->clients; client < self->clients + self->client_count;
             client++) {
            if (client->rank != UNAUTHENTICATED && client->is_in_this_process == late)
                server_reply(self, client);
        }
    }
}

static void server_on_hello(struct rendezvous_server *self, int index)
{
    struct client *client = &self->clients[index];
    struct tutti_hello *hello = &client->hello;
    const int maker = self->state.reply.maker;
    tutti_error err;
    tutti_status status =
        tutti_rendezvous_conn_take(&client->conn, hello, sizeof(*hello), &client->received, &err);
    if (status == TUTTI_IN_PROGRESS)
        return;
    if (status == TUTTI_E_SYSTEM) { /* it may be a rank, which the others would wait for */
        tutti_rendezvous_state_fail(&self->state, &err);
    } else if (status || hello->magic != TUTTI_MAGIC ||
               !tutti_secret_matches(&self->address, hello->secret)) {
        server_drop_client(self, index);
        return;
    }
    tutti_rendezvous_state_on_hello(&self->state, hello);
    client->rank = has_failed(self) ? 0 : hello->rank; /* authenticated, whatever it claims */
    client->is_in_this_process = hello->made_the_id;
    client->received = self->seconds_stalled = 0;
    self->unauthenticated--;
    if (has_failed(self))
        return;
    if (self->state.reply.maker != maker || self->state.reply.stage == TUTTI_COUNTED)
        server_reply_to_ranks(self);
    else
        server_reply(self, client);
}

static void server_on_report(struct rendezvous_server *self, int index)
{
    struct client *client = &self->clients[index];
    tutti_error ignored;
    tutti_status status = tutti_rendezvous_conn_take(
        &client->conn, &client->report, sizeof(client->report), &client->received, &ignored);
    if (!status) {
        tutti_rendezvous_state_on_report(&self->state, client->rank, &client->report);
        client->received = 0;
    } else if (status != TUTTI_IN_PROGRESS) {
        server_on_client_lost(self, client);
    }
}

/* With the last reply: that the communicator has formed, or why not. */
static void server_release_ranks(struct rendezvous_server *self)
{
    server_reply_to_ranks(self);
    for (int index = self->client_count - 1; index >= 0; index--) {
        if (self->clients[index].rank != UNAUTHENTICATED)
            server_drop_client(self, index);
    }
}

static void count_stalled_second(struct rendezvous_server *self)
{
    const uint64_t *limits = self->settings.value, seconds = ++self->seconds_stalled;
    tutti_error stall;
    tutti_error_set(&stall, TUTTI_E_TIMEOUT, 0, "init of %d ranks has waited %d s for ",
                    self->state.first.size, (int)seconds);
    tutti_error_append_ranks(&stall, self->state.awaited, self->state.first.size);
    if (seconds == limits[TUTTI_SET_TIMEOUT]) {
        tutti_error_append(&stall, " (TUTTI_TIMEOUT)");
        tutti_rendezvous_state_fail(&self->state, &stall);
    } else if (seconds == limits[TUTTI_SET_STALL_SECONDS]) {
        tutti_log_problem("stall", stall.text);
    }
}

static int await_clients(struct rendezvous_server *self)
{
    for (int i = 0; i < self->client_count + LISTEN_KINDS; i++) {
        int fd = i < self->client_count ? self->clients[i].conn.fd
                                        : self->listen_fds[i - self->client_count].fd;
        self->polled[i] = (struct pollfd){.fd = fd, .events = POLLIN};
    }
    return poll(self->polled, self->client_count + LISTEN_KINDS,
                has_failed(self)      ? LINGER_MS
                : self->state.greeted ? 1000
                                      : -1);
}

/* Returns whether there is more to wait for. */
static bool serve_once(struct rendezvous_server *self)
{
    const struct tutti_rendezvous_state *state = &self->state;
    const int clients = self->client_count, events = await_clients(self);
    if (self->is_withdrawn || (!events && has_failed(self)))
        return false;
    if (!events)
        count_stalled_second(self);
    const bool is_readable[LISTEN_KINDS] = {self->polled[clients].revents,
                                            self->polled[clients + 1].revents};
    for (int index = clients - 1; index >= 0; index--) {
        if (self->polled[index].revents)
            (self->clients[index].rank == UNAUTHENTICATED ? server_on_hello
                                                          : server_on_report)(self, index);
    }
    for (enum listen_kind kind = 0; kind < LISTEN_KINDS; kind++) {
        if (is_readable[kind] && !server_accept(self, kind))
            return false;
    }
    if (!has_failed(self))
        return state->reply.stage != TUTTI_FORMED;
    server_release_ranks(self);
    return !state->first.size || state->greeted < state->first.size;
}

static void server_stop_listening(struct rendezvous_server *self)
{
    for (enum listen_kind kind = 0; kind < LISTEN_KINDS; kind++)
        tutti_rendezvous_conn_close(&self->listen_fds[kind]);
    close_spare(self);
}

static void server_free(struct rendezvous_server *self)
{
    server_stop_listening(self);
    while (self->client_count)
        server_drop_client(self, 0);
    tutti_rendezvous_state_close(&self->state);
    free(self->clients);
    free(self);
}

/* It stops listening first, so that a rank which has its reply finds the id stale. */
static void *server_run(void *arg)
{
    struct rendezvous_server *self = arg;
    while (serve_once(self))
        ;
    pthread_mutex_lock(&lock);
    if (self->is_withdrawn)
        tutti_rendezvous_state_fail(&self->state, &self->withdrawal);
    note_if_starved(self, &self->state.reply.verdict);
    server_stop_listening(self);
    pthread_mutex_unlock(&lock);
    server_release_ranks(self);
    pthread_mutex_lock(&lock);
    *server_find(&self->address) = self->next;
    server_free(self);
    pthread_cond_broadcast(&ended);
    pthread_mutex_unlock(&lock);
    return NULL;
}

bool tutti_id_is_ours(const struct tutti_id *id)
{
    pthread_mutex_lock(&lock);
    bool found = *server_find(&id->address);
    pthread_mutex_unlock(&lock);
    return found;
}

void tutti_id_withdraw(const struct tutti_id *id, const tutti_error *reason)
{
    pthread_mutex_lock(&lock);
    for (struct rendezvous_server *self; (self = *server_find(&id->address));) {
        self->withdrawal = *reason;
        self->is_withdrawn = true;
        note_if_starved(self, reason);
        shutdown(self->listen_fds[LOCAL].fd, SHUT_RDWR); /* ends its poll() */
        pthread_cond_wait(&ended, &lock);
    }
    pthread_mutex_unlock(&lock);
}

void tutti_id_explain(const struct tutti_id *id, tutti_error *err)
{
    pthread_mutex_lock(&lock);
    if (last_starved.cause.status &&
        !memcmp(&last_starved.address, &id->address, sizeof(id->address)))
        *err = last_starved.cause;
    pthread_mutex_unlock(&lock);
}

/* A job on one host needs no network, so only a lack of resources is a failure. */
static tutti_status server_listen_tcp(struct rendezvous_server *self, struct tutti_id *id,
                                      tutti_error *err)
{
    struct tutti_interface interface;
    tutti_status status = tutti_interface_choose(&interface, err);
    if (!status)
        status = tutti_tcp_listen(&interface, &id->endpoint, &self->listen_fds[REMOTE].fd, err);
    if (!status)
        snprintf(id->interface, sizeof(id->interface), "%s", interface.name);
    if (status != TUTTI_E_USAGE)
        return status;
    tutti_log_info("the unique id serves only this host: %s", err->text);
    return TUTTI_OK;
}

static tutti_status server_prepare(struct rendezvous_server *self, struct tutti_id *id,
                                   tutti_error *err)
{
    *id = (struct tutti_id){.magic = TUTTI_MAGIC};
    tutti_status status = tutti_settings_read(&self->settings, err);
    if (status)
        return status;
    if (tutti_host_identity(&id->host, err) || tutti_rendezvous_state_open(&self->state, err) ||
        server_grow(self, err) || tutti_sys_random(&id->address, sizeof(id->address), err) ||
        tutti_socket_listen(&id->address, &self->listen_fds[LOCAL].fd, err))
        return TUTTI_E_SYSTEM;
    self->address = id->address;
    self->spare = fcntl(self->listen_fds[LOCAL].fd, F_DUPFD_CLOEXEC, 0);
    return server_listen_tcp(self, id, err);
}

tutti_status tutti_id_create(struct tutti_id *id, tutti_error *err)
{
    struct rendezvous_server *self = tutti_sys_alloc(sizeof(*self), err);
    if (!self)
        return TUTTI_E_SYSTEM;
    for (enum listen_kind kind = 0; kind < LISTEN_KINDS; kind++)
        self->listen_fds[kind] = (struct tutti_rendezvous_conn){.fd = -1, .is_tcp = kind == REMOTE};
    self->spare = -1;
    tutti_status status = server_prepare(self, id, err);
    pthread_mutex_lock(&lock);
    if (!status)
        status = tutti_sys_thread(NULL, "tutti-rdv", server_run, self, err);
    if (!status) {
        self->pid = getpid();
        self->next = servers;
        servers = self;
    }
    pthread_mutex_unlock(&lock);
    if (status)
        server_free(self);
    return status;
}
