/* The one job of this process, and what the files of this folder share. Each file calls only those
 * that come before it here and in gpu.h: failure, gpu, modules, access, comms, checked_barrier,
 * remote, survey, gpu_collective, segment, heap, and then the rest.
 *
 * Each team has a communicator for each kind of memory, whose engines carry out the collectives.
 * The heap is a few segments, which src/rma reaches. Init leaves open whether they are host or GPU
 * memory, since programs choose their GPU after it: the heap is placed at the first allocation, or
 * as soon as PEs meet that all have a GPU.
 *
 * With NVSHMEM_THREAD_MULTIPLE, threads may be in collectives of different teams at once. A PE can
 * form only one communicator at a time, so then none is left until it is needed. */
#ifndef TUTTI_SHMEM_JOB_H
#define TUTTI_SHMEM_JOB_H

#include "comm/comm.h"
#include "launcher/launcher.h"
#include "rma/rma.h"
#include "shmem/shmem.h"

enum {
    SHMEM_PREDEFINED_TEAMS = NVSHMEMX_TEAM_SAME_MYPE_NODE + 1,
    SHMEM_SEGMENT_ALIGNMENT = 2 << 20,
    SHMEM_DEVICE_ERROR_BYTES = TUTTI_PAGE,
    /* The first segment starts with the teams' flags, and then the kernels' state. */
    SHMEM_KERNEL_STATE_OFFSET = sizeof(struct tutti_shmem_flags[TUTTI_SHMEM_MAX_TEAMS]),
    SHMEM_FLAGS_BYTES = SHMEM_KERNEL_STATE_OFFSET + 256,
};

struct shmem_job {
    int inits;
    bool is_inherited; /* this is a child of fork(), and the job is its parent's */
    bool has_heap;
    bool heap_is_pinned; /* host memory, since the PEs use GPUs but can't share their memory */
    struct tutti_shmem_view view; /* the host's */
    struct tutti_rma rma;
    uint64_t symmetric_size; /* the variable; UINT64_MAX if it is not set */
    int gpu_sharers;         /* the PEs whose kernels run on this GPU at the same time */
    /* By PE and PE: they are on one host, but the first can't map the second's GPU memory. */
    bool cannot_map[TUTTI_SHMEM_MAX_PES][TUTTI_SHMEM_MAX_PES];
    struct tutti_launcher launcher;
    bool has_launcher;
    /* Changed under the lock, which the monitor reads them under. Each is formed at first need. A
     * communicator chooses its engines as it forms, so the GPU's must wait until it is known. */
    struct tutti_comm *comms[TUTTI_SHMEM_MAX_TEAMS][TUTTI_MEMORY_COUNT];
    pthread_mutex_t comms_lock;
    int contexts[TUTTI_SHMEM_MAX_TEAMS];
    struct tutti_shmem_directory directory;
};

extern struct shmem_job tutti_shmem_job;

/* The communicator of init, from which all others come. NULL outside a job. */
static inline struct tutti_comm *shmem_first_comm(void)
{
    return tutti_shmem_job.comms[NVSHMEM_TEAM_WORLD][TUTTI_MEMORY_HOST];
}

static inline struct tutti_node *shmem_world_node(void)
{
    return &shmem_first_comm()->node;
}

static inline bool shmem_on_gpu(void)
{
    return tutti_rma_is_on_gpu(&tutti_shmem_job.rma);
}

/* Streams are ignored while the heap is host memory. */
static inline bool shmem_is_queued(struct tutti_shmem_caller here)
{
    return here.stream != TUTTI_SHMEM_FROM_HOST && shmem_on_gpu();
}

/* failure.c */
/* Pages of its own, for the GPU to map. */
struct tutti_shmem_device_error *shmem_device_error(void);
bool shmem_device_error_is_set(void);
/* Ends the job if a kernel has asked for that. */
void shmem_check_device_error(void);
/* For a failure of one of the communicators. */
_Noreturn void shmem_fail_with_team(const char *call, nvshmem_team_t team, const tutti_error *err);
/* Ends the job for a mistake of a kind that a kernel can make too. */
_Noreturn void shmem_refuse(const char *call, enum tutti_shmem_event mistake, uint64_t number);
/* For a thread that ends the process while the program may be anywhere. */
void shmem_mark_background_thread(void);
/* Never returns if another thread is ending the process. */
void shmem_wait_if_ending(void);

/* A kernel's mistake, or the job's failure, explains a failure of src/rma better. */
static inline void shmem_check_rma(const char *call, tutti_status status, const tutti_error *err)
{
    if (!status)
        return;

    shmem_check_device_error();
    shmem_fail_with_team(call, NVSHMEM_TEAM_WORLD, err);
}

/* monitor.c */
void shmem_monitor_start(const char *call);
/* Once the GPU is open. */
void shmem_monitor_watch_gpu(void);
void shmem_monitor_stop(void);

/* modules.c */
/* Whether any of the program was compiled with CUDA's headers, and any of it for the GPU. */
bool shmem_modules_exist(void);
bool shmem_modules_have_kernels(void);
/* Gives the view to the modules that don't have it. A new `view` is for all, and NULL keeps it. */
void shmem_modules_publish(const char *call, const struct tutti_shmem_view *view);
void shmem_modules_withdraw(void);

/* access.c */
/* It takes an address that has to be symmetric. */
const struct tutti_shmem_segment *shmem_segment_of(const char *call, const void *address,
                                                   size_t bytes);
/* Comes before a barrier or a collective. */
void shmem_follow_default_stream(struct tutti_shmem_caller here);

/* comms.c */
const struct tutti_shmem_team *shmem_team(const char *call, nvshmem_team_t team);
/* Writes a team into the directory, and finds out whether it has unmapped members. */
void shmem_team_set(const char *call, nvshmem_team_t handle, struct tutti_shmem_team team);
void shmem_comms_open_first(const char *call, const struct tutti_id *id);
/* The first time, all of the team's PEs call it. */
struct tutti_comm *shmem_comm(const char *call, nvshmem_team_t team, tutti_memory memory);
/* Forms those of a new team that should not wait until they are needed. All its PEs call it. */
void shmem_comms_prepare(const char *call, nvshmem_team_t team);
/* For all teams, after init and after the heap is placed, if the program has threads. */
void shmem_comms_prepare_for_threads(const char *call);
void shmem_comms_close(nvshmem_team_t team);

/* checked_barrier.c */
/* What PEs meet for. They must agree on it and on its argument. */
enum shmem_purpose {
    SHMEM_INIT,
    SHMEM_BARRIER,
    SHMEM_PLACE,
    SHMEM_ALLOC,
    SHMEM_ALIGN,
    SHMEM_FREE,
    SHMEM_REGISTER,
    SHMEM_UNREGISTER,
    SHMEM_SPLIT,
    SHMEM_FINALIZE,
};

/* Quiet, and then a barrier on the host. Returns the least of the PEs' bids. */
uint32_t shmem_checked_barrier(const char *call, nvshmem_team_t team, enum shmem_purpose purpose,
                               uint64_t argument, uint32_t bid);
/* Returns each member's `size` bytes, in memory that the caller frees. */
void *shmem_gather(const char *call, nvshmem_team_t team, const void *own, size_t size);
void shmem_launch(const char *call, nvshmem_team_t team, tutti_memory memory,
                  const struct tutti_op *op);

/* remote.c. All PEs call it. */
void shmem_remote_connect(const char *call);

/* segment.c */
/* All PEs call these two, which return the segment's index. The first shares the program's buffer,
 * and the second allocates for the heap: `size` if all have room for that, and at least `least`. */
int shmem_segment_share(const char *call, tutti_mem_kind kind, void *buffer, size_t size);
int shmem_segment_add(const char *call, size_t least, size_t size, size_t alignment);
bool shmem_segment_is_registered(int index);
void shmem_segment_unregister(const char *call, int index);
/* For a segment that holds nothing. Peers let go of it in the same call. */
void shmem_segment_remove(const char *call, int index);
void shmem_segments_unmap(void);
void shmem_segments_free(void);
void shmem_segment_zero(const char *call, void *memory, size_t size);

/* heap.c */
/* The GPU that the heap is on, or would be placed on now. -1 for none. */
int shmem_gpu_for_heap(void);
/* All PEs call it, and it does nothing the second time. */
void shmem_place_heap(const char *call);
void shmem_heap_close(void);

/* team_id.c */
void shmem_team_ids_open(void);
void shmem_team_ids_close(void);
/* Waits for all members that have the id, and fills in `team`, whose size and own place are set.
 * `used` has a byte for each handle, and then says which ones any member uses. */
void shmem_team_id_meet(const char *call, uint64_t id, struct tutti_shmem_team *team,
                        uint8_t *used);

/* team.c */
void shmem_teams_open(const char *call);
/* `gpus` is the most PEs that a node may have. */
void shmem_teams_define_nodes(const char *call, int gpus);
void shmem_teams_close(void);

#endif
