/* Embeds the GPU helper's executable, the way the kernels are. */
#define tutti_kernels tutti_helper_program
#define tutti_kernels_size tutti_helper_program_size
#include "cuda/image.S"
