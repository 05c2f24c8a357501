#include "control/rendezvous_conn.h"

#include "net/tcp.h"

#include <errno.h>
#include <poll.h>

enum {
    STOP_CHECK_MS = 20
};

static tutti_status conn_status(struct tutti_rendezvous_conn *conn, int errnum, tutti_error *err)
{
    if (!errnum || errnum == EAGAIN)
        return errnum ? TUTTI_IN_PROGRESS : TUTTI_OK;
    conn->errnum = errnum;
    if (errnum == ECONNRESET)
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "the other side hung up");
    return tutti_fail(err, TUTTI_E_REMOTE, errnum, "the connection failed");
}

static tutti_status conn_await(const struct tutti_rendezvous_conn *conn, short event,
                               tutti_stop *stop, tutti_error *err)
{
    poll(&(struct pollfd){.fd = conn->fd, .events = event}, 1, STOP_CHECK_MS);
    return tutti_stop_check(stop, err);
}

tutti_status tutti_rendezvous_conn_send(struct tutti_rendezvous_conn *conn, const void *message,
                                        size_t size, tutti_stop *stop, tutti_error *err)
{
    if (!conn->is_tcp)
        return tutti_socket_send(conn->fd, message, size, -1, err);
    for (size_t done = 0;;) {
        tutti_status status =
            conn_status(conn, tutti_tcp_push(conn->fd, message, size, &done), err);
        if (status != TUTTI_IN_PROGRESS || (status = conn_await(conn, POLLOUT, stop, err)))
            return status;
    }
}

tutti_status tutti_rendezvous_conn_take(struct tutti_rendezvous_conn *conn, void *message,
                                        size_t size, size_t *done, tutti_error *err)
{
    if (!conn->is_tcp)
        return tutti_socket_receive(conn->fd, message, size, NULL, NULL, err);
    return conn_status(conn, tutti_tcp_pull(conn->fd, message, size, done), err);
}

tutti_status tutti_rendezvous_conn_receive(struct tutti_rendezvous_conn *conn, void *message,
                                           size_t size, tutti_stop *stop, tutti_error *err)
{
    if (!conn->is_tcp)
        return tutti_socket_receive(conn->fd, message, size, NULL, stop, err);
    for (size_t done = 0;;) {
        tutti_status status = tutti_rendezvous_conn_take(conn, message, size, &done, err);
        if (status != TUTTI_IN_PROGRESS || (status = conn_await(conn, POLLIN, stop, err)))
            return status;
    }
}

void tutti_rendezvous_conn_close(struct tutti_rendezvous_conn *conn)
{
    if (conn->fd >= 0)
        (conn->is_tcp ? tutti_tcp_close : tutti_socket_close)(conn->fd);
    conn->fd = -1;
}
