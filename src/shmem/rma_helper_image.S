/* Embeds the RMA helper's program, the way kernels are. */
#define tutti_kernels tutti_shmem_rma_helper
#define tutti_kernels_size tutti_shmem_rma_helper_size
#include "cuda/image.S"
