#include "engine/gpu/relay/relay.h"

#include "cuda/program_device.h"
#include "engine/choice.h"

#include <stdlib.h>

static struct relay_engine *engine_of(struct tutti_engine *engine)
{
    return (struct relay_engine *)engine;
}

/* The inner engine's part follows it. */
static size_t reached_bytes(int ranks)
{
    return tutti_round_up(ranks * tutti_lane_count(ranks) * sizeof(uint32_t), TUTTI_PAGE);
}

static size_t shared_bytes(int ranks)
{
    return reached_bytes(ranks) + tutti_for_host_memory.shared_bytes(ranks);
}

static tutti_status open_engine(struct tutti_node *node, char *shared, int device,
                                struct tutti_engine **out, tutti_error *err)
{
    struct relay_engine *self = tutti_sys_alloc(sizeof(*self), err);
    if (!self)
        return TUTTI_E_SYSTEM;
    self->base = (struct tutti_engine){&tutti_relay_engine, node, "relay"};
    self->ordinal = device;
    self->shared = shared;
    self->reached = node->rank_map.hosts == 1 ? (_Atomic uint32_t *)shared : NULL;
    pthread_mutex_init(&self->lock, NULL);
    *out = &self->base;
    return TUTTI_OK;
}

void tutti_relay_brief(struct tutti_engine *engine, const struct cuda_gpu_info *topology)
{
    const struct tutti_node *node = engine->node;
    const struct cuda_gpu_info *own = &topology[node->rank];
    for (int rank = 0; rank < node->size; rank++) {
        if (rank != node->rank && tutti_node_is_same_process(node, rank))
            engine_of(engine)->has_neighbours |= own->ordinal < 0 || topology[rank].ordinal < 0 ||
                                                 cuda_same_gpu(own, &topology[rank]);
    }
}

/* Between hosts it takes a worker and connections of its own, which a job on host memory is spared.
 * Peers keep asking for its address until it is there. */
static tutti_status open_inner(struct relay_engine *self, tutti_error *err)
{
    struct tutti_node *node = self->base.node;
    struct tutti_engine *inner;
    tutti_status status =
        tutti_for_host_memory.open(node, self->shared + reached_bytes(node->size), -1, &inner, err);
    if (status)
        return status;
    inner->ops->formed(inner);
    self->inner = inner;
    return TUTTI_OK;
}

/* Loading the kernels waits for the GPU, so it is best done now. An error is left for the first
 * operation to meet again. */
static void engine_formed(struct tutti_engine *engine)
{
    struct relay_engine *self = engine_of(engine);
    tutti_error ignored;
    if (engine->node->uses_gpu && self->ordinal >= 0 && !open_inner(self, &ignored))
        relay_resources_join(self, &ignored);
}

static tutti_status engine_bind(struct relay_engine *self, const struct tutti_op *op,
                                tutti_error *err)
{
    struct tutti_node *node = self->base.node;
    if (self->ordinal < 0)
        self->ordinal = cuda_ordinal_for(op);
    if (!self->all_signatures)
        self->all_signatures =
            tutti_sys_alloc(node->rank_map.size * sizeof(*self->all_signatures), err);
    if (!self->all_signatures)
        return TUTTI_E_SYSTEM;
    tutti_status status = self->inner ? TUTTI_OK : open_inner(self, err);
    if (!status && !self->resources)
        status = relay_resources_join(self, err);
    if (!status && !self->worker.runs)
        status = cuda_worker_start(&self->worker, node, &self->resources->base, NULL, NULL, err);
    return status ? status : relay_proxy_start(self, err);
}

static void engine_start(struct tutti_op *op)
{
    struct relay_engine *self = engine_of(op->engine);
    tutti_error err;
    tutti_status status = self->proxy.runs ? TUTTI_OK : engine_bind(self, op, &err);
    if (!self->launch.first)
        self->host_waits = self->has_neighbours;
    if (!status) {
        self->host_waits |= tutti_wait_blocks_other_devices(self->ordinal, op->stream);
        status = cuda_launch_start(&self->launch, op, self->resources->base.device,
                                   !self->host_waits, &err);
    }
    if (status)
        tutti_node_fail(self->base.node, &err);
}

static tutti_step engine_queue(struct tutti_engine *engine)
{
    return relay_launch_queue(engine_of(engine));
}

static tutti_step engine_step(struct tutti_op *op)
{
    return cuda_launch_step(&engine_of(op->engine)->launch, op, engine_queue);
}

static tutti_status engine_end_launch(struct tutti_engine *engine, tutti_error *err)
{
    return relay_launch_end(engine_of(engine), err);
}

static void engine_finish(struct tutti_op *op)
{
    cuda_launch_finish(&engine_of(op->engine)->launch, op, engine_end_launch);
}

static bool engine_poll(struct tutti_engine *engine, bool hurry)
{
    struct relay_engine *self = engine_of(engine);
    if (self->inner)
        self->inner->ops->poll(self->inner, hurry);
    if (!self->proxy.runs)
        return false;
    const bool due = cuda_release_is_due(&self->worker, engine->node, hurry);
    self->proxy.release_is_due = due;
    return cuda_worker_watch(&self->worker, relay_is_waiting(&self->resources->base)) &&
           !(due && cuda_release_is_stuck(&self->worker, self->proxy.copy_rounds_opened));
}

static void find_missing(const struct relay_engine *self, int lane, struct tutti_stall *stall)
{
    const struct tutti_node *node = self->base.node;
    const int lanes = tutti_lane_count(node->size);
    const int their_lane = lane ? tutti_lane(stall->call.kind == TUTTI_SEND, node->rank) : 0;
    const uint32_t own = self->reached[node->rank * lanes + lane];
    for (int rank = 0; rank < node->size; rank++)
        stall->missing[rank] = (!lane || rank == stall->peer) &&
                               (int32_t)(own - self->reached[rank * lanes + their_lane]) > 0;
}

static bool find_stall(struct tutti_engine *engine, struct tutti_stall *stall)
{
    struct relay_engine *self = engine_of(engine);
    pthread_mutex_lock(&self->lock);
    const struct relay_lane *lane = self->stalled_lane;
    if (lane)
        cuda_op_signature_stall(&self->stalled, lane->index, stall);
    if (lane && self->reached)
        find_missing(self, lane->index, stall);
    pthread_mutex_unlock(&self->lock);
    return lane;
}

static void close_engine(struct tutti_engine *engine)
{
    struct relay_engine *self = engine_of(engine);
    relay_proxy_stop(self);
    cuda_worker_stop(&self->worker);
    if (self->inner)
        self->inner->ops->close(self->inner);
    if (self->resources) {
        cuda_resources_leave(&self->resources->base);
        cuda_reclaim(CUDA_RECLAIM_IDLY);
    }
    pthread_mutex_destroy(&self->lock);
    free(self->all_signatures);
    free(self);
}

const struct tutti_engine_ops tutti_relay_engine = {
    .stream_ordered = true,
    .shared_bytes = shared_bytes,
    .open = open_engine,
    .formed = engine_formed,
    .start = engine_start,
    .step = engine_step,
    .finish = engine_finish,
    .poll = engine_poll,
    .find_stall = find_stall,
    .close = close_engine,
};
