/* Operations that are captured into a graph. They are posted and compared like any other, at the
 * time of capture, and that fixes the executor. Their waits then use flags that reset themselves:
 *
 *   early rank   set ready ......................................... wait for done, guard, clear it
 *   executor     wait for all ready, kernel, clear all ready, set all done
 *
 * The guard is a kernel that leaves NaNs if replays have been cancelled, as the executor's does.
 * The host can't do that for each of any number of replays.
 *
 * A rank that stages does so once for each chunk. Ranks of one process use flags too, since each
 * may be capturing a graph of its own.
 *
 * The driver may run a graph's branches one after another, in any order. So a launch adds no
 * branch, and the host holds each wait back until the write that ends it has been captured. The
 * order of capture is then one in which all the graphs can run. Meanwhile the hosts stand in for
 * the streams on the slot's plain flags. */
#ifndef TUTTI_ENGINE_GPU_SHARED_CAPTURE_H
#define TUTTI_ENGINE_GPU_SHARED_CAPTURE_H

#include "engine/gpu/shared/gpu.h"

enum {
    /* The executor too waits for its done flag, which stays at this unless a watchdog holds it. */
    GPU_ALWAYS_DONE = 2
};

struct gpu_capture {
    /* The engine's and the graph's. The driver drops the latter in a thread of its own, perhaps
     * after the engine has gone. Whoever drops the last frees it. */
    _Atomic int references;
    int lane;
    struct gpu_record record;
    struct gpu_capture
        *follows; /* of the same lane and launch, if only its flag says that it is done */
    struct gpu_capture *next;
};

static inline struct gpu_replay_flags *gpu_replay_of(const struct gpu_resources *resources,
                                                     const struct gpu_record *record)
{
    return &atomic_load(&resources->replay_flags)[record->replay];
}

static inline _Atomic uint64_t *gpu_replay_cancel_flag(const struct gpu_resources *resources,
                                                       int route)
{
    return &atomic_load(&resources->replay_flags)[route].ready;
}

static inline cu_address gpu_replay_cancel_address(const struct gpu_resources *resources, int route)
{
    return gpu_flag_address(resources, gpu_replay_cancel_flag(resources, route));
}

/* Where a member in another process leaves a copy of its device scalar. */
static inline cu_address gpu_scalar_address(const struct gpu_resources *resources,
                                            const struct gpu_lane *lane, uint64_t seq, int member)
{
    const struct gpu_record *record = &gpu_slot_of(lane, seq)->records[member];
    return gpu_flag_address(resources, record->replay ? &gpu_replay_of(resources, record)->scalar
                                                      : gpu_flag_of(lane, seq, GPU_SCALAR, member));
}

/* capture.c: building the graph */
/* Gives flags to the operation and its record, for as long as the graph lives. */
tutti_status gpu_capture_begin(struct gpu_engine *self, struct tutti_op *op,
                               struct gpu_record *record, tutti_error *err);
/* What follows the arrival, be it early or last. */
tutti_status gpu_capture_arrive(struct gpu_engine *self, struct tutti_op *op, tutti_error *err);
tutti_step gpu_capture_stage(struct gpu_engine *self, struct tutti_op *op);
/* The executor's flag operations before or after the kernel of chunk op->cursor. */
tutti_status gpu_capture_bracket(struct gpu_engine *self, const struct tutti_op *op, bool after,
                                 bool last, tutti_error *err);
tutti_status gpu_capture_finish(struct gpu_engine *self, tutti_error *err);

/* replay.c: watching it */
void gpu_capture_drop(void *capture);
bool gpu_replay_is_waiting(const struct gpu_resources *resources);
/* Takes back the flags of graphs that are gone, and releases replays after a failure or an abort.
 * Returns whether one is waiting. */
bool gpu_replays_poll(struct gpu_engine *self, bool due);
bool gpu_replays_find_stall(struct gpu_engine *self, struct tutti_stall *stall);
void gpu_replays_close(struct gpu_engine *self);

#endif
