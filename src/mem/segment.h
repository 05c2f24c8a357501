/* A node's shared memory, mapped once a process however many of its ranks live there. */
#ifndef TUTTI_MEM_SEGMENT_H
#define TUTTI_MEM_SEGMENT_H

#include "base/error.h"

#include <stdint.h>

struct tutti_segment {
    char *base;
    size_t size;
    /* Random, and the same for exactly those ranks that share this mapping: a process id could
     * repeat between containers. */
    uint64_t process;
    /* The rest belongs to segment.c. */
    uint64_t key;
    int references;
    char *part; /* see tutti_segment_map_part() */
    size_t part_size;
    struct tutti_segment *next;
};

/* Makes the file of a segment, for the caller to pass round and close. */
tutti_status tutti_segment_create_file(size_t size, int *file, tutti_error *err);

/* Maps `file`, unless this process already has the segment that `key` names. */
tutti_status tutti_segment_open(uint64_t key, int file, size_t size, struct tutti_segment **out,
                                tutti_error *err);
/* Unmaps what lies past `end`, which no rank of this process may use. */
void tutti_segment_trim(struct tutti_segment *segment, const char *end);
/* Maps `size` bytes from the page at `start` once more, even where the rest has been trimmed. A
 * segment has one such part, which the ranks of a process share, and which goes with it. */
tutti_status tutti_segment_map_part(struct tutti_segment *segment, char *start, size_t size,
                                    char **out, tutti_error *err);
void tutti_segment_retain(struct tutti_segment *segment);
void tutti_segment_release(struct tutti_segment *segment);

#endif
