#include "control/rendezvous.h"

#include "base/log.h"
#include "net/tcp.h"

#include <errno.h>
#include <string.h>

static const char stale[] = "the unique id is stale: it has been used, its init has failed, or the "
                            "process that made it has ended";

static tutti_status explain_no_route(const struct tutti_rendezvous_client *client, int errnum,
                                     tutti_error *err)
{
    char theirs[sizeof(client->id->interface)];
    memcpy(theirs, client->id->interface, sizeof(theirs));
    tutti_text_make_printable(theirs, sizeof(theirs));
    tutti_error_set(err, TUTTI_E_REMOTE, errnum,
                    "reach the process that made the unique id at %s (its interface %s) from %s "
                    "(interface %s)",
                    tutti_endpoint_print(&client->id->endpoint).text, theirs,
                    tutti_endpoint_print(&client->interface.address).text, client->interface.name);
    tutti_error_append(err, "; %s%sNCCL_SOCKET_IFNAME must name a network that all hosts share",
                       errnum == ECONNREFUSED ? stale : "",
                       errnum == ECONNREFUSED ? "; or else " : "");
    return TUTTI_E_REMOTE;
}

static tutti_status explain_loss(const struct tutti_rendezvous_client *client, tutti_error *err)
{
    const int errnum = client->conn.errnum;
    if (tutti_stop_check(client->stop, err))
        return TUTTI_E_REMOTE;
    if (errnum && errnum != ECONNRESET)
        return explain_no_route(client, errnum, err);
    if (client->is_admitted && client->reply.maker >= 0)
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "rank %d ended or aborted during init",
                          client->reply.maker);
    return tutti_error_prefix(err, "wait for the process that made the unique id");
}

static tutti_status client_receive(struct tutti_rendezvous_client *client, void *message,
                                   size_t size, tutti_error *err)
{
    tutti_status status =
        tutti_rendezvous_conn_receive(&client->conn, message, size, client->stop, err);
    return status == TUTTI_E_REMOTE ? explain_loss(client, err) : status;
}

static tutti_status await_stage(struct tutti_rendezvous_client *client, tutti_stage stage,
                                tutti_error *err)
{
    struct tutti_reply reply;
    do {
        tutti_status status = client_receive(client, &reply, sizeof(reply), err);
        if (status)
            return status;
        if (reply.verdict.status) {
            *err = reply.verdict;
            tutti_text_make_printable(err->text, sizeof(err->text));
            return err->status;
        }
        if (!client->is_admitted)
            tutti_log_info("rank %d of %d has reached the process that made the unique id",
                           client->rank_map->rank, client->rank_map->size);
        client->is_admitted = true;
        client->reply = reply;
    } while (reply.stage != (int32_t)stage);
    return TUTTI_OK;
}

/* A rendezvous server that has hung up may have left its reason behind, so that is no failure
 * yet. */
static tutti_status client_send(struct tutti_rendezvous_client *client, const void *message,
                                size_t size, tutti_error *err)
{
    tutti_status status =
        tutti_rendezvous_conn_send(&client->conn, message, size, client->stop, err);
    if (status != TUTTI_E_REMOTE)
        return status;
    return client->conn.errnum && client->conn.errnum != ECONNRESET ? explain_loss(client, err)
                                                                    : TUTTI_OK;
}

static tutti_status client_connect_tcp(struct tutti_rendezvous_client *client, tutti_error *err)
{
    const int silence = (int)client->settings->value[TUTTI_SET_NET_SILENCE_SECONDS];
    if (!client->id->endpoint.version)
        return tutti_fail(err, TUTTI_E_USAGE, 0,
                          "the unique id is from another host, which could not listen on any "
                          "interface: check NCCL_SOCKET_IFNAME there");
    tutti_status status = tutti_interface_choose(&client->interface, err);
    if (status)
        return status;
    client->conn.is_tcp = true;
    status =
        tutti_tcp_dial(&client->interface, &client->id->endpoint, silence, &client->conn.fd, err);
    return status == TUTTI_E_REMOTE ? explain_no_route(client, errno, err) : status;
}

static tutti_status client_connect(struct tutti_rendezvous_client *client, uint64_t host,
                                   tutti_error *err)
{
    if (host != client->id->host)
        return client_connect_tcp(client, err);
    tutti_status status =
        tutti_socket_connect(&client->id->address, client->stop, &client->conn.fd, err);
    return status == TUTTI_E_REMOTE ? tutti_fail(err, TUTTI_E_REMOTE, 0, stale) : status;
}

static tutti_status client_await_rank_map(struct tutti_rendezvous_client *client, tutti_error *err)
{
    struct tutti_rank_map *rank_map = client->rank_map;
    tutti_status status = await_stage(client, TUTTI_COUNTED, err);
    if (!status && client->reply.hosts > 1)
        status = client_receive(client, rank_map->host_of,
                                rank_map->size * sizeof(*rank_map->host_of), err);
    if (!status)
        status = tutti_rank_map_arrange(rank_map, err);
    client->neighbours = client->id->address;
    client->neighbours.name[0] = client->reply.name[0];
    client->neighbours.name[1] = client->reply.name[1] + rank_map->host;
    return status;
}

tutti_status tutti_rendezvous_enter(struct tutti_rendezvous_client *client, uint64_t build,
                                    tutti_error *err)
{
    const struct tutti_id *id = client->id;
    struct tutti_hello hello = {
        .magic = TUTTI_MAGIC,
        .secret = {id->address.secret[0], id->address.secret[1]},
        .release = TUTTI_VERSION,
        .rank = client->rank_map->rank,
        .size = client->rank_map->size,
        .build = build,
        .made_the_id = tutti_id_is_ours(id),
    };
    if (id->magic != TUTTI_MAGIC)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "the unique id did not come from Tutti's ncclGetUniqueId");
    client->conn.fd = -1;
    tutti_status status = tutti_host_identity(&hello.host, err);
    if (!status)
        status = client_connect(client, hello.host, err);
    if (!status)
        status = client_send(client, &hello, sizeof(hello), err);
    if (!status)
        status = client_await_rank_map(client, err);
    if (status)
        tutti_rendezvous_conn_close(&client->conn);
    return status;
}

tutti_status tutti_rendezvous_finish(struct tutti_rendezvous_client *client,
                                     const struct tutti_report *report,
                                     struct tutti_peer_address *peer_addresses, tutti_error *err)
{
    tutti_status status = report ? client_send(client, report, sizeof(*report), err) : TUTTI_OK;
    if (report && report->verdict.status) {
        *err = report->verdict;
        status = err->status;
    }
    if (!status)
        status = await_stage(client, TUTTI_FORMED, err);
    if (!status && client->rank_map->hosts > 1)
        status = client_receive(client, peer_addresses,
                                client->rank_map->size * sizeof(*peer_addresses), err);
    tutti_rendezvous_conn_close(&client->conn);
    return status;
}
