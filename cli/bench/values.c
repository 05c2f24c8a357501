#include "bench/values.h"
#include "base/hash.h"

#include <stdbool.h>

static const struct format {
    int digits; /* of the significand, with the hidden bit; 0 for an integer */
    int bias;
    bool is_signed;
} formats[TUTTI_TYPE_COUNT] = {
    [TUTTI_int8] = {.is_signed = true},  [TUTTI_int32] = {.is_signed = true},
    [TUTTI_int64] = {.is_signed = true}, [TUTTI_float16] = {11, 15, true},
    [TUTTI_float32] = {24, 127, true},   [TUTTI_float64] = {53, 1023, true},
    [TUTTI_bfloat16] = {8, 127, true},   [TUTTI_f8e4m3] = {4, 7, true},
    [TUTTI_f8e5m2] = {3, 15, true},
};

enum {
    LARGEST_SCALAR = 2,
    DOUBLING_RANKS = 3, /* in a product; with more, f8e4m3 would overflow */
};

union double_bits {
    double number;
    uint64_t bits;
};

static int scalar_of(int rank)
{
    return LARGEST_SCALAR - rank % LARGEST_SCALAR;
}

/* ---- Integers, held extended to 64 bits ---- */

static uint64_t value_wrap(tutti_type type, uint64_t value)
{
    int spare = 64 - 8 * tutti_types[type].size;
    value <<= spare;
    return formats[type].is_signed ? (uint64_t)((int64_t)value >> spare) : value >> spare;
}

static uint64_t integer_input(const struct bench_reduction *r, int rank, uint64_t position)
{
    /* Even factors would soon make every product 0. */
    return value_wrap(r->type, tutti_hash_pair(position, rank) | (r->op == TUTTI_PROD));
}

static uint64_t integer_result(const struct bench_reduction *r, uint64_t position)
{
    bool is_signed = formats[r->type].is_signed;
    uint64_t result = r->op == TUTTI_PROD;
    for (int rank = 0; rank < r->ranks; rank++) {
        uint64_t x = integer_input(r, rank, position);
        bool less = is_signed ? (int64_t)x < (int64_t)result : x < result;
        if (r->op == TUTTI_PROD)
            result *= x;
        else if (r->op == TUTTI_MIN || r->op == TUTTI_MAX)
            result = !rank || less == (r->op == TUTTI_MIN) ? x : result;
        else
            result += r->op == TUTTI_PREMULSUM ? x * scalar_of(rank) : x;
    }

    result = value_wrap(r->type, result);
    if (r->op != TUTTI_AVG)
        return result;
    return is_signed ? (uint64_t)((int64_t)result / r->ranks) : result / r->ranks;
}

/* ---- Reals, held as doubles ---- */

/* Times this, a double has the exponent field of `type`, for subnormal numbers too. */
static double value_rebias(tutti_type type)
{
    return (union double_bits){.bits = (uint64_t)formats[type].bias << 52}.number;
}

/* Rounds to nearest. The number must be in range. */
static uint64_t value_encode(tutti_type type, double number)
{
    int spare = 53 - formats[type].digits;
    union double_bits size = {(number < 0 ? -number : number) * value_rebias(type)};
    uint64_t sign = (uint64_t)(number < 0) << (8 * tutti_types[type].size - 1);
    return sign | (size.bits + (UINT64_C(1) << spare >> 1)) >> spare;
}

static double decode_positive(tutti_type type, uint64_t bits)
{
    return (union double_bits){.bits = bits << (53 - formats[type].digits)}.number /
           value_rebias(type);
}

/* Every whole number up to this is exact in the type. */
static uint64_t exact_range(const struct bench_reduction *r)
{
    return UINT64_C(1) << formats[r->type].digits;
}

static uint64_t sum_budget(const struct bench_reduction *r)
{
    return exact_range(r) / (r->op == TUTTI_PREMULSUM ? LARGEST_SCALAR : 1);
}

static bool value_rounds(const struct bench_reduction *r)
{
    return formats[r->type].digits && r->op == TUTTI_AVG && (r->ranks & (r->ranks - 1));
}

/* How many ranks add something other than 0 at one position. Each may add a rounding error too, so
 * a short significand gets few. */
static uint64_t adding_ranks(const struct bench_reduction *r)
{
    uint64_t most = value_rounds(r) ? 2 + exact_range(r) / 64 : sum_budget(r);
    return most < (uint64_t)r->ranks ? most : (uint64_t)r->ranks;
}

static double real_input(const struct bench_reduction *r, int rank, uint64_t position)
{
    uint64_t random = tutti_hash_pair(position, rank);
    /* The ranks take turns at the parts, so that a missing one shows. */
    uint64_t turn = (rank + (uint32_t)tutti_hash_pair(position, UINT64_MAX) / 2) % r->ranks;

    /* Cancellation would magnify a rounding error. */
    double sign = random >> 63 && !value_rounds(r) ? -1 : 1;
    if (r->op == TUTTI_PROD && turn)
        return turn <= DOUBLING_RANKS ? 2 * sign : sign;
    if (r->op == TUTTI_PROD || r->op == TUTTI_MIN || r->op == TUTTI_MAX)
        return sign * (double)(1 + random % exact_range(r));

    uint64_t adding = adding_ranks(r);
    return turn < adding ? sign * (double)(1 + random % (sum_budget(r) / adding)) : 0;
}

static double real_result(const struct bench_reduction *r, uint64_t position)
{
    double result = r->op == TUTTI_PROD;
    for (int rank = 0; rank < r->ranks; rank++) {
        double x = real_input(r, rank, position);
        if (r->op == TUTTI_PROD)
            result *= x;
        else if (r->op == TUTTI_MIN || r->op == TUTTI_MAX)
            result = !rank || (x < result) == (r->op == TUTTI_MIN) ? x : result;
        else
            result += r->op == TUTTI_PREMULSUM ? x * scalar_of(rank) : x;
    }

    if (r->op == TUTTI_AVG) /* NCCL defines it with 1/n rounded to the type */
        result *= decode_positive(r->type, value_encode(r->type, 1.0 / r->ranks));
    return result;
}

/* ---- Either ---- */

uint64_t bench_value_input(const struct bench_reduction *reduction, int rank, uint64_t position)
{
    if (!formats[reduction->type].digits)
        return integer_input(reduction, rank, position);
    return value_encode(reduction->type, real_input(reduction, rank, position));
}

uint64_t bench_value_result(const struct bench_reduction *reduction, uint64_t position)
{
    if (!formats[reduction->type].digits)
        return integer_result(reduction, position);
    return value_encode(reduction->type, real_result(reduction, position));
}

uint64_t bench_value_scalar(tutti_type type, int rank)
{
    return formats[type].digits ? value_encode(type, scalar_of(rank)) : (uint64_t)scalar_of(rank);
}

/* One unit in the last place for all the products together, and half a unit for each addition and
 * for our own rounding. */
uint64_t bench_value_tolerance(const struct bench_reduction *reduction)
{
    return value_rounds(reduction) ? 1 + (adding_ranks(reduction) + 1) / 2 : 0;
}
