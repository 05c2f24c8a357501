/* Embeds the RMA helper's program, the way kernels are. */
#define tutti_kernels tutti_rma_helper_image
#define tutti_kernels_size tutti_rma_helper_image_size
#include "cuda/image.S"
