/* Memory between the processes of one host. The owner exports a buffer, which gives a handle. The
 * handle is plain bytes, and the caller carries it to the peers. A peer imports it, which gives an
 * address. A process can't import its own device memory.
 *
 * For device memory, every function here needs the GPU's context to be current. */
#ifndef TUTTI_MEM_MEM_H
#define TUTTI_MEM_MEM_H

#include "cuda/driver.h"
#include "net/file.h"

typedef enum {
    TUTTI_MEM_HOST, /* any part of an allocation of tutti_heap_alloc() */
    TUTTI_MEM_IPC,  /* any part of an allocation of cuMemAlloc() */
    TUTTI_MEM_VMM,  /* the start of one of cuMemCreate(), which allows export as a descriptor */
} tutti_mem_kind;

struct tutti_mem_handle {
    tutti_mem_kind kind;
    uint64_t offset; /* of the buffer, in the host heap or in its allocation */
    uint64_t size;
    union {
        struct tutti_file_address file; /* host and VMM memory: where its descriptor is to be had */
        cu_ipc_handle ipc;
    };
};

struct tutti_mem_export {
    struct tutti_mem_handle handle;
    /* The rest belongs to this folder. */
    struct tutti_file_offer offer;
};

/* `export` must stay where it is until it is closed. After a failure there is nothing to close. */
tutti_status tutti_mem_export(struct tutti_mem_export *export, tutti_mem_kind kind, void *buffer,
                              size_t size, tutti_error *err);

/* Call it once all peers have imported the buffer. Their mappings stay valid. */
void tutti_mem_export_close(struct tutti_mem_export *export);

/* Starts zeroed, and stays in place. */
struct tutti_mem_import {
    char *address; /* of the buffer in this process, once it is mapped */
    /* The rest belongs to this folder. */
    tutti_mem_kind kind;
    char *mapping;
    size_t mapping_bytes;
    struct tutti_file_request request;
};

/* Sets import->address. It returns TUTTI_IN_PROGRESS until the owner's process has answered, which
 * a stopped one never does: call it again. TUTTI_E_REMOTE means that the owner has gone. */
tutti_status tutti_mem_import(struct tutti_mem_import *import,
                              const struct tutti_mem_handle *handle, tutti_error *err);

/* Also closes an import that is unused, unfinished or failed, and leaves it zeroed. For IPC memory
 * it blocks while any stream of the process waits. For VMM memory it does not wait for kernels. */
void tutti_mem_import_close(struct tutti_mem_import *import);

#endif
