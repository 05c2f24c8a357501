/* The record of one library in one process, as it is stored. docs/record.md describes it for users.
 *
 *     struct tutti_record_header
 *     for each communicator: struct tutti_record_comm, its names, its calls from the oldest on
 *     for each wait: struct tutti_record_wait
 *
 * Numbers are little-endian. Times are nanoseconds on the monotonic clock of the process's host,
 * and 0 is unknown. Any change needs a new TUTTI_RECORD_VERSION, and a reader for the old one. */
#ifndef TUTTI_RUNTIME_RECORD_H
#define TUTTI_RUNTIME_RECORD_H

#include "base/types.h"

#define TUTTI_RECORD_MAGIC "TUTTIREC"
#define TUTTI_RECORD_SUFFIX ".tutti"
#define TUTTI_RECORD_VARIABLE "TUTTI_RECORD"

enum {
    TUTTI_RECORD_VERSION = 1,
    TUTTI_RECORD_CALLS = 2048, /* of all communicators together */
    TUTTI_RECORD_NAMES = 32,   /* of one communicator */
    TUTTI_RECORD_RANKS = 65536,
    TUTTI_RECORD_BYTES = 8 << 20, /* no record is larger */
    TUTTI_NAME_BYTES = 48,
    TUTTI_WAIT_TEXT_BYTES = 200,
};

/* What the launcher has told the process. */
struct tutti_record_job {
    uint32_t id;              /* 0 if unknown; a later run may have the same */
    int32_t size, local_size; /* 0 if unknown */
    uint32_t stall_seconds;
};

enum {
    TUTTI_PROCESS_HAS_EXITED = 1,
    TUTTI_PROCESS_IS_DUMP = 2, /* translated from another tool's dump, which has no time */
};

struct tutti_record_process {
    uint64_t id;                    /* of this record, among all */
    uint64_t clock;                 /* the same for processes that share a clock */
    uint64_t pid_space, start_tick; /* with the clock and the pid, they name the process */
    int64_t written_at, written_at_utc;
    int64_t period;         /* between writes of the file */
    int64_t last_output_at; /* when it last wrote much data while it made no call */
    struct tutti_record_job job;
    int32_t pid, exit_status;
    uint32_t flags;
    uint32_t first_signal; /* that ended it before any other rank of its host failed, or 0 */
    char host[64], program[16], library[32];
};

struct tutti_record_header {
    char magic[8];
    uint32_t version, bytes;
    uint32_t comm_count, wait_count;
    struct tutti_record_process process;
};

enum {
    TUTTI_RECORD_FREE,
    TUTTI_RECORD_JOINING,
    TUTTI_RECORD_OPEN,
    TUTTI_RECORD_CLOSING,
    TUTTI_RECORD_CLOSED,
};

/* One rank of one communicator. */
struct tutti_record_comm {
    uint64_t id;        /* the same on all of its ranks; 0 for calls and waits outside any */
    int32_t rank, size; /* a size of 0 is unknown, and so is a rank of -1 */
    int32_t job_rank;
    uint32_t state;
    int64_t opened_at, joined_at, closed_at;
    uint64_t calls_made;
    uint32_t call_count, name_count; /* that follow */
    uint32_t captured_calls;         /* whose replays can't be seen */
    uint32_t failure_cause;          /* a tutti_cause, if there is a `failure` */
    int32_t failure_rank;
    uint32_t reserved;
    char name[TUTTI_NAME_BYTES], failure[TUTTI_WAIT_TEXT_BYTES];
};

/* X(constant, name). Those up to RECV are in the order of tutti_kind. */
/* clang-format off */
#define TUTTI_CALL_KINDS(X)                                                               \
    X(ALL_REDUCE, "all_reduce") X(REDUCE, "reduce") X(REDUCE_SCATTER, "reduce_scatter")   \
    X(BROADCAST, "broadcast") X(ALL_GATHER, "all_gather") X(ALLTOALL, "alltoall")         \
    X(GATHER, "gather") X(SCATTER, "scatter") X(BARRIER, "barrier") X(SEND, "send")       \
    X(RECV, "recv") X(SPLIT, "split") X(OTHER, "collective") X(PUT, "put") X(GET, "get")  \
    X(ATOMIC, "atomic")
/* clang-format on */

enum {
#define X(constant, name) TUTTI_CALL_##constant,
    TUTTI_CALL_KINDS(X)
#undef X
    TUTTI_CALL_KIND_COUNT
};

enum {
    TUTTI_CALL_DONE,
    TUTTI_CALL_ENTERED,  /* the library has it, and has not finished or queued it */
    TUTTI_CALL_QUEUED,   /* on a stream, and the GPU has not reached it */
    TUTTI_CALL_RUNNING,  /* the GPU has reached it */
    TUTTI_CALL_UNKNOWN,  /* on a stream, where it is not followed */
    TUTTI_CALL_CAPTURED, /* into a graph */
    TUTTI_CALL_DROPPED,  /* refused, so that peers never see it */
    TUTTI_CALL_STATE_COUNT
};

enum {
    TUTTI_CALL_ON_GPU = 1,
    TUTTI_CALL_IS_TIMED = 2,   /* or else `begin` may be coarse, and the other times are 0 */
    TUTTI_CALL_IS_GROUPED = 4, /* it is in one launch with the call before it */
};

struct tutti_record_call {
    /* The part on which ranks must agree. */
    uint64_t count;
    uint32_t number; /* in its lane, from 1; 0 if no peer has a call for it */
    uint16_t root;
    uint8_t kind;
    uint8_t type : 4, redop : 4;

    uint16_t peer;
    uint8_t name; /* 1 + the position of the program's name for it, or 0 */
    uint8_t state;
    uint32_t flags;
    int64_t begin, start, end; /* `start` is when the GPU reached it */
};

enum {
    TUTTI_WAIT_IN_BACKGROUND = 1, /* the program goes on meanwhile */
    TUTTI_WAIT_ON_GPU = 2,
};

struct tutti_record_wait {
    int64_t since;
    uint32_t comm;         /* its position in the record */
    uint32_t number, lane; /* of the operation; a number of 0 if it is none, or a replay */
    uint32_t flags;
    uint64_t peers[TUTTI_MAX_WORLD / 64]; /* a bit for each awaited rank of the communicator */
    char text[TUTTI_WAIT_TEXT_BYTES];
};

_Static_assert(sizeof(struct tutti_record_header) == 232 &&
                   sizeof(struct tutti_record_comm) == 328 &&
                   sizeof(struct tutti_record_call) == 48 &&
                   sizeof(struct tutti_record_wait) == 736,
               "the stored layout");

#endif
