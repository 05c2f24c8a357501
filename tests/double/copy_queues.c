/* A GPU has a few queues for copies from the host, and as many for copies to it. A stream stays on
 * the queue of its last copy until it has other work than flags, so a wait there can hold up the
 * copies of other streams. Only that effect is modelled: the work itself stays in queue.c. */
#include "double/stream.h"

enum {
    COPY_QUEUES = 4
};

/* The latest flag operation on each. */
static struct tenant {
    cu_stream stream;
    struct mark end;
} tenants[MOST_DEVICES][WORK_DOWNLOAD + 1][COPY_QUEUES];

/* The stream's own, or else one that is idle. */
static struct tenant *find_room(struct tenant *queues, cu_stream stream)
{
    struct tenant *idle = NULL;
    for (struct tenant *queue = queues; queue < queues + COPY_QUEUES; queue++) {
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
    struct tenant *queues = tenants[stream->device][stream->latest];
    struct tenant *room = find_room(queues, stream);
    if (kind != WORK_FLAGS && !room)
        queue_submit(queue, work_wait(queues[0].end));
    const struct mark end = queue_submit(queue, work);
    if (kind == WORK_FLAGS && room)
        *room = (struct tenant){stream, end};
    return end;
}
