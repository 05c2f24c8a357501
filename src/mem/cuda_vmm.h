/* Device memory from cuMemCreate(), which is shared as a file descriptor. All of this needs a
 * current context. */
#ifndef TUTTI_MEM_CUDA_VMM_H
#define TUTTI_MEM_CUDA_VMM_H

#include "cuda/driver.h"

/* The caller owns *file. */
tutti_status tutti_vmm_export(void *buffer, int *file, tutti_error *err);

/* Maps the memory for the current GPU. The mapping does not need `file` to stay open. */
tutti_status tutti_vmm_import(int file, size_t size, cu_address *base, tutti_error *err);

/* Does not block, and so does not wait for kernels that use the mapping. */
void tutti_vmm_unmap(cu_address base, size_t size);

#endif
