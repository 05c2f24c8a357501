/* A thread's open group: the calls that it has recorded, and the inits that it has begun. */
#ifndef TUTTI_COMM_GROUP_H
#define TUTTI_COMM_GROUP_H

#include "comm/async.h"
#include "comm/launch.h"

void tutti_group_start(void);
tutti_status tutti_group_end(tutti_error *err);

/* Launches the task, or records a copy if a group is open. Its communicator has been entered. */
tutti_status tutti_group_submit(struct tutti_task *task, tutti_error *err);

/* Runs an async call now, or adds it to the open group. */
tutti_status tutti_group_submit_async(const struct tutti_async_call *async_call, tutti_error *err);

/* Calls that a layer above records itself. The group's end runs this before it launches the
 * operations. With a `status` other than TUTTI_OK, it only drops the calls, and returns that. It
 * sets *prior if it leaves some unfinished. */
typedef tutti_status tutti_group_part(tutti_status status, struct tutti_prior_calls **prior,
                                      tutti_error *err);

/* Notes such a call on `comm`, in the open group. A group has one part. */
tutti_status tutti_group_submit_part(const struct tutti_comm *comm, tutti_group_part *part,
                                     tutti_error *err);

/* Enters a communicator at the group's end, unless it has gone since the call was recorded. */
tutti_status tutti_group_enter_again(struct tutti_comm *comm, uint32_t generation,
                                     tutti_error *err);

/* Waits for the init of *handle if that is blocking, or leaves that to the open group. If the wait
 * fails, the communicator is closed and *handle becomes NULL. */
tutti_status tutti_group_submit_init(struct tutti_comm **handle, tutti_error *err);

/* If a group is open, it is dropped at its end, which returns the first such error. */
void tutti_group_spoil(const tutti_error *err);

#endif
