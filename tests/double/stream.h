/* What the files for streams and graphs share. One lock guards all of it, and is never held while
 * waiting. Unless it says otherwise, a function here needs that lock. */
#ifndef TUTTI_TESTS_DOUBLE_STREAM_H
#define TUTTI_TESTS_DOUBLE_STREAM_H

#include "double/double.h"

/* A node of a graph that is being captured. Zeros make a position outside any capture. */
struct position {
    uint64_t capture; /* its id */
    int node;
};

/* A destroyed stream or event stays in memory, so that a later use is recognised. */
struct CUstream_st {
    struct CUstream_st *older;
    bool destroyed, blocking, legacy;
    int device, queue;
    enum work_kind latest; /* of its copies and kernels */
    uint64_t calls;
    uint64_t *recent; /* a ring of the counts of the marks after the latest calls */
    struct mark end;
    struct position tail;
};

struct CUevent_st {
    struct CUevent_st *older;
    bool destroyed;
    int device;
    struct mark mark;
    struct position position; /* if its latest record was captured */
};

/* It does its work, or records its event, or waits for it, or else only joins its parents. Node 0
 * is the graph's start, and parents come before their children. */
struct node {
    int parents[2];
    int queue; /* or -1 for that of the stream which launches the graph */
    struct work *work;
    cu_event records, awaits;
};

struct CUgraph_st {
    int references;
    int count;
    struct node *nodes;
    struct hold *holds;
};

/* stream.c */
void streams_lock(void);
cu_result streams_unlock(cu_result result);
/* On success takes the lock, and replaces a default stream's handle with the stream. */
cu_result stream_enter(cu_stream *stream);
/* Outside a capture. Returns the mark that the host must wait for, lest the stream overflow. */
struct mark stream_append(cu_stream stream, struct work *work);
/* Aborts if it has been destroyed. */
cu_event event_live(cu_event event);

/* copy_queues.c */
/* queue_submit() for work of this stream. */
struct mark copy_queues_submit(cu_stream stream, int queue, struct work *work);

/* capture.c */
bool capture_includes(cu_stream stream);
/* Takes over the node's work, even on failure. */
cu_result capture_add(cu_stream stream, struct node node);
/* For a wait in which the stream or the event belongs to a capture. */
cu_result capture_wait(cu_stream stream, cu_event event);
/* Invalidates the capture with this id, if it is under way, and returns `result`. */
cu_result capture_spoil(uint64_t id, cu_result result);
bool capture_has_blocking_stream(void);
/* Fails if using `stream` would make a captured stream wait for the legacy one. */
cu_result capture_check_implicit(cu_stream stream);

/* graph.c */
cu_graph graph_create(void);
int graph_add(cu_graph graph, struct node node);
void graph_release(cu_graph graph);

#endif
