/* Which toolkit an nvcc belongs to. */
#ifndef TUTTI_CLI_MACHINE_NVCC_H
#define TUTTI_CLI_MACHINE_NVCC_H

/* The toolkit's folder, in the pool. It is NULL if `nvcc` is, or if that file does not exist. An
 * nvcc that is outside a toolkit is run, with no deadline. */
const char *tutti_nvcc_toolkit(const char *nvcc);

#endif
