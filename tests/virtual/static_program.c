/* A rank as people write one, with the runtime linked in. It prints what it was given. As a library
 * it stands for a Python package that was built so. */
#include "double/runtime.h"

#include <stdio.h>
#include <stdlib.h>

static const char *variable(const char *name)
{
    return getenv(name) ? getenv(name) : "0";
}

__attribute__((visibility("default"))) int main(void)
{
    int count = 0;

    if (cudaGetDeviceCount(&count))
        return 2;
    printf("%s %s/%s %s/%s sees %d\n", variable("RANK"), variable("LOCAL_RANK"),
           variable("LOCAL_WORLD_SIZE"), variable("GROUP_RANK"), variable("GROUP_WORLD_SIZE"),
           count);
    fflush(stdout);
    return cudaSetDevice((int)strtol(variable("LOCAL_RANK"), NULL, 10)) != 0;
}
