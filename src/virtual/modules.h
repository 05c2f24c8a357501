/* What is known of the executable and the libraries that this process has loaded. */
#ifndef TUTTI_VIRTUAL_MODULES_H
#define TUTTI_VIRTUAL_MODULES_H

#include <stdbool.h>

/* The path of the module that holds `address`, which is "" for the executable. It belongs to the
 * loader. Code that was generated at run time gives "?". */
const char *virtual_module_at(const void *address);

/* Whether the loader searches the module that holds `address` before this library. */
bool virtual_module_precedes_ours(const void *address);

/* The file's name without its folder. */
const char *virtual_module_name(const char *path);

/* NVIDIA's own libraries each hold a private copy of the runtime, and only use the current context.
 * They must see the same driver as that copy does, which is the real one. */
bool virtual_module_is_nvidias(const char *path);

/* Whether the module is CUDA's shared runtime. */
bool virtual_module_is_runtime(const char *path);

/* Whether a copy of CUDA's runtime was linked into the module. This reads the file. */
bool virtual_module_has_runtime(const char *path);

/* Finds a loaded module that `accept` takes, after `skip` others, and copies its path. */
bool virtual_module_find(bool (*accept)(const char *path), int skip, char *path, int size);

#endif
