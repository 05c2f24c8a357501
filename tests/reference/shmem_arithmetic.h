/* What nvshmem/reduce.h needs of a GPU, by the reference. */
#ifndef TUTTI_TESTS_SHMEM_ARITHMETIC_H
#define TUTTI_TESTS_SHMEM_ARITHMETIC_H

#include "nvshmem/memory.h"
#include "reference/arithmetic.h"

#define TUTTI_SHMEM_SUBROUTINE static

static inline float tutti_shmem_widen(uint16_t bits, enum tutti_shmem_kind kind)
{
    return (float)element_decode(kind == TUTTI_SHMEM_BFLOAT ? TUTTI_bfloat16 : TUTTI_float16, bits);
}

static inline uint16_t tutti_shmem_narrow(float value, enum tutti_shmem_kind kind)
{
    return element_encode(kind == TUTTI_SHMEM_BFLOAT ? TUTTI_bfloat16 : TUTTI_float16, value);
}

#endif
