/* Jobs that must end early. PE 1 is at fault, and the others wait for it. test_mistakes.py has what
 * each must say. */
#include "rig.h"

#include "cuda/driver.h"

#include <signal.h>
#include <unistd.h>

static int not_symmetric[4];

static bool is(const char *name, const char *wanted)
{
    return !strcmp(name, wanted);
}

/* Those that are one call in the rig's form. */
static bool make_wrong_call(const char *name)
{
    const struct {
        const char *name;
        struct call call;
    } rows[] = {
        {"pe", {.verb = P, .type = TYPE_int, .dest = rig.dest, .pe = rig.pes}},
        {"negative_pe", {.verb = GET, .type = TYPE_int, .source = rig.dest, .count = 1, .pe = -1}},
        {"address",
         {.verb = PUT, .type = TYPE_int, .dest = not_symmetric, .source = rig.source, .count = 1}},
        {"past_the_end",
         {.verb = GET,
          .type = TYPE_long,
          .dest = rig.dest,
          .source = rig.source,
          .count = SIZE_MAX / 8 + 2}},
        {"stride",
         {.verb = IPUT,
          .type = TYPE_int,
          .dest = rig.dest,
          .source = rig.source,
          .count = 2,
          .dest_stride = -(1L << 30)}},
        {"signal_op", {.verb = SIGNAL_OP, .flag = rig.flags, .op = 3}},
        {"comparison", {.verb = WAIT, .type = TYPE_int, .dest = rig.dest, .op = 6}},
        {"team", {.verb = BARRIER, .team = NVSHMEM_TEAM_INVALID}},
        {"root",
         {.verb = BROADCAST,
          .type = TYPE_int,
          .dest = rig.dest,
          .source = rig.source,
          .count = 1,
          .pe = rig.pes}},
        {"misaligned", {.verb = ADD, .type = TYPE_int, .dest = rig.dest + 2}},
        {"null", {.verb = PUT, .type = TYPE_int, .dest = rig.dest, .count = 1}},
        {"exit_0", {.verb = GLOBAL_EXIT, .value = 0}},
        {"exit_7", {.verb = GLOBAL_EXIT, .value = 7}},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (is(name, rows[i].name)) {
            perform(rig.pe == 1 ? rows[i].call : (struct call){.verb = BARRIER_ALL});
            return true;
        }
    }
    return false;
}

static _Noreturn void get_for_ever(int pe)
{
    fflush(stdout);
    for (;;) {
        perform((struct call){.verb = GET,
                              .type = TYPE_int,
                              .dest = rig.dest,
                              .source = rig.source,
                              .count = 1,
                              .pe = pe});
        usleep(1000);
    }
}

static bool leave_early(const char *name)
{
    const bool stops = is(name, "stopped_in_get");
    if (strncmp(name, "killed_", 7) != 0 && !is(name, "returns") && !stops)
        return false;
    if (rig.pe == 1 && is(name, "returns"))
        exit(0);
    if (rig.pe == 1)
        raise(stops ? SIGSTOP : SIGKILL);
    if (stops || is(name, "killed_in_get"))
        get_for_ever(1);
    if (is(name, "killed_in_wait"))
        perform((struct call){
            .verb = SIGNAL_WAIT, .flag = rig.flags, .op = NVSHMEM_CMP_EQ, .value = 1});
    else if (is(name, "killed_unawaited"))
        pause();
    else
        perform((struct call){.verb = BARRIER_ALL});
    return true;
}

/* PE 1 is done, and exits with no finalize. The others need nothing more from it. */
static _Noreturn void outlive(void)
{
    nvshmem_team_t evens;

    CHECK(!nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 2, 2, NULL, 0, &evens));
    if (rig.pe == 1)
        exit(0);

    if (rig.pe == 0) {
        usleep(1600000);
        perform((struct call){
            .verb = SIGNAL_OP, .flag = rig.flags, .value = 1, .op = NVSHMEM_SIGNAL_SET, .pe = 2});
    } else {
        perform((struct call){
            .verb = SIGNAL_WAIT, .flag = rig.flags, .op = NVSHMEM_CMP_EQ, .value = 1});
    }
    perform((struct call){.verb = BARRIER, .team = evens});
    exit(0);
}

/* PE 0 exits with its put still under way. */
static _Noreturn void put_and_exit(void)
{
    const size_t size = 8 << 20;
    char *buffer = nvshmem_malloc(size);

    if (rig.pe == 0)
        perform((struct call){.verb = PUT_SIGNAL_NBI,
                              .type = TYPE_mem,
                              .dest = buffer,
                              .source = buffer,
                              .count = size,
                              .flag = rig.flags,
                              .value = 1,
                              .op = NVSHMEM_SIGNAL_SET,
                              .pe = 1});
    else
        nvshmem_signal_wait_until(rig.flags, NVSHMEM_CMP_EQ, 1);
    exit(0);
}

static _Noreturn void wait_alone(void)
{
    if (rig.pe == 0)
        perform((struct call){
            .verb = SIGNAL_WAIT, .flag = rig.flags, .op = NVSHMEM_CMP_EQ, .value = 1});
    exit(0);
}

/* The default stream waits for the host's calls, in a way that the library can't see. */
static void wait_unseen(void)
{
    cu_mem_op wait = {TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_64, (uintptr_t)rig.flags, .value = 1};

    CHECK(!tutti_cu.stream_mem_ops(NULL, 1, &wait, 0));
    nvshmem_barrier_all();
    nvshmemx_signal_op(rig.flags, 1, NVSHMEM_SIGNAL_SET, rig.next);
}

/* More streams wait for the host's call than there are hardware queues. */
static void fill_queues(void)
{
    for (int i = 0; i < 40; i++) {
        cu_stream stream;
        CHECK(!tutti_cu.stream_create(&stream, TUTTI_CU_STREAM_NON_BLOCKING));
        nvshmemx_signal_wait_until_on_stream(rig.flags, NVSHMEM_CMP_EQ, 1, stream);
        CHECK(!tutti_cu.stream_destroy(stream));
    }
    nvshmem_uint64_atomic_inc(rig.flags, rig.next);
}

static _Noreturn void exit_together(void)
{
    nvshmem_int_p((int *)rig.dest, 1, rig.next);
    nvshmem_barrier_all();
    usleep(200000); /* until the others are out of it too */
    exit(3);
}

static void join_team(uint64_t id, int own)
{
    nvshmem_team_config_t config = {.uniqueid = id};
    nvshmem_team_t team;

    nvshmemx_team_init(&team, &config, NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID, rig.pes, own);
}

static uint64_t share_team_id(void)
{
    CHECK(!nvshmemx_team_get_uniqueid((uint64_t *)rig.source));
    nvshmem_barrier_all();
    return nvshmem_uint64_g((uint64_t *)rig.source, 0);
}

static bool disagree(const char *name)
{
    const bool odd = rig.pe == 1;
    nvshmem_team_t team;
    if (is(name, "sizes"))
        nvshmem_malloc(odd ? 200 : 100);
    else if (is(name, "alignments"))
        nvshmem_align(odd ? 8 : 4096, 100);
    else if (is(name, "frees"))
        nvshmem_free(odd ? rig.dest : rig.source);
    else if (is(name, "extra_barrier"))
        odd ? nvshmem_barrier_all() : (void)0;
    else if (is(name, "counts"))
        perform((struct call){.verb = SUM_REDUCE,
                              .type = TYPE_int,
                              .dest = rig.dest,
                              .source = rig.source,
                              .count = 1 + odd});
    else if (is(name, "team_index"))
        join_team(share_team_id(), odd ? 0 : rig.pe);
    else if (is(name, "team_id"))
        join_team(0, rig.pe);
    else if (is(name, "splits"))
        nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, odd, 1, 1, NULL, 0, &team);
    else
        return false;
    return true;
}

/* The heap would rather grow by more than is left, and PE 1 has less left than the others. */
static void fill_gpu(void)
{
    size_t unused, total;
    cu_address own = 0;

    CHECK(!tutti_cu.mem_info(&unused, &total));
    nvshmem_malloc(total / 4 * 3);
    CHECK(rig.pe != 1 || !tutti_cu.mem_alloc(&own, total / 8));

    char *last = (char *)nvshmem_malloc(total / 16) + total / 16 - 1;
    nvshmem_char_p(last, 1, rig.next);
    nvshmem_barrier_all();
    CHECK(load_word(last, 1) == 1);
    CHECK(rig.pe != 1 || !tutti_cu.mem_free(own));
}

/* The first job's GPUs may lack atomics, which is nothing to a job in host memory. */
static void restart_on_host(void)
{
    rig_stop();
    nvshmem_init();

    int *word = nvshmem_calloc(1, sizeof(*word));
    nvshmem_int_atomic_inc(word, rig.next);
    nvshmem_barrier_all();
    CHECK(*word == 1);
    nvshmem_finalize();
    rig_start();
}

static bool misuse_heap(const char *name)
{
    if (is(name, "outgrow")) {
        for (int i = 0; i < 100; i++)
            *(char *)nvshmem_malloc(1 << 20) = 1;
    } else if (is(name, "nearly_full")) {
        fill_gpu();
    } else if (is(name, "huge")) {
        nvshmem_malloc((size_t)1 << 50);
    } else if (is(name, "overflow")) {
        nvshmem_calloc(SIZE_MAX / 2 + 2, 2);
    } else if (is(name, "bad_alignment")) {
        nvshmem_align(24, 8);
    } else if (is(name, "double_free")) {
        nvshmem_free(rig.dest);
        nvshmem_free(rig.dest);
    } else if (is(name, "foreign_buffer")) {
        nvshmemx_buffer_register_symmetric(not_symmetric, sizeof(not_symmetric), 0);
    } else {
        return false;
    }
    return true;
}

static void fill_team_table(void)
{
    nvshmem_team_t team;
    int made = 0;
    while (!nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, 1, NULL, 0, &team))
        made++;
    CHECK(made == 252 && team == NVSHMEM_TEAM_INVALID);
}

bool make_mistake(const char *name)
{
    if (is(name, "before_init"))
        perform((struct call){.verb = P, .type = TYPE_int, .dest = not_symmetric});
    if (is(name, "shmem_flag"))
        nvshmemx_init_attr(NVSHMEMX_INIT_WITH_SHMEM, NULL);
    if (is(name, "no_mpi"))
        nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, NULL);
    if (is(name, "one_chooses_no_gpu")) {
        nvshmem_init();
        if (nvshmem_my_pe() != 1)
            rig_choose_gpu();
        nvshmem_malloc(1);
    }
    rig_start();
    printf("PE %d has started\n", rig.pe); /* left in the buffer */
    if (is(name, "exit_0") || is(name, "exit_7"))
        nvshmem_barrier_all(); /* or a PE could be ended before it has printed */

    if (is(name, "endless_wait") || (is(name, "wait_in_barrier") && rig.pe == 1))
        nvshmem_signal_wait_until(rig.flags, NVSHMEM_CMP_NE, 0);
    else if (is(name, "wait_in_barrier"))
        nvshmem_barrier_all();
    else if (is(name, "endless_gets"))
        get_for_ever(rig.next);
    else if (is(name, "outlive"))
        outlive();
    else if (is(name, "put_and_exit"))
        put_and_exit();
    else if (is(name, "wait_alone"))
        wait_alone();
    else if (is(name, "unseen_wait"))
        wait_unseen();
    else if (is(name, "full_queues"))
        fill_queues();
    else if (is(name, "no_finalize"))
        exit_together();
    else if (is(name, "destroy_world"))
        nvshmem_team_destroy(NVSHMEM_TEAM_WORLD);
    else if (is(name, "restart_on_host"))
        restart_on_host();
    else if (is(name, "too_many_teams"))
        fill_team_table();
    else if (!make_wrong_call(name) && !leave_early(name) && !disagree(name) &&
             !misuse_heap(name) && !is(name, "none") && !is(name, "after_finalize"))
        return false;
    rig_stop();
    if (is(name, "after_finalize"))
        nvshmem_malloc(1);
    return true;
}
