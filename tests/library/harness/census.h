/* What this process holds. */
#ifndef TUTTI_TESTS_CENSUS_H
#define TUTTI_TESTS_CENSUS_H

#include <stddef.h>

struct census {
    int descriptors, threads, segments;
    int driver_objects; /* on the double: allocations, mappings, streams, events and the like */
};

struct census census_take(void);
/* Requires that the process soon holds no more than it did. */
void census_require(struct census before);

/* Mappings of the library's shared memory. */
int census_segments(void);
/* Those whose files have `name` in theirs. */
int census_descriptors_of(const char *name);
size_t census_segment_bytes(void);

#endif
