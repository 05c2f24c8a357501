/* A libFuzzer target for both sides of the rendezvous. The input is a script for a few clients of a
 * real rendezvous server, and then the answer that a rank gets from its rendezvous server. Besides
 * what the sanitizers see, a client without the secret must never be told anything. */
#include "control/rendezvous.h"
#include "net/server.h"
#include "runtime/control_lock.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    CALLERS = 4
};

enum action {
    GREET,        /* with the secret and the release */
    GREET_WILDLY, /* with only the secret */
    GIVE_VERDICT,
    SEND_ANY_FRAME,
    BABBLE,
    HANG_UP,
    ACTION_COUNT
};

struct script {
    const uint8_t *next, *end;
    struct tutti_id id;
    struct caller {
        int fd; /* or -1 */
        bool knows_secret;
    } callers[CALLERS];
};

static void require(bool condition)
{
    if (!condition)
        abort();
}

/* Past its end, the input is all zeros. */
static void take(struct script *script, void *bytes, size_t size)
{
    size_t left = script->end - script->next, taken = size < left ? size : left;
    memset(bytes, 0, size);
    memcpy(bytes, script->next, taken);
    script->next += taken;
}

static uint8_t take_byte(struct script *script)
{
    uint8_t byte;
    take(script, &byte, 1);
    return byte;
}

static void say(int fd, const void *message, size_t size)
{
    send(fd, message, size, MSG_NOSIGNAL); /* the other side may well have hung up */
}

static void say_frame(const struct script *script, int fd, enum tutti_frame_type type,
                      const void *message, size_t size)
{
    const struct tutti_frame frame = {.key = script->id.key, .type = type, .size = size};

    say(fd, &frame, sizeof(frame));
    say(fd, message, size);
}

static void greet(struct script *script, struct caller *caller, bool wildly)
{
    const uint64_t *secret = script->id.process.secret;
    const struct tutti_greeting greeting = {TUTTI_MAGIC, {secret[0], secret[1]}};
    struct tutti_hello hello = {.release = TUTTI_VERSION};

    if (wildly) {
        take(script, &hello, sizeof(hello));
    } else {
        hello.rank = take_byte(script) - 1;
        hello.size = take_byte(script);
        hello.build = take_byte(script);
        hello.host = take_byte(script);
    }

    if (!caller->knows_secret)
        say(caller->fd, &greeting, sizeof(greeting));
    caller->knows_secret = true;
    say_frame(script, caller->fd, TUTTI_FRAME_OPEN, &hello, sizeof(hello));
}

static void hang_up(struct caller *caller)
{
    static union {
        tutti_error verdict;
        char bytes[TUTTI_MESSAGE_BYTES];
    } told;
    struct tutti_frame frame;

    if (caller->fd < 0)
        return;

    /* The server sends a frame whole while it holds the lock. */
    tutti_control_lock();
    while (recv(caller->fd, &frame, sizeof(frame), 0) > 0) {
        require(caller->knows_secret && frame.size <= sizeof(told));
        if (frame.size && recv(caller->fd, &told, frame.size, 0) >= (ssize_t)sizeof(told.verdict))
            require(told.verdict.status <= TUTTI_E_TIMEOUT &&
                    memchr(told.verdict.text, 0, TUTTI_ERROR_TEXT));
    }
    tutti_control_unlock();

    tutti_socket_close(caller->fd);
    *caller = (struct caller){.fd = -1};
}

/* Returns -1 if the server has ended. */
static int connect_to_server(const struct script *script)
{
    const struct tutti_socket_address address = tutti_process_socket_address(&script->id.process);
    tutti_error err;
    int fd;

    require(!tutti_socket_open(&address, 0, &fd, &err));
    if (!tutti_socket_connect(fd, &address))
        return fd;
    tutti_socket_close(fd);
    return -1;
}

/* The server takes clients in order, so once it has dropped this one it has heard the others. */
static void catch_up(const struct script *script)
{
    const int fd = connect_to_server(script);
    if (fd < 0)
        return;

    say(fd, &(struct tutti_greeting){0}, sizeof(struct tutti_greeting));
    require(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 10000) == 1);
    tutti_socket_close(fd);
}

static void act(struct script *script)
{
    uint8_t choice = take_byte(script), bytes[2 * sizeof(struct tutti_report)] = {0};
    struct caller *caller = &script->callers[choice % CALLERS];
    enum action action = choice / CALLERS % ACTION_COUNT;

    if (caller->fd < 0)
        caller->fd = connect_to_server(script);
    if (caller->fd < 0)
        return;

    if (action == HANG_UP) {
        hang_up(caller);
    } else if (action <= GREET_WILDLY) {
        greet(script, caller, action == GREET_WILDLY);
    } else {
        const size_t size = 4 * (size_t)take_byte(script);
        take(script, bytes, size);
        if (action == GIVE_VERDICT)
            say_frame(script, caller->fd, TUTTI_FRAME_MESSAGE, bytes, sizeof(struct tutti_report));
        else if (action == SEND_ANY_FRAME)
            say_frame(script, caller->fd, take_byte(script), bytes, size);
        else
            say(caller->fd, bytes, size);
    }
    catch_up(script);
}

static void call_the_server(const uint8_t *data, size_t size)
{
    struct script script = {.next = data, .end = data + size};
    tutti_error err;

    require(!tutti_id_create(&script.id, TUTTI_ID_FOR_ANY_HOST, &err));
    for (int i = 0; i < CALLERS; i++)
        script.callers[i].fd = -1;
    for (int i = 0; i < 32 && script.next < script.end; i++)
        act(&script);

    tutti_error_set(&err, TUTTI_E_REMOTE, 0, "the script has ended");
    tutti_id_withdraw(&script.id, &err);
    for (int i = 0; i < CALLERS; i++)
        hang_up(&script.callers[i]);
}

enum {
    RANKS = 8
};

/* A rendezvous server whose replies are the input. */
struct false_server {
    struct tutti_listener listener;
    struct script script;
};

/* A reply gets as many bytes of the input as the input says, so that most replies have no verdict
 * and a table of the right size. */
static void false_server_on_request(struct tutti_listener *listener,
                                    struct tutti_session_request *request)
{
    static const size_t table_sizes[] = {0, RANKS * sizeof(*(struct tutti_rank_map){0}.host_of),
                                         RANKS * sizeof(struct tutti_peer_address), 1};
    struct script *script = &((struct false_server *)listener)->script;
    struct tutti_session session;

    tutti_session_accept(&session, request);
    for (int i = 0; i < 4; i++) {
        struct {
            struct tutti_reply reply;
            char table[RANKS * sizeof(struct tutti_peer_address)];
        } message = {.reply.stage = take_byte(script) % 4};
        const size_t table_size = table_sizes[take_byte(script) % 4];

        take(script, &message.reply, 4 * (size_t)take_byte(script));
        take(script, message.table, table_size);
        tutti_session_send(&session, &message, sizeof(message.reply) + table_size);
    }
    tutti_session_close(&session);
}

static void join_as_a_rank(const struct tutti_id *id, struct tutti_waiter *waiter)
{
    struct tutti_rank_map rank_map = {.size = RANKS};
    struct tutti_peer_address peer_addresses[RANKS];
    struct tutti_rendezvous_client client = {
        .id = id, .rank_map = &rank_map, .peer_addresses = peer_addresses, .limit.waiter = waiter};
    tutti_error err = {0};

    require(!tutti_rank_map_open(&rank_map, &err));
    if (!tutti_rendezvous_enter(&client, &err)) {
        for (int rank = 0; rank < RANKS; rank++)
            require(tutti_rank_map_rank(&rank_map, rank_map.host_of[rank],
                                        tutti_rank_map_local_rank(&rank_map, rank)) == rank);
        tutti_rendezvous_finish(&client, &(struct tutti_endpoint){0}, &err);
    }
    require(memchr(err.text, 0, sizeof(err.text)));

    tutti_rendezvous_leave(&client, NULL);
    tutti_rank_map_close(&rank_map);
}

static void answer_a_rank(const uint8_t *data, size_t size)
{
    struct false_server server = {.listener = {.key = 1, .on_request = false_server_on_request},
                                  .script = {.next = data, .end = data + size}};
    struct tutti_id id = {.magic = TUTTI_MAGIC, .key = 1};
    struct tutti_wait_scope scope = {0};
    struct tutti_waiter waiter;
    tutti_error err;

    require(!tutti_host_identity(&id.host, &err));
    require(!tutti_wait_scope_open(&scope, &(struct tutti_comm_record){.size = RANKS},
                                   (struct tutti_default_timeout){0}, &err));
    tutti_control_lock();
    require(!tutti_listener_open(&server.listener, &id.process, &err));
    tutti_control_unlock();

    tutti_wait_begin(&waiter, &scope, &(struct tutti_wait_call){.name = "init"});
    join_as_a_rank(&id, &waiter);
    tutti_wait_end(&waiter);

    tutti_control_lock();
    tutti_listener_close(&server.listener);
    tutti_control_unlock();
    tutti_wait_scope_close(&scope);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    call_the_server(data, size);
    answer_a_rank(data, size);
    return 0;
}
