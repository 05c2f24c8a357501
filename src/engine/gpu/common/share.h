/* Device memory between processes. Making and opening an IPC handle each take up to milliseconds,
 * so both sides keep them, by the allocation's id: an address that is used again is a new id. A
 * mapping keeps freed memory alive, so the owner lists what is still worth keeping in an export
 * table. */
#ifndef TUTTI_ENGINE_GPU_COMMON_SHARE_H
#define TUTTI_ENGINE_GPU_COMMON_SHARE_H

#include "base/sys.h"
#include "base/types.h"
#include "cuda/driver.h"

#include <stdalign.h>

enum {
    CUDA_EXPORTS = 512, /* allocations of one rank that its peers keep mapped */
};

/* One rank's, in the node's segment. These are hints that guard no data. */
struct cuda_export_table {
    alignas(TUTTI_LINE) _Atomic uint64_t retirements; /* grows after an id has gone */
    _Atomic uint64_t ids[CUDA_EXPORTS];
};

struct cuda_buffer {
    cu_address address; /* in its owner's process; 0 if there is none */
    /* For other processes. */
    cu_address base;
    uint64_t id;
    uint32_t export_index;
    bool small_pages;
    cu_ipc_handle handle;
};

struct cuda_export {
    cu_address base;
    bool lasting; /* it must not be evicted */
    cu_ipc_handle handle;
};

struct cuda_exports {
    struct cuda_export_table *export_table;
    pthread_mutex_t lock; /* held over driver calls, so the watchdog never takes it */
    unsigned used, next_eviction;
    struct cuda_export entries[CUDA_EXPORTS];
};

/* The exports and their table start zeroed. */
void cuda_exports_open(struct cuda_exports *exports, struct cuda_export_table *export_table);
/* Withdraws them all. */
void cuda_exports_close(struct cuda_exports *exports);

/* False if this kind of memory can't be exported. A `lasting` export stays until it is freed. */
bool cuda_export(struct cuda_exports *exports, cu_address address, bool lasting,
                 struct cuda_buffer *buffer);
void cuda_exports_retire_freed(struct cuda_exports *exports);

struct cuda_import {
    uint64_t id;
    cu_address base;
    int owner, export_index;
    bool lasting; /* it may be in use until its owner retires it */
    bool kept;    /* or even then, by a graph */
    struct cuda_import *next;
};

struct cuda_imports {
    const struct cuda_export_table *export_tables; /* by rank */
    int ranks;
    struct cuda_import *all;
    struct cuda_imports_from {
        struct cuda_import **by_index;
        uint64_t retirements_seen;
    } from[TUTTI_MAX_RANKS];
};

/* Needs the resource set's lock and the unmap lock. TUTTI_E_USAGE means that a stale mapping is in
 * the way: the driver maps each range of the owner's addresses once, even if the owner has reused
 * it. */
tutti_status cuda_import(struct cuda_imports *imports, int owner, const struct cuda_buffer *buffer,
                         bool lasting, cu_address *address, tutti_error *err);
/* Keeps a mapping that has been made for as long as the resource set lives. */
void cuda_import_keep(struct cuda_imports *imports, int owner, const struct cuda_buffer *buffer);

/* For a reclaim. */
bool cuda_imports_have_changed(const struct cuda_imports *imports);
void cuda_imports_close(struct cuda_imports *imports, bool live_too);
void cuda_imports_destroy(struct cuda_imports *imports);

#endif
