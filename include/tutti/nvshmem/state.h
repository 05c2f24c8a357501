/* What the library and a program's kernels both know about a job. Kernels are compiled into the
 * program, so any change that moves a member needs a new TUTTI_SHMEM_LAYOUT. */
#ifndef TUTTI_NVSHMEM_STATE_H
#define TUTTI_NVSHMEM_STATE_H

#include "constants.h"

#ifndef __CUDACC_RTC__
#include <stdbool.h>
#include <string.h>
#endif

#ifdef __CUDACC__
#define TUTTI_SHMEM_INLINE static __device__ __forceinline__
/* Before a loop. A block of 1,024 threads can't be launched if each takes over 64 registers. */
#define TUTTI_SHMEM_ROLLED _Pragma("unroll 1")
#else
#define TUTTI_SHMEM_INLINE static inline
#define TUTTI_SHMEM_ROLLED
#endif

enum {
    TUTTI_SHMEM_LAYOUT = 3,
    TUTTI_SHMEM_MAX_PES = 128,
    TUTTI_SHMEM_MAX_TEAMS = 256,
    TUTTI_SHMEM_MAX_SEGMENTS = 64
};

/* With its size, this says what an element is. */
enum tutti_shmem_kind {
    TUTTI_SHMEM_UNSIGNED,
    TUTTI_SHMEM_SIGNED,
    TUTTI_SHMEM_REAL,
    TUTTI_SHMEM_BFLOAT
};

/* Atomic operations, and from the first ADD on, reductions. */
enum tutti_shmem_op {
    TUTTI_SHMEM_LOAD,
    TUTTI_SHMEM_STORE,
    TUTTI_SHMEM_SWAP,
    TUTTI_SHMEM_COMPARE_SWAP,
    TUTTI_SHMEM_ADD,
    TUTTI_SHMEM_AND,
    TUTTI_SHMEM_OR,
    TUTTI_SHMEM_XOR,
    TUTTI_SHMEM_MIN,
    TUTTI_SHMEM_MAX,
    TUTTI_SHMEM_PROD
};

enum tutti_shmem_pattern {
    TUTTI_SHMEM_BROADCAST,
    TUTTI_SHMEM_FCOLLECT,
    TUTTI_SHMEM_ALLTOALL,
    TUTTI_SHMEM_REDUCE,
    TUTTI_SHMEM_REDUCESCATTER
};

/* The arguments of a collective. */
struct tutti_shmem_collective {
    enum tutti_shmem_pattern pattern;
    nvshmem_team_t team;
    void *dest;
    const void *source;
    size_t count;
    unsigned size;
    int root;
    enum tutti_shmem_kind kind;
    enum tutti_shmem_op op;
};

/* How many variables a wait or a test asks for. A SIGNAL is one, whose value is returned. */
enum tutti_shmem_quorum {
    TUTTI_SHMEM_ALL,
    TUTTI_SHMEM_ANY,
    TUTTI_SHMEM_SOME,
    TUTTI_SHMEM_SIGNAL
};

/* The arguments of a wait or a test. */
struct tutti_shmem_condition {
    enum tutti_shmem_quorum quorum;
    unsigned size;
    enum tutti_shmem_kind kind;
    int cmp;
    const void *variables;
    size_t count;
    size_t *indices;
    const int *status;  /* if not NULL, leaves out each variable whose entry is not 0 */
    const void *values; /* to compare with, one for each variable; if NULL, `value` for all */
    uint64_t value;
};

struct tutti_shmem_team {
    int size; /* 0 if there is no such team here */
    int own;
    bool has_unmapped;                    /* some member has not mapped another's heap */
    uint8_t members[TUTTI_SHMEM_MAX_PES]; /* as the world numbers them */
};

/* A stretch of symmetric memory. */
struct tutti_shmem_segment {
    char *base;
    size_t size;
    char *at[TUTTI_SHMEM_MAX_PES]; /* where each PE's part is mapped, or NULL */
};

/* For the barriers in kernels. Each team's lie at the start of the first segment, by its handle. */
struct tutti_shmem_flags {
    uint64_t entered;                      /* barriers, by this PE */
    uint64_t arrived[TUTTI_SHMEM_MAX_PES]; /* the same count, as each member last sent it */
};

/* The library keeps one, and a copy of it on the GPU. */
struct tutti_shmem_directory {
    struct tutti_shmem_team teams[TUTTI_SHMEM_MAX_TEAMS];
    int segment_count;
    struct tutti_shmem_segment segments[TUTTI_SHMEM_MAX_SEGMENTS];
    /* By PE: the link to its GPU does not keep this PE's atomics atomic. */
    bool lacks_atomics[TUTTI_SHMEM_MAX_PES];
};

/* Why a kernel ends the job. Each comes with a number. */
enum tutti_shmem_event {
    TUTTI_SHMEM_NO_EVENT,
    TUTTI_SHMEM_GLOBAL_EXIT,
    TUTTI_SHMEM_BAD_PE,
    TUTTI_SHMEM_BAD_ADDRESS,
    TUTTI_SHMEM_BAD_TEAM,
    TUTTI_SHMEM_BAD_ROOT,
    TUTTI_SHMEM_BAD_COMPARISON,
    TUTTI_SHMEM_BAD_SIGNAL_OP,
    TUTTI_SHMEM_NO_ATOMICS,
    TUTTI_SHMEM_NEEDS_DEPARTED,
    TUTTI_SHMEM_WAITS_ALONE
};

/* Host memory through which kernels and the library's monitor thread reach each other. */
struct tutti_shmem_device_error {
    uint32_t alarm;   /* set by the host: the job is over, so stop waiting. It guards no data. */
    uint32_t claimed; /* by the one thread that fills in the rest */
    uint32_t event;   /* stored last, after a fence; the monitor acquires it */
    uint64_t number;
    char call[64];
    /* Set by the host, and read before a last look at what is waited for. */
    uint8_t has_departed[TUTTI_SHMEM_MAX_PES];
    uint32_t ticks_alone; /* the monitor's rounds since all other PEs have departed */
    uint32_t waited_at;   /* a kernel in a long wait keeps changing it; it guards no data */
};

/* What a kernel's thread last read in a word of host memory. */
struct tutti_shmem_cached_word {
    uint64_t value;
    uint32_t is_being_read; /* a lock that nobody waits for; it guards no data */
};

/* What only a PE's own kernels use. It lies in the first segment, after the flags. */
struct tutti_shmem_kernel_state {
    uint64_t tickets; /* see queue.h */
    struct tutti_shmem_cached_word answered, retired, alarm;
};

/* What each translation unit with kernels has in constant memory. */
struct tutti_shmem_view {
    int pe, pes;
    const struct tutti_shmem_directory *directory; /* NULL until the heap has been placed */
    struct tutti_shmem_device_error *device_error;
    struct tutti_shmem_queue *queue; /* NULL if the job needs no proxy */
    struct tutti_shmem_kernel_state *state;
    bool on_gpu;
};

/* A translation unit that uses CUDA. It is attached for as long as it is loaded. */
struct tutti_shmem_module {
    int layout;
    /* Queues the copy of a view to its kernels, and returns NULL or why it can't. NULL if it was
     * not compiled for the GPU. */
    const char *(*publish)(const struct tutti_shmem_view *view, cudaStream_t stream);
    /* The library's. */
    bool published;
    struct tutti_shmem_module *next;
};

#ifndef __CUDACC_RTC__
#ifdef __cplusplus
extern "C" {
#endif
void tuttiShmemAttach(struct tutti_shmem_module *module);
void tuttiShmemDetach(struct tutti_shmem_module *module);
/* Gets the job's kernels ready to run, and returns how many PEs run on this GPU at one time. */
int tuttiShmemPrepareLaunch(const char *call);
#ifdef __cplusplus
}
#endif
#endif

/* The segment that holds all of `bytes` from `address`, or NULL. */
TUTTI_SHMEM_INLINE const struct tutti_shmem_segment *
tutti_shmem_find(const struct tutti_shmem_directory *directory, const void *address, size_t bytes)
{
    TUTTI_SHMEM_ROLLED
    for (int i = 0; i < directory->segment_count; i++) {
        const struct tutti_shmem_segment *segment = &directory->segments[i];
        size_t offset = (uintptr_t)address - (uintptr_t)segment->base;
        if (offset < segment->size && bytes <= segment->size - offset)
            return segment;
    }

    return NULL;
}

/* SIZE_MAX, which no segment holds, if the product is larger. */
TUTTI_SHMEM_INLINE size_t tutti_shmem_bytes(size_t count, size_t size)
{
    return count > SIZE_MAX / size ? SIZE_MAX : count * size;
}

/* What `count` elements cover, if they lie `stride` elements apart. Moves *first to the lowest. */
TUTTI_SHMEM_INLINE size_t tutti_shmem_span(const char **first, ptrdiff_t stride, size_t count,
                                           size_t size)
{
    size_t step = tutti_shmem_bytes(stride < 0 ? -(size_t)stride : (size_t)stride, size);
    size_t reach = step ? tutti_shmem_bytes(count - 1, step) : 0;
    if (reach > PTRDIFF_MAX)
        return SIZE_MAX;
    *first = (const char *)((uintptr_t)*first - (stride < 0 ? reach : 0));
    return reach + size;
}

/* NULL if `handle` names no team of this PE. */
TUTTI_SHMEM_INLINE const struct tutti_shmem_team *
tutti_shmem_team_of(const struct tutti_shmem_directory *directory, nvshmem_team_t handle)
{
    return handle >= 0 && handle < TUTTI_SHMEM_MAX_TEAMS && directory->teams[handle].size
               ? &directory->teams[handle]
               : NULL;
}

TUTTI_SHMEM_INLINE int tutti_shmem_member(const struct tutti_shmem_team *team, int place)
{
    return team->members[place];
}

/* The place of world PE `pe` in a team, or -1. */
TUTTI_SHMEM_INLINE int tutti_shmem_place(const struct tutti_shmem_team *team, int pe)
{
    TUTTI_SHMEM_ROLLED
    for (int place = 0; place < team->size; place++) {
        if (team->members[place] == pe)
            return place;
    }

    return -1;
}

TUTTI_SHMEM_INLINE int tutti_shmem_translate(const struct tutti_shmem_team *from, int place,
                                             const struct tutti_shmem_team *to)
{
    return from && to && place >= 0 && place < from->size
               ? tutti_shmem_place(to, tutti_shmem_member(from, place))
               : -1;
}

/* An element travels as its bits, in the low end of a word. */
TUTTI_SHMEM_INLINE uint64_t tutti_shmem_bits(const void *element, size_t size)
{
    uint64_t bits = 0;
    memcpy(&bits, element, size);
    return bits;
}

#endif
