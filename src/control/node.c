#include "control/node.h"

#include "base/clock.h"
#include "control/wait.h"
#include "runtime/timing.h"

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

static void node_confirm_provisional(void *arg);

static void node_on_failure_notice(void *node, const struct tutti_failure *notice)
{
    tutti_node_record_failure(node, notice);
}

tutti_status tutti_node_join(struct tutti_node *node, const struct tutti_id *id,
                             const struct tutti_node_hooks *hooks, tutti_stop *stop,
                             tutti_error *err)
{
    struct tutti_rendezvous_client client = {id, &node->rank_map, &node->settings, .stop = stop};
    pthread_mutex_init(&node->provisional_lock, NULL);
    tutti_status status =
        tutti_timer_open(&node->provisional_timer, node_confirm_provisional, node, err);
    if (!status)
        status = tutti_rank_map_open(&node->rank_map, err);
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
    tutti_timer_close(&node->provisional_timer);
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
        struct tutti_failure death = {.cause = TUTTI_CAUSE_DIED,
                                      .rank = tutti_node_global_rank(node, rank)};
        tutti_error_set(&death.error, TUTTI_E_REMOTE, 0, "%s %d (process %d) exited or was killed",
                        tutti_rank_noun, death.rank, entry->pid);
        tutti_node_record_failure(node, &death);
    }
    return presence;
}

void tutti_node_suspect(struct tutti_node *node, int rank)
{
    const int64_t limit = tutti_now() + TUTTI_DELAY(DYING);
    while (tutti_node_probe(node, rank) == TUTTI_RANK_PRESENT && !tutti_node_failed(node) &&
           tutti_now() < limit)
        tutti_sys_sleep(TUTTI_MS);
}

/* Another rank's system or CUDA error is a remote error. */
static void failure_put_for_others(struct tutti_failure *failure)
{
    if (failure->error.status <= TUTTI_E_ARGUMENT) {
        failure->error.status = TUTTI_E_REMOTE;
        tutti_error_prefix(&failure->error, "%s %d failed", tutti_rank_noun, failure->rank);
    }
}

static void node_announce(struct tutti_node *node, int rank)
{
    struct tutti_failure notice = node->shared->ranks[rank].failure;
    failure_put_for_others(&notice);
    tutti_rpc_announce(node->rpc, &notice);
}

void tutti_node_forward_failure(struct tutti_node *node)
{
    uint32_t failed_by = atomic_load(&node->shared->failed_by);
    if (failed_by && node->rpc)
        node_announce(node, failed_by - 1);
}

void tutti_node_record_failure(struct tutti_node *node, const struct tutti_failure *failure)
{
    if (atomic_flag_test_and_set(&node->failure_written)) {
        while (!tutti_node_failed(node)) /* another thread of this rank is about to */
            sched_yield();
        return;
    }

    /* Each rank has its own record, so one that dies while it writes blocks nobody. Only the text
     * up to its end is copied, since the record travels to other hosts. */
    struct tutti_failure *own = &node->shared->ranks[node->rank].failure;
    own->cause = failure->cause;
    own->rank = failure->rank;
    own->exit_status = failure->exit_status;
    tutti_error_set(&own->error, failure->error.status, 0, "%s", failure->error.text);

    /* Other hosts are told first. A program that sees the failure may exit, and be blamed. */
    if (node->rpc && !tutti_node_failed(node))
        node_announce(node, node->rank);

    /* Publishes the record to the load in tutti_node_failure(). */
    uint32_t nobody = 0;
    atomic_compare_exchange_strong(&node->shared->failed_by, &nobody, node->rank + 1);
    tutti_node_wake(node);
}

/* Reaching for a dead rank's memory fails in many ways, and the death is the better explanation. */
static void node_look_for_deaths(struct tutti_node *node)
{
    for (int rank = 0; rank < node->size; rank++)
        tutti_node_probe(node, rank);
}

void tutti_node_fail(struct tutti_node *node, const tutti_error *err)
{
    const struct tutti_failure failure = {
        .cause = TUTTI_CAUSE_ERROR, .rank = node->rank_map.rank, .error = *err};

    if (err->status != TUTTI_E_USAGE)
        node_look_for_deaths(node);
    tutti_node_record_failure(node, &failure);
}

void tutti_node_end(struct tutti_node *node, const tutti_error *err)
{
    const struct tutti_failure failure = {
        .cause = TUTTI_CAUSE_ABORTED, .rank = node->rank_map.rank, .error = *err};
    tutti_node_record_failure(node, &failure);
}

void tutti_node_fail_provisionally(struct tutti_node *node, const struct tutti_failure *failure)
{
    const int weakness = tutti_failure_weakness(failure);

    pthread_mutex_lock(&node->provisional_lock);
    if (!node->provisional.error.status || weakness < tutti_failure_weakness(&node->provisional)) {
        node->provisional = *failure;
        tutti_timer_set(&node->provisional_timer, weakness * TUTTI_DELAY(PROVISIONAL));
    }
    pthread_mutex_unlock(&node->provisional_lock);
}

static void node_confirm_provisional(void *arg)
{
    struct tutti_node *node = arg;

    pthread_mutex_lock(&node->provisional_lock);
    const struct tutti_failure failure = node->provisional;
    pthread_mutex_unlock(&node->provisional_lock);

    if (!tutti_failure_is_an_end(&failure))
        node_look_for_deaths(node);
    tutti_node_record_failure(node, &failure);
}

bool tutti_node_failure(const struct tutti_node *node, struct tutti_failure *failure)
{
    const int rank = (int)atomic_load(&node->shared->failed_by) - 1;
    if (rank < 0)
        return false;

    *failure = node->shared->ranks[rank].failure;
    if (rank != node->rank)
        failure_put_for_others(failure);
    return true;
}

bool tutti_node_was_ended(const struct tutti_node *node)
{
    uint32_t failed_by = atomic_load(&node->shared->failed_by);
    return failed_by && tutti_failure_is_an_end(&node->shared->ranks[failed_by - 1].failure);
}

tutti_status tutti_node_status(const struct tutti_node *node, tutti_error *err)
{
    struct tutti_failure failure;
    if (!tutti_node_failed(node) || !tutti_node_failure(node, &failure))
        return TUTTI_OK;

    *err = failure.error;
    return err->status;
}
