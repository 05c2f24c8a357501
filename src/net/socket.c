#include "net/socket.h"

#include "base/clock.h"
#include "base/sys.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    STOP_CHECK_MS = 20,
    SECRET_WAIT_MS = 1000,
    SOCKET_FLAGS = SOCK_CLOEXEC | SOCK_NONBLOCK,
};

union passed_descriptor {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static socklen_t abstract_name(const struct tutti_address *address, struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1,
                          "tutti-%016" PRIx64 "%016" PRIx64, address->name[0], address->name[1]);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

static tutti_status check_user(int fd, tutti_error *err)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "ask who is on a local socket");
    if (peer.uid != geteuid())
        return tutti_fail(err, TUTTI_E_USAGE, 0, "the listener belongs to another user");
    return TUTTI_OK;
}

tutti_status tutti_stop_check(tutti_stop *stop, tutti_error *err)
{
    if (stop && atomic_load_explicit(stop, memory_order_relaxed)) /* it guards no data */
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "the wait was aborted");
    return TUTTI_OK;
}

static tutti_status open_socket(int *fd, tutti_error *err)
{
    *fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    return *fd < 0 ? tutti_fail(err, TUTTI_E_SYSTEM, errno, "open a local socket") : TUTTI_OK;
}

tutti_status tutti_socket_listen(const struct tutti_address *address, int *fd, tutti_error *err)
{
    struct sockaddr_un name;
    int listener;
    if (open_socket(&listener, err))
        return TUTTI_E_SYSTEM;
    socklen_t size = abstract_name(address, &name);
    if (bind(listener, (struct sockaddr *)&name, size) || listen(listener, SOMAXCONN)) {
        int errnum = errno;
        close(listener);
        return tutti_fail(err, TUTTI_E_SYSTEM, errnum, "listen on a local socket");
    }
    *fd = listener;
    return TUTTI_OK;
}

tutti_status tutti_socket_accept(int listener, int *fd, tutti_error *err)
{
    *fd = accept4(listener, NULL, NULL, SOCKET_FLAGS);
    if (*fd < 0 && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "accept a connection");
    tutti_status status = *fd < 0 ? TUTTI_OK : check_user(*fd, err);
    if (status) {
        close(*fd);
        *fd = -1;
    }
    return status == TUTTI_E_SYSTEM ? TUTTI_E_REMOTE : TUTTI_OK;
}

tutti_status tutti_socket_connect(const struct tutti_address *address, tutti_stop *stop, int *fd,
                                  tutti_error *err)
{
    struct sockaddr_un name;
    socklen_t size = abstract_name(address, &name);
    int connection;
    tutti_status status = open_socket(&connection, err);
    if (status)
        return status;
    while (!status && connect(connection, (struct sockaddr *)&name, size)) {
        if (errno == ECONNREFUSED) {
            status = tutti_fail(err, TUTTI_E_REMOTE, 0, "nobody listens");
        } else if (errno != EAGAIN && errno != EINTR) {
            status = tutti_fail(err, TUTTI_E_SYSTEM, errno, "connect a local socket");
        } else {
            tutti_sys_sleep(TUTTI_MS); /* the listener's queue is full */
            status = tutti_stop_check(stop, err);
        }
    }
    if (!status)
        status = check_user(connection, err);
    if (status)
        close(connection);
    else
        *fd = connection;
    return status;
}

tutti_status tutti_socket_send(int fd, const void *message, size_t size, int passed,
                               tutti_error *err)
{
    union passed_descriptor control = {0};
    struct iovec part = {(void *)message, size};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    if (passed >= 0) {
        header.msg_control = control.bytes;
        header.msg_controllen = sizeof(control.bytes);
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        control.aligned.cmsg_len = CMSG_LEN(sizeof(passed));
        memcpy(CMSG_DATA(&control.aligned), &passed, sizeof(passed));
    }
    if (sendmsg(fd, &header, MSG_NOSIGNAL) == (ssize_t)size)
        return TUTTI_OK;
    if (errno == EPIPE || errno == ECONNRESET)
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "the other side hung up");
    return tutti_fail(err, TUTTI_E_SYSTEM, errno, "send on a local socket");
}

static tutti_status check_received(const struct msghdr *header, ssize_t received, tutti_error *err)
{
    if (received < 0)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "receive on a local socket");
    if (received == 0)
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "the other side hung up");
    if ((size_t)received != header->msg_iov->iov_len || (header->msg_flags & MSG_TRUNC))
        return tutti_fail(err, TUTTI_E_REMOTE, 0, "a message has the wrong size");
    if (header->msg_control && (header->msg_flags & MSG_CTRUNC))
        return tutti_fail(err, TUTTI_E_SYSTEM, EMFILE, "receive a descriptor");
    return TUTTI_OK;
}

/* Linux looks for a message and then for a hang-up, and reports only the latter if both arrive in
 * between. So the end is believed at the second time of asking. */
static ssize_t receive_now(int fd, struct msghdr *header)
{
    struct msghdr unused = *header;
    ssize_t received = recvmsg(fd, header, MSG_CMSG_CLOEXEC);
    if (received)
        return received;
    *header = unused;
    received = recvmsg(fd, header, MSG_CMSG_CLOEXEC);
    return received < 0 && errno == EAGAIN ? 0 : received; /* then it was an empty message */
}

tutti_status tutti_socket_receive(int fd, void *message, size_t size, int *passed, tutti_stop *stop,
                                  tutti_error *err)
{
    union passed_descriptor control = {0};
    struct iovec part = {message, size};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    ssize_t received;
    if (passed) {
        *passed = -1;
        header.msg_control = control.bytes;
        header.msg_controllen = CMSG_LEN(sizeof(*passed));
    }
    /* A reset is reported once, ahead of what the other side said before it hung up. */
    while ((received = receive_now(fd, &header)) < 0 &&
           (errno == EAGAIN || errno == EINTR || errno == ECONNRESET)) {
        if (tutti_stop_check(stop, err))
            return TUTTI_E_REMOTE;
        poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, STOP_CHECK_MS);
    }
    tutti_status status = check_received(&header, received, err);
    if (passed && control.aligned.cmsg_type == SCM_RIGHTS) {
        int descriptor;
        memcpy(&descriptor, CMSG_DATA(&control.aligned), sizeof(descriptor));
        if (status)
            close(descriptor);
        else
            *passed = descriptor;
    }
    return status;
}

bool tutti_socket_hand_over(int fd, const struct tutti_address *address, int file)
{
    uint64_t secret[2];
    tutti_error ignored;
    bool sent = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, SECRET_WAIT_MS) == 1 &&
                !tutti_socket_receive(fd, secret, sizeof(secret), NULL, NULL, &ignored) &&
                tutti_secret_matches(address, secret) &&
                !tutti_socket_send(fd, "", 1, file, &ignored);
    tutti_socket_close(fd);
    return sent;
}

tutti_status tutti_socket_ask(const struct tutti_address *address, tutti_stop *stop, int *fd,
                              tutti_error *err)
{
    tutti_status status = tutti_socket_connect(address, stop, fd, err);
    if (status)
        return status;
    status = tutti_socket_send(*fd, address->secret, sizeof(address->secret), -1, err);
    if (status)
        tutti_socket_close(*fd);
    return status;
}

tutti_status tutti_socket_collect(int fd, tutti_stop *stop, int *file, tutti_error *err)
{
    char reply;
    tutti_status status = tutti_socket_receive(fd, &reply, 1, file, stop, err);
    tutti_socket_close(fd);
    return status;
}

void tutti_socket_close(int fd)
{
    shutdown(fd, SHUT_RDWR);
    close(fd);
}
