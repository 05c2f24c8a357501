/* The work that a stream does besides kernels: waits, writes, copies and fills. */
#include "double/double.h"

#include <stdatomic.h>
#include <string.h>

enum {
    MOST_MEM_OPS = 255,
    WAIT_VALUE_32 = 1,
    WAIT_VALUE_64 = TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_64,
};

/* The flags of a wait. */
enum {
    WAIT_AT_LEAST,
    WAIT_EQUAL,
    WAIT_AND,
    WAIT_NOR,
};

struct mem_ops {
    struct work work;
    unsigned done, count;
    cu_mem_op ops[];
};

static size_t width_of(const cu_mem_op *op)
{
    const bool waits = op->operation == WAIT_VALUE_32 || op->operation == WAIT_VALUE_64;

    if (op->flags <= (waits ? WAIT_NOR : 0)) {
        if (op->operation == WAIT_VALUE_32 ||
            op->operation == TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_32)
            return sizeof(uint32_t);
        if (op->operation == WAIT_VALUE_64 ||
            op->operation == TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_64)
            return sizeof(uint64_t);
    }
    double_abort("stream operation %u with flags %u is not modelled", op->operation, op->flags);
}

static bool wait_is_over(const cu_mem_op *op, void *flag)
{
    const unsigned unused = 64 - 8 * width_of(op);
    const uint64_t value = op->value << unused;
    uint64_t word;

    if (op->operation == WAIT_VALUE_32)
        word = (uint64_t)atomic_load_explicit((_Atomic uint32_t *)flag, memory_order_acquire) << 32;
    else
        word = atomic_load_explicit((_Atomic uint64_t *)flag, memory_order_acquire);

    const bool is_over[] = {[WAIT_AT_LEAST] = (int64_t)(word - value) >= 0,
                            [WAIT_EQUAL] = word == value,
                            [WAIT_AND] = word & value,
                            [WAIT_NOR] = ~(word | value) >> unused};
    return is_over[op->flags];
}

/* A write releases the stream's earlier work to whoever acquires the flag, be it a wait in
 * another stream or a load on the host. */
static bool attempt_mem_ops(struct work *work)
{
    struct mem_ops *batch = (struct mem_ops *)work;
    for (; batch->done < batch->count; batch->done++) {
        const cu_mem_op *op = &batch->ops[batch->done];
        void *flag = memory_reach(op->address, width_of(op), "a stream wait or write");
        if (op->operation == TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_32)
            atomic_store_explicit((_Atomic uint32_t *)flag, op->value, memory_order_release);
        else if (op->operation == TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_64)
            atomic_store_explicit((_Atomic uint64_t *)flag, op->value, memory_order_release);
        else if (!wait_is_over(op, flag))
            return false;
    }
    return true;
}

cu_result cuStreamBatchMemOp_v2(cu_stream stream, unsigned count, cu_mem_op *ops, unsigned flags)
{
    if (!count || count > MOST_MEM_OPS || flags)
        return TUTTI_CUDA_ERROR_INVALID_VALUE;
    for (const cu_mem_op *op = ops; op < ops + count; op++)
        if (op->address % width_of(op))
            return TUTTI_CUDA_ERROR_INVALID_VALUE;
    struct mem_ops *batch = work_create(sizeof(*batch) + count * sizeof(*ops), attempt_mem_ops);
    batch->work.kind = WORK_FLAGS;
    batch->count = count;
    memcpy(batch->ops, ops, count * sizeof(*ops));
    return stream_submit(stream, &batch->work);
}

static atomic_int single_waits; /* only a count */

int doubleSingleWaits(void)
{
    return atomic_load(&single_waits);
}

cu_result cuStreamWaitValue64_v2(cu_stream stream, cu_address address, uint64_t value,
                                 unsigned flags)
{
    cu_mem_op op = {
        .operation = TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_64, .address = address, .value = value};
    atomic_fetch_add(&single_waits, 1);
    return cuStreamBatchMemOp_v2(stream, 1, &op, flags);
}

cu_result cuStreamWriteValue64_v2(cu_stream stream, cu_address address, uint64_t value,
                                  unsigned flags)
{
    cu_mem_op op = {
        .operation = TUTTI_CU_STREAM_MEM_OP_WRITE_VALUE_64, .address = address, .value = value};
    return cuStreamBatchMemOp_v2(stream, 1, &op, flags);
}

struct copy {
    struct work work;
    cu_address to, from;
    size_t size;
    bool to_pageable, from_pageable;
    unsigned char byte; /* with no source */
};

static bool attempt_copy(struct work *work)
{
    const struct copy *copy = (struct copy *)work;
    void *to = copy->to_pageable ? (void *)copy->to : memory_reach(copy->to, copy->size, "a copy");
    if (copy->from_pageable)
        memmove(to, (void *)copy->from, copy->size);
    else if (copy->from)
        memmove(to, memory_reach(copy->from, copy->size, "a copy"), copy->size);
    else
        memset(to, copy->byte, copy->size);
    return true;
}

static cu_result submit_copy(struct copy copy, enum work_kind kind, cu_stream stream)
{
    if (!copy.size)
        return require_context();
    struct copy *queued = work_create(sizeof(copy), attempt_copy);
    copy.work = queued->work;
    copy.work.kind = kind;
    *queued = copy;
    return stream_submit(stream, &queued->work);
}

/* Despite the name, outside a capture it waits if either side is pageable, or if both are on the
 * host. With pageable memory it keeps other threads out of the driver meanwhile. */
cu_result cuMemcpyAsync(cu_address to, cu_address from, size_t size, cu_stream stream)
{
    enum residence target = memory_residence(to), source = memory_residence(from);
    struct copy copy = {.to = to,
                        .from = from,
                        .size = size,
                        .to_pageable = target == PAGEABLE,
                        .from_pageable = source == PAGEABLE};
    if (size && (!to || !from))
        return TUTTI_CUDA_ERROR_INVALID_VALUE;
    enum work_kind kind = target != ON_DEVICE   ? WORK_DOWNLOAD
                          : source != ON_DEVICE ? WORK_UPLOAD
                                                : WORK_COMPUTE;
    cu_result result = submit_copy(copy, kind, stream);
    bool pageable = copy.to_pageable || copy.from_pageable;
    if (result || !(pageable || (target == PINNED && source == PINNED)) ||
        stream_is_capturing(stream))
        return result;
    struct mark end;
    result = stream_read_end(stream, &end);
    if (!result)
        (pageable ? monopolise_until : queue_wait)(end);
    return result;
}

cu_result cuMemcpy2DAsync_v2(const cu_copy_rows *copy, cu_stream stream)
{
    cu_result result = 0;

    if (copy->from.kind != TUTTI_CU_MEMORYTYPE_UNIFIED || copy->to.kind != copy->from.kind ||
        copy->from.pitch < copy->width || copy->to.pitch < copy->width)
        return TUTTI_CUDA_ERROR_INVALID_VALUE;
    for (size_t row = 0; row < copy->height && !result; row++)
        result = cuMemcpyAsync(copy->to.address + row * copy->to.pitch,
                               copy->from.address + row * copy->from.pitch, copy->width, stream);
    return result;
}

cu_result cuMemsetD8Async(cu_address address, unsigned char byte, size_t size, cu_stream stream)
{
    return submit_copy((struct copy){.to = address, .size = size, .byte = byte}, WORK_COMPUTE,
                       stream);
}
