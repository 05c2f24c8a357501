/* Sessions: how processes talk, apart from the data of operations. A session carries messages both
 * ways, in order, until either end closes it. All sessions that one process opens to another share
 * one connection, which lasts as long as they do. The connection starts with the secret of the
 * process that it calls, and is dropped unanswered without it.
 *
 * Nothing here blocks. Every function needs the control lock, and callbacks run under it, on the
 * service thread. server.h has the side that is called. */
#ifndef TUTTI_NET_SESSION_H
#define TUTTI_NET_SESSION_H

#include "net/frame.h"
#include "net/socket.h"

enum {
    TUTTI_MESSAGE_BYTES = 256 << 10
};

/* Anyone on the host can list the name, so a caller must also show the secret. */
struct tutti_process_address {
    uint64_t name;
    uint64_t secret[2];
};

struct tutti_socket_address
tutti_process_socket_address(const struct tutti_process_address *process);

/* A listener in some process. */
struct tutti_destination {
    struct tutti_process_address process;
    struct tutti_endpoint endpoint; /* none, for a process of this host */
    unsigned interface_index;       /* of this host, for a link-local endpoint */
    int silence;                    /* see socket.h */
    uint64_t key;
    uint32_t target;
};

/* Its bytes are aligned for any type, and last until the callback returns. */
struct tutti_message {
    const void *bytes;
    size_t size;
    int file; /* -1 if none came along. A callback that keeps the descriptor sets this to -1. */
};

/* The caller's, and in place while it is open. A zeroed one is closed. */
struct tutti_session {
    void (*on_message)(struct tutti_session *session, struct tutti_message *message);
    /* The session is closed by now. `errnum` is 0 if the other end has closed or refused it, and
     * else says why the connection has failed. */
    void (*on_close)(struct tutti_session *session, int errnum);
    /* The rest belongs to session.c. */
    struct tutti_connection *connection;
    uint32_t id;
    struct tutti_session *next;
};

static inline bool tutti_session_is_open(const struct tutti_session *session)
{
    return session->connection != NULL;
}

/* Sends the first message. It fails only for lack of resources: on_close() tells of the rest. */
tutti_status tutti_session_open(struct tutti_session *session,
                                const struct tutti_destination *destination, const void *bytes,
                                size_t size, tutti_error *err);

/* Sending does nothing to a closed session. If it fails, on_close() follows. */
void tutti_session_send(struct tutti_session *session, const void *bytes, size_t size);

/* An empty message with a descriptor, which stays the caller's. Only within a host. */
void tutti_session_send_file(struct tutti_session *session, int file);

/* What was sent is still delivered, and no callback follows. Does nothing to a closed session. */
void tutti_session_close(struct tutti_session *session);

/* A message for many sessions, which is kept once however long they take. */
struct tutti_payload {
    int references;
    size_t size;
    alignas(max_align_t) char bytes[];
};

/* Zeroed. NULL on failure, which is a TUTTI_E_SYSTEM. */
struct tutti_payload *tutti_payload_create(size_t size, tutti_error *err);
void tutti_payload_release(struct tutti_payload *payload);
void tutti_session_send_payload(struct tutti_session *session, struct tutti_payload *payload);

/* For a caller that holds the lock once, and whose process may soon exit. Waits, for a limited
 * time, until the kernel has all that was sent on the sessions that other processes have opened. */
void tutti_sessions_flush(const struct tutti_wait_limit *limit);

/* ---- For the side that is called ---- */

/* Another process's wish to open a session. */
struct tutti_session_request {
    uint64_t key;
    uint32_t target;
    struct tutti_message message;
    /* The rest belongs to session.c. */
    struct tutti_connection *connection;
    uint32_t id;
    bool was_accepted;
};

/* The session's callbacks are set. A request that is not accepted is refused. */
void tutti_session_accept(struct tutti_session *session, struct tutti_session_request *request);

/* Accepts the request, sends one message and closes the session. */
void tutti_session_answer(struct tutti_session_request *request, const void *bytes, size_t size);

/* What server.c does for the connections that it has accepted. */
struct tutti_connection_owner {
    uint64_t secret[2];
    void (*on_request)(struct tutti_session_request *request);
    /* A connection is being dropped for lack of resources in this process. */
    void (*on_lack)(const tutti_error *err);
};

/* Takes `fd` over, also on failure. */
tutti_status tutti_connection_adopt(int fd, const struct tutti_connection_owner *owner,
                                    tutti_error *err);

/* Whether another connection may be adopted now. Only so many may have yet to show the secret, and
 * the oldest of them is dropped to make room once it has had a little time. */
bool tutti_connections_make_room(void);

/* Closes the adopted connections, once they have sent what they hold. They have no sessions. */
void tutti_connections_disown(void);

#endif
