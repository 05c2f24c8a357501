/* What the library and its GPU helper say to each other. Both are of one build.
 *
 * The helper's argument is the driver's file, and its standard input is a socket for packets. The
 * first packet is a tutti_helper_setup. Then each request gets an answer. */
#ifndef TUTTI_CUDA_HELPER_PROTOCOL_H
#define TUTTI_CUDA_HELPER_PROTOCOL_H

#include "cuda/driver.h"

#define TUTTI_HELPER_NAME "tutti-helper"

enum {
    TUTTI_HELPER_DATA_FD = 3 /* the shared memory's file, in the helper */
};

struct tutti_helper_setup {
    cu_uuid gpu;
    uint64_t data_bytes;
};

enum tutti_helper_request_kind {
    TUTTI_HELPER_FILL,
    TUTTI_HELPER_MAP,
    TUTTI_HELPER_UNMAP,
    TUTTI_HELPER_SERVE,
};

struct tutti_helper_request {
    uint64_t kind;
    uint64_t mapping_bytes; /* of the memory to fill or map, whose descriptor comes along, or */
    cu_address base;        /* to unmap */
    uint64_t offset, bytes; /* to fill */
};

struct tutti_helper_answer {
    cu_address base; /* of what was mapped */
    tutti_error outcome;
};

#endif
