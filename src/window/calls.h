/* NCCL's one-sided calls: alone, or all those of a group together. */
#ifndef TUTTI_WINDOW_CALLS_H
#define TUTTI_WINDOW_CALLS_H

#include "window/access.h"

/* A put, a signal, or a wait for one peer. */
struct tutti_window_call {
    struct tutti_comm *comm;
    cu_stream stream;
    window_verb verb;
    int peer, slot;
    uint64_t count; /* of bytes to put, or of signals to wait for */
    /* Of a put. */
    struct tutti_window *window;
    size_t offset;
    const char *source;
    /* The rest belongs to calls.c. */
    uint32_t generation;
    struct tutti_windows *windows;
    struct window_streams *streams; /* NULL if the host carries it out */
    int64_t held_since;
    bool lacks_signals;   /* as of its last step */
    bool has_sends_ahead; /* it or a later call of its communicator queues a put or a signal */
    struct window_sender_watch watch;
    struct tutti_window_call *next_of_comm, *next_comm;
};

/* Adds the call to the open group. Its communicator has been entered, and takes operations. */
tutti_status tutti_window_call_record(const struct tutti_window_call *call, tutti_error *err);

#endif
