#include "machine/nvcc.h"

#include "base/files.h"
#include "base/process.h"

#include <stddef.h>

const char *tutti_nvcc_toolkit(const char *nvcc)
{
    const char *real = tutti_real_path(nvcc);
    if (!real)
        return NULL;

    const char *prefix = tutti_folder_of(tutti_folder_of(real));
    if (*tutti_glob(prefix, "{bin/nvcc.profile,lib/nvidia-cuda-toolkit}"))
        return prefix;

    /* A script that starts the real nvcc, which prints its own folder on standard error. */
    const char *steps =
        tutti_program_output(TUTTI_LIST("/bin/sh", "-c", "\"$0\" --dryrun -c x.cu 2>&1", nvcc));
    const char *toolkit = tutti_real_path(tutti_match(steps, "^#\\$ _HERE_=(.*)/bin$"));

    return toolkit ? toolkit : prefix;
}
