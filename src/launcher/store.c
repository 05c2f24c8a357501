/* Meeting with no help from the launcher: on an abstract Unix socket if all ranks are on one host,
 * and otherwise at MASTER_ADDR and MASTER_PORT.
 *
 * That port may be held by a PyTorch store, which is torchrun's or the program's own. If it is
 * free, rank 0 listens there for the time of one broadcast. The other ranks can't know which, so
 * they all open with a request that a store understands: add 1 to this rank's counter.
 *
 *   A store answers with the count, and the ranks go on to meet in it.
 *
 *   Rank 0 answers WELCOME. Once all have come it stops listening, so that none can mistake this
 *   broadcast for the next, and then it sends the payload.
 *
 * A store outlives programs and torchrun's restarts, and keeps what killed ranks left in it. So
 * each broadcast has a new round, which rank 0 opens. The others start at the latest one, and pass
 * on if it is full or has been given up. Only a living rank 0 puts a payload in a round, once that
 * is full.
 *
 * The store's protocol is that of PyTorch 2.2 and later: a byte for the request, then its
 * arguments, each after its 64-bit length. Numbers are in the host's byte order. */
#include "launcher/channel.h"
#include "launcher/endpoint.h"
#include "launcher/variables.h"
#include "net/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A rank that takes longer is dropped, and calls again. */
#define GREETING_TIME (2 * TUTTI_SECOND)
#define LONGEST_PAUSE (250 * TUTTI_MS)

enum {
    STORE_VALIDATE = 0,
    STORE_GET = 3,
    STORE_ADD = 4,
    STORE_WAIT = 6,
    STORE_APPEND = 9,
    STORE_MAGIC = 0x3C85F7CE,
    WELCOME = -1,
    UNWELCOME = -2,
    RANK_DIGITS = 10,
};

struct message {
    size_t size;
    char bytes[512];
};

static void store_put(struct message *message, const void *bytes, size_t size)
{
    memcpy(message->bytes + message->size, bytes, size);
    message->size += size;
}

static void put_request(struct message *message, uint8_t request)
{
    store_put(message, &request, sizeof(request));
}

static void put_number(struct message *message, int64_t number)
{
    store_put(message, &number, sizeof(number));
}

static void put_key(struct message *message, const struct tutti_launcher *launcher,
                    const char *name, int64_t number)
{
    char key[96];
    int length = snprintf(key, sizeof(key), "tutti/1/%08x/%0*d/%s/%0*" PRId64, launcher->job,
                          RANK_DIGITS, launcher->size, name, RANK_DIGITS, number);
    put_number(message, length);
    store_put(message, key, length);
}

/* All have one length, and end with the rank's digits and the 1. */
static struct message greeting_of(const struct tutti_launcher *launcher, int rank)
{
    struct message greeting = {0};
    put_request(&greeting, STORE_VALIDATE);
    store_put(&greeting, &(uint32_t){STORE_MAGIC}, sizeof(uint32_t));
    put_request(&greeting, STORE_ADD);
    put_key(&greeting, launcher, "rank", rank);
    put_number(&greeting, 1);
    return greeting;
}

/* Sends the message, and empties it. */
static tutti_status store_exchange(int fd, struct message *message, void *answer, size_t size,
                                   const struct tutti_wait_limit *limit, tutti_error *err)
{
    if (tutti_socket_send(fd, message->bytes, message->size, limit, err))
        return err->status;
    message->size = 0;
    return tutti_socket_receive(fd, answer, size, limit, err);
}

/* A connection to one. Requests that have no answer go out with the next that has. */
struct store {
    const struct tutti_launcher *launcher;
    int fd;
    const struct tutti_wait_limit *limit;
    tutti_error *err;
    struct message message;
};

static void store_append(struct store *store, const char *name, int64_t round, const void *bytes,
                         size_t size)
{
    put_request(&store->message, STORE_APPEND);
    put_key(&store->message, store->launcher, name, round);
    put_number(&store->message, size);
    store_put(&store->message, bytes, size);
}

static tutti_status store_add(struct store *store, const char *name, int64_t round, int64_t *number)
{
    put_request(&store->message, STORE_ADD);
    put_key(&store->message, store->launcher, name, round);
    put_number(&store->message, *number);
    return store_exchange(store->fd, &store->message, number, sizeof(*number), store->limit,
                          store->err);
}

static tutti_status store_await(struct store *store, const char *name, int64_t round)
{
    put_request(&store->message, STORE_WAIT);
    put_number(&store->message, 1);
    put_key(&store->message, store->launcher, name, round);
    if (store_exchange(store->fd, &store->message, &(char){0}, 1, store->limit, store->err))
        return tutti_error_prefix(store->err, "wait for the other ranks");
    return TUTTI_OK;
}

/* A round's outcome is its payload, if it got one, and then a byte once the next round is open. */
static tutti_status read_outcome(struct store *store, int64_t round,
                                 struct tutti_launcher_payload *payload, bool *found)
{
    char outcome[sizeof(*payload) + 1];
    uint64_t size = 0;
    if (store_await(store, "outcome", round))
        return store->err->status;

    put_request(&store->message, STORE_GET);
    put_key(&store->message, store->launcher, "outcome", round);
    if (store_exchange(store->fd, &store->message, &size, sizeof(size), store->limit, store->err))
        return store->err->status;
    if (size > sizeof(outcome))
        return tutti_fail(store->err, TUTTI_E_REMOTE, 0, "the store gave back a damaged value");
    if (tutti_socket_receive(store->fd, outcome, size, store->limit, store->err))
        return store->err->status;

    if ((*found = size >= sizeof(*payload)))
        memcpy(payload, outcome, sizeof(*payload));
    return TUTTI_OK;
}

static tutti_status lead_round(struct store *store, const struct tutti_launcher_payload *payload)
{
    int64_t round = 1;
    if (store_add(store, "round", 0, &round))
        return store->err->status;

    store_append(store, "outcome", round - 1, "", 1);
    store_append(store, "open", round, "", 1);
    if (store_await(store, "full", round))
        return store->err->status;

    store_append(store, "outcome", round, payload, sizeof(*payload));
    return store_await(store, "outcome", round);
}

static tutti_status join_round(struct store *store, struct tutti_launcher_payload *payload)
{
    int64_t round = 0, guests = store->launcher->size - 1;
    if (store_add(store, "round", 0, &round))
        return store->err->status;

    round += !round;
    for (bool found = false; !found; round++) {
        int64_t position = 1;
        if (store_await(store, "open", round) || store_add(store, "guests", round, &position))
            return store->err->status;
        if (position == guests)
            store_append(store, "full", round, "", 1);
        if (position <= guests && read_outcome(store, round, payload, &found))
            return store->err->status;
    }

    return TUTTI_OK;
}

/* Calls until somebody answers the greeting. */
static tutti_status store_greet(const struct tutti_launcher *launcher,
                                const struct tutti_launcher_endpoint *endpoint, int *fd,
                                int64_t *answer, const struct tutti_wait_limit *limit,
                                tutti_error *err)
{
    for (int64_t pause = TUTTI_MS;; pause += pause < LONGEST_PAUSE ? pause / 4 : 0) {
        struct message greeting = greeting_of(launcher, launcher->rank);
        if (!tutti_launcher_endpoint_connect(endpoint, fd, limit, err)) {
            if (!store_exchange(*fd, &greeting, answer, sizeof(*answer), limit, err))
                return TUTTI_OK;
            tutti_socket_close(*fd);
        }
        if (err->status != TUTTI_E_REMOTE)
            return err->status;

        const tutti_error cause = *err;
        if (tutti_wait_limit_check(limit, err)) {
            tutti_error_append(err, " (%s)", cause.text);
            return err->status;
        }
        tutti_sys_sleep(pause);
    }
}

static tutti_status store_join(const struct tutti_launcher *launcher,
                               const struct tutti_launcher_endpoint *endpoint,
                               struct tutti_launcher_payload *payload,
                               const struct tutti_wait_limit *limit, tutti_error *err)
{
    tutti_status status = TUTTI_OK;
    int64_t answer = 0;
    int fd;
    if (store_greet(launcher, endpoint, &fd, &answer, limit, err))
        return tutti_error_prefix(err, "reach rank 0");

    struct store store = {launcher, fd, limit, err, {0}};
    if (answer > 0 && answer <= UINT32_MAX)
        status = launcher->rank ? join_round(&store, payload) : lead_round(&store, payload);
    else if (answer != WELCOME)
        status = tutti_fail(err, TUTTI_E_USAGE, 0, "%s",
                            answer == UNWELCOME ? "another job is there, or another of this rank"
                                                : "what listens there is no PyTorch store");
    else if (tutti_socket_receive(fd, payload, sizeof(*payload), limit, err))
        status = tutti_error_prefix(err, "wait with rank 0 for the other ranks");

    tutti_socket_close(fd);
    return status;
}

/* Returns the caller's rank, or 0 if it is not one of the `missing`. */
static int store_admit(const struct tutti_launcher *launcher, int fd, const bool *missing)
{
    struct message greeting = greeting_of(launcher, 0);
    const struct tutti_wait_limit *limit =
        &(struct tutti_wait_limit){.deadline = tutti_now() + GREETING_TIME};
    char digits[RANK_DIGITS + 1] = "";
    tutti_error dropped;
    if (tutti_socket_receive(fd, greeting.bytes, greeting.size, limit, &dropped))
        return 0;

    memcpy(digits, greeting.bytes + greeting.size - sizeof(int64_t) - RANK_DIGITS, RANK_DIGITS);
    long long rank = strtoll(digits, NULL, 10);
    bool known = rank > 0 && rank < launcher->size && missing[rank] &&
                 !memcmp(greeting.bytes, greeting_of(launcher, rank).bytes, greeting.size);
    int64_t answer = known ? WELCOME : UNWELCOME;
    return !tutti_socket_send(fd, &answer, sizeof(answer), limit, &dropped) && known ? rank : 0;
}

/* Adds the connections to `guests`, until there is one for each other rank. */
static tutti_status store_gather(const struct tutti_launcher *launcher, int listener, bool *missing,
                                 int *guests, int *count, const struct tutti_wait_limit *limit,
                                 tutti_error *err)
{
    for (int rank = 1; rank < launcher->size; rank++)
        missing[rank] = true;
    while (*count < launcher->size - 1) {
        int fd, rank;

        tutti_wait_set_peers(limit->waiter, missing);
        if (tutti_launcher_endpoint_accept(listener, &fd, limit, err))
            return err->status;
        if ((rank = store_admit(launcher, fd, missing))) {
            missing[rank] = false;
            guests[(*count)++] = fd;
        } else {
            tutti_socket_close(fd);
        }
    }
    return TUTTI_OK;
}

/* Takes the listener. */
static tutti_status store_host(const struct tutti_launcher *launcher, int listener,
                               const struct tutti_launcher_payload *payload,
                               const struct tutti_wait_limit *limit, tutti_error *err)
{
    int *guests = calloc(launcher->size, sizeof(*guests)), count = 0;
    bool *missing = calloc(launcher->size, sizeof(*missing));
    tutti_status status =
        guests && missing ? store_gather(launcher, listener, missing, guests, &count, limit, err)
                          : tutti_fail(err, TUTTI_E_SYSTEM, ENOMEM, "list the ranks");

    tutti_socket_close(listener);
    for (int i = 0; i < count; i++) {
        if (!status && tutti_socket_send(guests[i], payload, sizeof(*payload), limit, err))
            status = tutti_error_prefix(err, "a rank has left");
        tutti_socket_close(guests[i]);
    }

    free(guests);
    free(missing);
    return status;
}

static tutti_status store_meet(const struct tutti_launcher *launcher,
                               const struct tutti_launcher_endpoint *endpoint,
                               struct tutti_launcher_payload *payload,
                               const struct tutti_wait_limit *limit, tutti_error *err)
{
    int listener = -1;
    bool may_host = !launcher->rank && !(endpoint->host && tutti_agent_has_store());
    if ((may_host && tutti_launcher_endpoint_listen(endpoint, &listener, err)) ||
        (listener >= 0 ? store_host(launcher, listener, payload, limit, err)
                       : store_join(launcher, endpoint, payload, limit, err)))
        return tutti_error_prefix(err, "meet at %s", endpoint->name);
    return TUTTI_OK;
}

static tutti_status local_broadcast(const struct tutti_launcher *launcher, unsigned seq,
                                    struct tutti_launcher_payload *payload,
                                    const struct tutti_wait_limit *limit, tutti_error *err)
{
    struct tutti_launcher_endpoint endpoint = {0};
    (void)seq;
    snprintf(endpoint.name, sizeof(endpoint.name), "@tutti-launcher-%u-%08x", geteuid(),
             launcher->job);
    return store_meet(launcher, &endpoint, payload, limit, err);
}

static tutti_status store_broadcast(const struct tutti_launcher *launcher, unsigned seq,
                                    struct tutti_launcher_payload *payload,
                                    const struct tutti_wait_limit *limit, tutti_error *err)
{
    struct tutti_launcher_endpoint endpoint = {.host = tutti_variable("MASTER_ADDR")};
    (void)seq;
    if (tutti_variable_number("MASTER_PORT", 1, UINT16_MAX, &endpoint.port, err))
        return err->status;
    snprintf(endpoint.name, sizeof(endpoint.name), "%.64s port %d", endpoint.host, endpoint.port);
    return store_meet(launcher, &endpoint, payload, limit, err);
}

const struct tutti_channel tutti_local_channel = {.broadcast = local_broadcast};
const struct tutti_channel tutti_store_channel = {.broadcast = store_broadcast};
