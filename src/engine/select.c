#include "engine/select.h"

#include "engine/gpu/common/engine.h"

/* A process that has not started CUDA is taken to join the others on their GPU. */
static bool layout_may_be_one_gpu(const struct cuda_gpu_info *topology, int ranks)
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
static bool layout_has_atomic_links(const struct cuda_gpu_info *topology, int ranks)
{
    tutti_error ignored;

    return cuda_most_on_one_gpu(topology, ranks) == 1 &&
           !tutti_peer_gpu_check(topology, ranks, CUDA_LINK_ATOMICS, &ignored);
}

/* In the order of the words of TUTTI_GPU_ENGINE. */
enum cuda_choice {
    CHOICE_AUTO,
    CHOICE_SHARED,
    CHOICE_PEER,
    CHOICE_RELAY,
    CHOICE_COUNT
};

/* The default is the first that suits the layout. */
static const struct {
    const struct tutti_engine_ops *ops;
    bool (*suits)(const struct cuda_gpu_info *topology, int ranks); /* NULL for any layout */
} cuda_engines[CHOICE_COUNT] = {
    [CHOICE_SHARED] = {.ops = &tutti_shared_gpu_engine, .suits = layout_may_be_one_gpu},
    [CHOICE_PEER] = {.ops = &tutti_peer_gpu_engine, .suits = layout_has_atomic_links},
    [CHOICE_RELAY] = {.ops = &tutti_relay_engine},
};

static const struct tutti_engine_ops *select_for_host(bool spans_hosts)
{
    return spans_hosts ? &tutti_network_engine : &tutti_host_engine;
}

static const struct tutti_engine_ops *select_for_cuda(const struct tutti_node *node,
                                                      const struct cuda_gpu_info *topology)
{
    enum cuda_choice choice = node->agreed->value[TUTTI_SET_GPU_ENGINE];

    if (tutti_node_spans_hosts(node))
        choice = CHOICE_RELAY;
    if (choice != CHOICE_AUTO)
        return cuda_engines[choice].ops;

    choice = CHOICE_SHARED;
    while (cuda_engines[choice].suits && !cuda_engines[choice].suits(topology, node->size))
        choice++;
    return cuda_engines[choice].ops;
}

/* The segment has the part of the engine for host memory, each rank's GPU, and then the part of the
 * engine for CUDA memory. Until that is chosen, its part has room for the largest. */
static size_t topology_offset(int ranks, const struct tutti_engine_ops *for_host)
{
    return tutti_round_up(for_host->shared_bytes(ranks), TUTTI_PAGE);
}

static size_t cuda_engine_offset(int ranks, const struct tutti_engine_ops *for_host)
{
    return topology_offset(ranks, for_host) +
           tutti_round_up(ranks * sizeof(struct cuda_gpu_info), TUTTI_PAGE);
}

static size_t cuda_engine_end(int ranks, const struct tutti_engine_ops *for_host,
                              const struct tutti_engine_ops *for_cuda)
{
    const size_t bytes = for_cuda->shared_bytes(ranks) +
                         (for_cuda->has_inner_engine ? for_host->shared_bytes(ranks) : 0);

    return cuda_engine_offset(ranks, for_host) + tutti_round_up(bytes, TUTTI_PAGE);
}

size_t tutti_engines_shared_bytes(int ranks, bool spans_hosts)
{
    size_t most = 0;

    for (int choice = CHOICE_SHARED; choice < CHOICE_COUNT; choice++) {
        const size_t end =
            cuda_engine_end(ranks, select_for_host(spans_hosts), cuda_engines[choice].ops);
        most = end > most ? end : most;
    }
    return most;
}

tutti_status tutti_engines_open_host(struct tutti_engines *engines, struct tutti_node *node,
                                     char *shared, int device, tutti_error *err)
{
    const struct tutti_engine_ops *for_host = select_for_host(tutti_node_spans_hosts(node));
    struct cuda_gpu_info *topology =
        (struct cuda_gpu_info *)(shared + topology_offset(node->size, for_host));
    const struct tutti_engine_setup setup = {.node = node, .shared = shared};

    cuda_gpu_info_find(&topology[node->rank], node->uses_gpu, device);
    return for_host->open(&setup, &engines->for_memory[TUTTI_MEMORY_HOST], err);
}

void tutti_engines_open_cuda(struct tutti_engines *engines, struct tutti_node *node, char *shared,
                             int device)
{
    const struct tutti_engine_ops *for_host = select_for_host(tutti_node_spans_hosts(node));
    const struct tutti_engine_setup setup = {
        .node = node,
        .shared = shared + cuda_engine_offset(node->size, for_host),
        .device = device,
        .topology = (struct cuda_gpu_info *)(shared + topology_offset(node->size, for_host)),
        .for_host_memory = for_host,
    };
    const struct tutti_engine_ops *for_cuda = select_for_cuda(node, setup.topology);

    tutti_segment_trim(node->segment, shared + cuda_engine_end(node->size, for_host, for_cuda));
    for_cuda->open(&setup, &engines->for_memory[TUTTI_MEMORY_CUDA], &engines->refusal);
}

void tutti_engines_close(struct tutti_engines *engines)
{
    for (int memory = 0; memory < TUTTI_MEMORY_COUNT; memory++) {
        struct tutti_engine *engine = engines->for_memory[memory];
        if (engine)
            engine->ops->close(engine);
    }
}
