/* The helper that carries out other hosts' orders on a heap in GPU memory. A thread would have a
 * further fault: its stream may share a hardware queue with one that waits for the very signal. The
 * porter maps the heap as a peer does, and costs a context.
 *
 * Its program is embedded in the library, since one that is linked statically has no folder. */
#ifndef TUTTI_SHMEM_PORTER_H
#define TUTTI_SHMEM_PORTER_H

#include "cuda/helper.h"
#include "shmem/work.h"

/* One thread at a time makes these calls. None of them calls the driver. */
tutti_status shmem_porter_start(const cu_uuid *gpu, tutti_error *err);
/* Sets *address to where the porter has the allocation. */
tutti_status shmem_porter_map(const cu_ipc_handle *handle, char **address, tutti_error *err);
/* `at` is the porter's address. The work is complete when it returns. */
tutti_status shmem_porter_serve(const struct shmem_order *order, char *at, char *data,
                                tutti_error *err);
/* Returns once it has let go of the heap. Does nothing unless it runs. */
void shmem_porter_stop(void);

/* In the helper's file. A byte through its socket hands the desk over, either way. */
struct shmem_porter_desk {
    cu_uuid gpu;
    bool maps; /* `handle`, and sets `at`. Otherwise it serves `order` there. */
    cu_ipc_handle handle;
    char *at;
    struct shmem_order order;
    tutti_error outcome;
    _Alignas(256) char data[SHMEM_PARCEL_BYTES];
};

#endif
