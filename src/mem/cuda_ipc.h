/* Device memory that is shared by a legacy IPC handle, which stands for a whole allocation. Making
 * and opening a handle each take up to milliseconds. All of this needs a current context. */
#ifndef TUTTI_MEM_CUDA_IPC_H
#define TUTTI_MEM_CUDA_IPC_H

#include "cuda/driver.h"

tutti_status tutti_ipc_export(cu_address base, cu_ipc_handle *handle, tutti_error *err);

/* It returns TUTTI_E_USAGE if a stale mapping is in the way: the driver maps each range of the
 * owner's addresses once, even if the owner has reused it. The error itself is a CUDA error. */
tutti_status tutti_ipc_import(const cu_ipc_handle *handle, cu_address *base, tutti_error *err);

/* Blocks while any stream of the process waits. */
void tutti_ipc_unmap(cu_address base);

#endif
