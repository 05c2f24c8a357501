#include "control/query.h"

#include "runtime/timing.h"

/* Returns when to ask next. */
static int64_t query_back_off(int64_t *pause)
{
    *pause =
        *pause ? (int64_t)tutti_min(2 * *pause, TUTTI_DELAY(PING_LAST)) : TUTTI_DELAY(PING_FIRST);
    return tutti_now() + *pause;
}

tutti_status tutti_ping(const struct tutti_rpc *rpc, struct tutti_ping *ping, int rank,
                        tutti_error *err)
{
    if (ping->call && ping->call->rank != rank)
        tutti_ping_end(ping);
    if (!ping->call && tutti_now() >= ping->next)
        ping->call = tutti_rpc_call_start(rpc, rank, TUTTI_RPC_PING, NULL, 0, err);

    const tutti_rpc_call_state state = tutti_rpc_call_poll(ping->call);
    if (state == TUTTI_RPC_CALL_ANSWERED) {
        tutti_rpc_call_free(&ping->call);
        ping->next = query_back_off(&ping->pause);
    } else if (state != TUTTI_RPC_CALL_PENDING) {
        *err = ping->call->failure;
        return err->status;
    }
    return TUTTI_OK;
}

void tutti_ping_end(struct tutti_ping *ping)
{
    tutti_rpc_call_free(&ping->call);
    *ping = (struct tutti_ping){0};
}

/* -1 once the round has had them all. */
static int query_next_rank(struct tutti_host_query *query, const struct tutti_rank_map *rank_map,
                           int rank)
{
    const bool asks_all = rank < 0;

    if (query->hosts_asked == (asks_all ? rank_map->hosts - 1 : 1))
        return -1;
    query->hosts_asked++;

    const int host = asks_all ? (rank_map->host + query->hosts_asked) % rank_map->hosts
                              : rank_map->host_of[rank];
    const unsigned local_rank =
        tutti_rank_map_local_rank(rank_map, asks_all ? rank_map->rank : rank) + query->round;
    return tutti_rank_map_rank(rank_map, host,
                               local_rank % tutti_rank_map_ranks_on(rank_map, host));
}

bool tutti_query_hosts(const struct tutti_rpc *rpc, struct tutti_host_query *query, int handler,
                       int rank, tutti_answer_reader *read, void *arg)
{
    const int64_t now = tutti_now();
    bool is_over = true;
    tutti_error ignored;

    if (now < query->next)
        return false;

    for (int i = 0; i < TUTTI_HOST_QUERY_WIDTH; i++) {
        struct tutti_rpc_call **call = &query->calls[i];
        const tutti_rpc_call_state state = tutti_rpc_call_poll(*call);
        if (state == TUTTI_RPC_CALL_ANSWERED)
            read(arg, rpc->rank_map->host_of[(*call)->rank], (*call)->answer, (*call)->answer_size);
        if (state != TUTTI_RPC_CALL_PENDING || now - query->asked_at[i] > TUTTI_DELAY(QUERY))
            tutti_rpc_call_free(call);

        const int next_rank = *call ? -1 : query_next_rank(query, rpc->rank_map, rank);
        if (next_rank >= 0) {
            *call = tutti_rpc_call_start(rpc, next_rank, handler, NULL, 0, &ignored);
            query->asked_at[i] = now;
        }
        is_over &= !*call;
    }

    if (is_over) {
        query->hosts_asked = 0;
        query->round++;
        query->next = query_back_off(&query->pause);
    }
    return is_over;
}

void tutti_query_hosts_end(struct tutti_host_query *query)
{
    for (int i = 0; i < TUTTI_HOST_QUERY_WIDTH; i++)
        tutti_rpc_call_free(&query->calls[i]);
    *query = (struct tutti_host_query){0};
}
