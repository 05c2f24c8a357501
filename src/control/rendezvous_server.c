/* The rendezvous server's side of rendezvous.h. It runs on the service thread, under the control
 * lock. */
#include "control/rendezvous_state.h"

#include "base/log.h"
#include "net/server.h"
#include "runtime/control_lock.h"
#include "runtime/timing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A rank that has been admitted. */
struct client {
    struct tutti_session session;
    struct rendezvous_server *server;
    int rank;
    struct client *next;
};

/* Only its own timer's callback frees it. */
struct rendezvous_server {
    struct tutti_listener listener;
    struct tutti_timer timer;
    struct tutti_rendezvous_state state;
    struct client *clients;
    int64_t linger_until; /* once it has failed */
    bool has_ended;
};

static struct {
    uint64_t key;
    tutti_error cause;
} last_lack;

static bool server_has_failed(const struct rendezvous_server *server)
{
    return server->state.reply.verdict.status;
}

static struct rendezvous_server *server_find(const struct tutti_id *id)
{
    return (struct rendezvous_server *)tutti_listener_find(id->key, TUTTI_RENDEZVOUS_TARGET);
}

static void server_drop_clients(struct rendezvous_server *server)
{
    while (server->clients) {
        struct client *client = server->clients;
        server->clients = client->next;
        tutti_session_close(&client->session);
        free(client);
    }
}

static void server_end(struct rendezvous_server *server)
{
    server_drop_clients(server);
    tutti_listener_close(&server->listener);
    server->has_ended = true;
    tutti_timer_set(&server->timer, 0);
}

static void server_reply_to_all(struct rendezvous_server *server)
{
    const struct tutti_reply *reply = &server->state.reply;

    for (struct client *client = server->clients; client; client = client->next)
        tutti_session_send(&client->session, reply, sizeof(*reply));
}

/* It stays for the ranks that have yet to come, so that they learn the cause too. */
static void server_announce_failure(struct rendezvous_server *server)
{
    const struct tutti_rendezvous_state *state = &server->state;

    if (state->reply.verdict.status == TUTTI_E_SYSTEM) {
        last_lack.key = server->listener.key;
        last_lack.cause = state->reply.verdict;
    }
    server_reply_to_all(server);
    server_drop_clients(server);

    server->linger_until = tutti_now() + TUTTI_DELAY(RENDEZVOUS_LINGER);
    tutti_timer_set(&server->timer, TUTTI_DELAY(RENDEZVOUS_LINGER));
    if (state->greeted && state->greeted >= state->first.size)
        server_end(server);
}

static void server_fail(struct rendezvous_server *server, const tutti_error *cause)
{
    tutti_rendezvous_state_fail(&server->state, cause);
    server_announce_failure(server);
}

/* The reply with its table, for the ranks of `host`. */
static struct tutti_payload *server_compose(const struct rendezvous_server *server, int host,
                                            tutti_error *err)
{
    const struct tutti_rendezvous_state *state = &server->state;
    size_t size;
    const void *table = tutti_rendezvous_state_table(state, &size);

    struct tutti_payload *payload = tutti_payload_create(sizeof(state->reply) + size, err);
    if (!payload)
        return NULL;

    struct tutti_reply *reply = memcpy(payload->bytes, &state->reply, sizeof(*reply));
    reply->first_on_host = state->peer_addresses[state->first_rank[host]].process;
    memcpy(reply + 1, table, size);
    return payload;
}

static void server_announce_counted(struct rendezvous_server *server)
{
    tutti_error err;

    for (struct client *client = server->clients; client; client = client->next) {
        struct tutti_payload *payload =
            server_compose(server, server->state.host_of[client->rank], &err);
        if (!payload) {
            server_fail(server, &err);
            return;
        }
        tutti_session_send_payload(&client->session, payload);
        tutti_payload_release(payload);
    }
}

static void server_announce_formed(struct rendezvous_server *server)
{
    tutti_error err;

    struct tutti_payload *payload = server_compose(server, 0, &err);
    if (!payload) {
        server_fail(server, &err);
        return;
    }

    for (struct client *client = server->clients; client; client = client->next)
        tutti_session_send_payload(&client->session, payload);
    tutti_payload_release(payload);
    server_end(server);
}

/* ---- Events ---- */

static void client_on_message(struct tutti_session *session, struct tutti_message *message)
{
    const struct client *client = (struct client *)session;
    struct rendezvous_server *server = client->server;
    struct tutti_report report = {.verdict = {TUTTI_E_INTERNAL, "its report has the wrong size"}};

    if (message->size == sizeof(report))
        memcpy(&report, message->bytes, sizeof(report));
    tutti_rendezvous_state_on_report(&server->state, client->rank, &report);

    if (server_has_failed(server))
        server_announce_failure(server);
    else if (server->state.reply.stage == TUTTI_FORMED)
        server_announce_formed(server);
    else
        tutti_timer_set(&server->timer, TUTTI_DELAY(RENDEZVOUS_NOTICE));
}

static void client_on_close(struct tutti_session *session, int errnum)
{
    const struct client *client = (struct client *)session;
    const int cause = tutti_socket_is_hang_up(errnum) ? 0 : errnum;
    tutti_error err;

    tutti_error_set(&err, TUTTI_E_REMOTE, cause, "%s %s during init",
                    tutti_rank_name(client->rank).text, cause ? "was cut off" : "ended or aborted");
    tutti_socket_explain_timeout(errnum, &err);
    server_fail(client->server, &err);
}

static tutti_status server_admit(struct rendezvous_server *server,
                                 struct tutti_session_request *request, int rank, tutti_error *err)
{
    struct client *client = tutti_sys_alloc(sizeof(*client), err);
    if (!client)
        return TUTTI_E_SYSTEM;

    *client = (struct client){
        .session = {.on_message = client_on_message, .on_close = client_on_close},
        .server = server,
        .rank = rank,
        .next = server->clients,
    };
    server->clients = client;
    tutti_session_accept(&client->session, request);
    return TUTTI_OK;
}

/* Another release's hello may have another size. */
static void server_on_hello(struct tutti_listener *listener, struct tutti_session_request *request)
{
    struct rendezvous_server *server = (struct rendezvous_server *)listener;
    struct tutti_reply *reply = &server->state.reply;
    const int maker = reply->maker;
    struct tutti_hello hello = {0};

    memcpy(&hello, request->message.bytes, tutti_min(request->message.size, sizeof(hello)));
    tutti_rendezvous_state_on_hello(&server->state, &hello);
    if (server_has_failed(server) || server_admit(server, request, hello.rank, &reply->verdict)) {
        tutti_session_answer(request, reply, sizeof(*reply));
        server_announce_failure(server);
        return;
    }

    tutti_timer_set(&server->timer, TUTTI_DELAY(RENDEZVOUS_NOTICE));
    if (reply->stage == TUTTI_COUNTED)
        server_announce_counted(server);
    else if (reply->maker != maker)
        server_reply_to_all(server);
    else
        tutti_session_send(&server->clients->session, reply, sizeof(*reply));
}

/* The caller may be a rank, which the others would wait for. */
static void server_on_lack(struct tutti_listener *listener, const tutti_error *err)
{
    server_fail((struct rendezvous_server *)listener, err);
}

static void server_on_timer(void *arg)
{
    struct rendezvous_server *server = arg;

    tutti_control_lock();
    if (!server_has_failed(server))
        server_reply_to_all(server);
    else if (tutti_now() < server->linger_until)
        tutti_timer_set(&server->timer, server->linger_until - tutti_now());
    else
        server_end(server);

    if (server->has_ended) {
        tutti_timer_close(&server->timer);
        tutti_rendezvous_state_close(&server->state);
        free(server);
    }
    tutti_control_unlock();
}

/* ---- Ids ---- */

bool tutti_id_is_ours(const struct tutti_id *id)
{
    tutti_control_lock();
    const bool is_ours = server_find(id);
    tutti_control_unlock();
    return is_ours;
}

void tutti_id_withdraw(const struct tutti_id *id, const tutti_error *reason)
{
    tutti_control_lock();
    struct rendezvous_server *server = server_find(id);
    if (server) {
        server_fail(server, reason);
        server_end(server);
    }
    tutti_control_unlock();
}

tutti_status tutti_id_check_lack(const struct tutti_id *id, tutti_error *err)
{
    tutti_control_lock();
    const bool is_lacking = last_lack.cause.status && last_lack.key == id->key;
    if (is_lacking)
        *err = last_lack.cause;
    tutti_control_unlock();
    return is_lacking ? TUTTI_E_SYSTEM : TUTTI_OK;
}

/* A job on one host needs no network, so only a lack of resources is a failure. */
static tutti_status server_listen_tcp(struct rendezvous_server *server, struct tutti_id *id,
                                      tutti_error *err)
{
    struct tutti_interface interface;
    struct tutti_settings settings;

    if (tutti_settings_read(&settings, err))
        return err->status;
    const int silence = (int)settings.value[TUTTI_SET_NET_SILENCE_SECONDS];

    tutti_status status = tutti_interface_choose(&interface, err);
    if (!status)
        status =
            tutti_listener_open_tcp(&server->listener, &interface, silence, &id->endpoint, err);
    if (!status)
        snprintf(id->interface, sizeof(id->interface), "%s", interface.name);
    if (status != TUTTI_E_USAGE)
        return status;

    tutti_log_info("the unique id serves only this host: %s", err->text);
    return TUTTI_OK;
}

static tutti_status server_listen(struct rendezvous_server *server, struct tutti_id *id,
                                  tutti_error *err)
{
    *id = (struct tutti_id){.magic = TUTTI_MAGIC};
    if (tutti_host_identity(&id->host, err) || tutti_sys_random(&id->key, sizeof(id->key), err) ||
        tutti_rendezvous_state_open(&server->state, err))
        return TUTTI_E_SYSTEM;

    server->listener = (struct tutti_listener){.key = id->key,
                                               .target = TUTTI_RENDEZVOUS_TARGET,
                                               .on_request = server_on_hello,
                                               .on_lack = server_on_lack};
    return tutti_listener_open(&server->listener, &id->process, err);
}

tutti_status tutti_id_create_locked(struct tutti_id *id, tutti_id_reach reach, tutti_error *err)
{
    struct rendezvous_server *server = tutti_sys_alloc(sizeof(*server), err);

    if (!server || tutti_timer_open(&server->timer, server_on_timer, server, err)) {
        free(server);
        return TUTTI_E_SYSTEM;
    }

    tutti_status status = server_listen(server, id, err);
    if (!status && reach == TUTTI_ID_FOR_ANY_HOST)
        status = server_listen_tcp(server, id, err);
    if (status)
        server_end(server);
    return status;
}

tutti_status tutti_id_create(struct tutti_id *id, tutti_id_reach reach, tutti_error *err)
{
    tutti_service_catch_up();

    tutti_control_lock();
    tutti_status status = tutti_id_create_locked(id, reach, err);
    tutti_control_unlock();
    return status;
}
