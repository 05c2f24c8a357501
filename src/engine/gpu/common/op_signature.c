#include "engine/gpu/common/op_signature.h"

#include "base/sys.h"

#include <stdlib.h>

#define REPLAYED (UINT64_C(1) << 63) /* in the count */

struct cuda_op_signature cuda_op_signature_of(const struct tutti_call *call, bool replayed)
{
    struct tutti_call marked = *call;
    struct cuda_op_signature signature;
    marked.count |= replayed ? REPLAYED : 0;
    marked.kind = call->kind == TUTTI_RECV ? TUTTI_SEND : call->kind;
    memcpy(&signature, &marked, sizeof(signature));
    return signature;
}

static struct tutti_call call_of(const struct cuda_op_signature *signature, bool *replayed)
{
    struct tutti_call call;
    memcpy(&call, signature, sizeof(call));
    *replayed = call.count & REPLAYED;
    call.count &= ~REPLAYED;
    return call;
}

void cuda_op_signature_stall(const struct cuda_op_signature *signature, int lane,
                             struct tutti_stall *stall)
{
    *stall = (struct tutti_stall){.peer = lane ? tutti_lane_peer(lane) : 0};
    stall->call = call_of(signature, &stall->replayed);
    if (lane == tutti_lane(true, stall->peer))
        stall->call.kind = TUTTI_RECV;
}

/* `pointers` and `calls` have room for each member. */
static tutti_status signature_describe(const struct cuda_op_signature *signatures, int members,
                                       const int *pair, struct tutti_call *calls,
                                       const struct tutti_call **pointers, tutti_error *err)
{
    int last[2] = {-1, -1}; /* member that does not replay, and that does */
    for (int member = 0; member < members; member++) {
        bool replayed;
        calls[member] = call_of(&signatures[member], &replayed);
        pointers[member] = &calls[member];
        last[replayed] = member;
    }

    if (last[0] >= 0 && last[1] >= 0)
        return tutti_fail(err, TUTTI_E_USAGE, 0, "%s %u: %s replays a captured graph; %s does not",
                          pair ? "message" : "operation", calls[last[0]].number,
                          tutti_rank_name(pair ? pair[last[1]] : last[1]).text,
                          tutti_rank_name(pair ? pair[last[0]] : last[0]).text);

    return pair ? tutti_pair_check(&calls[0], pair[0], &calls[1], pair[1], err)
                : tutti_calls_mismatch(pointers, members, err);
}

tutti_status cuda_op_signatures_mismatch(const struct cuda_op_signature *signatures, int members,
                                         const int *pair, tutti_error *err)
{
    struct tutti_call *calls = tutti_sys_alloc(members * (sizeof(*calls) + sizeof(void *)), err);
    if (!calls)
        return TUTTI_E_SYSTEM;
    tutti_status status =
        signature_describe(signatures, members, pair, calls, (void *)(calls + members), err);
    free(calls);
    return status;
}
