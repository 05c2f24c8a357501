/* Kills and aborts at random moments. Each tester forks one small job after another, in which a
 * timer strikes one rank somewhere between its init and its destroy. The others then shrink, and go
 * on. The testers only serve to overlap the waits. TEST_KILLS sets the number of jobs. */
#include "scenario.h"

#include "harness/gpu.h"
#include "harness/hosts.h"
#include "harness/probe.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    KILLS = TUTTI_SANITIZED ? 25 : 250, /* on each target */
    RANKS = 3,
    LONGEST_BLOCK = 300000,
};

/* The steps that have no name are calls. */
enum step {
    STEP_INIT,
    STEP_SPLIT = 4,
    STEP_SHRINK = 7, /* of the split's communicator, without the last rank */
    STEP_DESTROY,
    STEP_COUNT
};

enum {
    FIRST,
    SPLIT,
    SHRUNK,
    COMMS
};

/* Shared by the ranks of one job. */
struct trial {
    uint64_t seed;
    int victim, step;
    bool aborts; /* or else it is killed */
    enum memory memory;
    sem_t has_id; /* publishes `id` */
    ncclUniqueId id;
};

struct player {
    const struct trial *trial;
    struct tester tester;
    struct probe probe;
    ncclComm_t comms[COMMS];
    ncclComm_t doomed; /* what the timer aborts */
    char wanted[RANKS * LONGEST_BLOCK];
};

/* Delays are spread evenly over the powers of two from 1 us to 4 ms. Init takes longer. */
static struct timespec draw_delay(const struct trial *trial)
{
    const long scale = TUTTI_US << (hash(trial->seed, 0) % 12 + (trial->step ? 0 : 4));

    return (struct timespec){.tv_nsec = scale + (long)(hash(trial->seed, 1) % scale)};
}

static void *abort_later(void *arg)
{
    const struct player *player = arg;
    const struct timespec delay = draw_delay(player->trial);

    nanosleep(&delay, NULL);
    ncclCommAbort(player->doomed);
    return NULL;
}

static pthread_t aborter;

static bool is_victim(const struct player *player)
{
    return player->tester.index == player->trial->victim;
}

static void begin_step(struct player *player, int step, ncclComm_t comm)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    const struct itimerspec when = {.it_value = draw_delay(player->trial)};
    timer_t timer;

    if (!is_victim(player) || step != player->trial->step)
        return;

    player->doomed = comm;
    if (player->trial->aborts)
        require(!pthread_create(&aborter, NULL, abort_later, player), "can't start a thread");
    else
        require(!timer_create(CLOCK_MONOTONIC, &event, &timer) &&
                    !timer_settime(timer, 0, &when, NULL),
                "can't set a timer");
}

/* A rank that died before it called the rendezvous server can't be told from a slow one, and a
 * latecomer may find the id's maker gone with its own error. */
static void require_explained(const struct player *player, ncclResult_t result, int step)
{
    const char *text = ncclGetLastError(NULL);
    char victim[32];

    if (is_victim(player))
        return;

    /* Once a survivor has met the failure, the other may hear first of what that one does. */
    snprintf(victim, sizeof(victim), "rank %d", player->trial->victim);
    const bool is_echo = text_holds(text, "aborted") || text_holds(text, "revoked the comm") ||
                         text_holds(text, "has destroyed its comm") ||
                         text_holds(text, "unique id");
    require(result == ncclRemoteError || (step == STEP_INIT && result == ncclTimeout) ||
                (result == ncclInvalidUsage && text_holds(text, "revoked")),
            "step %d of trial %#" PRIx64 " ended with %d: %s", step, player->trial->seed, result,
            text);
    require(is_echo || text_holds(text, victim), "step %d blamed another rank: %s", step, text);
}

static struct call draw_call(const struct player *player, int step)
{
    uint64_t seed = hash(player->trial->seed, 10 + step);
    struct call call = random_call(&player->tester, seed % KIND_COUNT, 0, seed);
    call.type = TUTTI_uint8;
    call.op = TUTTI_SUM;
    call.in_place = false;
    call.count = seed & 256 ? (seed & 512 && options.hosts > 1 ? LONGEST_BLOCK : 40000) : 64;
    call.peer = (call.root + 1) % RANKS;
    return call;
}

/* After an error the output of a call that was queued may be NaNs instead, but never a mixture. */
static void check_output(struct player *player, const struct call *call, bool failed)
{
    const struct probe *probe = &player->probe;
    size_t bytes = call->count * (shapes[call->kind].joins ? RANKS : 1);
    if (!call_has_target(call, probe->rank))
        return;
    buffer_copy(&probe->target, probe->image.base, probe->target.base, bytes, probe->stream);
    stream_wait(probe->stream);
    call_write_result(call, RANKS, probe->rank, player->wanted);
    if (failed && probe_is_stream_ordered(probe) &&
        memcmp(probe->image.base, player->wanted, bytes) != 0)
        memset(player->wanted, PROBE_NAN, bytes);
    require(!memcmp(probe->image.base, player->wanted, bytes), "%s of %zu gave a wrong result%s",
            shapes[call->kind].name, call->count, failed ? " after an error" : "");
}

/* Returns whether the communicator has failed. */
static bool play_call(struct player *player, int step, ncclComm_t comm)
{
    const struct probe *probe = &player->probe;
    const struct call call = draw_call(player, step);
    ncclResult_t state = ncclSuccess;

    call_write_input(&call, RANKS, probe->rank, probe->image.base);
    buffer_copy(&probe->source, probe->source.base, probe->image.base, probe->image.size,
                probe->stream);
    begin_step(player, step, comm);

    const ncclResult_t result = probe_call(probe, call, comm);
    for (bool is_idle = false; !result && !is_idle && !state; usleep(500)) {
        is_idle = probe_is_idle(probe);
        if (ncclCommGetAsyncError(comm, &state))
            state = ncclInvalidArgument; /* the victim's timer has aborted it */
    }

    if (result || state) {
        require_explained(player, result ? result : state, step);
        ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT);
    }
    stream_wait(probe->stream);
    if (!result)
        check_output(player, &call, state);
    return result || state;
}

static bool play_step(struct player *player, int step)
{
    ncclComm_t *comms = player->comms, comm = comms[step > STEP_SPLIT ? SPLIT : FIRST];
    ncclResult_t result = ncclSuccess;

    if (step != STEP_SPLIT && step != STEP_SHRINK)
        return play_call(player, step, comm);

    begin_step(player, step, comm);
    if (step == STEP_SPLIT)
        result = ncclCommSplit(comm, 0, 0, &comms[SPLIT], NULL);
    else if (player->tester.index != RANKS - 1)
        result = ncclCommShrink(comm, (int[]){RANKS - 1}, 1, &comms[SHRUNK], NULL, 0);
    if (result)
        require_explained(player, result, step);
    return result;
}

/* The other survivor may have come through all its steps, and gone. */
static void recover(struct player *player)
{
    int victim = player->trial->victim;
    ncclComm_t survivors;

    const ncclResult_t result =
        ncclCommShrink(player->comms[FIRST], &victim, 1, &survivors, NULL, NCCL_SHRINK_ABORT);
    if (result) {
        require_error(result, ncclRemoteError, "has destroyed its communicator");
        return;
    }

    struct probe probe = probe_open(&player->tester, player->trial->memory, 64);
    probe_require_sum(&probe, survivors);
    require_success(ncclCommDestroy(survivors));
}

static void play(struct player *player)
{
    ncclComm_t *comms = player->comms;
    bool has_failed = false;

    begin_step(player, STEP_INIT, NULL);
    const ncclResult_t result =
        ncclCommInitRank(&comms[FIRST], RANKS, player->trial->id, player->tester.index);
    if (result) {
        require_explained(player, result, STEP_INIT);
        return;
    }

    for (int step = STEP_INIT + 1; step < STEP_DESTROY && !has_failed; step++)
        has_failed = play_step(player, step);
    if (!has_failed)
        begin_step(player, STEP_DESTROY, comms[FIRST]);

    for (int i = COMMS - 1; i >= FIRST; i--) {
        if (i == FIRST && has_failed && !is_victim(player))
            recover(player);

        const ncclResult_t closed = (has_failed ? ncclCommAbort : ncclCommDestroy)(comms[i]);
        require(!closed || is_victim(player), "closing failed: %s", ncclGetLastError(NULL));
    }
}

static _Noreturn void run_rank(struct trial *trial, int rank)
{
    static struct player player;
    player.trial = trial;
    player.tester = (struct tester){.index = rank, .ranks = RANKS, .driven = 1, .rank = {rank}};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    tester_secede();
    hosts_enter(tester_host_of(rank));
    gpu_turn_to(rank);
    if (options.target == TARGET_DOUBLE)
        gpu_enter();
    player.probe = probe_open(&player.tester, trial->memory, sizeof(player.wanted));
    if (rank == 0)
        require_success(ncclGetUniqueId(&trial->id));
    else
        sem_wait(&trial->has_id);
    sem_post(&trial->has_id);
    play(&player);
    while (rank == trial->victim && !trial->aborts)
        pause();
    if (player.doomed)
        pthread_join(aborter, NULL);
    _exit(EXIT_SUCCESS);
}

static void run_trial(struct trial *trial, uint64_t seed)
{
    pid_t ranks[RANKS];
    *trial = (struct trial){.seed = seed,
                            .victim = (int)(hash(seed, 2) % RANKS),
                            .step = (int)(hash(seed, 3) % STEP_COUNT),
                            .memory = hash(seed, 4) % 2 ? other_memory() : MEMORY_PLAIN};
    trial->aborts = trial->step != STEP_INIT && hash(seed, 5) % 2;
    sem_init(&trial->has_id, 1, 0);
    for (int rank = 0; rank < RANKS; rank++) {
        ranks[rank] = fork();
        require(ranks[rank] >= 0, "can't fork");
        if (!ranks[rank])
            run_rank(trial, rank);
    }
    for (int status, ended = 0; ended < RANKS; ended++) {
        const bool is_killed = wait(&status) == ranks[trial->victim] && !trial->aborts;
        if (WIFEXITED(status) && status)
            _exit(EXIT_FAILURE); /* it has given its own account */
        require(status == (is_killed ? SIGKILL : 0), "a rank ended with status %#x", status);
    }
    require(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD, "a process was left over");
}

static size_t count_shared_files(void)
{
    glob_t found = {0};
    glob("/dev/shm/*{tutti,nccl}*", GLOB_BRACE, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void kills(struct tester *tester)
{
    char directory[] = "/tmp/tutti-test-XXXXXX";
    size_t files = count_shared_files();
    struct trial *trial =
        mmap(NULL, sizeof(*trial), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(trial != MAP_FAILED && mkdtemp(directory) && !chdir(directory) &&
                !setenv("TMPDIR", directory, 1) && !prctl(PR_SET_CHILD_SUBREAPER, 1),
            "can't set the stage");

    const char *asked = getenv("TEST_KILLS");
    const long count = asked ? strtol(asked, NULL, 10) : KILLS / (options.hosts > 1 ? 5 : 1);
    for (int i = tester->index; i < count; i += tester->ranks)
        run_trial(trial, hash(options.seed, i));
    require(!rmdir(directory) && count_shared_files() <= files, "a file was left over");
    munmap(trial, sizeof(*trial));
}

const struct scenario kills_scenarios[] = {
    {"at_random", kills, ON_CPU, "25p", SMALL_STEPS " TUTTI_SPIN_US=50 TUTTI_TIMEOUT=6",
     .flags = JOB_ALONE | JOB_NO_DRIVER},
    {0},
};
