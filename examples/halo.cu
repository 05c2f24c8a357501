// The plate of halo.c on a GPU. The block that computes an edge row puts it into the neighbour's
// halo, and the steps are kept apart by a barrier on the stream, which never spins on the GPU.
//
//     nvcc halo.cu -o halo $(tutti flags nvshmem)
//     tutti run -n 4 -- ./halo
#include <nvshmem.h>
#include <nvshmemx.h>

#include <stdio.h>

constexpr int ROWS = 8, COLUMNS = 64, STEPS = 100;

using row = double[COLUMNS];

// All threads of the block that has row y call it.
__device__ void share_edge(row *plate, int y)
{
    const int pe = nvshmem_my_pe(), pes = nvshmem_n_pes();
    if (y == 1)
        nvshmemx_double_put_nbi_block(plate[ROWS + 1], plate[y], COLUMNS, (pe + pes - 1) % pes);
    if (y == ROWS)
        nvshmemx_double_put_nbi_block(plate[0], plate[y], COLUMNS, (pe + 1) % pes);
}

__global__ void heat_corner(row *plate)
{
    const int y = blockIdx.x + 1, x = threadIdx.x;
    plate[y][x] = nvshmem_my_pe() == 0 && y == 1 && x == 0 ? 1000 : 0;
    share_edge(plate, y);
}

__global__ void diffuse(row *next, const row *now)
{
    const int y = blockIdx.x + 1, x = threadIdx.x;
    next[y][x] = (now[y][x] + now[y - 1][x] + now[y + 1][x] + now[y][(x + 1) % COLUMNS] +
                  now[y][(x + COLUMNS - 1) % COLUMNS]) /
                 5;
    share_edge(next, y);
}

__global__ void add_up(double *heat, const row *plate)
{
    atomicAdd(heat, plate[blockIdx.x + 1][threadIdx.x]);
}

static void check(cudaError_t error)
{
    if (error) {
        fprintf(stderr, "halo: %s\n", cudaGetErrorString(error));
        nvshmem_global_exit(1);
    }
}

int main()
{
    nvshmem_init();
    check(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE)));
    row *plates[] = {(row *)nvshmem_calloc(ROWS + 2, sizeof(row)),
                     (row *)nvshmem_calloc(ROWS + 2, sizeof(row))};
    double *heat = (double *)nvshmem_calloc(2, sizeof(*heat)), result[2];
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));

    heat_corner<<<ROWS, COLUMNS, 0, stream>>>(plates[0]);
    for (int step = 0; step < STEPS; step++) {
        nvshmemx_barrier_all_on_stream(stream);
        diffuse<<<ROWS, COLUMNS, 0, stream>>>(plates[(step + 1) % 2], plates[step % 2]);
    }

    add_up<<<ROWS, COLUMNS, 0, stream>>>(&heat[0], plates[STEPS % 2]);
    check(cudaGetLastError());
    nvshmemx_double_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, &heat[1], &heat[0], 1, stream);
    check(cudaMemcpy(result, heat, sizeof(result), cudaMemcpyDeviceToHost));
    if (nvshmem_my_pe() == 0)
        printf("PE 0 has kept %.3f of the heat, and all have %.3f\n", result[0], result[1]);

    nvshmem_free(heat);
    nvshmem_free(plates[1]);
    nvshmem_free(plates[0]);
    nvshmem_finalize();
}
