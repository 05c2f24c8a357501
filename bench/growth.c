/* What ten times the calls, blocks and communicators cost. Start it with a launcher. PE 0 prints
 * its CPU time, and how far its address space has grown. */
#include "nccl.h"
#include "nvshmem.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST = 20000
};

static ncclComm_t comm;
static void *items[MOST];
static double largest_mib;

static void require(ncclResult_t result)
{
    if (result)
        nvshmem_global_exit(EXIT_FAILURE);
}

static double mapped_mib(void)
{
    char text[64] = "";
    FILE *file = fopen("/proc/self/statm", "re");

    if (!file || !fgets(text, sizeof(text), file))
        nvshmem_global_exit(EXIT_FAILURE);
    else
        fclose(file);
    return strtod(text, NULL) * getpagesize() / (1 << 20);
}

static void run_group(int count)
{
    static float values[MOST];

    require(ncclGroupStart());
    for (int i = 0; i < count; i++)
        require(ncclAllReduce(&values[i], &values[i], 1, ncclFloat, ncclSum, comm, NULL));
    largest_mib = mapped_mib();
    require(ncclGroupEnd());
}

/* Every other block is freed first, which leaves the most holes. */
static void run_nccl_blocks(int count)
{
    for (int i = 0; i < count; i++)
        require(ncclMemAlloc(&items[i], 4096));
    largest_mib = mapped_mib();
    for (int i = 0; i < 2 * count; i += 2)
        require(ncclMemFree(items[i % count + i / count]));
}

static void run_nvshmem_blocks(int count)
{
    for (int i = 0; i < count; i++)
        items[i] = nvshmem_malloc(4096);
    largest_mib = mapped_mib();
    for (int i = 0; i < 2 * count; i += 2)
        nvshmem_free(items[i % count + i / count]);
}

static void run_communicators(int count)
{
    for (int i = 0; i < count; i++)
        require(ncclCommSplit(comm, 0, 0, (ncclComm_t *)&items[i], NULL));
    largest_mib = mapped_mib();
    for (int i = 0; i < count; i++)
        require(ncclCommDestroy(items[i]));
}

static const struct {
    const char *name;
    void (*run)(int count);
    int count; /* even, and at most a tenth of MOST */
} cases[] = {
    {"calls in a group", run_group, 2000},
    {"ncclMemAlloc blocks", run_nccl_blocks, 2000},
    {"nvshmem_malloc blocks", run_nvshmem_blocks, 2000},
    {"communicators", run_communicators, 20},
};

static void measure(size_t index, int count)
{
    nvshmem_barrier_all();
    const double mib_before = mapped_mib();
    const clock_t start = clock();

    cases[index].run(count);
    if (nvshmem_my_pe() == 0)
        printf("%6d %-22s %8.1f ms %8.1f MiB\n", count, cases[index].name,
               (double)(clock() - start) * 1000 / CLOCKS_PER_SEC, largest_mib - mib_before);
}

int main(void)
{
    nvshmem_init();
    ncclUniqueId *id = nvshmem_malloc(2 * sizeof(*id));
    if (nvshmem_my_pe() == 0)
        require(ncclGetUniqueId(&id[0]));
    nvshmem_broadcastmem(NVSHMEM_TEAM_WORLD, &id[1], &id[0], sizeof(*id), 0);
    require(ncclCommInitRank(&comm, nvshmem_n_pes(), id[1], nvshmem_my_pe()));

    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        cases[i].run(cases[i].count); /* makes the connections */
        measure(i, cases[i].count);
        measure(i, 10 * cases[i].count);
    }

    require(ncclCommDestroy(comm));
    nvshmem_finalize();
    return EXIT_SUCCESS;
}
