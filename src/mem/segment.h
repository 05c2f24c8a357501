/* A node's shared memory, mapped once a process however many of its ranks live there. */
#ifndef TUTTI_MEM_SEGMENT_H
#define TUTTI_MEM_SEGMENT_H

#include "net/socket.h"

struct tutti_segment {
    char *base;
    size_t size;
    /* Random, and the same for exactly those ranks that share this mapping: a process id could
     * repeat between containers. */
    uint64_t process;
    /* The rest belongs to segment.c. */
    uint64_t name[2];
    int pid, references;
    struct tutti_segment *next;
};

/* The ranks of a host, about to share a segment. The first makes it and hands it to the others. */
struct tutti_neighbours {
    struct tutti_address address;
    int rank, size;
    tutti_stop *stop;
    int alarm; /* a descriptor that becomes readable if they should give up */
};

/* TUTTI_E_REMOTE means that it was stopped or alarmed. */
tutti_status tutti_segment_open(const struct tutti_neighbours *neighbours, size_t size,
                                struct tutti_segment **out, tutti_error *err);
void tutti_segment_retain(struct tutti_segment *segment);
void tutti_segment_release(struct tutti_segment *segment);

#endif
