/* One-sided calls on streams. A stream copies a put's data itself, to the peer's buffer or to
 * pinned memory. For all the rest it posts a request there, which the rank's proxy thread carries
 * out:
 *
 *   stream   copy; write the request; raise `posted`; wait for `answered`
 *   proxy                             send, or wait for signals; lower it; raise `answered`
 *
 * The stream writes all that the proxy needs, so a graph can replay it. No kernel spins, and the
 * proxy never calls the driver. An event keeps a rank's calls in order, so one request is posted at
 * a time. */
#ifndef TUTTI_WINDOW_STREAM_H
#define TUTTI_WINDOW_STREAM_H

#include "window/state.h"

enum {
    WINDOW_PIECE_BYTES = 4 << 20, /* the most that one request gives to the transport */
};

/* Does nothing if they are open. `buffer` tells the GPU of a rank that has none, and may be NULL.
 */
tutti_status window_streams_open(struct tutti_windows *windows, const void *buffer,
                                 tutti_error *err);

/* Also ends the waits of whatever is still queued. */
void window_streams_close(struct window_streams *streams);

/* Comes before the transport for CUDA memory is used. */
tutti_status window_streams_pin_pieces(struct window_streams *streams, tutti_error *err);

const struct tutti_device *window_streams_device(const struct window_streams *streams);

/* Whether all ranks are in this process, and on its GPU. */
bool window_streams_have_all_ranks(const struct window_streams *streams);

/* Whether the host is far enough ahead of the GPU to wait before it queues more. */
bool window_streams_are_full(const struct window_streams *streams, cu_stream stream);

/* Whether they have passed all the requests that were queued outside graphs. */
bool window_streams_are_idle(const struct window_streams *streams);

/* Whether a wait on the stream could hold up work of this process that it waits for. */
bool window_streams_may_block_others(const struct window_streams *streams, cu_stream stream);

/* A request, and the copy that comes before it. */
struct window_stream_step {
    cu_stream stream;
    struct window_request request;
    struct tutti_window *window; /* of a put */
    const char *from;
    char *to; /* NULL for the transport */
    size_t bytes;
};

/* A failure goes to the node. */
void window_streams_queue(struct window_streams *streams, const struct window_stream_step *step);

/* Frees a window on CUDA memory, once no queued work or graph uses it. */
void window_streams_retire(struct window_streams *streams, struct tutti_window *window);

/* For the watchdog, as an engine's poll(). */
bool window_streams_poll(struct window_streams *streams, bool hurry);

#endif
