#include "comm/peer_status.h"

#include <stdlib.h>

/* It changes only while a rank is moving, when nobody reports on it, so no lock is needed. */
struct tutti_wait_record {
    _Atomic char text[TUTTI_WAIT_RECORD_BYTES];
};

_Static_assert(TUTTI_MAX_RANKS * sizeof(struct tutti_rank_status) <= TUTTI_RPC_BYTES,
               "one answer holds a host");

size_t tutti_peer_status_bytes(int ranks)
{
    return ranks * sizeof(struct tutti_wait_record);
}

void tutti_peer_status_post(struct tutti_peer_status *peer_status, const char *wait_record)
{
    _Atomic char *text = peer_status->wait_records[peer_status->op_counts->node->rank].text;
    for (size_t i = 0, length = tutti_min(strlen(wait_record), TUTTI_WAIT_RECORD_BYTES - 1);
         i <= length; i++)
        atomic_store_explicit(&text[i], i < length ? wait_record[i] : '\0', memory_order_relaxed);
}

static void peer_status_read_local(const struct tutti_peer_status *peer_status, int local_rank,
                                   int reader, struct tutti_rank_status *status)
{
    status->counts = tutti_op_counts_read(peer_status->op_counts, local_rank, reader);
    status->pid = peer_status->op_counts->node->shared->ranks[local_rank].pid;
    for (size_t i = 0; i < TUTTI_WAIT_RECORD_BYTES; i++)
        status->wait_record[i] = atomic_load_explicit(
            &peer_status->wait_records[local_rank].text[i], memory_order_relaxed);
}

static size_t peer_status_answer(struct tutti_rpc_handler *handler, int from, const void *question,
                                 size_t size, void *answer)
{
    const struct tutti_peer_status *peer_status = (struct tutti_peer_status *)handler;
    const int ranks = peer_status->op_counts->node->size;
    (void)question, (void)size;
    for (int local_rank = 0; local_rank < ranks; local_rank++)
        peer_status_read_local(peer_status, local_rank, from,
                               (struct tutti_rank_status *)answer + local_rank);
    return ranks * sizeof(struct tutti_rank_status);
}

static void peer_status_on_answer(void *arg, int host, const void *answer, size_t size)
{
    struct tutti_peer_status *peer_status = arg;
    const struct tutti_rank_map *rank_map = &peer_status->op_counts->node->rank_map;
    const struct tutti_rank_status *statuses = answer;
    const int ranks = tutti_rank_map_ranks_on(rank_map, host);
    for (int local_rank = 0; size == ranks * sizeof(*statuses) && local_rank < ranks;
         local_rank++) {
        const int rank = tutti_rank_map_rank(rank_map, host, local_rank);
        peer_status->remote[rank] = statuses[local_rank];
        tutti_op_counts_check(peer_status->op_counts, rank, &statuses[local_rank].counts, false);
    }
}

bool tutti_peer_status_advance(struct tutti_peer_status *peer_status,
                               const struct tutti_stall *stall)
{
    const struct tutti_node *node = peer_status->op_counts->node;
    const int peer = stall->call.kind < TUTTI_SEND ? -1 : stall->peer;
    tutti_error ignored;
    if (!node->rpc || (peer >= 0 && tutti_rank_map_is_local(&node->rank_map, peer)))
        return true;
    if (!peer_status->remote)
        peer_status->remote =
            tutti_sys_alloc(node->rank_map.size * sizeof(*peer_status->remote), &ignored);
    if (peer_status->remote)
        tutti_query_hosts(node->rpc, &peer_status->host_query, TUTTI_RPC_PEER_STATUS, peer,
                          peer_status_on_answer, peer_status);
    return !peer_status->remote || peer_status->host_query.round;
}

void tutti_peer_status_forget(struct tutti_peer_status *peer_status)
{
    if (!peer_status->remote)
        return;
    tutti_query_hosts_end(peer_status->op_counts->node->rpc, &peer_status->host_query);
    free(peer_status->remote);
    peer_status->remote = NULL;
}

void tutti_peer_status_read(const struct tutti_peer_status *peer_status, int rank,
                            struct tutti_rank_status *status)
{
    const struct tutti_rank_map *rank_map = &peer_status->op_counts->node->rank_map;
    if (tutti_rank_map_is_local(rank_map, rank))
        peer_status_read_local(peer_status, tutti_rank_map_local_rank(rank_map, rank),
                               rank_map->rank, status);
    else
        *status =
            peer_status->remote ? peer_status->remote[rank] : (struct tutti_rank_status){.pid = 0};
    tutti_text_make_printable(status->wait_record, sizeof(status->wait_record));
}

static bool is_missing(const struct tutti_peer_status *peer_status, const struct tutti_stall *stall,
                       int rank)
{
    const struct tutti_rank_map *rank_map = &peer_status->op_counts->node->rank_map;
    if (stall->call.kind >= TUTTI_SEND && rank != stall->peer)
        return false;
    if (!tutti_rank_map_is_local(rank_map, rank))
        return peer_status->host_query.round &&
               (!peer_status->remote[rank].pid ||
                tutti_peer_op_counts_lag(&peer_status->remote[rank].counts, stall));
    struct tutti_peer_op_counts counts = tutti_op_counts_read(
        peer_status->op_counts, tutti_rank_map_local_rank(rank_map, rank), rank_map->rank);
    return tutti_peer_op_counts_lag(&counts, stall);
}

void tutti_peer_status_find_missing(const struct tutti_peer_status *peer_status,
                                    struct tutti_stall *stall)
{
    for (int rank = 0; rank < peer_status->op_counts->node->rank_map.size; rank++)
        stall->missing[rank] = is_missing(peer_status, stall, rank);
}

void tutti_peer_status_open(struct tutti_peer_status *peer_status,
                            const struct tutti_op_counts *op_counts, char *shared)
{
    *peer_status = (struct tutti_peer_status){{peer_status_answer, .number = TUTTI_RPC_PEER_STATUS},
                                              op_counts,
                                              .wait_records = (struct tutti_wait_record *)shared};
    if (op_counts->node->rpc)
        tutti_rpc_register(op_counts->node->rpc, &peer_status->handler);
}

void tutti_peer_status_close(struct tutti_peer_status *peer_status)
{
    tutti_peer_status_forget(peer_status);
    if (peer_status->op_counts && peer_status->op_counts->node->rpc)
        tutti_rpc_unregister(peer_status->op_counts->node->rpc, &peer_status->handler);
}
