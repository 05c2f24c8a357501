/* A libFuzzer target for both sides of the rendezvous. The input is a script for a few clients of a
 * real rendezvous server, and then the answer that a rank gets from its rendezvous server. Besides
 * what the sanitizers see, a client without the secret must never be told anything. */
#include "control/rendezvous.h"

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

static void greet(struct script *script, struct caller *caller, bool wildly)
{
    struct tutti_hello hello = {.release = TUTTI_VERSION};
    if (wildly) {
        take(script, &hello, sizeof(hello));
    } else {
        hello.rank = take_byte(script) - 1;
        hello.size = take_byte(script);
        hello.build = take_byte(script);
        hello.host = take_byte(script);
    }
    hello.magic = TUTTI_MAGIC;
    memcpy(hello.secret, script->id.address.secret, sizeof(hello.secret));
    caller->knows_secret = true;
    say(caller->fd, &hello, sizeof(hello));
}

static void hang_up(struct caller *caller)
{
    union {
        struct tutti_reply reply;
        char table[2 * sizeof(struct tutti_reply)];
    } told;
    if (caller->fd < 0)
        return;
    /* No table of so few clients is as long as a reply. */
    for (ssize_t size; (size = recv(caller->fd, &told, sizeof(told), 0)) > 0;)
        require(caller->knows_secret && (size < (ssize_t)sizeof(told.reply) ||
                                         (told.reply.verdict.status <= TUTTI_E_TIMEOUT &&
                                          memchr(told.reply.verdict.text, 0, TUTTI_ERROR_TEXT))));
    close(caller->fd);
    *caller = (struct caller){.fd = -1};
}

/* The rendezvous server takes clients in order, so once it has dropped this one it has heard the
 * others. */
static void catch_up(const struct script *script)
{
    tutti_error err;
    int fd;
    if (tutti_socket_connect(&script->id.address, NULL, &fd, &err))
        return;
    say(fd, "?", 1);
    require(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 10000) == 1);
    close(fd);
}

static void act(struct script *script)
{
    uint8_t choice = take_byte(script), bytes[2 * sizeof(struct tutti_report)] = {0};
    struct caller *caller = &script->callers[choice % CALLERS];
    enum action action = choice / CALLERS % ACTION_COUNT;
    tutti_error err;
    if (caller->fd < 0 && tutti_socket_connect(&script->id.address, NULL, &caller->fd, &err))
        return;
    if (action == HANG_UP) {
        hang_up(caller);
    } else if (action <= GREET_WILDLY) {
        greet(script, caller, action == GREET_WILDLY);
    } else {
        size_t size = 4 * (size_t)take_byte(script);
        take(script, bytes, size);
        say(caller->fd, bytes, action == BABBLE ? size : sizeof(struct tutti_report));
    }
    catch_up(script);
}

static void call_the_listener(const uint8_t *data, size_t size)
{
    struct script script = {.next = data, .end = data + size};
    tutti_error err;
    require(!tutti_id_create(&script.id, &err));
    for (int i = 0; i < CALLERS; i++)
        script.callers[i].fd = -1;
    for (int i = 0; i < 32 && script.next < script.end; i++)
        act(&script);
    tutti_error_set(&err, TUTTI_E_REMOTE, 0, "the script has ended");
    tutti_id_withdraw(&script.id, &err);
    for (int i = 0; i < CALLERS; i++)
        hang_up(&script.callers[i]);
}

static void answer_a_rank(const uint8_t *data, size_t size)
{
    struct tutti_rank_map rank_map = {.size = 8};
    struct tutti_rendezvous_client client = {.rank_map = &rank_map};
    const size_t table = rank_map.size * sizeof(*rank_map.host_of),
                 reply = sizeof(struct tutti_reply);
    tutti_error err = {0};
    int pair[2];
    require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair));
    say(pair[1], data, size < reply ? size : reply);
    close(pair[1]);
    client.conn.fd = pair[0];
    if (tutti_rendezvous_finish(&client, NULL, NULL, &err))
        require(memchr(err.text, 0, sizeof(err.text)));
    require(!tutti_rank_map_open(&rank_map, &err));
    memcpy(rank_map.host_of, data, size < table ? size : table);
    bool is_arranged = !tutti_rank_map_arrange(&rank_map, &err);
    for (int rank = 0; is_arranged && rank < rank_map.size; rank++)
        require(tutti_rank_map_rank(&rank_map, rank_map.host_of[rank],
                                    tutti_rank_map_local_rank(&rank_map, rank)) == rank);
    tutti_rank_map_close(&rank_map);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    call_the_listener(data, size);
    answer_a_rank(data, size);
    return 0;
}
