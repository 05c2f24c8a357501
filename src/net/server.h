/* The process's server, which accepts sessions for all of its listeners. It has one local socket,
 * and one TCP port for as long as some listener needs that.
 *
 * Every function needs the control lock, and callbacks run under it, on the service thread. */
#ifndef TUTTI_NET_SERVER_H
#define TUTTI_NET_SERVER_H

#include "net/session.h"

/* The caller's, and in place while it is open. A zeroed one is closed. */
struct tutti_listener {
    /* It gets the requests for this key and target. Its owner may change them at any time, and a
     * key of 0 gets none. */
    uint64_t key;
    uint32_t target;
    void (*on_request)(struct tutti_listener *listener, struct tutti_session_request *request);
    /* Some caller could not be served for lack of resources. It may be NULL. */
    void (*on_lack)(struct tutti_listener *listener, const tutti_error *err);
    /* The rest belongs to server.c. */
    unsigned generation;
    struct tutti_port *tcp_port; /* or NULL */
    struct tutti_listener *next;
};

/* Lets the processes of this host reach the listener, at *address. */
tutti_status tutti_listener_open(struct tutti_listener *listener,
                                 struct tutti_process_address *address, tutti_error *err);

/* Lets other hosts reach it too, at *endpoint. It fails as tutti_network_fail() does. */
tutti_status tutti_listener_open_tcp(struct tutti_listener *listener,
                                     const struct tutti_interface *interface, int silence,
                                     struct tutti_endpoint *endpoint, tutti_error *err);

/* The sessions that it has accepted are closed. Does nothing to a closed listener. */
void tutti_listener_close(struct tutti_listener *listener);

/* The open listener with that key and target, or NULL. */
struct tutti_listener *tutti_listener_find(uint64_t key, uint32_t target);

#endif
