/* Each PE writes into the heap of the next. It keeps to what NVIDIA's library allows PEs that share
 * a GPU without MPS, and meets by a unique id, which needs no launcher's plug-in. */
#include "rank.h"

#include <nvshmem.h>
#include <nvshmemx.h>

#define CALL(call) (announce(#call), call)
#define NVSHMEM(call) require(!CALL(call), #call, "it failed")

#ifdef __CUDACC__
__global__ void put(int *buffer, int factor, int peer)
{
    for (int i = threadIdx.x; i < COUNT; i += blockDim.x)
        nvshmem_int_p(buffer + i, factor * (i + 1), peer);
    nvshmem_quiet();
}

static void shift(int *buffer, int peer)
{
    put<<<1, 32>>>(buffer, rank + 1, peer);
    wait_for_kernel();
}
#else
static void shift(int *buffer, int peer)
{
    for (int i = 0; i < COUNT; i++)
        nvshmem_int_p(buffer + i, (rank + 1) * (i + 1), peer);
}
#endif

int main(int argc, char **argv)
{
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
    nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
    begin(argc, argv, "nvshmem_malloc");
    if (!rank)
        NVSHMEM(nvshmemx_get_uniqueid(&id));
    share(&id, sizeof(id));
    NVSHMEM(nvshmemx_set_attr_uniqueid_args(rank, ranks, &id, &attr));
    NVSHMEM(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr));
    require(nvshmem_my_pe() == rank && nvshmem_n_pes() == ranks, "init", "the PEs did not meet");

    int *buffer = (int *)CALL(nvshmem_malloc(COUNT * sizeof(int)));
    require(buffer != NULL, "nvshmem_malloc", "it gave no memory");
    shift(buffer, (rank + 1) % ranks);
    CALL(nvshmem_barrier_all());
    check(buffer, rank ? rank : ranks);
    CALL(nvshmem_free(buffer));
    CALL(nvshmem_finalize());
    puts("ok");
    return 0;
}
