/* A communicator's life.
 *
 * A short-lived thread joins the other ranks, so that init can be grouped, left running or aborted.
 * From then on the communicator has no thread of its own: see watchdog.h. */
#ifndef TUTTI_COMM_COMM_H
#define TUTTI_COMM_COMM_H

#include "comm/state.h"

/* Returns with a thread joining the other ranks. */
tutti_status tutti_comm_create(const struct tutti_id *id, int rank, int size, int device,
                               const struct tutti_comm_options *options, struct tutti_comm **out,
                               tutti_error *err);

/* "none" if no engine could be opened. */
const char *tutti_comm_engine_name(const struct tutti_comm *comm, tutti_memory memory);

/* What ncclCommGetAsyncError() reports: a failure, TUTTI_IN_PROGRESS or TUTTI_OK. */
tutti_status tutti_comm_status(struct tutti_comm *comm, tutti_error *err);

/* Fails unless init and all background work are over. */
tutti_status tutti_comm_require_idle(struct tutti_comm *comm, tutti_error *err);

/* Fails unless the communicator takes operations. */
tutti_status tutti_comm_require_usable(struct tutti_comm *comm, tutti_error *err);

/* Fails the communicator, and has this rank's queued work released at once. */
void tutti_comm_revoke(struct tutti_comm *comm);

/* For a communicator whose call holds up a group that `aborted` is in too. An abort waits for the
 * whole group to end, so this fails the communicator, unless the abort does that itself. */
void tutti_comm_follow_abort(struct tutti_comm *comm, const struct tutti_comm *aborted);

/* The caller has entered the handle, and this leaves it. Does nothing more if another thread is
 * already closing it. */
void tutti_comm_close(struct tutti_comm *comm, tutti_close_mode close_mode);

tutti_status tutti_comm_memory_of(const struct tutti_comm *comm, const struct tutti_op *op,
                                  tutti_memory *memory, tutti_error *err);

#endif
