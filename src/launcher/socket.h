/* Stream sockets whose every wait has a deadline. A descriptor may be blocking: PMI's is not ours
 * to change. A hang-up is TUTTI_E_REMOTE. */
#ifndef TUTTI_LAUNCHER_SOCKET_H
#define TUTTI_LAUNCHER_SOCKET_H

#include "base/clock.h"
#include "base/error.h"

/* `events` are poll()'s. */
tutti_status tutti_launcher_socket_await(int fd, short events, int64_t deadline, tutti_error *err);

tutti_status tutti_launcher_socket_send(int fd, const void *bytes, size_t size, int64_t deadline,
                                        tutti_error *err);
tutti_status tutti_launcher_socket_receive(int fd, void *bytes, size_t size, int64_t deadline,
                                           tutti_error *err);

#endif
