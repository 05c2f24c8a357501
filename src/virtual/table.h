/* A job's virtual GPUs and the memory in use on each, in a file in memory that all its processes
 * map. `tutti run` makes the file and keeps it open, and a variable names it through /proc.
 *
 * A process that allocates takes a slot, counts its own bytes there, and holds a POSIX lock on the
 * byte of the file that has the slot's number. The kernel drops that lock when the process dies or
 * executes another program, and a child of fork() does not inherit it. So a slot counts exactly as
 * long as its memory exists, and nobody has to clear up. */
#ifndef TUTTI_VIRTUAL_TABLE_H
#define TUTTI_VIRTUAL_TABLE_H

#include "base/error.h"
#include "virtual/identity.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

#define VIRTUAL_TABLE_VARIABLE "TUTTI_VIRTUAL_GPUS"

enum {
    VIRTUAL_MAX_PROCESSES = 4096,
    VIRTUAL_MAX_NOTICES = 32,
};

/* A real GPU. */
struct virtual_card {
    struct virtual_uuid uuid;
    char name[VIRTUAL_UUID_TEXT]; /* for the driver's CUDA_VISIBLE_DEVICES, and for NVML */
};

/* What `tutti run` decides. It is constant while the job runs. */
struct virtual_layout {
    int card_count, gpu_count;
    struct virtual_card cards[VIRTUAL_MAX_GPUS];
    struct virtual_uuid uuids[VIRTUAL_MAX_GPUS];
    uint64_t capacity; /* of each GPU */
    /* The user asked for ranks and not for GPUs, so a program with a static runtime may be given
     * the layout that it can work in: a node for each rank. */
    bool is_implicit;
};

struct virtual_process {
    pid_t pid; /* 0 in a free slot */
    uint64_t bytes[VIRTUAL_MAX_GPUS];
};

struct virtual_table {
    uint64_t token; /* also in the variable, since the path may mean another file on another host */
    struct virtual_layout layout;

    /* For `tutti run`, which polls them. None of these publishes other data. */
    _Atomic pid_t driver_starter; /* the first process that began to start the driver */
    atomic_bool driver_has_answered;
    _Atomic int driver_error; /* why a process that had a GPU could not start it */
    atomic_bool card_was_full;
    _Atomic uint64_t notices[VIRTUAL_MAX_NOTICES]; /* hashes of what has been printed */

    /* The lock is robust, and guards the rest. A process that dies with it leaves nothing half
     * written that still counts. */
    pthread_mutex_t lock;
    uint64_t peaks[VIRTUAL_MAX_GPUS];
    bool was_full[VIRTUAL_MAX_GPUS];
    int slots_used; /* no later slot has been taken yet */
    struct virtual_process slots[VIRTUAL_MAX_PROCESSES];
};

/* Virtual GPUs are dealt over the cards in turn. */
static inline int virtual_card_index(const struct virtual_layout *layout, int index)
{
    return index % layout->card_count;
}

/* Makes the table, and names it in this process's environment. It lasts as long as this process. */
tutti_status virtual_table_create(const struct virtual_layout *layout, struct virtual_table **out,
                                  tutti_error *err);

/* Maps the table that the environment names, for good. A process may do this once. */
tutti_status virtual_table_open(struct virtual_table **out, tutti_error *err);

/* Counts `bytes` against a GPU for this process, unless they do not fit. A TUTTI_E_CUDA means just
 * that, and has no text. */
tutti_status virtual_table_charge(struct virtual_table *table, int index, uint64_t bytes,
                                  tutti_error *err);
void virtual_table_refund(struct virtual_table *table, int index, uint64_t bytes);

/* Notes the GPU's peak. That follows a charge only once the real allocation has succeeded. */
void virtual_table_update_peak(struct virtual_table *table, int index);

/* The bytes that all living processes hold on a GPU. */
uint64_t virtual_table_used(struct virtual_table *table, int index);

struct virtual_usage {
    pid_t pid;
    uint64_t bytes;
};

/* Lists the processes that hold memory on a GPU, and returns how many there are. */
int virtual_table_list(struct virtual_table *table, int index,
                       struct virtual_usage list[VIRTUAL_MAX_PROCESSES]);

/* Whether no process of the job has been told of `text` before. */
bool virtual_table_is_new_notice(struct virtual_table *table, const char *text);

#endif
