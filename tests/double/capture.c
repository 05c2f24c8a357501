/* A captured stream's calls become nodes, each after the stream's last. Other streams come into a
 * capture by waiting for one of its events, and all leave it when it ends. */
#include "double/stream.h"

#include <pthread.h>
#include <stdlib.h>

struct capture {
    struct capture *next;
    uint64_t id;
    cu_stream origin;
    pthread_t thread;
    int mode;
    bool invalid;
    bool has_blocking_stream;
    cu_graph graph;
};

static struct capture *captures; /* those under way */
static uint64_t last_id;
static _Thread_local int thread_mode = TEST_CU_STREAM_CAPTURE_MODE_GLOBAL;

static struct capture **find(uint64_t id)
{
    struct capture **link = &captures;
    while (*link && (*link)->id != id)
        link = &(*link)->next;
    return link;
}

bool capture_includes(cu_stream stream)
{
    return *find(stream->tail.capture);
}

cu_result capture_spoil(uint64_t id, cu_result result)
{
    struct capture *capture = *find(id);
    if (capture)
        capture->invalid = true;
    return result;
}

static bool binds_this_thread(const struct capture *capture)
{
    if (thread_mode == TUTTI_CU_STREAM_CAPTURE_MODE_RELAXED ||
        capture->mode == TUTTI_CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    return pthread_equal(capture->thread, pthread_self()) ||
           (thread_mode == TEST_CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == thread_mode);
}

cu_result capture_forbid(bool all)
{
    cu_result result = 0;
    streams_lock();
    for (const struct capture *capture = captures; capture; capture = capture->next)
        if (all || binds_this_thread(capture))
            result = capture_spoil(capture->id, TEST_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return streams_unlock(result);
}

bool capture_has_blocking_stream(void)
{
    for (const struct capture *capture = captures; capture; capture = capture->next)
        if (capture->has_blocking_stream)
            return true;
    return false;
}

cu_result capture_check_implicit(cu_stream stream)
{
    cu_result result = 0;
    for (const struct capture *capture = captures; capture; capture = capture->next)
        if (stream->legacy && capture->has_blocking_stream)
            result = capture_spoil(capture->id, TEST_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return result;
}

cu_result capture_add(cu_stream stream, struct node node)
{
    struct capture *capture = *find(stream->tail.capture);
    node.parents[0] = stream->tail.node;
    node.queue = stream == capture->origin ? -1 : stream->queue;
    stream->tail.node = graph_add(capture->graph, node);
    capture->has_blocking_stream |= stream->blocking;
    return capture->invalid ? TEST_CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0;
}

cu_result capture_wait(cu_stream stream, cu_event event)
{
    uint64_t own = stream->tail.capture, other = event->position.capture;
    if (!other) /* one that was never recorded stands for no work */
        return event->mark.count ? capture_spoil(own, TEST_CUDA_ERROR_STREAM_CAPTURE_ISOLATION) : 0;
    if (!*find(other))
        return capture_spoil(own, TEST_CUDA_ERROR_CAPTURED_EVENT);
    if (stream->legacy)
        return capture_spoil(other, TEST_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!capture_includes(stream))
        stream->tail = event->position;
    else if (own != other)
        return capture_spoil(own, capture_spoil(other, TEST_CUDA_ERROR_STREAM_CAPTURE_MERGE));
    return capture_add(stream, (struct node){.parents[1] = event->position.node});
}

static bool is_mode(int mode)
{
    return mode >= 0 && mode <= TUTTI_CU_STREAM_CAPTURE_MODE_RELAXED;
}

cu_result cuStreamBeginCapture_v2(cu_stream stream, int mode)
{
    cu_result result = is_mode(mode) ? stream_enter(&stream) : TUTTI_CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    if (stream->legacy)
        return streams_unlock(TEST_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (capture_includes(stream))
        return streams_unlock(TEST_CUDA_ERROR_ILLEGAL_STATE);
    struct capture *capture = double_alloc(sizeof(*capture));
    *capture = (struct capture){.next = captures,
                                .id = ++last_id,
                                .origin = stream,
                                .thread = pthread_self(),
                                .mode = mode,
                                .has_blocking_stream = stream->blocking,
                                .graph = graph_create()};
    captures = capture;
    stream->tail = (struct position){.capture = capture->id};
    return streams_unlock(0);
}

/* Whether all that the graph does comes before the node `last`. */
static bool is_joined(cu_graph graph, int last)
{
    bool *before = double_alloc(graph->count), joined = true;
    before[last] = true;
    for (int i = graph->count - 1; i > 0; i--) {
        const struct node *node = &graph->nodes[i];
        if (before[i])
            before[node->parents[0]] = before[node->parents[1]] = true;
        else if (node->work || node->records || node->awaits)
            joined = false;
    }
    free(before);
    return joined;
}

static cu_result judge(const struct capture *capture)
{
    if (capture->mode != TUTTI_CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        return TEST_CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (capture->invalid)
        return TEST_CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return is_joined(capture->graph, capture->origin->tail.node)
               ? 0
               : TEST_CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

cu_result cuStreamEndCapture(cu_stream stream, cu_graph *graph)
{
    cu_result result = stream_enter(&stream);
    *graph = NULL;
    if (result)
        return result;
    struct capture **link = find(stream->tail.capture), *capture = *link;
    if (!capture)
        return streams_unlock(TEST_CUDA_ERROR_ILLEGAL_STATE);
    if (stream != capture->origin)
        return streams_unlock(capture_spoil(capture->id, TEST_CUDA_ERROR_STREAM_CAPTURE_UNMATCHED));
    result = judge(capture);
    if (result)
        graph_release(capture->graph);
    else
        *graph = capture->graph;
    *link = capture->next;
    free(capture);
    return streams_unlock(result);
}

cu_result cuStreamGetCaptureInfo_v2(cu_stream stream, int *status, uint64_t *id, cu_graph *graph,
                                    const void **nodes, size_t *count)
{
    if (nodes || count)
        double_abort("a capture's dependencies are not modelled");
    cu_result result = stream_enter(&stream);
    if (result)
        return result;
    const struct capture *capture = *find(stream->tail.capture);
    *status = !capture           ? 0
              : capture->invalid ? TEST_CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                 : TEST_CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (capture && !capture->invalid && id)
        *id = capture->id;
    if (capture && !capture->invalid && graph)
        *graph = capture->graph;
    return streams_unlock(0);
}

cu_result cuThreadExchangeStreamCaptureMode(int *mode)
{
    int before = thread_mode;
    cu_result result = is_mode(*mode) ? require_init() : TUTTI_CUDA_ERROR_INVALID_VALUE;
    if (!result) {
        thread_mode = *mode;
        *mode = before;
    }
    return result;
}
