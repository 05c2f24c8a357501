/* A small NCCL for the threads and processes of one host, to test the command with.
 *
 * It is right, but unlike Tutti: it reduces in another order, and like NCCL 2.27 it has no
 * AlltoAll, Gather or Scatter. fake_faults.h says how to make it wrong. A process has one
 * communicator, and each rank needs a thread of its own.
 *
 * Built with FAKE_NVIDIA=1, it passes for NVIDIA's 2.28.9, and refuses ranks that share a GPU and a
 * host id. Either build refuses an interface that is not there, and an algorithm that is not
 * all-reduce's. */
#include "fake_arithmetic.h"
#include "fake_faults.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <nccl.h>
#include <net/if.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MOST_RANKS = 128,
    OUTBOX_BYTES = 4 << 20,
    PREMULSUM = ncclNumOps,
    REPEAT_DISTANCE = 65521, /* the length of the benchmark's segments, which is the hardest case */
    SECONDS_A_REDUCTION = 100, /* so long that real time does not count */
};

/* A rank writes its own before a barrier, and the others read it until the next one. */
struct rank_shared {
    char host[64];
    uint64_t scalar;
    size_t message_at[MOST_RANKS]; /* where in the outbox each peer's message starts */
    char outbox[OUTBOX_BYTES];
};

static struct shared {
    atomic_bool is_ready; /* rank 0's release publishes the barrier to the others' acquires */
    pthread_barrier_t barrier;
    struct rank_shared ranks[MOST_RANKS];
} * shared;

static struct ncclComm {
    int rank, ranks;
    struct fake_faults faults;

    /* The sends and receives of the open group. */
    size_t sent_bytes, message_bytes;
    void *received[MOST_RANKS];
    cudaStream_t stream;
} comms[MOST_RANKS];

static _Thread_local struct ncclComm *exchanging;
static _Thread_local const char *last_error = "";

static ncclResult_t fail_with_warning(ncclResult_t result, const char *text)
{
    if (getenv("NCCL_DEBUG"))
        dprintf(STDOUT_FILENO, "\nhost:1:1 [0] init.cc:1 NCCL WARN %s\n", text);
    return result;
}

static ncclResult_t fail_as_planted(void)
{
    last_error = "a planted fault";
    return ncclRemoteError;
}

/* ---- Moving data ---- */

/* Goes through the driver's double if the caller uses a GPU. */
static void buffer_copy(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    if (!bytes)
        return;

    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), *context = NULL;
    int (*get_context)(void **) = driver ? dlsym(driver, "cuCtxGetCurrent") : NULL;
    if (!get_context || get_context(&context) || !context) {
        memcpy(to, from, bytes);
        return;
    }

    int (*copy)(void *, const void *, size_t, cudaStream_t) = dlsym(driver, "cuMemcpyAsync");
    int (*wait)(cudaStream_t) = dlsym(driver, "cuStreamSynchronize");
    if (copy(to, from, bytes, stream) || wait(stream))
        abort();
}

static bool is_last_rank(ncclComm_t comm)
{
    return comm->rank == comm->ranks - 1;
}

static int peer_of(ncclComm_t comm, int rank)
{
    return comm->faults.wrong_peer ? (rank + 1) % comm->ranks : rank;
}

/* Writes `result` to the caller's buffer, with the faults that spoil data. */
static void result_deliver(ncclComm_t comm, void *output, char *result, size_t bytes,
                           size_t element, cudaStream_t stream)
{
    const size_t distance = REPEAT_DISTANCE * element;

    if (is_last_rank(comm) && bytes) {
        if (comm->faults.flip_bit)
            result[bytes - element] ^= 1;
        if (comm->faults.repeat_block && bytes >= 2 * distance)
            memcpy(result + distance, result, distance);
        if (comm->faults.skip_last)
            bytes -= element;
    }
    buffer_copy(output, result, bytes, stream);
}

/* Returns once every rank's input is in its outbox. */
static ncclResult_t collective_begin(ncclComm_t comm, const void *input, size_t bytes,
                                     cudaStream_t stream)
{
    if (is_last_rank(comm)) {
        while (comm->faults.hang)
            pause();
        if (comm->faults.crash)
            raise(SIGKILL);
        if (comm->faults.exit)
            _exit(0);
        if (comm->faults.error)
            return fail_as_planted();
    }
    if (bytes > OUTBOX_BYTES)
        return ncclInvalidArgument;

    if (input)
        buffer_copy(shared->ranks[comm->rank].outbox, input, bytes, stream);
    pthread_barrier_wait(&shared->barrier);
    return ncclSuccess;
}

/* Frees `result`. */
static ncclResult_t collective_finish(ncclComm_t comm, void *output, char *result, size_t count,
                                      size_t element, cudaStream_t stream)
{
    pthread_barrier_wait(&shared->barrier);
    if (output)
        result_deliver(comm, output, result, count * element, element, stream);
    free(result);
    return ncclSuccess;
}

/* Each rank gets the inputs of `blocks` ranks, from `first_rank` on. */
static ncclResult_t collective_gather(const void *input, void *output, int first_rank, int blocks,
                                      size_t count, ncclDataType_t type, ncclComm_t comm,
                                      cudaStream_t stream)
{
    const size_t element = fake_type_size(type), bytes = count * element;
    const ncclResult_t status = collective_begin(comm, input, bytes, stream);
    if (status)
        return status;

    char *result = calloc(blocks, bytes + 1);
    for (int i = 0; i < blocks; i++)
        memcpy(result + i * bytes, shared->ranks[peer_of(comm, first_rank + i)].outbox, bytes);
    return collective_finish(comm, output, result, blocks * count, element, stream);
}

/* ---- Reductions ---- */

struct reduction {
    ncclComm_t comm;
    ncclDataType_t type;
    ncclRedOp_t op;
    size_t input_count;
    size_t first, count; /* the part of the result that this rank gets */
};

static uint64_t reduction_load(const struct reduction *r, int rank, size_t position)
{
    const size_t element = fake_type_size(r->type);
    uint64_t bits = 0;

    memcpy(&bits, shared->ranks[rank].outbox + position * element, element);
    if (r->op == (ncclRedOp_t)PREMULSUM && !r->comm->faults.no_scalar)
        return fake_combine(r->type, ncclProd, bits, shared->ranks[rank].scalar);
    return r->op == ncclAvg ? fake_average_input(r->type, bits, r->comm->ranks) : bits;
}

static uint64_t reduction_compute(const struct reduction *r, size_t position)
{
    const int ranks = r->comm->ranks, lowest_rank = r->comm->faults.drop_rank ? 1 : 0;
    uint64_t result = reduction_load(r, ranks - 1, position);

    for (int rank = ranks - 2; rank >= lowest_rank; rank--)
        result = fake_combine(r->type, r->op, result, reduction_load(r, rank, position));
    return r->op == ncclAvg ? fake_average_result(r->type, result, ranks) : result;
}

static ncclResult_t reduction_run(const struct reduction *r, const void *input, void *output,
                                  cudaStream_t stream)
{
    const size_t element = fake_type_size(r->type);
    const ncclResult_t status = collective_begin(r->comm, input, r->input_count * element, stream);
    if (status)
        return status;

    char *result = calloc(r->count + 1, element);
    for (size_t i = 0; output && i < r->count; i++)
        memcpy(result + i * element, &(uint64_t){reduction_compute(r, r->first + i)}, element);

    void (*advance_clock)(double) = dlsym(RTLD_DEFAULT, "mock_clock_advance");
    if (advance_clock)
        advance_clock(SECONDS_A_REDUCTION * r->comm->faults.time_factor);
    return collective_finish(r->comm, output, result, r->count, element, stream);
}

/* ---- Collectives ---- */

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    const struct reduction reduction = {
        .comm = comm, .type = datatype, .op = op, .input_count = count, .count = count};
    return reduction_run(&reduction, sendbuff, recvbuff, stream);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    void *output = comm->rank == peer_of(comm, root) ? recvbuff : NULL;
    return ncclAllReduce(sendbuff, output, count, datatype, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    const struct reduction reduction = {.comm = comm,
                                        .type = datatype,
                                        .op = op,
                                        .input_count = comm->ranks * recvcount,
                                        .first = peer_of(comm, comm->rank) * recvcount,
                                        .count = recvcount};
    return reduction_run(&reduction, sendbuff, recvbuff, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    return collective_gather(sendbuff, recvbuff, root, 1, count, datatype, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    return collective_gather(sendbuff, recvbuff, 0, comm->ranks, sendcount, datatype, comm, stream);
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm)
{
    uint64_t *own = &shared->ranks[comm->rank].scalar;

    *own = 0;
    memcpy(own, scalar, fake_type_size(datatype));
    *op = (ncclRedOp_t)PREMULSUM;
    return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm)
{
    return op == (ncclRedOp_t)PREMULSUM ? ncclSuccess : ncclInvalidArgument;
}

/* ---- Sends and receives. In the benchmarks, every rank takes part in every group of them. ---- */

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    struct rank_shared *own = &shared->ranks[comm->rank];
    const size_t bytes = count * fake_type_size(datatype);
    if (bytes > OUTBOX_BYTES - comm->sent_bytes)
        return ncclInvalidArgument;

    own->message_at[peer_of(comm, peer)] = comm->sent_bytes;
    buffer_copy(own->outbox + comm->sent_bytes, sendbuff, bytes, stream);
    comm->sent_bytes += bytes;
    exchanging = comm;
    return ncclSuccess;
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    comm->received[peer] = recvbuff;
    comm->message_bytes = count * fake_type_size(datatype);
    comm->stream = stream;
    exchanging = comm;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
    return ncclSuccess;
}

/* A message that was never sent reads as zeros. */
static void message_receive(ncclComm_t comm, int peer)
{
    const struct rank_shared *sender = &shared->ranks[peer];
    char *message = calloc(comm->message_bytes + 1, 1);

    if (sender->message_at[comm->rank] != SIZE_MAX)
        memcpy(message, sender->outbox + sender->message_at[comm->rank], comm->message_bytes);
    result_deliver(comm, comm->received[peer], message, comm->message_bytes, 1, comm->stream);
    free(message);
}

static void messages_clear(ncclComm_t comm)
{
    for (int peer = 0; peer < comm->ranks; peer++) {
        shared->ranks[comm->rank].message_at[peer] = SIZE_MAX;
        comm->received[peer] = NULL;
    }
    comm->sent_bytes = 0;
}

ncclResult_t ncclGroupEnd(void)
{
    ncclComm_t comm = exchanging;
    if (!comm)
        return ncclSuccess;

    pthread_barrier_wait(&shared->barrier);
    for (int peer = 0; peer < comm->ranks; peer++) {
        if (comm->received[peer])
            message_receive(comm, peer);
    }
    pthread_barrier_wait(&shared->barrier);

    messages_clear(comm);
    exchanging = NULL;
    return ncclSuccess;
}

/* ---- Communicators ---- */

/* The id is the path of the shared memory. NCCL logs to standard output. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    if (getenv("NCCL_DEBUG") && !FAKE_NVIDIA)
        puts("NCCL version 2.27.7+fake");
    if (!if_nametoindex(fake_setting("NCCL_SOCKET_IFNAME", "lo")))
        return fail_with_warning(ncclInvalidUsage, "Bootstrap : no socket interface found");

    const int fd = memfd_create("fake-nccl", MFD_CLOEXEC);
    *uniqueId = (ncclUniqueId){0};
    snprintf(uniqueId->internal, NCCL_UNIQUE_ID_BYTES, "/proc/%d/fd/%d", getpid(), fd);
    return ftruncate(fd, sizeof(*shared)) ? ncclSystemError : ncclSuccess;
}

/* Orders the threads of one process while they set up. ThreadSanitizer sees it, and does not see
 * the atomics of this library. */
static pthread_mutex_t setup_lock = PTHREAD_MUTEX_INITIALIZER;

static bool shared_map(const char *path)
{
    pthread_mutex_lock(&setup_lock);
    if (!shared) {
        const int fd = open(path, O_RDWR | O_CLOEXEC);
        shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    }
    pthread_mutex_unlock(&setup_lock);
    return shared != MAP_FAILED;
}

static bool barrier_is_ready(void)
{
    pthread_mutex_lock(&setup_lock);
    const bool is_ready = atomic_load_explicit(&shared->is_ready, memory_order_acquire);
    pthread_mutex_unlock(&setup_lock);
    return is_ready;
}

static void ranks_meet(ncclComm_t comm)
{
    struct rank_shared *own = &shared->ranks[comm->rank];

    if (comm->rank == 0) {
        pthread_barrierattr_t attributes;
        pthread_barrierattr_init(&attributes);
        pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutex_lock(&setup_lock);
        pthread_barrier_init(&shared->barrier, &attributes, comm->ranks);
        /* Pairs with the load in barrier_is_ready(). */
        atomic_store_explicit(&shared->is_ready, true, memory_order_release);
        pthread_mutex_unlock(&setup_lock);
    }
    while (!barrier_is_ready())
        usleep(200);

    snprintf(own->host, sizeof(own->host), "%s", fake_setting("NCCL_HOSTID", ""));
    messages_clear(comm);
    pthread_barrier_wait(&shared->barrier);
}

static bool has_duplicate_gpu(int ranks)
{
    const int gpus = (int)strtol(fake_setting("CUDA_DOUBLE_GPUS", "1"), NULL, 10);
    return ranks > gpus && !strcmp(shared->ranks[0].host, shared->ranks[gpus].host);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    if (nranks > MOST_RANKS || !shared_map(commId.internal))
        return ncclSystemError;
    if (getenv("NCCL_HOSTID") && !FAKE_NVIDIA)
        fprintf(stderr, "rank %d is on host %s\n", rank, getenv("NCCL_HOSTID"));

    comms[rank] = (struct ncclComm){.rank = rank, .ranks = nranks, .faults = fake_faults_read()};
    *comm = &comms[rank];
    ranks_meet(*comm);

    if (FAKE_NVIDIA && has_duplicate_gpu(nranks))
        return fail_with_warning(
            ncclInvalidUsage,
            "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 10000");
    if (strncmp(fake_setting("NCCL_ALGO", "allreduce:"), "allreduce:", strlen("allreduce:")) != 0)
        return fail_with_warning(ncclInvalidUsage, "Error : no algorithm/protocol available for "
                                                   "function AllGather with datatype ncclInt8.");
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    return comm ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    *asyncError = comm->faults.late_error ? fail_as_planted() : ncclSuccess;
    return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version)
{
    const struct fake_faults faults = fake_faults_read();

    *version = FAKE_NVIDIA ? NCCL_VERSION(2, 28, 9) : NCCL_VERSION(2, 27, 7);
    if (faults.old)
        *version = NCCL_VERSION(2, 18, 1);
    if (faults.new)
        *version = NCCL_VERSION(2, 30, 3);
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    if (result == ncclRemoteError)
        return "remote error";
    return result ? "invalid usage (run with NCCL_DEBUG=WARN for details)" : "no error";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    return last_error;
}

/* The two marks by which the command knows NVIDIA's library. */
#if FAKE_NVIDIA
const char fake_banner[] = "NCCL version 2.28.9+cuda13.0";
__typeof__(ncclAllReduce) pncclAllReduce __attribute__((alias("ncclAllReduce")));
#endif
