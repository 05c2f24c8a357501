/* What an ELF file or an archive of them says about itself. Nothing in it is ever run. */
#ifndef TUTTI_CLI_MACHINE_BINARY_H
#define TUTTI_CLI_MACHINE_BINARY_H

#include "base/text.h"

/* All in the pool. Strings are NULL where the file has none; lists are never NULL. */
struct tutti_binary {
    unsigned target; /* word size and processor: only files of one target load together */
    const char *soname, *rpath, *runpath;
    const char **needed;
    const char **imports, **exports; /* of NCCL and NVSHMEM only; weak imports are left out */
};

/* NULL if the file is not ELF. */
const struct tutti_binary *tutti_binary_read(const char *path);

/* All that the file imports, but for weak symbols, sorted. NULL if it has no table to read. */
const char **tutti_binary_imports(const char *path);

/* Takes what the file defines out of such a list. False if it has no table to read. */
bool tutti_binary_provide(const char *path, const char **imports);

/* What follows `marker` in a section's first string that has a digit after it, or NULL. */
const char *tutti_binary_string(const char *path, const char *section, const char *marker);

/* The version of the NVSHMEM device library that is, or was linked into, this file, or NULL. */
const char *tutti_binary_device_version(const char *path);

#endif
