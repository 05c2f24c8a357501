#include "base/paths.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

tutti_status tutti_own_file(const char *name, char path[PATH_MAX], tutti_error *err)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "find this program through /proc/self/exe");

    const char *prefix = dirname(dirname(program));
    if (snprintf(path, PATH_MAX, "%s/lib/tutti/%s", prefix, name) >= PATH_MAX)
        return tutti_fail(err, TUTTI_E_SYSTEM, ENAMETOOLONG, "find Tutti's library");
    if (access(path, R_OK))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "find Tutti's library at %s", path);
    return TUTTI_OK;
}

tutti_status tutti_own_library(char path[PATH_MAX], tutti_error *err)
{
    return tutti_own_file(TUTTI_NCCL_SONAME, path, err);
}
