/* The argument of tutti_relay, a kernel that is queued before its work is known. It finds that work
 * in host memory, where a thread has left it without calling the driver. */
#ifndef TUTTI_ENGINE_GPU_RELAY_COPY_LIST_H
#define TUTTI_ENGINE_GPU_RELAY_COPY_LIST_H

#include <stdint.h>

enum {
    TUTTI_MOVE_THREADS = 512,
    TUTTI_MOVES_AT_ONCE = 10, /* the kernel reads this many even if there are fewer */
};

/* `rows` runs of `bytes`. With no source they are filled with ones. */
struct tutti_move {
    uint64_t to, from;
    uint64_t bytes, rows;
    uint64_t to_stride, from_stride;
};

/* Its moves follow it, and are independent of each other. */
struct tutti_copy_list {
    uint64_t unanswered; /* not 0 if no thread has taken notice of the kernel's launch */
    uint64_t copy_round, count;
};

struct tutti_move_plan {
    uint64_t copy_list;
    uint64_t copy_round;           /* a list for another is ignored */
    uint64_t output, output_bytes; /* filled with ones if it is unanswered, and no more is done */
};

#endif
