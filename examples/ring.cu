// The ring of ring.c, inside a kernel. All PEs may share one GPU.
//
//     nvcc ring.cu -o ring $(tutti flags nvshmem)
//     tutti run -n 4 -- ./ring
#include <nvshmem.h>
#include <nvshmemx.h>

#include <stdio.h>

__global__ void pass_token(int *token, uint64_t *arrived)
{
    const int pe = nvshmem_my_pe(), pes = nvshmem_n_pes();
    if (pe != 0)
        nvshmem_signal_wait_until(arrived, NVSHMEM_CMP_EQ, 1);
    const int next = *token + pe;
    nvshmem_int_put_signal(token, &next, 1, arrived, 1, NVSHMEM_SIGNAL_SET, (pe + 1) % pes);
    if (pe == 0)
        nvshmem_signal_wait_until(arrived, NVSHMEM_CMP_EQ, 1);
}

static void check(cudaError_t error)
{
    if (error) {
        fprintf(stderr, "ring: %s\n", cudaGetErrorString(error));
        nvshmem_global_exit(1);
    }
}

int main()
{
    nvshmem_init();
    check(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE)));
    int *token = (int *)nvshmem_calloc(1, sizeof(*token)), result;
    uint64_t *arrived = (uint64_t *)nvshmem_calloc(1, sizeof(*arrived));

    pass_token<<<1, 1>>>(token, arrived);
    check(cudaGetLastError());
    check(cudaMemcpy(&result, token, sizeof(result), cudaMemcpyDeviceToHost));
    if (nvshmem_my_pe() == 0)
        printf("The token came back from %d PEs as %d\n", nvshmem_n_pes(), result);

    nvshmem_free(arrived);
    nvshmem_free(token);
    nvshmem_finalize();
}
