/* Which of the machine's toolkits and libraries a build should use. Strings are in the pool. */
#ifndef TUTTI_CLI_SETUP_INSTALLS_H
#define TUTTI_CLI_SETUP_INSTALLS_H

#include "machine/families.h"
#include "rules/findings.h"

enum tutti_maker {
    TUTTI_ANY_MAKER = -1, /* NVIDIA's if there is one to build against, and otherwise ours */
    TUTTI_OURS,
    TUTTI_NVIDIA,
};

extern const char *const tutti_maker_names[];

/* A member is NULL where the machine has no such thing. */
struct tutti_toolkit {
    const char *home, *version, *include, *lib, *nvcc;
};

struct tutti_install {
    const struct tutti_family *family;
    enum tutti_maker maker;
    const char *version, *cuda; /* "" if unknown */
    const char *path, *include, *lib;
    const char *home; /* has include/ and lib/ under it. NULL if the install is not of that shape */
};

struct tutti_toolkit tutti_toolkit_in_use(const json_t *facts);

/* On failure the finding says why. */
bool tutti_install_find(const json_t *facts, const struct tutti_family *family,
                        enum tutti_maker maker, struct tutti_install *out, json_t *finding);

#endif
