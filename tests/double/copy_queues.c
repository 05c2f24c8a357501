/* A GPU has a few queues for copies from the host, and as many for copies to it. A stream stays on
 * the queue of its last copy until it has other work than flags, so a wait there can hold up the
 * copies of other streams. Only that effect is modelled: the work itself stays in queue.c. */
#include "double/stream.h"

enum {
    COPY_QUEUES = 4
};

/* The latest flag operation on each. */
static struct queue_owner {
    cu_stream stream;
    struct mark end;
} queue_owners[MOST_DEVICES][WORK_DOWNLOAD + 1][COPY_QUEUES];

/* The stream's own, or else one that is idle. */
static struct queue_owner *find_room(struct queue_owner *queues, cu_stream stream)
{
    struct queue_owner *idle = NULL;
    for (struct queue_owner *queue = queues; queue < queues + COPY_QUEUES; queue++) {
        if (queue->stream == stream)
            return queue;
        if (queue_passed(queue->end))
            idle = queue;
    }
    return idle;
}

struct mark copy_queues_submit(cu_stream stream, int queue, struct work *work)
{
    const enum work_kind kind = work->kind;
    if (kind != WORK_ORDERING && kind != WORK_FLAGS)
        stream->latest = kind;
    if (kind == WORK_ORDERING || stream->latest < WORK_UPLOAD)
        return queue_submit(queue, work);
    struct queue_owner *queues = queue_owners[stream->device][stream->latest];
    struct queue_owner *room = find_room(queues, stream);
    if (kind != WORK_FLAGS && !room)
        queue_submit(queue, work_wait(queues[0].end));
    const struct mark end = queue_submit(queue, work);
    if (kind == WORK_FLAGS && room)
        *room = (struct queue_owner){stream, end};
    return end;
}
