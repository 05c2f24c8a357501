#ifndef TUTTI_CLI_BASE_REPLACE_H
#define TUTTI_CLI_BASE_REPLACE_H

#include "base/error.h"

/* Makes `text` and a newline the content of the file at `path`. A reader sees the old file or the
 * whole new one. Links are followed, and an old file's mode is kept. With `text` NULL it only finds
 * out whether that would work. */
tutti_status tutti_file_replace(const char *path, const char *text, tutti_error *err);

#endif
