/* The shared-GPU engine: all ranks on one GPU.
 *
 * Processes take turns on a GPU, so a kernel that waits for a peer wastes its whole time slice, and
 * a kernel from another process costs a context switch. Here the last rank to arrive, the executor,
 * runs one kernel on everybody's buffers, and nothing on the GPU ever spins:
 *
 *   early rank   post a record     stream:  write ready ........................ wait for done
 *   executor     compare records   stream:  wait for all ready, kernel, write all done
 *
 * The flags are words in registered host memory, so the host can read them and release a wait. A
 * lane whose members are all in one process uses events instead.
 *
 * The streams of a process share a few hardware queues, and a wait holds up its whole queue. A wait
 * for work that is already queued can't close a cycle, and the executor's are all of that kind: a
 * rank queues its ready value before it counts as arrived. Only the wait for done may come before
 * the work that ends it. It is a launch's last, and in a process with several ranks or virtual GPUs
 * the host holds it back until the kernel is queued.
 *
 * An early rank copies a buffer that is not shareable through a staging area that is. If that
 * takes several chunks, the host drives all but the last, and queues only work that can run. */
#ifndef TUTTI_ENGINE_GPU_SHARED_GPU_H
#define TUTTI_ENGINE_GPU_SHARED_GPU_H

#include "cuda/gpu_helper.h"
#include "engine/gpu/common/engine.h"

enum {
    /* How many operations a rank's host may be ahead of its stream. */
    GPU_COLLECTIVE_DEPTH = 256,
    GPU_PAIR_DEPTH = 32,
};

/* The value of a ready or chunk flag only grows. It is the sequence number, and how many of its
 * chunks have passed. */
enum {
    GPU_CHUNK_BITS = 28,
    GPU_ALL_CHUNKS = (1 << GPU_CHUNK_BITS) - 2,
    GPU_FORCED = GPU_ALL_CHUNKS + 1, /* written by the host, to end a wait after a failure */
};

/* Route 0 is the collectives', and then comes one for each ordered pair. */
static inline int gpu_route_count(int ranks)
{
    return 1 + ranks * ranks;
}

static inline bool gpu_route_has_rank(int route, int rank, int ranks)
{
    return !route || (route - 1) / ranks == rank || (route - 1) % ranks == rank;
}

static inline uint64_t gpu_flag_value(uint64_t seq, uint64_t chunks)
{
    return seq << GPU_CHUNK_BITS | chunks;
}

/* Streams write only the low half of a done flag, and wait on the whole. A wait compares signed
 * differences, so the host holds it with this high half, whatever the executor's stream writes. */
#define GPU_HELD (UINT64_C(3) << 62)
#define GPU_LOW_HALF UINT64_C(0xffffffff)

/* ---- In the node's segment ---- */

/* Written by one member, and published by its increment of the slot's `arrived`. */
struct gpu_record {
    alignas(TUTTI_LINE) struct tutti_call call;
    _Atomic uint64_t seq; /* tells op_cancel() whose the member's done flag is by now */
    uint64_t scalar;
    uint8_t traits;    /* TUTTI_MEMBER_ bits */
    bool is_fed;       /* its last chunk's copies are queued; the lane's `queued` publishes this */
    cu_address output; /* the program's, which gets NaNs after a failure */
    struct cuda_buffer source, target;
    uint32_t replay; /* during a graph capture, the index of its gpu_replay_flags; otherwise 0 */
};

struct gpu_slot {
    alignas(TUTTI_LINE) _Atomic uint64_t arrived; /* counts on from lap to lap */
    _Atomic uint64_t executor; /* gpu_flag_value(seq, member), from just before the last kernel */
    _Atomic uint64_t chunker;  /* the same, from just before the first of several */
    struct gpu_record records[];
};

/* What the members of a lane share. Its slots follow it. */
struct gpu_route {
    /* Sequence numbers whose kernels are queued. Released by each executor; see
     * gpu_is_launched(). */
    alignas(TUTTI_LINE) _Atomic uint64_t launched;
};

struct gpu_rank_shared {
    alignas(TUTTI_LINE) cu_uuid uuid;   /* set before the rank's first record */
    _Atomic uint32_t replay_flags_used; /* pairs with the load in replay.c's end_of() */
};

/* A slot's flags are the cancel word, then these, one for each member, and then the chunk flag. */
enum gpu_flag {
    GPU_READY,
    GPU_DONE,
    GPU_SCALAR, /* collectives only */
};

/* A graph repeats the same values, so a captured operation has flags of its own, and each is set to
 * 1 and back to 0. Streams write only the low halves of these too, so the host can hold a wait,
 * or end it for good. The first entries are one for each route, and their `ready` cancels its
 * replays. */
struct gpu_replay_flags {
    _Atomic uint64_t ready, done, scalar;
    /* Shows watchdogs that the stream is in the operation. Its high half is alike for all
     * members. */
    _Atomic uint64_t inside;
    int route_index; /* for good; the increment of `replay_flags_used` publishes it */
};

/* ---- In a process ---- */

/* What the driver holds for one rank. */
struct gpu_holdings {
    cu_event ready; /* where its stream stood when its current launch began */
    cu_event joint; /* orders its streams */
    cu_address staging;
    size_t staging_bytes;
    uint64_t capture_id; /* its latest; under the resource set's lock */
    struct gpu_lane *lanes;
};

struct gpu_resources {
    struct cuda_resources base; /* its lock is also held to execute, and guards the events below */
    int size;
    struct gpu_rank_shared *rank_shared;
    char *flags;
    cu_address device_flags;
    _Atomic(struct gpu_replay_flags *) replay_flags; /* registered at the first capture */
    cu_address device_replay_flags;
    cu_event *done; /* by route: after its latest kernel */
    struct gpu_holdings ranks[];
};

struct gpu_lane {
    struct gpu_route *route;
    int route_index, depth;
    int members, member; /* how many, and which is this rank */
    int pair[2];         /* the ranks that send and receive, unless it is the collective lane */
    bool in_process;     /* all members are in this process */
    bool one_gpu_seen;
    _Atomic uint64_t *flags;
    int flags_per_slot;
    uint64_t started, posted;
    /* The latest sequence number that this rank's stream waits on flags for. Its release store
     * pairs with the acquire in gpu_lane_is_pending(), and publishes the records. */
    _Atomic uint64_t queued;
    uint64_t executed; /* the latest sequence number that this rank ran, and where */
    cu_stream executed_on;
    int64_t linger_until;
    cu_stream side;
    size_t staging_offset, staging_bytes;
    bool staging_busy;
    struct cuda_order_event staging;
    struct gpu_capture *unawaited;      /* the launch's latest, if it was early and did not stage */
    struct gpu_capture *spare_captures; /* under the engine's lock */
    /* The watchdog's: after a failure, and after a member has left. */
    int64_t unreached_since, unqueued_since;
};

struct gpu_fill {
    cu_address address;
    size_t bytes;
};

/* One fill at a time, on a thread of its own, since it blocks. */
struct gpu_nan_fill {
    /* The watchdog's. */
    pthread_t thread;
    bool has_thread;
    const struct gpu_record *under_way, *finished; /* they only tell the fills apart */
    /* The thread's, until its store of `is_over` hands them back. */
    atomic_bool is_over;
    struct gpu_record record;
    size_t bytes, staged_bytes;
    _Atomic uint64_t *cancel;
    struct tutti_gpu_helper helper;
    bool helper_has_failed, is_filled;
    /* The thread's store hands what follows to the CUDA worker, and the worker's hands it back. */
    _Atomic uint32_t task;
    _Atomic uint64_t *task_cancel;
    struct gpu_fill fills[2];
};

struct gpu_engine {
    struct cuda_engine base;
    int rank, size;
    /* Set once, with the lanes. */
    _Atomic(struct gpu_resources *) resources;
    struct gpu_lane *lanes; /* the resource set's */
    bool ready_recorded;    /* in the launch */
    bool host_waits;        /* for the kernel to be queued, before its stream does */
    bool may_follow_copy;   /* what its stream gets next */
    /* Pacing. */
    int64_t last_return;
    bool back_to_back; /* the program did nothing much between its last call and this one */
    unsigned unpaced, pace_backoff;
    /* The watchdog's. */
    int64_t replays_due_since, replays_cancelled;
    /* Against the watchdog, guards the captures and the writing of this rank's records. */
    pthread_mutex_t lock;
    struct gpu_capture *captures;
    struct gpu_nan_fill nan_fill;
    struct cuda_exports exports;
};

/* NULL until the engine is bound. Pairs with the store in resources.c, which publishes them. */
static inline struct gpu_resources *gpu_resources_of(const struct gpu_engine *self)
{
    return atomic_load(&self->resources);
}

enum gpu_phase {
    GPU_UNPOSTED,
    GPU_FEEDING,   /* early, and staging chunk `cursor` */
    GPU_EXECUTING, /* last, and at chunk `cursor` */
    GPU_WAITING,   /* early, with its ready value queued */
    GPU_EXECUTED,  /* or, in a capture, staged to the end */
};

static inline struct gpu_lane *gpu_lane_of(const struct gpu_engine *self, const struct tutti_op *op)
{
    return &self->lanes[tutti_op_lane(op)];
}

static inline int gpu_rank_of(const struct gpu_lane *lane, int member)
{
    return lane->route_index ? lane->pair[member] : member;
}

static inline struct gpu_slot *gpu_slot_of(const struct gpu_lane *lane, uint64_t seq)
{
    size_t bytes = sizeof(struct gpu_slot) + lane->members * sizeof(struct gpu_record);
    return (struct gpu_slot *)((char *)(lane->route + 1) + seq % lane->depth * bytes);
}

static inline struct gpu_record *gpu_own_record(const struct gpu_lane *lane, uint64_t seq)
{
    return &gpu_slot_of(lane, seq)->records[lane->member];
}

static inline _Atomic uint64_t *gpu_cancel_flag(const struct gpu_lane *lane, uint64_t seq)
{
    return lane->flags + seq % lane->depth * lane->flags_per_slot;
}

static inline _Atomic uint64_t *gpu_flag_of(const struct gpu_lane *lane, uint64_t seq,
                                            enum gpu_flag kind, int member)
{
    return gpu_cancel_flag(lane, seq) + 1 + kind * lane->members + member;
}

/* The values of an operation's kernels before its last. */
static inline _Atomic uint64_t *gpu_chunk_flag(const struct gpu_lane *lane, uint64_t seq)
{
    return gpu_cancel_flag(lane, seq) + lane->flags_per_slot - 1;
}

static inline cu_address gpu_flag_address(const struct gpu_resources *resources,
                                          _Atomic uint64_t *flag)
{
    if (atomic_load(&resources->replay_flags) &&
        (char *)flag >= (char *)atomic_load(&resources->replay_flags))
        return resources->device_replay_flags +
               ((char *)flag - (char *)atomic_load(&resources->replay_flags));
    return resources->device_flags + ((char *)flag - resources->flags);
}

/* The other half of this load is a stream's write, which follows a memory barrier. */
static inline bool gpu_flag_has_reached(const _Atomic uint64_t *flag, uint64_t value)
{
    return (int64_t)atomic_load(flag) >= (int64_t)value;
}

static inline bool gpu_is_ready(const struct gpu_lane *lane, int member, uint64_t seq,
                                uint64_t chunks)
{
    return gpu_flag_has_reached(gpu_flag_of(lane, seq, GPU_READY, member),
                                gpu_flag_value(seq, chunks));
}

/* A done flag counts the laps of its slot. */
static inline uint64_t gpu_done_value(const struct gpu_lane *lane, uint64_t seq)
{
    return seq / lane->depth + 1;
}

/* For this rank. */
static inline bool gpu_is_done(const struct gpu_lane *lane, uint64_t seq)
{
    return gpu_flag_has_reached(gpu_flag_of(lane, seq, GPU_DONE, lane->member),
                                gpu_done_value(lane, seq));
}

/* Whether the kernels of an operation's first `chunks` have run. */
static inline bool gpu_chunks_are_done(const struct gpu_lane *lane, uint64_t seq, uint64_t chunks)
{
    return gpu_flag_has_reached(gpu_chunk_flag(lane, seq), gpu_flag_value(seq, chunks)) ||
           gpu_is_done(lane, seq);
}

static inline bool gpu_is_launched(const struct gpu_lane *lane, uint64_t seq)
{
    return atomic_load_explicit(&lane->route->launched, memory_order_acquire) >= seq;
}

static inline bool gpu_lane_is_pending(const struct gpu_lane *lane)
{
    uint64_t seq = atomic_load_explicit(&lane->queued, memory_order_acquire);
    return seq && !gpu_is_done(lane, seq);
}

static inline bool gpu_is_staged(const struct gpu_record *record)
{
    return record->traits & (TUTTI_MEMBER_SOURCE_STAGED | TUTTI_MEMBER_TARGET_STAGED);
}

/* layout.c */
size_t gpu_shared_bytes(int ranks);
size_t gpu_flags_bytes(int ranks); /* they lie at the start, */
size_t
gpu_replay_bytes(int ranks); /* then these, then the export tables and the ranks' shared entries */
struct cuda_export_table *gpu_export_tables(const struct gpu_engine *self);
uint32_t gpu_replays_per_rank(int ranks);
uint32_t gpu_first_replay(int rank, int ranks); /* the index of a rank's first replay flags */
size_t gpu_staging_bytes(const struct gpu_engine *self);
void gpu_lanes_plan(const struct gpu_engine *self, struct gpu_lane *lanes);

/* resources.c */
tutti_status gpu_resources_join(struct gpu_engine *self, tutti_error *err);
tutti_status gpu_resources_prepare_capture(struct gpu_engine *self, tutti_error *err);

/* stream.c */
struct gpu_batch {
    const struct gpu_resources *resources;
    unsigned count;
    cu_mem_op ops[2 * TUTTI_MAX_RANKS];
};

void gpu_batch_begin(struct gpu_batch *batch, const struct gpu_resources *resources);
void gpu_batch_write(struct gpu_batch *batch, _Atomic uint64_t *flag, uint64_t value);
/* Writes the low half. */
void gpu_batch_set(struct gpu_batch *batch, _Atomic uint64_t *flag, uint32_t value);
/* For replay flags. */
void gpu_batch_await_set(struct gpu_batch *batch, _Atomic uint64_t *flag);
/* Adds nothing if the host already sees the value. */
void gpu_batch_wait(struct gpu_batch *batch, _Atomic uint64_t *flag, uint64_t value);
tutti_status gpu_batch_queue(struct gpu_batch *batch, cu_stream stream, tutti_error *err);
tutti_status gpu_write_ready(struct gpu_engine *self, const struct tutti_op *op, uint64_t chunks,
                             tutti_error *err);
tutti_status gpu_record_ready(struct gpu_engine *self, tutti_error *err);
/* Where work that contains waits goes. Lanes must not queue behind each other's, so if the launch
 * has several, each gets a stream of its own. */
tutti_status gpu_work_stream(struct gpu_engine *self, const struct tutti_op *op, cu_stream *stream,
                             tutti_error *err);

/* post.c */
tutti_step gpu_post(struct gpu_engine *self, struct tutti_op *op);
/* The is_in_use() of its exports. */
bool gpu_names_allocation(void *engine, uint64_t id);

/* staging.c */

/* The engine's count_memory() and release_memory(). */
struct tutti_device_memory gpu_staging_count(struct tutti_engine *engine);
void gpu_staging_release(struct tutti_engine *engine);
size_t gpu_chunk_bytes(const struct gpu_lane *lane, const struct tutti_call *call);
tutti_status gpu_staging_offer(struct gpu_engine *self, const struct gpu_lane *lane,
                               struct gpu_record *record, bool target, tutti_error *err);
/* Copies one chunk of each block into the staging area, or its result out. */
tutti_status gpu_copy_chunk(struct gpu_engine *self, const struct tutti_op *op, uint64_t chunk,
                            bool out, tutti_error *err);
tutti_status gpu_feed_chunk(struct gpu_engine *self, struct tutti_op *op, tutti_error *err);
tutti_step gpu_feed(struct gpu_engine *self, struct tutti_op *op);
/* Queues the copy of the last chunk's result. */
tutti_status gpu_staging_end(struct gpu_engine *self, struct tutti_op *op, tutti_error *err);

/* execute.c */
tutti_step gpu_execute(struct gpu_engine *self, struct tutti_op *op);

/* release.c */
/* After a failure, lets this rank's stream past the operation that it has reached, if that is `due`
 * or a peer has cancelled it. `is_told` says that the program knows of the failure. */
void gpu_release(struct gpu_engine *self, struct gpu_lane *lane, bool due, bool is_told);
bool gpu_drop_sends(struct gpu_engine *self, struct gpu_lane *lane, uint32_t matched,
                    uint32_t count, bool caller_waits);
bool gpu_find_stall(struct gpu_engine *self, struct tutti_stall *stall);

/* nan_fill.c */
/* The CUDA worker's part. */
void gpu_nan_fill_serve(struct gpu_engine *self);
/* While streams are held after a failure: starts the GPU helper early if it is going to be needed.
 */
void gpu_nan_fill_prepare(struct gpu_engine *self);
/* Fills the output of the operation that a stream is blocked in with NaNs. It returns false until
 * that is over: call it again. It gives up only if the program `is_told`. */
bool gpu_nan_fill(struct gpu_engine *self, const struct gpu_lane *lane, uint64_t seq, bool is_told);
/* Waits for a fill that is under way. */
void gpu_nan_fill_close(struct gpu_engine *self);

/* pace.c */
void gpu_pace_enter(struct gpu_engine *self);
void gpu_pace(struct gpu_engine *self, const struct tutti_op *op);
void gpu_pace_leave(struct gpu_engine *self);

#endif
