#include "launcher/socket.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

tutti_status tutti_launcher_socket_await(int fd, short events, int64_t deadline, tutti_error *err)
{
    for (int64_t left; (left = deadline - tutti_now()) > 0;) {
        struct timespec timeout = {left / TUTTI_SECOND, left % TUTTI_SECOND};
        int ready = ppoll(&(struct pollfd){.fd = fd, .events = events}, 1, &timeout, NULL);
        if (ready > 0)
            return TUTTI_OK;
        if (ready < 0 && errno != EINTR)
            return tutti_fail(err, TUTTI_E_SYSTEM, errno, "poll");
    }
    return tutti_fail(err, TUTTI_E_TIMEOUT, 0, "no answer came");
}

static tutti_status socket_transfer(int fd, short direction, char *bytes, size_t size,
                                    int64_t deadline, tutti_error *err)
{
    while (size) {
        ssize_t moved = direction == POLLOUT ? send(fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                                             : recv(fd, bytes, size, MSG_DONTWAIT);
        if (moved > 0) {
            bytes += moved;
            size -= moved;
        } else if (!moved || (errno != EAGAIN && errno != EINTR)) {
            return tutti_fail(err, TUTTI_E_REMOTE, moved ? errno : 0, "the connection ended");
        } else if (tutti_launcher_socket_await(fd, direction, deadline, err)) {
            return err->status;
        }
    }
    return TUTTI_OK;
}

tutti_status tutti_launcher_socket_send(int fd, const void *bytes, size_t size, int64_t deadline,
                                        tutti_error *err)
{
    return socket_transfer(fd, POLLOUT, (char *)bytes, size, deadline, err);
}

tutti_status tutti_launcher_socket_receive(int fd, void *bytes, size_t size, int64_t deadline,
                                           tutti_error *err)
{
    return socket_transfer(fd, POLLIN, bytes, size, deadline, err);
}
