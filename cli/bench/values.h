/* Inputs for a reduction, and the result that they must give.
 *
 * Integers take their whole range, since wrapping arithmetic is exact in any order. Reals are
 * whole numbers so small that every partial result fits the significand, so they are exact in any
 * order and at any precision too. Only an average over a rank count that is no power of two rounds.
 * Nothing here shares code with the library. */
#ifndef TUTTI_CLI_BENCH_VALUES_H
#define TUTTI_CLI_BENCH_VALUES_H

#include "base/hash.h"
#include "base/types.h"

#define bench_hash tutti_hash_pair

struct bench_reduction {
    tutti_type type;
    tutti_redop op;
    int ranks;
};

/* Each gives an element's bits, in the low bytes. */
uint64_t bench_value_input(const struct bench_reduction *reduction, int rank, uint64_t position);
uint64_t bench_value_result(const struct bench_reduction *reduction, uint64_t position);
uint64_t bench_value_scalar(tutti_type type, int rank); /* for PreMulSum */

/* By how much a right result's bits may differ from bench_value_result(). */
uint64_t bench_value_tolerance(const struct bench_reduction *reduction);

#endif
