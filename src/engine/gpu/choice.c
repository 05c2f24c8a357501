/* The choice needs every rank's GPU, which is known only once the communicator has formed. So an
 * engine that stands in front opens the right one then, and hands each operation to it. */
#include "engine/choice.h"

#include "engine/gpu/common/engines.h"

#include <stdlib.h>

/* In the order of the words of TUTTI_GPU_ENGINE. */
enum kind {
    AUTO,
    SHARED,
    PEER,
    RELAY,
    KINDS
};

static const struct {
    const struct tutti_engine_ops *ops;
    void (*brief)(struct tutti_engine *engine, const struct cuda_gpu_info *topology);
} kinds[KINDS] = {
    [SHARED] = {&tutti_shared_gpu_engine, NULL},
    [PEER] = {&tutti_peer_gpu_engine, tutti_peer_gpu_brief},
    [RELAY] = {&tutti_relay_engine, tutti_relay_brief},
};

struct front {
    struct tutti_engine base;
    struct cuda_gpu_info *topology; /* the chosen engine's part of the segment follows it */
    int device;
    struct tutti_engine *chosen; /* NULL if none could be opened, */
    tutti_error refusal;         /* for this reason */
};

static struct front *front_of(struct tutti_engine *engine)
{
    return (struct front *)engine;
}

static size_t topology_bytes(int ranks)
{
    return tutti_round_up(ranks * sizeof(struct cuda_gpu_info), TUTTI_PAGE);
}

static size_t shared_bytes(int ranks)
{
    size_t most = 0;
    for (int kind = SHARED; kind < KINDS; kind++) {
        const size_t bytes = kinds[kind].ops->shared_bytes(ranks);
        most = bytes > most ? bytes : most;
    }
    return topology_bytes(ranks) + most;
}

/* A process that has not started CUDA is taken to join the others on their GPU. */
static bool may_be_one_gpu(const struct cuda_gpu_info *topology, int ranks)
{
    int placed = 0;
    for (int rank = 0; rank < ranks; rank++) {
        if (topology[rank].undecided && ranks > 1)
            return false;
        placed += topology[rank].ordinal >= 0;
    }
    return cuda_most_on_one_gpu(topology, ranks) == placed;
}

/* The peer engine sends only loads and stores over a link. But CUDA promises that even those are
 * atomic only where the link has native atomics, so the others must be asked for. */
static enum kind best_for(const struct cuda_gpu_info *topology, int ranks)
{
    tutti_error ignored;
    if (may_be_one_gpu(topology, ranks))
        return SHARED;
    return cuda_most_on_one_gpu(topology, ranks) == 1 &&
                   !tutti_peer_gpu_check(topology, ranks, CUDA_LINK_ATOMICS, &ignored)
               ? PEER
               : RELAY;
}

static tutti_status front_choose(const struct front *self, enum kind *kind, tutti_error *err)
{
    const struct tutti_node *node = self->base.node;
    *kind = node->rank_map.hosts > 1 ? RELAY : node->agreed->value[TUTTI_SET_GPU_ENGINE];
    if (*kind == AUTO)
        *kind = best_for(self->topology, node->size);
    else if (*kind == PEER &&
             tutti_peer_gpu_check(self->topology, node->size, CUDA_LINK_ACCESS, err))
        return tutti_error_prefix(err, "TUTTI_GPU_ENGINE is peer");
    return TUTTI_OK;
}

static void front_formed(struct tutti_engine *engine)
{
    struct front *self = front_of(engine);
    char *shared = (char *)self->topology + topology_bytes(engine->node->size);
    enum kind kind;
    if (front_choose(self, &kind, &self->refusal) ||
        kinds[kind].ops->open(engine->node, shared, self->device, &self->chosen, &self->refusal))
        return;
    if (kinds[kind].brief)
        kinds[kind].brief(self->chosen, self->topology);
    self->chosen->ops->formed(self->chosen);
    memcpy(engine->name, self->chosen->name, sizeof(engine->name));
}

/* A refusal waits until here, since a program may use host memory only. */
static void front_start(struct tutti_op *op)
{
    struct front *self = front_of(op->engine);
    if (!self->chosen) {
        tutti_node_fail(self->base.node, &self->refusal);
        return;
    }
    op->engine = self->chosen;
    op->engine->ops->start(op);
}

/* Only a refused operation comes to these two. */
static tutti_step front_step(struct tutti_op *op)
{
    (void)op;
    return TUTTI_STEP_FAILED;
}

static void front_finish(struct tutti_op *op)
{
    (void)op;
}

static bool front_poll(struct tutti_engine *engine, bool hurry)
{
    struct tutti_engine *chosen = front_of(engine)->chosen;
    return chosen && chosen->ops->poll(chosen, hurry);
}

static bool find_stall(struct tutti_engine *engine, struct tutti_stall *stall)
{
    struct tutti_engine *chosen = front_of(engine)->chosen;
    return chosen && chosen->ops->find_stall(chosen, stall);
}

static void close_front(struct tutti_engine *engine)
{
    struct front *self = front_of(engine);
    if (self->chosen)
        self->chosen->ops->close(self->chosen);
    free(self);
}

static const struct tutti_engine_ops front_ops = {
    .stream_ordered = true,
    .formed = front_formed,
    .start = front_start,
    .step = front_step,
    .finish = front_finish,
    .poll = front_poll,
    .find_stall = find_stall,
    .close = close_front,
};

static tutti_status open_front(struct tutti_node *node, char *shared, int device,
                               struct tutti_engine **out, tutti_error *err)
{
    struct front *self = tutti_sys_alloc(sizeof(*self), err);
    if (!self)
        return TUTTI_E_SYSTEM;
    self->base = (struct tutti_engine){&front_ops, node, "none"};
    self->topology = (struct cuda_gpu_info *)shared;
    self->device = device;
    cuda_gpu_info_find(&self->topology[node->rank], node->uses_gpu, device);
    *out = &self->base;
    return TUTTI_OK;
}

const struct tutti_engine_choice tutti_for_cuda_memory = {shared_bytes, open_front};
