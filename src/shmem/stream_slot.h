/* How a stream reaches a PE on another host, with no kernel that polls and no driver call by any
 * thread of ours. It works at a stream slot, which is pinned memory:
 *
 *   stream    copy in; write the request; raise `posted`; wait for `answered`;          copy out
 *   progress                              lower it; send; take the answers; raise `answered`
 *
 * The stream writes all that the progress thread needs, so a graph can replay it. A call has taken
 * effect on its PE before the stream goes on, so a stream has nothing to do for a fence or a
 * quiet. */
#ifndef TUTTI_SHMEM_STREAM_SLOT_H
#define TUTTI_SHMEM_STREAM_SLOT_H

#include "shmem/job.h"

/* A call from the host returns when it is done. An update's word is not kept. */
void shmem_stream_slot_queue(struct tutti_shmem_caller here, struct shmem_rma_op rma_op);

/* The progress thread's. Returns whether anything moved, and sets *in_use if a stream may yet
 * post. */
bool shmem_stream_slots_advance(bool *in_use);

/* After the progress thread has stopped, and the GPU has been drained. */
void shmem_stream_slots_close(const char *call);

#endif
