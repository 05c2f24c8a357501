/* The file system as the probes see it: what can't be read is simply unknown. A file is named by a
 * folder, which may be "", and a name in it. Results are in the pool. */
#ifndef TUTTI_CLI_BASE_FILES_H
#define TUTTI_CLI_BASE_FILES_H

#include "base/text.h"

enum {
    TUTTI_LARGEST_READ = 1 << 20
};

/* Up to TUTTI_LARGEST_READ bytes of a regular file, and a NUL. NULL, with errno, on failure. */
const char *tutti_read_bytes(const char *path, size_t *size);

/* Up to `most` bytes of an open file, from its start, and a NUL. NULL, with errno, on failure. */
const char *tutti_read_open(int fd, size_t most, size_t *size);

/* The text without the white space round it, or NULL. */
const char *tutti_read(const char *folder, const char *name);

bool tutti_exists(const char *folder, const char *name);

/* Paths in natural order (2 before 10). Only `pattern` has wildcards and {braces}. */
const char **tutti_glob(const char *folder, const char *pattern);

/* With every link followed, or NULL. */
const char *tutti_real_path(const char *path);

/* The last part of where a link leads, or NULL. */
const char *tutti_link_name(const char *folder, const char *name);

const char *tutti_folder_of(const char *path);
const char *tutti_name_of(const char *path);

/* Where PATH finds a program, or NULL. A name with a slash is only tested. */
const char *tutti_which(const char *name);

/* The loader searches these anyway. In a run path they would get ahead of a newer libcuda. */
bool tutti_is_system_library_folder(const char *folder);

#endif
