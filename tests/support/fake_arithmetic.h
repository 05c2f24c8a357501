/* The fake NCCL's arithmetic, on the bits of elements. It rounds every step to the element's type,
 * as NVIDIA's library may and Tutti's does not. */
#ifndef TUTTI_TESTS_SUPPORT_FAKE_ARITHMETIC_H
#define TUTTI_TESTS_SUPPORT_FAKE_ARITHMETIC_H

#include <nccl.h>
#include <stdint.h>

size_t fake_type_size(ncclDataType_t type);

/* Any `op` but a product, a minimum or a maximum is a sum. */
uint64_t fake_combine(ncclDataType_t type, ncclRedOp_t op, uint64_t a, uint64_t b);

/* An average of floating-point numbers scales each input, and leaves the sum as it is. */
uint64_t fake_average_input(ncclDataType_t type, uint64_t input, int ranks);

/* An average of integers leaves the inputs as they are, and divides the sum. */
uint64_t fake_average_result(ncclDataType_t type, uint64_t sum, int ranks);

#endif
