/* Carrying out one call, or all the calls of a group together. */
#ifndef TUTTI_COMM_LAUNCH_H
#define TUTTI_COMM_LAUNCH_H

#include "comm/comm.h"

struct tutti_task {
    struct tutti_op op;
    struct tutti_comm *comm;
    uint32_t generation; /* of the handle, when the call was recorded */
    tutti_memory memory;
    bool done;
    /* The rest belongs to launch.c. */
    struct tutti_task *next_unfinished, *next_in_lane, *next_shown;
};

/* The caller has entered every task's communicator. If those are non-blocking and a peer is slow,
 * the launch goes on in the background, and this returns TUTTI_IN_PROGRESS. */
tutti_status tutti_launch(struct tutti_task *tasks, size_t count, tutti_error *err);
tutti_status tutti_launch_one(struct tutti_task *task, tutti_error *err);

/* Unfinished calls of a layer above, which the operations of their group must follow. */
struct tutti_prior_calls {
    void (*fail)(struct tutti_prior_calls *prior, const tutti_error *err); /* their communicators */
    void (*complete)(struct tutti_prior_calls *prior); /* waits for them, and frees this */
    /* The operations that follow. launch.c sets these. */
    const struct tutti_task *tasks;
    size_t count;
};

/* For a group that has failed. This fails their communicators, since they may be half done. */
static inline tutti_status tutti_prior_calls_drop(struct tutti_prior_calls *prior,
                                                  const tutti_error *err)
{
    prior->fail(prior, err);
    prior->complete(prior);
    return err->status;
}

/* As tutti_launch() on non-blocking communicators, but completes `prior` first, whatever it
 * returns. There may be no tasks. */
tutti_status tutti_launch_after(struct tutti_prior_calls *prior, struct tutti_task *tasks,
                                size_t count, tutti_error *err);

/* A communicator of the tasks that the program is aborting, or NULL. */
const struct tutti_comm *tutti_tasks_find_aborted(const struct tutti_task *tasks, size_t count);

/* For an operation of the library's own, on host memory. It waits even if the communicator is
 * non-blocking. */
tutti_status tutti_launch_and_wait(struct tutti_task *task, tutti_error *err);

#endif
