// Thousands of threads wait at once, for another host and for variables. If each of them polled
// host memory, this would take many minutes.
#include <nvshmem.h>

#include <vector>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fputs("failed: " #condition "\n", stderr), exit(1)))

constexpr int THREADS = 256, WORDS = 256 * THREADS, SERIAL_GETS = 100;

__global__ void get_each(int *to, const int *from, int pe)
{
    const int i = blockIdx.x * THREADS + threadIdx.x;

    to[i] = nvshmem_int_g(from + i, pe);
}

// The first block gets words, while all other threads wait for it.
__global__ void get_among_waits(int *to, const int *from, int pe, int *flag)
{
    if (blockIdx.x) {
        nvshmem_int_wait_until(flag, NVSHMEM_CMP_EQ, 1);
    } else if (!threadIdx.x) {
        for (int i = 0; i < SERIAL_GETS; i++)
            to[i] = nvshmem_int_g(from + i, pe);
        nvshmem_int_atomic_set(flag, 1, nvshmem_my_pe());
    }
}

static void check_words(int *found, int count, int pe)
{
    std::vector<int> words(count);

    CHECK(!cudaMemcpy(words.data(), found, count * sizeof(int), cudaMemcpyDeviceToHost));
    for (int i = 0; i < count; i++)
        CHECK(words[i] == (pe + 1) * WORDS + i);
    CHECK(!cudaMemset(found, 0, count * sizeof(int)));
}

int main()
{
    nvshmem_init();
    CHECK(!cudaSetDevice(0));
    int *from = (int *)nvshmem_malloc(WORDS * sizeof(int));
    int *to = (int *)nvshmem_calloc(WORDS, sizeof(int));
    int *flag = (int *)nvshmem_calloc(1, sizeof(int));
    int next = (nvshmem_my_pe() + 1) % nvshmem_n_pes();
    std::vector<int> words(WORDS);

    for (int i = 0; i < WORDS; i++)
        words[i] = (nvshmem_my_pe() + 1) * WORDS + i;
    CHECK(!cudaMemcpy(from, words.data(), WORDS * sizeof(int), cudaMemcpyHostToDevice));
    CHECK(!cudaDeviceSynchronize());
    nvshmem_barrier_all();

    get_each<<<WORDS / THREADS, THREADS>>>(to, from, next);
    check_words(to, WORDS, next);
    nvshmem_barrier_all();

    void *arguments[] = {&to, &from, &next, &flag};
    CHECK(!nvshmemx_collective_launch((const void *)get_among_waits, 0, THREADS, arguments, 0, 0));
    check_words(to, SERIAL_GETS, next);
    nvshmem_barrier_all();
    nvshmem_finalize();
}
