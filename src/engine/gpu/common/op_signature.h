/* The signature of the operation that a rank is in, for engines that compare calls when a stream
 * reaches them. The signatures of ranks that agree are the same bytes. */
#ifndef TUTTI_ENGINE_GPU_COMMON_OP_SIGNATURE_H
#define TUTTI_ENGINE_GPU_COMMON_OP_SIGNATURE_H

#include "engine/engine.h"

struct cuda_op_signature {
    uint64_t words[2];
};

struct cuda_op_signature cuda_op_signature_of(const struct tutti_call *call, bool replayed);
/* Of a rank that waits with this signature in `lane`. Nobody is marked as missing. */
void cuda_op_signature_stall(const struct cuda_op_signature *signature, int lane,
                             struct tutti_stall *stall);

/* Describes how they differ. `pair` has the ranks of a sender and its receiver, or is NULL for a
 * collective. */
tutti_status cuda_op_signatures_mismatch(const struct cuda_op_signature *signatures, int members,
                                         const int *pair, tutti_error *err);

#endif
