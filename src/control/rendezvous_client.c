/* A rank's side of rendezvous.h. */
#include "control/rendezvous.h"

#include "base/log.h"
#include "runtime/control_lock.h"
#include "runtime/timing.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Only the last of its bytes tells releases with different protocols apart. */
#define MAGIC_OF_ANY_RELEASE(magic) ((magic) << 8)

static const char stale[] = "the unique id is stale: it has been used, its init has failed, or the "
                            "process that made it has ended";

static struct tutti_rendezvous_client *client_of(struct tutti_session *session)
{
    return (void *)((char *)session - offsetof(struct tutti_rendezvous_client, session));
}

static void client_explain_no_route(struct tutti_rendezvous_client *client, int errnum)
{
    char theirs[sizeof(client->id->interface)];

    memcpy(theirs, client->id->interface, sizeof(theirs));
    tutti_text_make_printable(theirs, sizeof(theirs));
    tutti_error_set(&client->failure, TUTTI_E_REMOTE, errnum,
                    "reach the process that made the unique id at %s (its interface %s) from %s "
                    "(interface %s)",
                    tutti_endpoint_print(&client->id->endpoint).text, theirs,
                    tutti_endpoint_print(&client->interface.address).text, client->interface.name);
    tutti_socket_explain_timeout(errnum, &client->failure);
    tutti_error_append(&client->failure, "; ");
    if (errnum == ECONNREFUSED)
        tutti_error_append(&client->failure, "%s; or else ", stale);
    tutti_error_append(&client->failure,
                       "NCCL_SOCKET_IFNAME must name a network that all hosts share");
}

static void client_on_close(struct tutti_session *session, int errnum)
{
    struct tutti_rendezvous_client *client = client_of(session);
    const bool is_remote = client->interface.address.version;
    tutti_error *failure = &client->failure;

    if (tutti_errnum_is_lack(errnum))
        tutti_error_set(failure, TUTTI_E_SYSTEM, errnum, "talk to the maker of the unique id");
    else if (errnum == EACCES && !is_remote)
        tutti_error_set(failure, TUTTI_E_USAGE, 0, "the unique id belongs to another user");
    else if (errnum && errnum != ECONNRESET && is_remote)
        client_explain_no_route(client, errnum);
    else if (client->stage < TUTTI_ADMITTED)
        tutti_error_set(failure, TUTTI_E_REMOTE, 0, stale);
    else if (client->maker >= 0)
        tutti_error_set(failure, TUTTI_E_REMOTE, 0, "%s ended or aborted during init",
                        tutti_rank_name(client->maker).text);
    else
        tutti_error_set(failure, TUTTI_E_REMOTE, 0,
                        "the process that made the unique id has ended");
}

/* Returns false if the table does not have that size. */
static bool client_take_table(void *table, size_t size, const struct tutti_message *message)
{
    if (message->size != sizeof(struct tutti_reply) + size)
        return false;

    memcpy(table, (const struct tutti_reply *)message->bytes + 1, size);
    return true;
}

/* Returns false if the reply makes no sense. */
static bool client_take_reply(struct tutti_rendezvous_client *client,
                              const struct tutti_message *message)
{
    const struct tutti_reply *reply = message->bytes;
    const struct tutti_rank_map *rank_map = client->rank_map;
    const size_t ranks = rank_map->size;

    if (message->size < sizeof(*reply))
        return false;
    if (client->stage < TUTTI_ADMITTED)
        tutti_log_info("rank %d of %d has reached the process that made the unique id",
                       rank_map->rank, rank_map->size);

    if (reply->stage == TUTTI_COUNTED && client->stage < TUTTI_COUNTED) {
        if (!client_take_table(rank_map->host_of, ranks * sizeof(*rank_map->host_of), message))
            return false;
        client->key = reply->key;
        client->first_on_host = reply->first_on_host;
        client->agreed_config = reply->agreed_config;
    } else if (reply->stage == TUTTI_FORMED && client->stage == TUTTI_COUNTED) {
        if (!client_take_table(client->peer_addresses, ranks * sizeof(*client->peer_addresses),
                               message))
            return false;
    } else if (reply->stage != (client->stage < TUTTI_ADMITTED ? TUTTI_ADMITTED : client->stage)) {
        return false;
    }

    client->stage = reply->stage;
    client->maker = reply->maker;
    return true;
}

static void client_note_awaited(const struct tutti_rendezvous_client *client,
                                const struct tutti_reply *reply)
{
    bool awaited[TUTTI_MAX_WORLD];

    for (int rank = 0; rank < client->rank_map->size; rank++)
        awaited[rank] = reply->awaited[rank] && rank != client->rank_map->rank;
    tutti_wait_set_peers(client->limit.waiter, awaited);
}

static void client_on_message(struct tutti_session *session, struct tutti_message *message)
{
    struct tutti_rendezvous_client *client = client_of(session);
    const tutti_error *verdict = message->bytes;

    if (message->size >= sizeof(*verdict) && verdict->status) {
        client->failure = *verdict;
        tutti_text_make_printable(client->failure.text, sizeof(verdict->text));
    } else if (client_take_reply(client, message)) {
        client_note_awaited(client, message->bytes);
    } else {
        tutti_error_set(&client->failure, TUTTI_E_INTERNAL, 0,
                        "the reply of the process that made the unique id makes no sense");
    }

    if (client->failure.status || client->stage == TUTTI_FORMED)
        tutti_session_close(session);
}

tutti_status tutti_rendezvous_check(struct tutti_rendezvous_client *client, tutti_error *err)
{
    if (tutti_id_check_lack(client->id, err))
        return TUTTI_E_SYSTEM;
    if (!client->failure.status)
        return tutti_wait_limit_check(&client->limit, err);

    *err = client->failure;
    return err->status;
}

/* Needs the control lock. */
static tutti_status client_await_stage(struct tutti_rendezvous_client *client, tutti_stage stage,
                                       tutti_error *err)
{
    while (client->stage < (int)stage) {
        if (tutti_rendezvous_check(client, err))
            return err->status;
        tutti_control_sleep(TUTTI_DELAY(LIMIT_CHECK));
    }
    return TUTTI_OK;
}

static tutti_status client_find_server(struct tutti_rendezvous_client *client,
                                       struct tutti_destination *server, tutti_error *err)
{
    const struct tutti_id *id = client->id;
    const uint64_t *settings = client->hello.agreed_config.settings.value;

    if (MAGIC_OF_ANY_RELEASE(id->magic) != MAGIC_OF_ANY_RELEASE(TUTTI_MAGIC))
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "the unique id did not come from Tutti's ncclGetUniqueId");
    if (id->magic != TUTTI_MAGIC)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "the unique id came from another release of Tutti");
    if (tutti_host_identity(&client->hello.host, err))
        return TUTTI_E_SYSTEM;

    *server = (struct tutti_destination){
        .process = id->process, .key = id->key, .target = TUTTI_RENDEZVOUS_TARGET};
    if (client->hello.host == id->host)
        return TUTTI_OK;

    if (!id->endpoint.version)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "the unique id is from another host, which could not listen on any "
                          "interface: check NCCL_SOCKET_IFNAME there");
    if (tutti_interface_choose(&client->interface, err))
        return err->status;
    server->endpoint = id->endpoint;
    server->interface_index = client->interface.index;
    server->silence = (int)settings[TUTTI_SET_NET_SILENCE_SECONDS];
    return TUTTI_OK;
}

tutti_status tutti_rendezvous_enter(struct tutti_rendezvous_client *client, tutti_error *err)
{
    struct tutti_hello *hello = &client->hello;
    struct tutti_destination server;

    client->session =
        (struct tutti_session){.on_message = client_on_message, .on_close = client_on_close};
    client->stage = -1;
    if (client_find_server(client, &server, err))
        return err->status;
    snprintf(hello->release, sizeof(hello->release), TUTTI_VERSION);
    hello->made_the_id = tutti_id_is_ours(client->id);

    tutti_control_lock();
    tutti_status status = tutti_session_open(&client->session, &server, hello, sizeof(*hello), err);
    if (!status)
        status = client_await_stage(client, TUTTI_COUNTED, err);
    tutti_control_unlock();

    return status ? status : tutti_rank_map_arrange(client->rank_map, err);
}

tutti_status tutti_rendezvous_finish(struct tutti_rendezvous_client *client,
                                     const struct tutti_endpoint *endpoint, tutti_error *err)
{
    const struct tutti_report report = {.endpoint = *endpoint};

    tutti_control_lock();
    tutti_session_send(&client->session, &report, sizeof(report));
    tutti_status status = client_await_stage(client, TUTTI_FORMED, err);
    tutti_control_unlock();
    return status;
}

/* It waits a moment for the verdict, which shows that the server has passed the failure on. */
static void client_report_failure(struct tutti_rendezvous_client *client,
                                  const tutti_error *failure)
{
    const int64_t deadline = tutti_now() + TUTTI_DELAY(GOODBYE);
    struct tutti_report report = {0};

    tutti_error_set(&report.verdict, failure->status, 0, "%s", failure->text);
    tutti_session_send(&client->session, &report, sizeof(report));
    while (tutti_session_is_open(&client->session) && client->stage >= TUTTI_ADMITTED &&
           tutti_now() < deadline)
        tutti_control_sleep(TUTTI_DELAY(LIMIT_CHECK));
}

void tutti_rendezvous_leave(struct tutti_rendezvous_client *client, const tutti_error *failure)
{
    tutti_control_lock();
    if (failure)
        client_report_failure(client, failure);
    tutti_session_close(&client->session);

    /* The program may exit now, and the server's last replies must not go with it. */
    if (client->hello.made_the_id)
        tutti_sessions_flush(&client->limit);
    tutti_control_unlock();
}
