#include "shmem/submit.h"

#include "base/sys.h"
#include "cuda/memory.h"

enum {
    REQUEST_THREADS = 256,
    MOST_REQUEST_BLOCKS = 1024,
};

cu_result shmem_submit_request(const struct shmem_outlet *outlet,
                               struct shmem_kernel_request request, size_t items)
{
    const size_t blocks = tutti_min(tutti_div_up(items, REQUEST_THREADS), MOST_REQUEST_BLOCKS);
    return items ? tutti_cu.launch(outlet->service, blocks, 1, 1, tutti_min(items, REQUEST_THREADS),
                                   1, 1, 0, outlet->stream, (void *[]){&request}, NULL)
                 : 0;
}

/* A kernel can't reach ordinary host memory, so that goes element by element. */
cu_result shmem_submit_copy(const struct shmem_outlet *outlet, char *to, const char *from,
                            const struct shmem_shape *shape)
{
    const size_t size = shape->size;
    cu_result result = 0;
    if (shmem_is_contiguous(shape))
        return tutti_cu.copy_async((uintptr_t)to, (uintptr_t)from, shape->count * size,
                                   outlet->stream);
    if (tutti_cuda_knows(to) && tutti_cuda_knows(from))
        return shmem_submit_request(
            outlet,
            (struct shmem_kernel_request){SHMEM_STRIDED, .strided = {to, from, shape->to_stride,
                                                                     shape->from_stride,
                                                                     shape->count, shape->size}},
            shape->count);
    for (size_t i = 0; i < shape->count && !result; i++)
        result = tutti_cu.copy_async((uintptr_t)to + i * size * shape->to_stride,
                                     (uintptr_t)from + i * size * shape->from_stride, size,
                                     outlet->stream);
    return result;
}

cu_result shmem_submit_atomic(const struct shmem_outlet *outlet, void *at,
                              const struct shmem_atomic *how)
{
    if (how->op == TUTTI_SHMEM_LOAD)
        return tutti_cu.copy_async(outlet->answer, (uintptr_t)at, how->size, outlet->stream);
    if (how->op == TUTTI_SHMEM_STORE && how->size >= 4) {
        cu_mem_op write = {.operation = how->size == 4 ? TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_32
                                                       : TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_64,
                           .address = (uintptr_t)at,
                           .value = how->value};
        return tutti_cu.stream_mem_ops(outlet->stream, 1, &write, 0);
    }
    uint64_t *result = how->fetches ? (void *)(uintptr_t)outlet->answer : NULL;
    return shmem_submit_request(
        outlet,
        (struct shmem_kernel_request){
            SHMEM_ATOMIC, .atomic = {how->op, how->size, at, how->value, how->expected, result}},
        1);
}
