#include "control/node.h"

#include "base/clock.h"
#include "control/wait.h"

#include <errno.h>
#include <unistd.h>

static size_t node_shared_bytes(int size)
{
    return tutti_round_up(
        sizeof(struct tutti_node_shared) + size * sizeof(struct tutti_rank_shared), TUTTI_PAGE);
}

static void node_init_own_rank(struct tutti_node *node)
{
    node->shared = (struct tutti_node_shared *)node->segment->base;
    node->upper_area = node->segment->base + node_shared_bytes(node->size);
    node->agreed = &node->agreed_config.settings;

    struct tutti_rank_shared *self = &node->shared->ranks[node->rank];
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&self->life, &robust);
    pthread_mutexattr_destroy(&robust);
    pthread_mutex_lock(&self->life);
    self->process = node->segment->process;
    self->pid = getpid();
    self->cpus = node->cpus;
}

static void node_read_ranks(struct tutti_node *node)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    node->one_process = node->rank_map.hosts == 1;
    for (int rank = 0; rank < node->size; rank++) {
        const struct tutti_rank_shared *entry = &node->shared->ranks[rank];
        (void)atomic_load(&entry->presence); /* pairs with the store in set_up() */
        CPU_OR(&cpus, &cpus, &entry->cpus);
        node->one_process &= tutti_node_is_same_process(node, rank);
        node->has_siblings |= rank != node->rank && tutti_node_is_same_process(node, rank);
    }
    node->oversubscribed = CPU_COUNT(&cpus) < node->size;
}

static tutti_status set_up(struct tutti_node *node, const struct tutti_rendezvous_client *client,
                           const struct tutti_node_hooks *hooks,
                           struct tutti_peer_address *peer_address, tutti_error *err)
{
    const struct tutti_rank_map *rank_map = &node->rank_map;
    node->rank = tutti_rank_map_local_rank(rank_map, rank_map->rank);
    node->size = tutti_rank_map_ranks_on(rank_map, rank_map->host);
    const struct tutti_neighbours neighbours = {client->neighbours, node->rank, node->size,
                                                client->stop, client->conn.fd};
    tutti_status status = tutti_segment_open(&neighbours,
                                             node_shared_bytes(node->size) +
                                                 hooks->shared_bytes(node->size, rank_map->size),
                                             &node->segment, err);
    if (status)
        return status;
    node_init_own_rank(node);
    if (rank_map->hosts > 1)
        status = tutti_rpc_open(client, peer_address, &node->rpc, err);
    if (node->rpc)
        tutti_mailbox_open(&node->mailbox, node->rpc);
    if (!status)
        status = hooks->set_up(node, hooks->arg, err);
    /* Publishes this rank's part of the segment to the load in node_read_ranks(). */
    atomic_store(&node->shared->ranks[node->rank].presence, TUTTI_RANK_PRESENT);
    return status;
}

static tutti_status node_rendezvous(struct tutti_node *node, struct tutti_rendezvous_client *client,
                                    const struct tutti_node_hooks *hooks, tutti_error *err)
{
    struct tutti_report report = {.agreed_config = {node->settings, node->uses_gpu}};
    tutti_status status =
        tutti_rendezvous_enter(client, node_shared_bytes(2) + hooks->shared_bytes(2, 2), err);
    if (status)
        return status;
    status = set_up(node, client, hooks, &report.peer_address, err);
    if (status)
        tutti_error_set(&report.verdict, status, 0, "%s", err->text);
    const bool called_off = status == TUTTI_E_REMOTE && !node->segment;
    return tutti_rendezvous_finish(
        client, called_off ? NULL : &report,
        node->rpc ? tutti_rpc_address_book(node->rpc)->peer_addresses : NULL, err);
}

static void node_fail(struct tutti_node *node, const tutti_error *err, bool is_an_end);

static void node_on_failure_notice(void *node, const struct tutti_failure_notice *notice)
{
    node_fail(node, &notice->failure, notice->is_an_end);
}

tutti_status tutti_node_join(struct tutti_node *node, const struct tutti_id *id,
                             const struct tutti_node_hooks *hooks, tutti_stop *stop,
                             tutti_error *err)
{
    struct tutti_rendezvous_client client = {id, &node->rank_map, &node->settings, .stop = stop};
    tutti_status status = tutti_rank_map_open(&node->rank_map, err);
    if (!status)
        status = node_rendezvous(node, &client, hooks, err);
    if (status)
        return status;
    node->agreed_config = client.reply.agreed_config;
    node_read_ranks(node);
    return node->rpc ? tutti_rpc_start(node->rpc, node_on_failure_notice, node, stop, err)
                     : TUTTI_OK;
}

void tutti_node_leave(struct tutti_node *node)
{
    if (node->rpc) {
        tutti_node_forward_failure(node);
        tutti_mailbox_close(&node->mailbox, node->rpc);
        tutti_rpc_close(node->rpc);
    }
    if (node->segment) {
        struct tutti_rank_shared *self = &node->shared->ranks[node->rank];
        /* Pairs with the loads in tutti_node_probe(): who sees it sees all that this rank did. */
        atomic_store(&self->presence, TUTTI_RANK_LEFT);
        pthread_mutex_unlock(&self->life);
        tutti_segment_release(node->segment);
    }
    node->rpc = NULL;
    node->segment = NULL;
    tutti_rank_map_close(&node->rank_map);
}

tutti_presence tutti_node_probe(struct tutti_node *node, int rank)
{
    struct tutti_rank_shared *entry = &node->shared->ranks[rank];
    uint32_t presence = atomic_load(&entry->presence);
    if (presence == TUTTI_RANK_PRESENT) {
        int outcome = pthread_mutex_trylock(&entry->life);
        if (outcome == EOWNERDEAD) {
            atomic_compare_exchange_strong(&entry->presence, &presence, TUTTI_RANK_DEAD);
            pthread_mutex_consistent(&entry->life);
        }
        if (outcome == 0 || outcome == EOWNERDEAD)
            pthread_mutex_unlock(&entry->life);
        presence = atomic_load(&entry->presence);
    }
    if (presence == TUTTI_RANK_DEAD && !tutti_node_failed(node)) {
        tutti_error err;
        tutti_error_set(&err, TUTTI_E_REMOTE, 0, "rank %d (process %d) exited or was killed",
                        tutti_node_global_rank(node, rank), entry->pid);
        tutti_node_end(node, &err);
    }
    return presence;
}

void tutti_node_suspect(struct tutti_node *node, int rank)
{
    const int64_t limit = tutti_now() + TUTTI_SECOND;
    while (tutti_node_probe(node, rank) == TUTTI_RANK_PRESENT && !tutti_node_failed(node) &&
           tutti_now() < limit)
        tutti_sys_sleep(TUTTI_MS);
}

/* Another rank's system or CUDA error is a remote error. */
static void put_for_others(const struct tutti_node *node, int rank, tutti_error *err)
{
    if (err->status <= TUTTI_E_ARGUMENT) {
        err->status = TUTTI_E_REMOTE;
        tutti_error_prefix(err, "rank %d failed", tutti_node_global_rank(node, rank));
    }
}

static void node_announce(struct tutti_node *node, int rank)
{
    const struct tutti_rank_shared *entry = &node->shared->ranks[rank];
    struct tutti_failure_notice notice = {.is_an_end = entry->failure_is_an_end};
    tutti_error_set(&notice.failure, entry->failure.status, 0, "%s", entry->failure.text);
    put_for_others(node, rank, &notice.failure);
    tutti_rpc_announce(node->rpc, &notice);
}

void tutti_node_forward_failure(struct tutti_node *node)
{
    uint32_t failed_by = atomic_load(&node->shared->failed_by);
    if (failed_by && node->rpc)
        node_announce(node, failed_by - 1);
}

static void node_fail(struct tutti_node *node, const tutti_error *err, bool is_an_end)
{
    uint32_t nobody = 0;
    if (atomic_flag_test_and_set(&node->failure_written)) {
        while (!tutti_node_failed(node)) /* another thread of this rank is about to */
            sched_yield();
        return;
    }
    /* Each rank has its own text, so one that dies in mid-sentence blocks nobody. The exchange
     * publishes it to the load in tutti_node_status(). */
    node->shared->ranks[node->rank].failure = *err;
    node->shared->ranks[node->rank].failure_is_an_end = is_an_end;
    /* Other hosts are told first. A program that sees the failure may exit, and be blamed. */
    if (node->rpc && !tutti_node_failed(node))
        node_announce(node, node->rank);
    atomic_compare_exchange_strong(&node->shared->failed_by, &nobody, node->rank + 1);
    tutti_node_wake(node);
}

void tutti_node_fail(struct tutti_node *node, const tutti_error *err)
{
    /* Reaching for a dead rank's memory fails in many ways, and the death is the better
     * explanation. */
    for (int rank = 0; rank < node->size && err->status != TUTTI_E_USAGE; rank++)
        tutti_node_probe(node, rank);
    node_fail(node, err, false);
}

void tutti_node_end(struct tutti_node *node, const tutti_error *err)
{
    node_fail(node, err, true);
}

bool tutti_node_was_ended(const struct tutti_node *node)
{
    uint32_t failed_by = atomic_load(&node->shared->failed_by);
    return failed_by && node->shared->ranks[failed_by - 1].failure_is_an_end;
}

tutti_status tutti_node_status(const struct tutti_node *node, tutti_error *err)
{
    int rank = (int)atomic_load(&node->shared->failed_by) - 1;
    if (rank < 0)
        return TUTTI_OK;
    *err = node->shared->ranks[rank].failure;
    if (rank != node->rank)
        put_for_others(node, rank, err);
    return err->status;
}
