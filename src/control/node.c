/* Joining and leaving a node. */
#include "control/node.h"

#include "net/file.h"
#include "runtime/control_lock.h"
#include "runtime/timing.h"

#include <stdlib.h>
#include <unistd.h>

_Static_assert((int)TUTTI_STATUS_COMMS <= (int)TUTTI_SERVICE_MOST_MUTEXES,
               "each communicator's death can be seen");

/* What a rank holds while it joins. */
struct join {
    const struct tutti_node_hooks *hooks;
    struct tutti_rendezvous_client client;
    int segment_file; /* or -1 */
    struct tutti_file_offer segment_offer;
    struct tutti_endpoint endpoint;
};

static size_t node_shared_bytes(int size)
{
    return tutti_round_up(
        sizeof(struct tutti_node_shared) + size * sizeof(struct tutti_rank_shared), TUTTI_PAGE);
}

/* The host's first rank may not be offering it yet. If that has gone, the rendezvous fails. */
static tutti_status join_fetch_segment(struct join *join, tutti_error *err)
{
    const struct tutti_file_address offer = {.process = join->client.first_on_host,
                                             .key = join->client.key};
    struct tutti_file_request request = {0};
    int64_t pause = 50 * TUTTI_US, ask_again = 0;
    tutti_status status = TUTTI_IN_PROGRESS;

    tutti_control_lock();
    for (;;) {
        if (tutti_now() >= ask_again)
            status = tutti_file_fetch(&request, &offer, &join->segment_file, err);
        if (status == TUTTI_E_REMOTE) {
            pause = (int64_t)tutti_min(2 * pause, TUTTI_DELAY(LIMIT_CHECK));
            ask_again = tutti_now() + pause;
            status = TUTTI_IN_PROGRESS;
        }
        if (status == TUTTI_IN_PROGRESS && tutti_rendezvous_check(&join->client, err))
            status = err->status;
        if (status != TUTTI_IN_PROGRESS)
            break;
        tutti_control_sleep(request.is_under_way ? TUTTI_DELAY(LIMIT_CHECK) : pause);
    }
    tutti_control_unlock();

    tutti_file_request_cancel(&request);
    return status;
}

static tutti_status node_open_segment(struct tutti_node *node, struct join *join, tutti_error *err)
{
    const uint64_t key = join->client.key;
    const size_t size =
        node_shared_bytes(node->size) + join->hooks->shared_bytes(node->size, node->rank_map.size);

    if (node->rank) {
        if (join_fetch_segment(join, err))
            return err->status;
    } else if (tutti_segment_create_file(size, &join->segment_file, err) ||
               tutti_file_offer_open(&join->segment_offer, &join->segment_file, 1, key, err)) {
        return TUTTI_E_SYSTEM;
    }
    return tutti_segment_open(key, join->segment_file, size, &node->segment, err);
}

static void node_init_own_rank(struct tutti_node *node)
{
    node->shared = (struct tutti_node_shared *)node->segment->base;
    node->upper_area = node->segment->base + node_shared_bytes(node->size);

    struct tutti_rank_shared *self = &node->shared->ranks[node->rank];
    tutti_service_hold_mutex(&self->life);
    self->process = node->segment->process;
    self->pid = getpid();
    self->cpus = node->cpus;
}

static void node_on_heartbeat_news(void *node, tutti_heartbeat_news news,
                                   const struct tutti_failure *failure)
{
    if (news == TUTTI_NEWS_HANG_UP)
        tutti_node_on_hang_up(node, failure);
    else if (news == TUTTI_NEWS_DEPARTURE)
        tutti_node_note_departure(node, failure);
    else
        tutti_node_record_failure(node, failure);
}

static tutti_status node_set_up(struct tutti_node *node, struct join *join, tutti_error *err)
{
    const struct tutti_rank_map *rank_map = &node->rank_map;

    node->rank = tutti_rank_map_local_rank(rank_map, rank_map->rank);
    node->size = tutti_rank_map_ranks_on(rank_map, rank_map->host);
    node->agreed_config = join->client.agreed_config;
    node->agreed = &node->agreed_config.settings;
    if (node_open_segment(node, join, err))
        return err->status;
    node_init_own_rank(node);

    tutti_status status = tutti_rpc_listen(&node->rpc, join->client.key, &join->endpoint, err);
    if (!status && tutti_node_spans_hosts(node)) {
        node->heartbeat.on_news = node_on_heartbeat_news;
        node->heartbeat.arg = node;
        tutti_heartbeat_open(&node->heartbeat, &node->rpc);
    }
    if (!status)
        status = join->hooks->set_up(node, join->hooks->arg, err);

    /* Publishes this rank's part of the segment to the load in node_read_ranks(). */
    atomic_store(&node->shared->ranks[node->rank].presence, TUTTI_RANK_PRESENT);
    return status;
}

static tutti_status node_rendezvous(struct tutti_node *node, struct join *join, tutti_error *err)
{
    const _Atomic uint32_t *stop = join->client.limit.stop;

    tutti_status status = tutti_rendezvous_enter(&join->client, err);
    if (!status)
        status = node_set_up(node, join, err);
    if (!status)
        status = tutti_rendezvous_finish(&join->client, &join->endpoint, err);
    tutti_rendezvous_leave(&join->client, status && !atomic_load(stop) ? err : NULL);

    tutti_file_offer_close(&join->segment_offer);
    if (join->segment_file >= 0)
        close(join->segment_file);
    return status;
}

static void node_read_ranks(struct tutti_node *node)
{
    cpu_set_t cpus, common;

    CPU_ZERO(&cpus);
    node->has_own_cores = !tutti_node_spans_hosts(node); /* "hosts" may be one machine */
    node->one_process = !tutti_node_spans_hosts(node);
    for (int rank = 0; rank < node->size; rank++) {
        const struct tutti_rank_shared *entry = &node->shared->ranks[rank];
        (void)atomic_load(&entry->presence); /* pairs with the store in node_set_up() */
        CPU_OR(&cpus, &cpus, &entry->cpus);
        CPU_AND(&common, &node->cpus, &entry->cpus);
        node->has_own_cores &= rank == node->rank || !CPU_COUNT(&common);
        node->one_process &= tutti_node_is_same_process(node, rank);
        node->has_siblings |= rank != node->rank && tutti_node_is_same_process(node, rank);
    }
    node->oversubscribed = CPU_COUNT(&cpus) < node->size;
}

/* A launcher numbers processes, so its numbers are of no use where one has several ranks. */
static void node_read_job_ranks(struct tutti_node *node)
{
    bool is_taken[TUTTI_MAX_WORLD] = {false};

    for (int rank = 0; rank < node->rank_map.size; rank++) {
        const int32_t job_rank = node->rpc.peer_addresses[rank].job_rank;
        if (job_rank < 0 || job_rank >= TUTTI_MAX_WORLD || is_taken[job_rank]) {
            free(node->job_ranks);
            node->job_ranks = NULL;
            return;
        }
        is_taken[job_rank] = true;
        node->job_ranks[rank] = job_rank;
    }
}

static tutti_status node_open(struct tutti_node *node, struct tutti_process_address *process,
                              tutti_error *err)
{
    const int silence = (int)node->settings.value[TUTTI_SET_NET_SILENCE_SECONDS];

    node->job_ranks = tutti_sys_alloc(node->rank_map.size * sizeof(*node->job_ranks), err);
    if (!node->job_ranks ||
        tutti_timer_open(&node->provisional_timer, tutti_node_confirm_hang_up, node, err) ||
        tutti_rank_map_open(&node->rank_map, err))
        return TUTTI_E_SYSTEM;
    return tutti_rpc_open(&node->rpc, &node->rank_map, silence, process, err);
}

tutti_status tutti_node_join(struct tutti_node *node, const struct tutti_id *id, int job_rank,
                             const struct tutti_node_hooks *hooks,
                             const struct tutti_wait_limit *limit, tutti_error *err)
{
    const struct tutti_hello hello = {
        .rank = node->rank_map.rank,
        .size = node->rank_map.size,
        .build = node_shared_bytes(2) + hooks->shared_bytes(2, 2) + hooks->shared_bytes(2, 3),
        .peer_address = {.pid = getpid(), .job_rank = job_rank},
        .agreed_config = {node->settings, node->uses_gpu, tutti_transport_prefers_ucx(),
                          node->signals_per_context},
    };
    struct join join = {
        .hooks = hooks,
        .client = {.id = id, .hello = hello, .rank_map = &node->rank_map, .limit = *limit},
        .segment_file = -1,
    };

    tutti_service_catch_up();
    if (node_open(node, &join.client.hello.peer_address.process, err))
        return TUTTI_E_SYSTEM;
    join.client.peer_addresses = node->rpc.peer_addresses;
    if (node_rendezvous(node, &join, err))
        return err->status;

    node_read_ranks(node);
    node_read_job_ranks(node);
    return tutti_heartbeat_start(&node->heartbeat, limit, err);
}

void tutti_node_leave(struct tutti_node *node)
{
    if (node->segment) {
        tutti_node_forward_failure(node);
        tutti_node_announce_abort(node);
    }
    tutti_heartbeat_close(&node->heartbeat);
    tutti_timer_close(&node->provisional_timer);
    tutti_rpc_close(&node->rpc);

    if (node->segment) {
        struct tutti_rank_shared *self = &node->shared->ranks[node->rank];
        /* Pairs with the loads in tutti_node_probe(): who sees it sees all that this rank did. */
        atomic_store(&self->presence, TUTTI_RANK_LEFT);
        tutti_service_release_mutex(&self->life);
        tutti_segment_release(node->segment);
    }
    node->segment = NULL;
    tutti_rank_map_close(&node->rank_map);
    free(node->job_ranks);
    node->job_ranks = NULL;
}

tutti_status tutti_node_open_transport(struct tutti_node *node, struct tutti_transport_owner *owner,
                                       bool sleeps, struct tutti_transport **out, tutti_error *err)
{
    static const struct tutti_interface loopback = {
        .name = "lo", .address = {.version = 4, .bytes = {127, 0, 0, 1}}};
    const bool spans_hosts = tutti_node_spans_hosts(node);
    const struct tutti_transport_options options = {
        .interface = spans_hosts ? &node->rpc.interface : &loopback,
        .uses_ucx = spans_hosts && node->agreed_config.uses_ucx,
        .sleeps = sleeps,
        .owner = owner,
    };

    owner->uses_cuda = node->uses_gpu;
    owner->has_failed = &node->shared->failed_by;
    return tutti_transport_open(&options, out, err);
}
