#include "net/server.h"

#include "runtime/control_lock.h"
#include "runtime/timing.h"

#include <stdlib.h>
#include <string.h>

/* A listening socket. Only its own timer's callback frees it. */
struct tutti_port {
    int fd;
    struct tutti_timer timer;
    int users; /* it is closed once this is 0 */
    /* For TCP. */
    struct tutti_endpoint interface_address, endpoint;
    int silence;
    struct tutti_port *next;
};

static void server_on_request(struct tutti_session_request *request);
static void server_on_lack(const tutti_error *err);

/* Under the control lock. */
static struct {
    unsigned generation; /* grows in a child of fork() */
    struct tutti_listener *listeners;
    struct tutti_port *local_port; /* NULL while there is no listener */
    struct tutti_port *tcp_ports;
    struct tutti_process_address address;
    struct tutti_connection_owner owner;
} server = {
    .generation = 1,
    .owner = {.on_request = server_on_request, .on_lack = server_on_lack},
};

static void server_forget_in_child(void)
{
    server.generation++;
    server.listeners = NULL;
    server.local_port = NULL;
    server.tcp_ports = NULL;
}

__attribute__((constructor)) static void server_watch_forks(void)
{
    pthread_atfork(NULL, NULL, server_forget_in_child);
}

struct tutti_listener *tutti_listener_find(uint64_t key, uint32_t target)
{
    struct tutti_listener *listener = key ? server.listeners : NULL;

    while (listener && (listener->key != key || listener->target != target))
        listener = listener->next;
    return listener;
}

static void server_on_request(struct tutti_session_request *request)
{
    struct tutti_listener *listener = tutti_listener_find(request->key, request->target);

    if (listener)
        listener->on_request(listener, request);
}

static void server_on_lack(const tutti_error *err)
{
    struct tutti_listener *listener = server.listeners;

    while (listener) {
        struct tutti_listener *next = listener->next; /* it may close itself */
        if (listener->on_lack)
            listener->on_lack(listener, err);
        listener = next;
    }
}

/* ---- Ports ---- */

/* Returns false if a caller is left waiting. */
static bool port_accept_all(struct tutti_port *port)
{
    tutti_error err;
    int fd;

    while (port->users && tutti_connections_make_room()) {
        tutti_status status = tutti_socket_accept(port->fd, port->silence, &fd, &err);
        if (!status && fd < 0)
            return true;
        if (!status)
            status = tutti_connection_adopt(fd, &server.owner, &err);

        if (status) {
            server_on_lack(&err);
            break;
        }
    }
    return false;
}

static void port_on_event(void *arg)
{
    struct tutti_port *port = arg;

    tutti_control_lock();
    if (!port_accept_all(port))
        tutti_timer_set(&port->timer, TUTTI_DELAY(RETRY));
    if (!port->users) {
        tutti_timer_close(&port->timer);
        tutti_socket_close(port->fd);
        free(port);
    }
    tutti_control_wake();
    tutti_control_unlock();
}

static void port_release(struct tutti_port *port)
{
    struct tutti_port **place = &server.tcp_ports;

    if (!port || --port->users)
        return;

    while (*place && *place != port)
        place = &(*place)->next;
    if (*place)
        *place = port->next;
    shutdown(port->fd, SHUT_RDWR); /* refuses callers from now on */
    tutti_timer_set(&port->timer, 0);
}

/* Takes `fd` over, also on failure. The port has one user. */
static struct tutti_port *port_create(int fd, tutti_error *err)
{
    struct tutti_port *port = tutti_sys_alloc(sizeof(*port), err);

    if (!port || tutti_timer_open(&port->timer, port_on_event, port, err)) {
        tutti_socket_close(fd);
        free(port);
        return NULL;
    }
    port->fd = fd;
    port->users = 1;

    const int errnum = tutti_timer_watch(&port->timer, fd);
    if (!errnum)
        return port;
    tutti_error_set(err, TUTTI_E_SYSTEM, errnum, "watch a socket");
    port_release(port);
    return NULL;
}

/* ---- Listeners ---- */

static tutti_status server_start(tutti_error *err)
{
    int fd;

    if (tutti_sys_random(&server.address, sizeof(server.address), err))
        return TUTTI_E_SYSTEM;
    memcpy(server.owner.secret, server.address.secret, sizeof(server.owner.secret));

    const struct tutti_socket_address address = tutti_process_socket_address(&server.address);
    const int errnum = tutti_socket_listen(&address, &fd);
    if (errnum)
        return tutti_fail(err, TUTTI_E_SYSTEM, errnum, "listen on a local socket");

    server.local_port = port_create(fd, err);
    return server.local_port ? TUTTI_OK : TUTTI_E_SYSTEM;
}

tutti_status tutti_listener_open(struct tutti_listener *listener,
                                 struct tutti_process_address *address, tutti_error *err)
{
    if (server.local_port)
        server.local_port->users++;
    else if (server_start(err))
        return TUTTI_E_SYSTEM;

    listener->generation = server.generation;
    listener->tcp_port = NULL;
    listener->next = server.listeners;
    server.listeners = listener;
    *address = server.address;
    return TUTTI_OK;
}

static tutti_status server_add_tcp_port(const struct tutti_interface *interface, int silence,
                                        tutti_error *err)
{
    struct tutti_endpoint endpoint;
    int fd;

    if (tutti_socket_listen_tcp(interface, &endpoint, &fd, err))
        return err->status;
    struct tutti_port *port = port_create(fd, err);
    if (!port)
        return TUTTI_E_SYSTEM;

    port->interface_address = interface->address;
    port->endpoint = endpoint;
    port->silence = silence;
    port->next = server.tcp_ports;
    server.tcp_ports = port;
    return TUTTI_OK;
}

/* A second port is needed only if the program changes the variables that choose the network. */
tutti_status tutti_listener_open_tcp(struct tutti_listener *listener,
                                     const struct tutti_interface *interface, int silence,
                                     struct tutti_endpoint *endpoint, tutti_error *err)
{
    struct tutti_port *port = server.tcp_ports;

    while (port &&
           (port->silence != silence ||
            memcmp(&port->interface_address, &interface->address, sizeof(interface->address)) != 0))
        port = port->next;
    if (port)
        port->users++;
    else if (server_add_tcp_port(interface, silence, err))
        return err->status;

    listener->tcp_port = port ? port : server.tcp_ports;
    *endpoint = listener->tcp_port->endpoint;
    return TUTTI_OK;
}

void tutti_listener_close(struct tutti_listener *listener)
{
    struct tutti_listener **place = &server.listeners;

    if (listener->generation != server.generation)
        return;
    listener->generation = 0;

    while (*place != listener)
        place = &(*place)->next;
    *place = listener->next;
    port_release(listener->tcp_port);
    port_release(server.local_port);

    if (!server.listeners) {
        server.local_port = NULL;
        tutti_connections_disown();
    }
}
