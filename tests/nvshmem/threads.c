/* Calls from several threads of the host at once. */
#include "rig.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

enum {
    THREADS = 3,
    ROUNDS = 20
};

static nvshmem_team_t teams[THREADS];

/* `room` has two words for each PE. */
static void check_moves(nvshmem_team_t team, uint64_t *word, uint64_t *room)
{
    const uint64_t last = rig.pes - 1;

    nvshmem_uint64_p(word, rig.pe, rig.pe);
    CHECK(!nvshmem_uint64_fcollect(team, room, word, 1));
    CHECK(nvshmem_uint64_g(room + last, rig.pe) == last);
    CHECK(!nvshmem_uint64_alltoall(team, room + rig.pes, room, 1));
    CHECK(nvshmem_uint64_g(room + rig.pes + last, rig.pe) == (uint64_t)rig.pe);
    CHECK(!nvshmem_uint64_sum_reducescatter(team, word, room, 1));
    CHECK(nvshmem_uint64_g(word, rig.pe) == (uint64_t)rig.pe * rig.pes);
    CHECK(!nvshmem_uint64_broadcast(team, room, word, 1, last));
    CHECK(nvshmem_uint64_g(room, rig.pe) == last * rig.pes);
}

static void *work(void *arg)
{
    const int thread = (int)(intptr_t)arg;
    uint64_t *counter = (uint64_t *)rig.extra + thread, *sum = (uint64_t *)rig.dest + thread;
    uint64_t *word = counter + THREADS, *flag = word + THREADS;

    /* Each PE comes to its teams in another order. */
    usleep(5000 * ((thread + rig.pe) % THREADS));
    for (uint64_t round = 0; round < ROUNDS; round++) {
        CHECK(nvshmem_uint64_atomic_fetch_add(counter, thread + 1, rig.next) ==
              round * (thread + 1));
        nvshmem_uint64_put_nbi(word, (uint64_t *)rig.source + round, 1, rig.next);
        CHECK(!nvshmem_barrier(teams[thread]));
        CHECK(!nvshmem_uint64_sum_reduce(teams[thread], sum, word, 1));
        CHECK(nvshmem_uint64_g(sum, rig.pe) == round * rig.pes);
        CHECK(!nvshmem_barrier(teams[thread]));
    }

    check_moves(teams[thread], word,
                (uint64_t *)rig.dest + THREADS + 2 * (ptrdiff_t)thread * rig.pes);

    /* A thread's wait must not hold up the one that ends it. */
    if (thread > 0)
        nvshmem_signal_wait_until(flag, NVSHMEM_CMP_EQ, 1);
    nvshmemx_signal_op(flag + 1, 1, NVSHMEM_SIGNAL_SET, rig.pe);
    return NULL;
}

static void test_threads(void)
{
    pthread_t threads[THREADS];
    int provided;

    rig_stop();
    CHECK(
        !nvshmem_init_thread(rig.pe ? NVSHMEM_THREAD_SINGLE : NVSHMEM_THREAD_MULTIPLE, &provided));
    CHECK(provided == NVSHMEM_THREAD_MULTIPLE);
    CHECK(!nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, rig.pes, NULL, 0, &teams[1]));
    rig_choose_gpu();
    rig_equip();
    CHECK(!nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, rig.pes, NULL, 0, &teams[2]));
    count_up(0, 0);

    for (intptr_t i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    rig_stop();
    rig_start();
}

static void *register_often(void *unused)
{
    const size_t page = 4096, bytes = 64 * page;
    char *buffers = aligned_alloc(page, bytes);

    CHECK(buffers);
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t offset = 0; offset < bytes; offset += page)
            CHECK(!nvshmemx_buffer_register(buffers + offset, page));
        for (size_t offset = 0; offset < bytes; offset += page)
            CHECK(!nvshmemx_buffer_unregister(buffers + offset));
    }
    free(buffers);
    return unused;
}

/* The double's count of live objects shows a buffer that was lost. A GPU pins too slowly. */
static void test_registering(void)
{
    pthread_t threads[THREADS];

    if (!dlsym(rig.driver, "doubleLiveObjects"))
        return;
    rig_stop();
    CHECK(!nvshmem_init_thread(NVSHMEM_THREAD_MULTIPLE, NULL));
    rig_choose_gpu();
    rig_equip();

    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, register_often, NULL));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    rig_stop();
    rig_start();
}

const struct test_case thread_cases[] = {
    {"threads/multiple", test_threads, .forms = "h"},
    {"threads/registering", test_registering, .forms = "h", .needs_gpu = true},
    {0},
};
