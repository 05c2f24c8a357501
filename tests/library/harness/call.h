/* One operation as all ranks see it, and the data that goes with it. Inputs are a pure function of
 * the call, so each rank works out its own result without asking the others. */
#ifndef TUTTI_TESTS_CALL_H
#define TUTTI_TESTS_CALL_H

#include "nccl.h"
#include "reference/arithmetic.h"

enum kind {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    ALL_GATHER,
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    TRANSFER, /* a send by `root` and its receive by `peer` */
    KIND_COUNT
};

struct shape {
    const char *name;
    bool reduces;
    bool splits, joins;    /* the source, or the target, has a block for each rank */
    bool from_one, to_one; /* only one rank has a source, or a target */
};

extern const struct shape shapes[KIND_COUNT];

enum values {
    VALUES_ORDINARY, /* finite results that depend on the order of the reduction */
    VALUES_AWKWARD,  /* the edges of the type, near ties, and random bits */
    VALUES_EVERY,    /* in PATTERN_COUNT elements: all 16-bit patterns, all pairs of 8-bit ones */
};

enum {
    PATTERN_COUNT = 1 << 16
};

struct call {
    enum kind kind;
    tutti_type type;
    tutti_redop op;
    size_t count;
    int root, peer;
    enum values values;
    bool in_place;
    bool unaligned;        /* each buffer starts at some element of its cache line */
    bool null_unused;      /* else an unused buffer is real, and must stay as it is */
    bool scalar_in_memory; /* ncclScalarDevice */
    bool joins_next;       /* in one group */
    uint64_t seed;         /* batch_add() mixes its own in */
    const int *hosts;      /* by rank, if not as the job dealt them; batch_add() sets it */
    uint64_t draw;         /* changes the data, and nothing that a graph freezes */
};

/* A well-mixed function of both numbers. */
uint64_t hash(uint64_t a, uint64_t b);

void call_describe(const struct call *call, char *text, size_t size);
bool call_has_source(const struct call *call, int rank);
bool call_has_target(const struct call *call, int rank);

uint64_t call_scalar(const struct call *call, int rank);
void call_write_input(const struct call *call, int ranks, int rank, char *source);
void call_write_result(const struct call *call, int ranks, int rank, char *target);

struct operands {
    void *source, *target, *scalar;
    ncclComm_t comm;
    cudaStream_t stream;
};

/* With one of the built-in reductions. */
ncclResult_t call_try(const struct call *call, int rank, const struct operands *operands);
void call_issue(const struct call *call, int rank, const struct operands *operands);

#endif
