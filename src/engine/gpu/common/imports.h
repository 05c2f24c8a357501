/* The peers' side of exports.h: the mappings of other processes' device memory. */
#ifndef TUTTI_ENGINE_GPU_COMMON_IMPORTS_H
#define TUTTI_ENGINE_GPU_COMMON_IMPORTS_H

#include "engine/gpu/common/exports.h"

/* Starts zeroed, and the engine fills in the first two. */
struct cuda_imports {
    struct cuda_export_table *export_tables; /* by rank */
    int ranks;
    /* The rest belongs to imports.c. */
    struct cuda_import *all;
    bool has_stale; /* ones that could not be closed yet */
    struct cuda_imports_from {
        struct cuda_import **by_index;
        uint64_t retirements_seen;
    } from[TUTTI_MAX_RANKS];
};

/* Needs the resource set's lock and the unmap lock. `owner` is a rank of the node. It returns
 * TUTTI_IN_PROGRESS until the owner's process has handed the memory over: call it again. */
tutti_status cuda_import(struct cuda_imports *imports, int owner, const struct cuda_buffer *buffer,
                         cu_address *address, tutti_error *err);

/* Keeps a mapping that has been made for as long as the resource set lives. */
void cuda_import_keep(struct cuda_imports *imports, int owner, const struct cuda_buffer *buffer);

/* The rest need the unmap lock to themselves. */

bool cuda_imports_have_changed(const struct cuda_imports *imports);

/* Closes the mappings that their owners have retired. That does not wait for kernels. An owner
 * retires a buffer only after its operations on it, so unless the node has been `failed_by` a rank,
 * no kernel uses it any more. The owner's own memory, and any after a failure, goes only when this
 * process's work for the communicator `is_idle`. A graph's replay may be yet to start when its
 * owner closes, so such memory stays while this process `has_graphs`. */
void cuda_imports_close_stale(struct cuda_imports *imports, const _Atomic uint32_t *failed_by,
                              bool is_idle, bool has_graphs);

void cuda_imports_destroy(struct cuda_imports *imports);

#endif
