/* The two libraries, whoever made them. */
#ifndef TUTTI_CLI_MACHINE_FAMILIES_H
#define TUTTI_CLI_MACHINE_FAMILIES_H

struct tutti_family {
    const char *key, *name;
    const char *stem, *soname; /* of NVIDIA's shared library */
};

enum {
    TUTTI_FAMILIES = 2
};

extern const struct tutti_family tutti_nccl_family, tutti_nvshmem_family;

/* In that order. */
extern const struct tutti_family *const tutti_families[TUTTI_FAMILIES];

#endif
