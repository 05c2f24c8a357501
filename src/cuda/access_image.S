/* Embeds access_kernel.cu, the way the engines' kernels are. */
#define tutti_kernels tutti_access_image
#define tutti_kernels_size tutti_access_image_size
#include "cuda/image.S"
