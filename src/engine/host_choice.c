#include "engine/choice.h"

/* The network engine's part includes a host engine's, and takes pages only where it is used. */
static size_t shared_bytes(int ranks)
{
    return tutti_network_engine.shared_bytes(ranks);
}

static tutti_status open_engine(struct tutti_node *node, char *shared, int device,
                                struct tutti_engine **out, tutti_error *err)
{
    const struct tutti_engine_ops *ops =
        node->rank_map.hosts > 1 ? &tutti_network_engine : &tutti_host_engine;
    return ops->open(node, shared, device, out, err);
}

const struct tutti_engine_choice tutti_for_host_memory = {shared_bytes, open_engine};
