/* What the package managers offer. Each table ends with an empty row. */
#ifndef TUTTI_CLI_SETUP_CATALOG_H
#define TUTTI_CLI_SETUP_CATALOG_H

#include "machine/families.h"

#include <stdbool.h>

enum tutti_method {
    TUTTI_PIP,
    TUTTI_CONDA,
    TUTTI_APT,
    TUTTI_DNF,
    TUTTI_METHODS
};

extern const char *const tutti_method_names[TUTTI_METHODS + 1];

/* Where packages come from. apt and dnf share the versions of NVIDIA's repository. */
enum tutti_source {
    TUTTI_PYPI,
    TUTTI_CONDA_FORGE,
    TUTTI_REPOSITORY,
};

extern const char *const tutti_source_names[];
extern const enum tutti_source tutti_source_of[TUTTI_METHODS];

struct tutti_cuda_release {
    const char *version, *update;      /* "13.0" and "13.0.2" */
    const char *nvcc, *runtime, *cccl; /* the wheels of that update that were not yanked */
    const char *conda;                 /* cuda-nvcc, or NULL if conda-forge has none */
};

/* Newest first. */
extern const struct tutti_cuda_release tutti_cuda_releases[];

/* Before this CUDA, the wheels have headers and the runtime, but no compiler. */
#define TUTTI_FIRST_NVCC_WHEEL "13"

struct tutti_library_releases {
    const struct tutti_family *family;
    enum tutti_source source;
    const char *cuda;     /* with the minor version only where a package's name has it */
    const char *glibc;    /* the oldest that will do */
    const char *versions; /* with spaces between */
};

extern const struct tutti_library_releases tutti_library_releases[];

struct tutti_distribution {
    const char *ids, *version; /* patterns for ID or ID_LIKE, and VERSION_ID, of os-release */
    enum tutti_method method;
    const char *repository, *first_cuda;
    bool has_libraries; /* NCCL and NVSHMEM are known to be in the repository */
};

extern const struct tutti_distribution tutti_distributions[];

struct tutti_processor {
    const char *name;   /* as uname has it */
    const char *nvidia; /* as NVIDIA's folders have it */
};

extern const struct tutti_processor tutti_processors[];

/* An image to start from. For each method, the first that has a set is taken. */
struct tutti_image {
    enum tutti_method method;
    const char *name, *id, *version;
    const char *preparation; /* installs what the plan's script needs */
};

extern const struct tutti_image tutti_images[];

#endif
