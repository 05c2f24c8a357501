/* What is taken must be given back. */
#include "scenario.h"

#include "harness/census.h"
#include "harness/gpu.h"
#include "harness/probe.h"

#include <malloc.h>

enum {
    WARM_UP = 40, /* fills the pool of handles, and libc's caches */
    CYCLES = TUTTI_SANITIZED ? 100 : 1000,
};

/* Every other communicator is aborted, and every fourth has a child. */
static void cycle(struct tester *tester, const struct probe *probe, int number)
{
    ncclComm_t child;
    tester_connect(tester, tester->comm);
    if (number % 4 == 0) {
        require_success(ncclCommSplit(tester->comm[0], 0, 0, &child, NULL));
        tester_disconnect(tester, &child);
    }
    probe_require_sum(probe, tester->comm[0]);
    tester_barrier();
    require_success((number % 2 ? ncclCommAbort : ncclCommDestroy)(tester->comm[0]));
}

/* The heap is measured where it is libc's and the double keeps no tombstones in it. Elsewhere it is
 * left to LeakSanitizer. The variant is the kind of memory. */
static void cycles(struct tester *tester)
{
    struct probe probe = probe_open(tester, tester->variant, 8192);
    cycle(tester, &probe, 0);
    tester_barrier();
    usleep(20000); /* for the listener's thread to end */
    struct census before = census_take();
    for (int i = 0; i < WARM_UP; i++)
        cycle(tester, &probe, i);
    size_t heap = mallinfo2().uordblks;
    for (int i = 0; i < CYCLES; i++)
        cycle(tester, &probe, i);
    tester_barrier();
    census_require(before);
    long growth = (long)(mallinfo2().uordblks - heap);
    require(options.target != TARGET_HOST || growth < 16000, "the heap grew by %ld bytes", growth);
    probe_close(&probe);
}

/* Each rank has a turn at running the kernel, and so at mapping its peers' buffers. The next round
 * gets the same addresses. */
static void freed_by_a_peer(struct tester *tester)
{
    size_t before = gpu_bytes_in_use();
    for (int round = 0; round < 3; round++) {
        struct probe probe = probe_open(tester, MEMORY_PLAIN, 1 << 20);
        for (int last = 0; last < tester->ranks; last++) {
            usleep(tester->index == last ? 10000 : 0);
            probe_require_sum(&probe, tester->comm[0]);
        }
        probe_close(&probe);
    }
    require_within(TUTTI_SECOND, gpu_bytes_in_use() <= before, "%zu freed bytes are still mapped",
                   gpu_bytes_in_use() - before);
    tester_barrier();
}

const struct scenario leaks_scenarios[] = {
    {"cycles", cycles, ON_HOST, "2p", NULL, JOB_ALONE, MEMORY_NCCL},
    {"cycles", cycles, ON_DOUBLE, "2p", NULL, JOB_ALONE, MEMORY_POOL},
    {"freed_by_a_peer", freed_by_a_peer, ON_DOUBLE, "3p", .flags = JOB_FRESH},
    {0},
};
