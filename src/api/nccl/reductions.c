/* Built-in and created reductions. */
#include "api/nccl/api.h"

#include "comm/handle.h"
#include "reduce/reduce.h"

#include <stdlib.h>

_Static_assert((int)TUTTI_AVG == (int)ncclAvg && (int)TUTTI_f8e5m2 == (int)ncclFloat8e5m2,
               "types and reductions have NCCL's values");

/* A created reduction is its index under a tag of its communicator's, so that it is refused by
 * the others. The lowest tag keeps it clear of the built-in ones. */
enum {
    INDEX_BITS = 16,
    MAX_SCALINGS = 1 << INDEX_BITS,
    TAGS = ncclMaxRedOp >> INDEX_BITS,
};

static unsigned tag_of(const struct tutti_comm *comm)
{
    return 1 + comm->serial % TAGS;
}

static tutti_status reductions_find(const struct tutti_comm *comm, ncclRedOp_t redop,
                                    struct tutti_scaling **scaling, tutti_error *err)
{
    int index = (int)((unsigned)redop % MAX_SCALINGS);
    if ((unsigned)redop >> INDEX_BITS != tag_of(comm) || index >= comm->scaling_count ||
        !comm->scalings[index].live)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "reduction operator %d is not a created one of this communicator",
                          (int)redop);

    *scaling = &comm->scalings[index];
    return TUTTI_OK;
}

tutti_status tutti_api_reduction(const struct tutti_comm *comm, ncclRedOp_t redop,
                                 struct tutti_op *op, tutti_error *err)
{
    struct tutti_scaling *scaling;
    if ((unsigned)redop < ncclNumOps) {
        op->call.redop = redop;
        if (tutti_call_arithmetic(&op->call) == TUTTI_PREMULSUM)
            op->scalar = tutti_reciprocal(op->call.type, comm->node.rank_map.size);
        return TUTTI_OK;
    }

    tutti_status status = reductions_find(comm, redop, &scaling, err);
    if (status)
        return status;
    if (scaling->type != op->call.type)
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0,
                          "the reduction was created for data type %s, not %s",
                          tutti_types[scaling->type].name, tutti_types[op->call.type].name);

    op->call.redop = TUTTI_PREMULSUM;
    op->scalar = scaling->scalar;
    op->scalar_is_address = scaling->is_address;
    return TUTTI_OK;
}

static tutti_status find_room(struct tutti_comm *comm, int *index, tutti_error *err)
{
    for (*index = 0; *index < comm->scaling_count; ++*index) {
        if (!comm->scalings[*index].live)
            return TUTTI_OK;
    }

    if (*index == MAX_SCALINGS)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "a communicator holds at most %d reductions",
                          MAX_SCALINGS);

    int count = *index ? 2 * *index : 4;
    struct tutti_scaling *scalings = tutti_sys_alloc(count * sizeof(*scalings), err);
    if (!scalings)
        return TUTTI_E_SYSTEM;

    if (*index)
        memcpy(scalings, comm->scalings, *index * sizeof(*scalings));
    free(comm->scalings);
    comm->scalings = scalings;
    comm->scaling_count = count;
    return TUTTI_OK;
}

static tutti_status reductions_create(ncclRedOp_t *op, const void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, struct tutti_comm *comm,
                                      tutti_error *err)
{
    struct tutti_scaling scaling = {true, residence == ncclScalarDevice, (tutti_type)type, 0};
    int index;
    if (tutti_api_require(op, "op", err) || tutti_api_require(scalar, "scalar", err) ||
        tutti_api_check_type(type, err))
        return TUTTI_E_ARGUMENT;

    if (residence == ncclScalarDevice)
        scaling.scalar = (uintptr_t)scalar;
    else if (residence == ncclScalarHostImmediate)
        memcpy(&scaling.scalar, scalar, tutti_types[type].size);
    else
        return tutti_fail(err, TUTTI_E_ARGUMENT, 0, "there is no residence %d", (int)residence);

    tutti_status status = find_room(comm, &index, err);
    if (!status) {
        comm->scalings[index] = scaling;
        *op = (ncclRedOp_t)(tag_of(comm) << INDEX_BITS | index);
    }
    return status;
}

TUTTI_API(ncclResult_t, ncclRedOpCreatePreMulSum,
          (ncclRedOp_t * op, void *scalar, ncclDataType_t datatype, ncclScalarResidence_t residence,
           ncclComm_t comm))
{
    tutti_error err;
    tutti_status status = tutti_handle_enter(tutti_api_comm(comm), &err);
    if (!status) {
        status = reductions_create(op, scalar, datatype, residence, tutti_api_comm(comm), &err);
        tutti_handle_leave(tutti_api_comm(comm));
    }
    return tutti_api_result("ncclRedOpCreatePreMulSum", status, &err);
}

TUTTI_API(ncclResult_t, ncclRedOpDestroy, (ncclRedOp_t op, ncclComm_t comm))
{
    struct tutti_scaling *scaling;
    tutti_error err;
    tutti_status status = tutti_handle_enter(tutti_api_comm(comm), &err);

    if (!status) {
        status = reductions_find(tutti_api_comm(comm), op, &scaling, &err);
        if (!status)
            scaling->live = false;
        tutti_handle_leave(tutti_api_comm(comm));
    }

    return tutti_api_result("ncclRedOpDestroy", status, &err);
}
