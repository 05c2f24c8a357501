/* UUIDs and PCI addresses, and lists of devices as CUDA_VISIBLE_DEVICES gives them. */
#ifndef TUTTI_VIRTUAL_IDENTITY_H
#define TUTTI_VIRTUAL_IDENTITY_H

#include "base/virtual_gpus.h"

#include <stdbool.h>

#define VIRTUAL_VISIBLE_DEVICES "CUDA_VISIBLE_DEVICES"

enum {
    VIRTUAL_MAX_GPUS = TUTTI_MAX_VIRTUAL_GPUS,
    VIRTUAL_UUID_TEXT = 41, /* with the prefix and the terminator */
    VIRTUAL_PCI_TEXT = 17,
    /* No real device is expected in this domain, so a look-up in /sys finds nothing. */
    VIRTUAL_PCI_DOMAIN = 0xfe00,
};

struct virtual_uuid {
    unsigned char bytes[16];
};

/* A virtual GPU's UUID depends only on its index and its card, so it is the same in every job. */
struct virtual_uuid virtual_uuid_derive(const struct virtual_uuid *card, int index);

/* Writes "GPU-" and the usual five groups. */
void virtual_uuid_format(const struct virtual_uuid *uuid, char text[VIRTUAL_UUID_TEXT]);

/* Reads a whole UUID, with or without its prefix. */
bool virtual_uuid_parse(const char *text, struct virtual_uuid *uuid);

/* The position of a UUID among `uuids`, or -1. */
int virtual_uuid_position(const struct virtual_uuid *wanted, const struct virtual_uuid *uuids,
                          int count);

static inline int virtual_pci_bus(int index)
{
    return index + 1;
}

/* CUDA writes the domain with 4 digits, and NVML with 8. */
void virtual_pci_format(int index, int domain_digits, char text[VIRTUAL_PCI_TEXT]);

/* The index of the virtual GPU at an address, which may be past the job's count, or -1. */
int virtual_pci_find(const char *text);

struct virtual_selection {
    int count;
    int indices[VIRTUAL_MAX_GPUS];
    bool has_duplicate; /* which makes CUDA refuse to start */
};

/* Reads a value of CUDA_VISIBLE_DEVICES as the driver does. A NULL `list` selects all. */
struct virtual_selection virtual_select(const char *list, const struct virtual_uuid *uuids,
                                        int count);

#endif
