#include "rma/kernel_queue.h"

#include "cuda/memory.h"

#include <errno.h>
#include <sys/mman.h>

_Static_assert((int)TUTTI_SHMEM_CELL_BYTES <= (int)TUTTI_RMA_PACKET_BYTES, "a cell is sent whole");

tutti_status tutti_kernel_queue_open(struct tutti_kernel_queue *queue,
                                     const struct tutti_rma_gpu *gpu, tutti_error *err)
{
    struct tutti_shmem_queue *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return tutti_fail(err, TUTTI_E_SYSTEM, errno, "map the kernels' queue");

    queue->kernels_address = shared;
    atomic_store(&queue->shared, shared);
    if (!gpu->device)
        return TUTTI_OK;

    const struct tutti_gpu_scope scope = tutti_gpu_scope_begin(gpu, TUTTI_FROM_HOST);
    cu_address address = 0;
    const cu_result result = tutti_cuda_pin(shared, sizeof(*shared), &address);
    queue->kernels_address = (void *)(uintptr_t)address;
    return tutti_gpu_scope_end(&scope, result, false, err);
}

void tutti_kernel_queue_close(struct tutti_kernel_queue *queue, const struct tutti_rma_gpu *gpu)
{
    struct tutti_shmem_queue *shared = atomic_load(&queue->shared);
    if (!shared)
        return;

    if (gpu->device) {
        const struct tutti_saved_context before = tutti_device_enter(gpu->device);
        tutti_cu.host_unregister(shared);
        tutti_device_leave(gpu->device, before);
    }
    munmap(shared, sizeof(*shared));
    memset(queue, 0, sizeof(*queue));
}

static struct tutti_rma_op cell_translate(const struct tutti_shmem_request *request, char *data)
{
    static const uint8_t verbs[] = {[TUTTI_SHMEM_DO_PUT] = TUTTI_RMA_PUT,
                                    [TUTTI_SHMEM_DO_GET] = TUTTI_RMA_GET,
                                    [TUTTI_SHMEM_DO_UPDATE] = TUTTI_RMA_UPDATE};

    if (request->verb >= TUTTI_SHMEM_DO_NOTHING)
        return (struct tutti_rma_op){.is_spent = true};

    return (struct tutti_rma_op){.request = {.verb = verbs[request->verb],
                                             .region = request->segment,
                                             .size = request->size,
                                             .op = request->op,
                                             .rank = request->pe,
                                             .offset = request->offset,
                                             .value = request->count_or_value,
                                             .expected = request->stride_or_expected},
                                 .local = data,
                                 .local_stride = 1};
}

/* Returns whether the transport took the next cell. */
static bool queue_send(struct tutti_kernel_queue *queue, struct tutti_shmem_queue *shared,
                       struct tutti_rma_transport *transport)
{
    const unsigned cell = queue->sent % TUTTI_SHMEM_CELLS;

    if (tutti_shmem_load(&shared->cells[cell].posted, 8) != queue->sent + 1)
        return false;

    struct tutti_rma_op rma_op = cell_translate(&shared->cells[cell].request, shared->data[cell]);
    tutti_rma_transport_gather(transport, &rma_op, &queue->unanswered[cell]);
    queue->sent += rma_op.is_spent;
    return rma_op.is_spent;
}

static bool cell_is_kept(const struct tutti_shmem_queue *shared, uint64_t ticket)
{
    const struct tutti_shmem_cell *cell = &shared->cells[ticket % TUTTI_SHMEM_CELLS];

    return cell->request.keeps_cell && tutti_shmem_load(&cell->taken, 8) != ticket + 1;
}

/* On the CPU, the loads of the queue's words acquire and its stores release. */
bool tutti_kernel_queue_advance(struct tutti_kernel_queue *queue,
                                struct tutti_rma_transport *transport, bool *in_use)
{
    struct tutti_shmem_queue *shared = atomic_load(&queue->shared);
    bool moved = false;

    if (!shared)
        return false;
    *in_use = true;
    while (queue_send(queue, shared, transport))
        moved = true;
    if (moved)
        tutti_rma_transport_flush(transport);

    uint64_t answered = shared->answered, retired = shared->retired;
    while (answered < queue->sent && !atomic_load(&queue->unanswered[answered % TUTTI_SHMEM_CELLS]))
        answered++;
    while (retired < answered && !cell_is_kept(shared, retired))
        retired++;
    if (answered == shared->answered && retired == shared->retired)
        return moved;

    tutti_shmem_store(&shared->answered, 8, answered);
    tutti_shmem_store(&shared->retired, 8, retired);
    return true;
}

uint64_t tutti_kernel_queue_end(const struct tutti_kernel_queue *queue)
{
    const struct tutti_shmem_queue *shared = atomic_load(&queue->shared);
    uint64_t end = 0;

    for (int cell = 0; shared && cell < TUTTI_SHMEM_CELLS; cell++) {
        const uint64_t posted = tutti_shmem_load(&shared->cells[cell].posted, 8);
        end = posted > end ? posted : end;
    }
    return end;
}

bool tutti_kernel_queue_is_answered(const struct tutti_kernel_queue *queue, uint64_t end)
{
    return !end || tutti_shmem_load(&atomic_load(&queue->shared)->answered, 8) >= end;
}
