/* Reading the values that users write in variables and flags. No locale changes their meaning. */
#ifndef TUTTI_BASE_PARSE_H
#define TUTTI_BASE_PARSE_H

#include <stdbool.h>
#include <stdint.h>

/* Takes a number as C writes it, with no sign, then K, M, G or T for a power of 1024, then B:
 * "4096", "1.5G", "8KiB", "64kb", "1e9", "0x1000". A part of a byte is dropped. Returns false, and
 * leaves `bytes` alone, for other text and for a value that does not fit. */
bool tutti_parse_size(const char *text, uint64_t *bytes);

/* Like tutti_parse_size(), but it refuses a fraction that has no unit. It suits a value that may be
 * a time or a count, for which "0.5" must not become 0. */
bool tutti_parse_amount(const char *text, uint64_t *amount);

enum {
    TUTTI_ANY_PORT = -1, /* the port in a filter's entry is ignored, as NCCL does for interfaces */
    TUTTI_NO_PORTS = -2, /* a colon is part of the name, as in the interface alias "eth0:1" */
};

/* NCCL's filters for interfaces and adapters: prefixes with commas between, each of which may end
 * in :PORT. A leading ^ inverts the filter, and a leading = asks for whole names. A list with no
 * entries matches every name, and so does a NULL filter. */
bool tutti_name_passes_filter(const char *filter, const char *name, long long port);

#endif
