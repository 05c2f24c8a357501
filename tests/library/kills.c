/* Kills at random moments. Each tester forks one small job after another, in which a timer kills
 * one rank somewhere between its init and its destroy. The testers only serve to overlap the
 * waits. */
#include "scenario.h"

#include "harness/gpu.h"
#include "harness/hosts.h"
#include "harness/probe.h"

#include <errno.h>
#include <glob.h>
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
    CALLS = 6, /* they are steps 1 to CALLS, between init and destroy */
    LONGEST_BLOCK = 40000,
};

/* Shared by the ranks of one job. */
struct trial {
    uint64_t seed;
    int victim, step;
    enum memory memory;
    sem_t has_id; /* publishes `id` */
    ncclUniqueId id;
};

struct player {
    const struct trial *trial;
    struct tester tester;
    struct probe probe;
    char wanted[RANKS * LONGEST_BLOCK];
};

/* Delays are spread evenly over the powers of two from 1 us to 4 ms. Init takes longer. */
static void begin_step(const struct player *player, int step)
{
    const struct trial *trial = player->trial;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    long scale = TUTTI_US << (hash(trial->seed, 0) % 12 + (step ? 0 : 4));
    struct itimerspec when = {.it_value.tv_nsec = scale + (long)(hash(trial->seed, 1) % scale)};
    timer_t timer;
    if (player->tester.index == trial->victim && step == trial->step)
        require(!timer_create(CLOCK_MONOTONIC, &event, &timer) &&
                    !timer_settime(timer, 0, &when, NULL),
                "can't set a timer");
}

/* A rank that died before it called the rendezvous server can't be told from a slow one, and a
 * latecomer may find the id's maker gone with its own error. */
static void require_explained(const struct player *player, ncclResult_t result, int step)
{
    char words[32];
    snprintf(words, sizeof(words), "rank %d", player->trial->victim);
    const char *text = ncclGetLastError(NULL);
    bool by_the_id = !step && text_holds(text, "unique id");
    require(
        (result == ncclRemoteError || (!step && result == ncclTimeout)) &&
            (by_the_id || text_holds(text, words) || text_holds(text, "aborted the communicator")),
        "step %d ended with %d: %s", step, result, text);
}

static struct call draw_call(const struct player *player, int step)
{
    uint64_t seed = hash(player->trial->seed, 10 + step);
    struct call call = random_call(&player->tester, seed % KIND_COUNT, 0, seed);
    call.type = TUTTI_uint8;
    call.op = TUTTI_SUM;
    call.in_place = false;
    call.count = seed & 256 ? LONGEST_BLOCK : 64;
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

/* Returns whether the communicator has failed, and so has been aborted. */
static bool play_call(struct player *player, int step)
{
    const struct probe *probe = &player->probe;
    const struct call call = draw_call(player, step);
    ncclComm_t comm = player->tester.comm[0];
    call_write_input(&call, RANKS, probe->rank, probe->image.base);
    buffer_copy(&probe->source, probe->source.base, probe->image.base, probe->image.size,
                probe->stream);
    begin_step(player, step);
    ncclResult_t result = probe_call(probe, call, comm);
    while (!probe_is_idle(probe) && !state_of(comm))
        usleep(500);
    ncclResult_t state = result ? result : state_of(comm);
    if (state) {
        require_explained(player, state, step);
        require_success(ncclCommAbort(comm));
    }
    stream_wait(probe->stream);
    if (!result)
        check_output(player, &call, state);
    return state;
}

static void play(struct player *player)
{
    ncclComm_t *comm = player->tester.comm;
    begin_step(player, 0);
    ncclResult_t result = ncclCommInitRank(comm, RANKS, player->trial->id, player->tester.index);
    if (result) {
        require_explained(player, result, 0);
        return;
    }
    for (int step = 1; step <= CALLS; step++)
        if (play_call(player, step))
            return;
    begin_step(player, CALLS + 1);
    require_success(ncclCommDestroy(*comm));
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
    while (rank == trial->victim)
        pause();
    _exit(EXIT_SUCCESS);
}

static void run_trial(struct trial *trial, uint64_t seed)
{
    pid_t ranks[RANKS];
    *trial = (struct trial){.seed = seed,
                            .victim = (int)(hash(seed, 2) % RANKS),
                            .step = (int)(hash(seed, 3) % (CALLS + 2)),
                            .memory = hash(seed, 4) % 2 ? other_memory() : MEMORY_PLAIN};
    sem_init(&trial->has_id, 1, 0);
    for (int rank = 0; rank < RANKS; rank++) {
        ranks[rank] = fork();
        require(ranks[rank] >= 0, "can't fork");
        if (!ranks[rank])
            run_rank(trial, rank);
    }
    for (int status, ended = 0; ended < RANKS; ended++) {
        bool is_victim = wait(&status) == ranks[trial->victim];
        if (WIFEXITED(status) && status)
            _exit(EXIT_FAILURE); /* it has given its own account */
        require(status == (is_victim ? SIGKILL : 0), "a rank ended with status %#x", status);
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
    for (int i = tester->index; i < KILLS / (options.hosts > 1 ? 5 : 1); i += tester->ranks)
        run_trial(trial, hash(options.seed, i));
    require(!rmdir(directory) && count_shared_files() <= files, "a file was left over");
    munmap(trial, sizeof(*trial));
}

const struct scenario kills_scenarios[] = {
    {"at_random", kills, ON_CPU, "25p", SMALL_STEPS " TUTTI_SPIN_US=50 TUTTI_TIMEOUT=3",
     .flags = JOB_ALONE | JOB_NO_DRIVER},
    {0},
};
