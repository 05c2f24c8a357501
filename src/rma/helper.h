/* The process that carries out other hosts' requests on GPU memory. A thread would have a further
 * fault: its stream may share a hardware queue with one that waits for the very signal. The helper
 * maps the memory as a peer does, and costs a context.
 *
 * Its program is embedded in the library, since one that is linked statically has no folder. */
#ifndef TUTTI_RMA_HELPER_H
#define TUTTI_RMA_HELPER_H

#include "cuda/access.h"
#include "cuda/helper.h"

enum {
    TUTTI_RMA_HELPER_BYTES = 256 << 10 /* the most that one request moves */
};

/* Starts zeroed. One thread at a time may use it, and none of its calls enters the driver. */
struct tutti_rma_helper {
    struct tutti_gpu_helper process;
    struct tutti_rma_helper_control *control;
};

tutti_status tutti_rma_helper_start(struct tutti_rma_helper *helper, const cu_uuid *gpu,
                                    tutti_error *err);

/* Returns once the helper has let go of all memory. */
void tutti_rma_helper_stop(struct tutti_rma_helper *helper);

/* Sets *address to where the helper has the allocation. */
tutti_status tutti_rma_helper_map(struct tutti_rma_helper *helper, const cu_ipc_handle *handle,
                                  char **address, tutti_error *err);

/* Copies to or from the helper's address `at`, and returns when that is done. The elements in
 * `packed` have a stride of 1. */
tutti_status tutti_rma_helper_copy(struct tutti_rma_helper *helper, char *at, char *packed,
                                   bool puts, const struct tutti_copy_shape *shape,
                                   tutti_error *err);

/* Applies an atomic at the helper's address `at`, and returns when that is done. */
tutti_status tutti_rma_helper_atomic(struct tutti_rma_helper *helper, char *at,
                                     const struct tutti_atomic *atomic, uint64_t *found,
                                     tutti_error *err);

/* In the helper's file. A byte through its socket hands the control block over, either way. */
struct tutti_rma_helper_control {
    cu_uuid gpu;
    enum {
        TUTTI_RMA_HELPER_MAP, /* opens `handle`, and sets `at` */
        TUTTI_RMA_HELPER_PUT,
        TUTTI_RMA_HELPER_GET,
        TUTTI_RMA_HELPER_ATOMIC,
    } request;
    cu_ipc_handle handle;
    char *at;
    struct tutti_copy_shape shape;
    struct tutti_atomic atomic;
    tutti_error outcome;
    _Alignas(256) char data[TUTTI_RMA_HELPER_BYTES];
};

#endif
