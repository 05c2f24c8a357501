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

/* Waits for the init of *handle if that is blocking, or leaves that to the open group. If the wait
 * fails, the communicator is closed and *handle becomes NULL. */
tutti_status tutti_group_submit_init(struct tutti_comm **handle, tutti_error *err);

/* If a group is open, it is dropped at its end, which returns the first such error. */
void tutti_group_spoil(const tutti_error *err);

#endif
