/* Waits on a stream. A stream that waits by itself gives up its time slice, but it knows only words
 * of 32 and 64 bits and four comparisons, and its "at least" goes round: it holds for the half of
 * all values that begins at the operand. So a condition becomes the nearest such wait, the gate,
 * and then a kernel that polls if the gate can open too early, or if there is none. */
#include "shmem/gpu.h"

/* The driver's flags, up to NO_GATE. */
enum gate_kind {
    AT_LEAST,
    EQUAL,
    ANY_BIT_SET,
    ANY_BIT_CLEAR, /* of those that the operand lacks */
    NO_GATE,
};

struct gate {
    enum gate_kind kind;
    uint64_t operand;
    bool enough;
};

/* For the values from `edge` up, or for those below it. Here values are in unsigned order: `flip`
 * is the sign bit of a signed type. */
static struct gate gate_for_range(uint64_t edge, bool upwards, uint64_t flip, unsigned size)
{
    const uint64_t half = UINT64_C(1) << (8 * size - 1), all = half | (half - 1);
    const struct gate round = {AT_LEAST, (edge ^ flip ^ (upwards ? 0 : half)) & all, true};
    if (!edge)
        return (struct gate){NO_GATE, 0, upwards};
    if (upwards && !flip && !(edge & (edge - 1)))
        return (struct gate){ANY_BIT_SET, -edge & all, true};
    if (edge == half)
        return round;
    if (upwards == (edge > half))
        return (struct gate){AT_LEAST, round.operand, false};
    /* The gate stays shut for the range's far end. With 64 bits that is 2^63 or more from the edge,
     * where no counter goes, and it keeps the commonest wait of all from polling. */
    return size == 8 ? round : (struct gate){NO_GATE, 0, false};
}

static struct gate gate_for(const struct tutti_shmem_condition *condition)
{
    const uint64_t half = UINT64_C(1) << (8 * condition->size - 1), all = half | (half - 1);
    const uint64_t flip = condition->kind == TUTTI_SHMEM_SIGNED ? half : 0;
    const uint64_t value = condition->value & all;
    const int cmp = condition->cmp;
    const bool upwards = cmp == NVSHMEM_CMP_GT || cmp == NVSHMEM_CMP_GE;
    const bool past_value = cmp == NVSHMEM_CMP_GT || cmp == NVSHMEM_CMP_LE;
    if (condition->size < 4 || condition->status || condition->values)
        return (struct gate){NO_GATE, 0, false};
    if (cmp == NVSHMEM_CMP_EQ)
        return (struct gate){EQUAL, value, true};
    if (cmp == NVSHMEM_CMP_NE)
        return value == 0     ? (struct gate){ANY_BIT_SET, all, true}
               : value == all ? (struct gate){ANY_BIT_CLEAR, 0, true}
                              : (struct gate){NO_GATE, 0, false};
    if (past_value && (value ^ flip) == all)
        return (struct gate){NO_GATE, 0, !upwards};
    return gate_for_range((value ^ flip) + past_value, upwards, flip, condition->size);
}

static cu_result queue_gates(cu_stream stream, const struct tutti_shmem_condition *condition,
                             struct gate gate)
{
    cu_mem_op ops[TUTTI_CU_MOST_MEM_OPS];
    cu_result result = 0;
    for (size_t first = 0; first < condition->count && !result; first += TUTTI_CU_MOST_MEM_OPS) {
        const size_t count = tutti_min(condition->count - first, TUTTI_CU_MOST_MEM_OPS);
        for (size_t i = 0; i < count; i++)
            ops[i] = (cu_mem_op){
                .operation = condition->size == 4 ? TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_32
                                                  : TUTTI_CU_STREAM_MEM_OP_WAIT_VALUE_64,
                .address = (uintptr_t)condition->variables + (first + i) * condition->size,
                .value = gate.operand,
                .flags = gate.kind};
        result = tutti_cu.stream_mem_ops(stream, count, ops, 0);
    }
    return result;
}

void shmem_stream_wait(struct tutti_shmem_caller here,
                       const struct tutti_shmem_condition *condition)
{
    const struct gate gate = gate_for(condition);
    const struct shmem_errand errand = shmem_errand_begin(here);
    cu_result result =
        gate.kind == NO_GATE ? 0 : queue_gates(errand.outlet.stream, condition, gate);
    if (!result && !gate.enough)
        result = shmem_errand_request(&errand,
                                      (struct shmem_request){SHMEM_AWAIT, .await = *condition}, 1);
    shmem_errand_end(&errand, result, false);
}
