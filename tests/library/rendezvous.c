/* Init that goes wrong. Posing as another release, or as a client without the secret, takes
 * knowledge of the wire format, and that is all that this file uses of the library's insides. */
#include "scenario.h"

#include "control/rendezvous.h"
#include "harness/transcript.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

static void require_refusal(int size, ncclUniqueId id, int rank, ncclResult_t expected,
                            const char *words)
{
    int64_t limit = tutti_now() + tester_patience(TUTTI_SECOND);
    ncclComm_t comm = (ncclComm_t)&id;
    tester_doing("init as rank %d of %d", rank, size);
    require_error(ncclCommInitRank(&comm, size, id, rank), expected, words);
    require(!comm, "a failed init left a handle");
    require(tutti_now() < limit, "the refusal took over a second");
}

static void duplicate_rank(struct tester *tester)
{
    require_refusal(3, tester_share_id(tester, 0), tester->index / 2, ncclInvalidUsage,
                    "two callers claim to be rank 0");
}

static void differing_sizes(struct tester *tester)
{
    require_refusal(2 + tester->index, tester_share_id(tester, 0), tester->index, ncclInvalidUsage,
                    "rank ? says that there are [23] ranks; rank ? says [23]");
}

static void stale_id(struct tester *tester)
{
    ncclUniqueId id = tester_share_id(tester, 0);
    require_success(ncclCommInitRank(tester->comm, tester->ranks, id, tester->index));
    tester_barrier();
    require_refusal(tester->ranks, id, tester->index, ncclRemoteError, "the unique id is stale");
    require_usable(tester);
    tester_disconnect(tester, tester->comm);
}

static void await_admission(struct transcript *log)
{
    require_within(5 * TUTTI_SECOND, text_holds(transcript_read(log), "has reached the process"),
                   "the rank was never let in");
    transcript_end(log);
}

/* Returns once the rendezvous server has let the rank in. */
static ncclComm_t start_joining(const struct tester *tester, ncclUniqueId id)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    struct transcript log;
    ncclComm_t comm;
    config.blocking = 0;
    transcript_begin(&log, STDOUT_FILENO);
    require_error(ncclCommInitRankConfig(&comm, tester->ranks, id, tester->index, &config),
                  ncclInProgress, "");
    await_admission(&log);
    return comm;
}

/* Rank 2 is waiting when the variant's rank dies, and rank 3 comes afterwards. */
static void death(struct tester *tester)
{
    char words[64];
    snprintf(words, sizeof(words), "rank %d ended or aborted during init", tester->variant);
    ncclUniqueId id = tester_share_id(tester, 0);
    bool waits = tester->index != 3;
    ncclComm_t comm = waits ? start_joining(tester, id) : NULL;
    if (tester_doom(tester, tester->variant, SIGKILL))
        tester_die(SIGKILL);
    if (waits) {
        require_within(TUTTI_SECOND, state_of(comm) != ncclInProgress, "the death went unnoticed");
        require_error(state_of(comm), ncclRemoteError, words);
    }
    tester_barrier();
    if (!waits)
        require_refusal(tester->ranks, id, 3, ncclRemoteError,
                        tester->variant ? words : "the process that made");
    tester_barrier();
    require_success(ncclCommAbort(comm));
}

static struct transcript joiners_log;

static void *abort_once_joining(void *comm)
{
    await_admission(&joiners_log);
    require_success(ncclCommAbort(comm));
    return NULL;
}

/* The group hands out the handle before it blocks. Rank 2 never comes. */
static void abort_from_another_thread(struct tester *tester)
{
    ncclUniqueId id = tester_share_id(tester, tester->variant);
    ncclComm_t comm = tester->index == 1 ? start_joining(tester, id) : NULL;
    pthread_t thread;
    tester_barrier();
    if (tester->index == 0) {
        transcript_begin(&joiners_log, STDOUT_FILENO);
        require_success(ncclGroupStart());
        require_success(ncclCommInitRank(&comm, tester->ranks, id, 0));
        require(!pthread_create(&thread, NULL, abort_once_joining, comm), "can't start a thread");
        require(ncclGroupEnd() && text_holds(ncclGetLastError(NULL), "aborted"), "init said: %s",
                ncclGetLastError(NULL));
        pthread_join(thread, NULL);
    } else if (tester->index == 1) {
        require_within(TUTTI_SECOND, state_of(comm) != ncclInProgress, "the abort went unnoticed");
        require_error(state_of(comm), ncclRemoteError, "rank 0 *aborted");
        require_success(ncclCommAbort(comm));
    }
    tester_barrier();
}

/* All that rank 1 of 2 says first. */
struct opening {
    struct tutti_greeting greeting;
    struct tutti_frame frame;
    struct tutti_hello hello;
};

static struct opening connect_to_server(ncclUniqueId unique, int *connection)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    struct tutti_id id;

    memcpy(&id, &unique, sizeof(id));
    const int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "tutti-%016" PRIx64,
                                id.process.name);
    *connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(!connect(*connection, (struct sockaddr *)&name,
                     offsetof(struct sockaddr_un, sun_path) + 1 + length),
            "can't reach the rendezvous server");

    return (struct opening){
        .greeting = {TUTTI_MAGIC, {id.process.secret[0], id.process.secret[1]}},
        .frame = {.key = id.key, .type = TUTTI_FRAME_OPEN, .size = sizeof(struct tutti_hello)},
        .hello = {.release = TUTTI_VERSION, .rank = 1, .size = 2},
    };
}

static void differing_releases(struct tester *tester)
{
    static const char words[] = "rank 1 runs Tutti 0.0.7, but * Tutti " TUTTI_VERSION;
    ncclUniqueId id = tester_share_id(tester, 0);
    struct tutti_frame frame;
    tutti_error verdict;
    int connection;

    struct opening opening = connect_to_server(id, &connection);
    snprintf(opening.hello.release, sizeof(opening.hello.release), "0.0.7");
    require(write(connection, &opening, sizeof(opening)) > 0 &&
                recv(connection, &frame, sizeof(frame), MSG_WAITALL) == sizeof(frame) &&
                recv(connection, &verdict, sizeof(verdict), MSG_WAITALL) == sizeof(verdict),
            "the other release got no answer");
    require(verdict.status == TUTTI_E_USAGE && text_holds(verdict.text, words), "it was told: %s",
            verdict.text);
    close(connection);

    require_refusal(2, id, 0, ncclInvalidUsage, words);
}

static void say_garbage(ncclUniqueId id, int round)
{
    unsigned char noise[2000];
    int connection;
    struct opening opening = connect_to_server(id, &connection);
    size_t size = round % 3 ? sizeof(opening) : hash(options.seed, round) % sizeof(noise);
    for (size_t i = 0; i < sizeof(noise); i++)
        noise[i] = hash(round, i);
    opening.greeting.secret[round % 2] ^= UINT64_C(1) << round % 64;
    require(write(connection, round % 3 == 1 ? (void *)&opening : noise, size) >= 0, "can't send");
    shutdown(connection, SHUT_WR);
    require(read(connection, noise, sizeof(noise)) <= 0, "an unauthenticated client got an answer");
    close(connection);
}

/* There are more silent clients than the rendezvous server has room for. */
static void unauthenticated(struct tester *tester)
{
    ncclUniqueId id = tester_share_id(tester, 0);
    int silent[300], count = 0;
    tester_doing("call the rendezvous server without the secret");
    for (; tester->index == 1 && count < (int)COUNT_OF(silent); count++) {
        connect_to_server(id, &silent[count]);
        if (count % 5 == 0)
            say_garbage(id, count / 5);
    }
    require_success(ncclCommInitRank(tester->comm, tester->ranks, id, tester->index));
    require_usable(tester);
    while (count--) {
        require(poll(&(struct pollfd){silent[count], POLLIN, 0}, 1, 5000) == 1,
                "a silent caller was never dropped");
        close(silent[count]);
    }
    tester_disconnect(tester, tester->comm);
}

const struct scenario rendezvous_scenarios[] = {
    {"duplicate_rank", duplicate_rank, ON_ALL, "3p 3t", .flags = JOB_UNCONNECTED},
    {"differing_sizes", differing_sizes, ON_ALL, "2p 2t", .flags = JOB_UNCONNECTED},
    {"differing_releases", differing_releases, ON_HOST, "1p", .flags = JOB_UNCONNECTED},
    {"stale_id", stale_id, ON_ALL, "2p 2t", .flags = JOB_UNCONNECTED},
    {"unauthenticated", unauthenticated, ON_HOST, "3p", "TEST_DELAY_PERCENT=20",
     .flags = JOB_ALONE | JOB_ONE_HOST},
    {"death", death, ON_CPU, "4p", "NCCL_DEBUG=INFO", JOB_ALONE, 1},
    {"death_of_the_ids_maker", death, ON_CPU, "4p", "NCCL_DEBUG=INFO", JOB_ALONE, 0},
    {"abort", abort_from_another_thread, ON_CPU, "3p", "NCCL_DEBUG=INFO", JOB_ALONE, 1},
    {"abort_by_the_ids_maker", abort_from_another_thread, ON_CPU, "3p", "NCCL_DEBUG=INFO",
     JOB_ALONE, 0},
    {0},
};
