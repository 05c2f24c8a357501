/* The one job of this process, and what the files of this folder share.
 *
 * Each team has a communicator for each kind of memory, whose engines carry out the collectives.
 * The heap is a few segments, of which the PEs of a host map each other's parts, so a put is a
 * copy. To another host it is a message: remote.c. Init
 * leaves open whether they are host or GPU memory, since programs choose their GPU after it: the
 * heap is placed at the first allocation, or as soon as PEs meet that all have a GPU.
 *
 * The program makes one call at a time. The other threads here are the monitor, in failure.c, and
 * with several hosts the progress thread, in remote.c. */
#ifndef TUTTI_SHMEM_JOB_H
#define TUTTI_SHMEM_JOB_H

#include "comm/comm.h"
#include "control/wait.h"
#include "launcher/launcher.h"
#include "net/socket.h"
#include "shmem/shmem.h"
#include "shmem/work.h"

/* Symmetric memory of one PE. */
struct shmem_remote {
    int pe;
    const struct tutti_shmem_segment *segment;
    size_t offset;
};

static inline char *shmem_mapped(const struct shmem_remote *remote)
{
    return remote->segment->at[remote->pe] + remote->offset;
}

/* How the host and streams get at one PE. Work for one PE from one caller keeps its order. The
 * arguments have been checked. */
struct shmem_path {
    void (*transfer)(struct tutti_shmem_caller here, const struct shmem_remote *remote,
                     const struct shmem_transfer *transfer);
    uint64_t (*atomic)(struct tutti_shmem_caller here, const struct shmem_remote *remote,
                       const struct tutti_atomic *atomic);
    /* Completes all that has gone this way, to whichever PE. */
    void (*quiet)(struct tutti_shmem_caller here);
};

/* What a peer needs to map an allocation. */
struct shmem_mem_handle {
    uint64_t offset; /* of the segment, in what gets mapped */
    union {
        struct tutti_address heap;
        unsigned char handle[64];
    };
};

/* A kind of memory for the heap. */
struct shmem_heap_ops {
    const struct shmem_path *path; /* to the PEs that are mapped */
    tutti_status (*alloc)(size_t size, void **memory, struct shmem_mem_handle *mem_handle,
                          tutti_error *err);
    void (*free)(void *memory);
    /* At least the first `end` bytes. After TUTTI_IN_PROGRESS, call it again. */
    tutti_status (*map)(int pe, const struct shmem_mem_handle *mem_handle, size_t end,
                        char **mapping, tutti_error *err);
    void (*unmap)(int pe, char *mapping);
    tutti_status (*zero)(void *memory, size_t size, tutti_error *err);
    /* For other hosts. The first turns the base of this PE's part into the one that `at` is counted
     * from. The second makes no driver call, and its work is complete when it returns. */
    tutti_status (*expose)(const struct shmem_mem_handle *mem_handle, char **base,
                           tutti_error *err);
    tutti_status (*serve)(const struct shmem_rma_request *request, char *at, char *data,
                          tutti_error *err);
};

extern const struct shmem_heap_ops shmem_host_heap_ops, shmem_gpu_heap_ops;

struct shmem_job {
    int inits;
    bool spans_hosts;
    struct tutti_shmem_view view;          /* the host's */
    const struct shmem_heap_ops *heap_ops; /* NULL until the heap has been placed */
    const struct shmem_path *paths[TUTTI_SHMEM_MAX_PES];
    uint64_t heap_limit; /* UINT64_MAX if there is none */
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
    return tutti_shmem_job.heap_ops == &shmem_gpu_heap_ops;
}

/* Streams are ignored while the heap is host memory. */
static inline bool shmem_is_queued(struct tutti_shmem_caller here)
{
    return here.stream != TUTTI_SHMEM_FROM_HOST && shmem_on_gpu();
}

static inline bool shmem_is_local(int pe)
{
    return tutti_rank_map_is_local(&shmem_world_node()->rank_map, pe);
}

/* job.c */
void shmem_require_init(const char *call);
/* All PEs call it, and it does nothing the second time. */
void shmem_place_heap(const char *call);

/* modules.c */
/* Whether any of the program was compiled with CUDA's headers, and any of it for the GPU. */
bool shmem_modules_exist(void);
bool shmem_modules_have_kernels(void);
/* Gives the view to the modules that don't have it. A new `view` is for all, and NULL keeps it. */
void shmem_modules_publish(const char *call, const struct tutti_shmem_view *view);
void shmem_modules_withdraw(void);

/* failure.c */
void shmem_monitor_start(const char *call);
void shmem_monitor_stop(void);
/* Pages of its own, for the GPU to map. */
struct tutti_shmem_device_error *shmem_device_error(void);
/* Ends the job if a kernel has asked for that. */
void shmem_check_device_error(void);
/* For a failure of one of the communicators. */
_Noreturn void shmem_fail_with_team(const char *call, nvshmem_team_t team, const tutti_error *err);
/* The same mistakes as a kernel can make. */
_Noreturn void shmem_refuse(const char *call, enum tutti_shmem_event mistake, uint64_t number);

/* segment.c */
/* All PEs call these. The first returns the segment's index. */
int shmem_segment_add(const char *call, size_t size);
void shmem_segments_unmap(void);
void shmem_segments_free(void);
/* The index of an unused entry. */
int shmem_segment_reserve(const char *call);
/* Shows kernels a changed entry. */
void shmem_segment_announce(const char *call, int index);

enum {
    SHMEM_SEGMENT_ALIGNMENT = 2 << 20,
    SHMEM_DEVICE_ERROR_BYTES = TUTTI_PAGE,
    SHMEM_FLAGS_BYTES = sizeof(struct tutti_shmem_flags[TUTTI_SHMEM_MAX_TEAMS]),
};

/* heap.c */
void shmem_heap_open(const char *call);
void shmem_heap_close(void);

/* register.c */
void shmem_unregister_all(const char *call);

/* access.c. It takes an address that has to be symmetric. */
const struct tutti_shmem_segment *shmem_segment_of(const char *call, const void *address,
                                                   size_t bytes);

/* remote.c. All PEs open it, and close it after a checked barrier. */
extern const struct shmem_path shmem_remote_path;
void shmem_remote_open(const char *call);
void shmem_remote_close(const char *call);

/* wait.c */
struct shmem_wait_timer {
    struct tutti_wait wait;
    bool reported;
};

/* For a wait that naps. Reports a stall once, and ends the job at TUTTI_TIMEOUT. */
void shmem_check_timeout(const char *call, struct shmem_wait_timer *timer, const char *what);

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

/* team.c */
void shmem_teams_open(const char *call, const struct tutti_id *id);
/* `gpus` is the most PEs that a node may have. */
void shmem_teams_define_nodes(const char *call, int gpus);
void shmem_teams_close(void);
const struct tutti_shmem_team *shmem_team(const char *call, nvshmem_team_t team);
struct tutti_comm *shmem_comm(const char *call, nvshmem_team_t team, tutti_memory memory);

#endif
