#include "control/query.h"

#include "base/clock.h"
#include "base/sys.h"

static const int64_t first_pause = 50 * TUTTI_MS, longest_pause = 2 * TUTTI_SECOND;
static const int64_t time_to_answer = 2 * TUTTI_SECOND;

static int64_t back_off(int64_t *pause)
{
    *pause = *pause ? (int64_t)tutti_min(2 * *pause, longest_pause) : first_pause;
    return tutti_now() + *pause;
}

tutti_status tutti_ping(struct tutti_rpc *rpc, struct tutti_ping *ping, int rank, tutti_error *err)
{
    if (ping->call && ping->call->rank != rank)
        tutti_ping_end(rpc, ping);
    if (!ping->call && tutti_now() >= ping->next)
        ping->call = tutti_rpc_call_start(rpc, rank, TUTTI_RPC_NONE, NULL, 0, err);
    const tutti_rpc_call_state state = ping->call ? ping->call->state : TUTTI_RPC_CALL_PENDING;
    if (state == TUTTI_RPC_CALL_ANSWERED) {
        tutti_rpc_call_free(rpc, &ping->call);
        ping->next = back_off(&ping->pause);
    } else if (state != TUTTI_RPC_CALL_PENDING) {
        *err = ping->call->failure;
        return err->status;
    }
    return TUTTI_OK;
}

void tutti_ping_end(struct tutti_rpc *rpc, struct tutti_ping *ping)
{
    tutti_rpc_call_free(rpc, &ping->call);
    *ping = (struct tutti_ping){0};
}

/* -1 once the round has had them all. */
static int next_to_ask(struct tutti_host_query *host_query, const struct tutti_rank_map *rank_map,
                       int rank)
{
    if (host_query->hosts_asked == (rank < 0 ? rank_map->hosts - 1 : 1))
        return -1;
    host_query->hosts_asked++;
    int host = rank < 0 ? (rank_map->host + host_query->hosts_asked) % rank_map->hosts
                        : rank_map->host_of[rank];
    unsigned local_rank =
        tutti_rank_map_local_rank(rank_map, rank < 0 ? rank_map->rank : rank) + host_query->round;
    return tutti_rank_map_rank(rank_map, host,
                               local_rank % tutti_rank_map_ranks_on(rank_map, host));
}

bool tutti_query_hosts(struct tutti_rpc *rpc, struct tutti_host_query *host_query, int handler,
                       int rank, tutti_answer_reader *read, void *arg)
{
    const struct tutti_rank_map *rank_map = tutti_rpc_address_book(rpc)->rank_map;
    const int64_t now = tutti_now();
    bool is_over = now >= host_query->next;
    tutti_error ignored;
    for (int i = 0, whom; i < TUTTI_HOST_QUERY_WIDTH && now >= host_query->next; i++) {
        struct tutti_rpc_call *call = host_query->calls[i];
        const tutti_rpc_call_state state = call ? call->state : TUTTI_RPC_CALL_PENDING;
        if (state == TUTTI_RPC_CALL_ANSWERED)
            read(arg, rank_map->host_of[call->rank], call->answer, call->answer_size);
        if (state != TUTTI_RPC_CALL_PENDING || now - host_query->asked_at[i] > time_to_answer)
            tutti_rpc_call_free(rpc, &host_query->calls[i]);
        if (!host_query->calls[i] && (whom = next_to_ask(host_query, rank_map, rank)) >= 0) {
            host_query->calls[i] = tutti_rpc_call_start(rpc, whom, handler, NULL, 0, &ignored);
            host_query->asked_at[i] = now;
        }
        is_over &= !host_query->calls[i];
    }
    if (is_over) {
        host_query->hosts_asked = 0;
        host_query->round++;
        host_query->next = back_off(&host_query->pause);
    }
    return is_over;
}

void tutti_query_hosts_end(struct tutti_rpc *rpc, struct tutti_host_query *host_query)
{
    for (int i = 0; i < TUTTI_HOST_QUERY_WIDTH; i++)
        tutti_rpc_call_free(rpc, &host_query->calls[i]);
    *host_query = (struct tutti_host_query){0};
}
