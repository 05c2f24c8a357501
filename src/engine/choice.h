/* Which engine serves each kind of memory. The choice rests only on what all ranks know alike. */
#ifndef TUTTI_ENGINE_CHOICE_H
#define TUTTI_ENGINE_CHOICE_H

#include "engine/engine.h"

struct tutti_engine_choice {
    /* `ranks` are those of this host. */
    size_t (*shared_bytes)(int ranks);
    /* As an engine's own open(). All later calls go through (*out)->ops. */
    tutti_status (*open)(struct tutti_node *node, char *shared, int device,
                         struct tutti_engine **out, tutti_error *err);
};

/* An engine for host memory reaches every rank of node->rank_map. A communicator may have
 * several. */
extern const struct tutti_engine_choice tutti_for_host_memory;
extern const struct tutti_engine_choice tutti_for_cuda_memory;

#endif
