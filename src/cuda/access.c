#include "cuda/access.h"

#include "base/sys.h"
#include "cuda/memory.h"

enum {
    BLOCK_THREADS = 256,
    MOST_BLOCKS = 1024,
};

/* access_kernel.cu as a fat binary, from access_image.S. */
extern const char tutti_access_image[];

cu_result tutti_access_load(cu_module *module, cu_function *kernel)
{
    cu_result result = tutti_cu.module_load(module, tutti_access_image);
    return result ? result : tutti_cu.module_function(kernel, *module, TUTTI_ACCESS_KERNEL);
}

cu_result tutti_access_launch(const struct tutti_access_queue *queue,
                              struct tutti_access_request request, size_t items)
{
    if (!items)
        return 0;

    const size_t blocks = tutti_min(tutti_div_up(items, BLOCK_THREADS), MOST_BLOCKS);
    return tutti_cu.launch(queue->kernel, blocks, 1, 1, tutti_min(items, BLOCK_THREADS), 1, 1, 0,
                           queue->stream, (void *[]){&request}, NULL);
}

static cu_result access_copy_by_kernel(const struct tutti_access_queue *queue, char *to,
                                       const char *from, const struct tutti_copy_shape *shape)
{
    const struct tutti_access_request request = {
        .kind = TUTTI_ACCESS_STRIDED,
        .strided = {.to = to,
                    .from = from,
                    .to_stride = shape->to_stride,
                    .from_stride = shape->from_stride,
                    .count = shape->count,
                    .size = shape->size},
    };

    return tutti_access_launch(queue, request, shape->count);
}

static cu_result access_copy_bytes(const struct tutti_access_queue *queue, char *to,
                                   const char *from, size_t bytes)
{
    const size_t word = sizeof(uint64_t), whole = bytes / word * word;

    if (!queue->copies_by_kernel || !tutti_cuda_knows(to) || !tutti_cuda_knows(from))
        return tutti_cu.copy_async((uintptr_t)to, (uintptr_t)from, bytes, queue->stream);

    const cu_result result = access_copy_by_kernel(
        queue, to, from, &(struct tutti_copy_shape){whole / word, word, 1, 1});
    return result ? result
                  : access_copy_by_kernel(queue, to + whole, from + whole,
                                          &(struct tutti_copy_shape){bytes - whole, 1, 1, 1});
}

cu_result tutti_access_copy(const struct tutti_access_queue *queue, char *to, const char *from,
                            const struct tutti_copy_shape *shape)
{
    const size_t size = shape->size;

    if (tutti_copy_is_contiguous(shape))
        return access_copy_bytes(queue, to, from, shape->count * size);
    if (tutti_cuda_knows(to) && tutti_cuda_knows(from))
        return access_copy_by_kernel(queue, to, from, shape);

    /* A kernel can't reach ordinary host memory, so that goes element by element. */
    cu_result result = 0;
    for (size_t i = 0; i < shape->count && !result; i++)
        result = tutti_cu.copy_async((uintptr_t)to + i * size * shape->to_stride,
                                     (uintptr_t)from + i * size * shape->from_stride, size,
                                     queue->stream);
    return result;
}

cu_result tutti_access_atomic(const struct tutti_access_queue *queue, void *at,
                              const struct tutti_atomic *atomic)
{
    if (atomic->op == TUTTI_SHMEM_LOAD)
        return tutti_cu.copy_async(queue->fetched, (uintptr_t)at, atomic->size, queue->stream);

    if (atomic->op == TUTTI_SHMEM_STORE && atomic->size >= 4) {
        cu_mem_op write = {.operation = atomic->size == 4 ? TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_32
                                                          : TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_64,
                           .address = (uintptr_t)at,
                           .value = atomic->value};
        return tutti_cu.stream_mem_ops(queue->stream, 1, &write, 0);
    }

    const struct tutti_access_request request = {
        .kind = TUTTI_ACCESS_ATOMIC,
        .atomic = {.op = atomic->op,
                   .size = atomic->size,
                   .at = at,
                   .value = atomic->value,
                   .expected = atomic->expected,
                   .result = atomic->fetches ? (void *)(uintptr_t)queue->fetched : NULL},
    };
    return tutti_access_launch(queue, request, 1);
}
