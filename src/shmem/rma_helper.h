/* The helper that carries out other hosts' requests on a heap in GPU memory. A thread would have a
 * further fault: its stream may share a hardware queue with one that waits for the very signal. The
 * RMA helper maps the heap as a peer does, and costs a context.
 *
 * Its program is embedded in the library, since one that is linked statically has no folder. */
#ifndef TUTTI_SHMEM_RMA_HELPER_H
#define TUTTI_SHMEM_RMA_HELPER_H

#include "cuda/helper.h"
#include "shmem/work.h"

/* One thread at a time makes these calls. None of them calls the driver. */
tutti_status shmem_rma_helper_start(const cu_uuid *gpu, tutti_error *err);
/* Sets *address to where the RMA helper has the allocation. */
tutti_status shmem_rma_helper_map(const cu_ipc_handle *handle, char **address, tutti_error *err);
/* `at` is the RMA helper's address. The work is complete when it returns. */
tutti_status shmem_rma_helper_serve(const struct shmem_rma_request *request, char *at, char *data,
                                    tutti_error *err);
/* Returns once it has let go of the heap. Does nothing unless it runs. */
void shmem_rma_helper_stop(void);

/* In the helper's file. A byte through its socket hands the control block over, either way. */
struct shmem_rma_helper_control {
    cu_uuid gpu;
    bool maps; /* `handle`, and sets `at`. Otherwise it serves `request` there. */
    cu_ipc_handle handle;
    char *at;
    struct shmem_rma_request request;
    tutti_error outcome;
    _Alignas(256) char data[SHMEM_PACKET_BYTES];
};

#endif
