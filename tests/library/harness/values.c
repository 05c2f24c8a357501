/* The inputs and results of a call. A long block repeats itself, so that the slow reference runs
 * on one period only. The periods are prime, so data that lands in the wrong chunk still shows. */
#include "harness/call.h"
#include "harness/tester.h"

#include <string.h>

static const size_t periods[] = {
    [VALUES_ORDINARY] = 127, [VALUES_AWKWARD] = 4093, [VALUES_EVERY] = PATTERN_COUNT + 1};

uint64_t hash(uint64_t a, uint64_t b)
{
    uint64_t x = a + (b + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* Products stay away from zero and infinity: integers are odd, and reals lie in [0.5, 2). */
static uint64_t ordinary(const struct call *call, uint64_t random)
{
    const struct format *format = &formats[call->type];
    uint64_t one = UINT64_C(1) << format->fraction_bits;
    if (!format->fraction_bits)
        return random | (call->op == TUTTI_PROD);
    uint64_t exponent = format->bias - hash(random, 0) % (call->op == TUTTI_PROD ? 2 : 5);
    return (random & element_sign_bit(call->type)) | exponent * one | random % one;
}

static uint64_t awkward(tutti_type type, uint64_t random)
{
    const struct format *format = &formats[type];
    uint64_t sign = element_sign_bit(type), step = UINT64_C(1) << format->fraction_bits;
    uint64_t one = format->bias * step, half_ulp = one - (format->fraction_bits + 1) * step;
    uint64_t top = format->largest;
    const uint64_t edges[] = {
        0,
        0,
        1,
        2,
        3,
        step - 1,
        step,
        step + 1,
        random % step, /* zeros and subnormals */
        one,
        one + 1,
        one - 1,
        one - step,
        one + step / 2,
        half_ulp,
        half_ulp + 1, /* ties */
        top,
        top - 1,
        top - step,
        top + 1,
        top + 2,
        sign - 1, /* overflow, infinity and NaN */
    };
    uint64_t choice = hash(random, 0) % (COUNT_OF(edges) * 3 / 2);
    return choice < COUNT_OF(edges) ? edges[choice] ^ (random & sign) : random;
}

static uint64_t input(const struct call *call, int rank, int block, size_t index)
{
    uint64_t random =
        hash(call->seed + call->draw, (index * TUTTI_MAX_RANKS + rank) * TUTTI_MAX_RANKS + block);
    uint64_t sign = element_sign_bit(call->type), bits;
    if (call->values == VALUES_ORDINARY)
        bits = ordinary(call, random);
    else if (call->values == VALUES_EVERY && rank == 0)
        bits = index;
    else if (call->values == VALUES_EVERY && rank == 1 && formats[call->type].size == 1)
        bits = index >> 8;
    else
        bits = awkward(call->type, random);
    return bits & (sign | (sign - 1));
}

uint64_t call_scalar(const struct call *call, int rank)
{
    uint64_t sign = element_sign_bit(call->type);
    uint64_t seed = call->seed + (call->scalar_in_memory ? call->draw : 0);
    return ordinary(call, hash(~seed, rank)) & (sign | (sign - 1));
}

static size_t period_of(const struct call *call)
{
    return call->count < periods[call->values] ? call->count : periods[call->values];
}

static void repeat_period(const struct call *call, char *block)
{
    size_t size = formats[call->type].size, total = call->count * size;
    for (size_t done = period_of(call) * size; done < total; done *= 2)
        memcpy(block + done, block, done < total - done ? done : total - done);
}

static void write_block(const struct call *call, int rank, int block, char *out)
{
    for (size_t i = 0; i < period_of(call); i++)
        element_store(call->type, out, i, input(call, rank, block, i));
    repeat_period(call, out);
}

static int call_host_of(const struct call *call, int rank)
{
    return call->hosts ? call->hosts[rank] : tester_host_of(rank);
}

/* Each host reduces its own ranks, and then the hosts are reduced in the order of their first
 * ranks. An average is a sum until the end, or from the start scaled by what it makes of a lone
 * 1. */
static uint64_t fold_by_host(const struct call *call, int ranks, const uint64_t *inputs,
                             const uint64_t *scalars)
{
    const struct format *format = &formats[call->type];
    const bool averages = call->op == TUTTI_AVG, scales = averages && format->fraction_bits;
    uint64_t ones[TUTTI_MAX_RANKS] = {(uint64_t)format->bias << format->fraction_bits};
    uint64_t parts[TUTTI_MAX_RANKS] = {0}, own[TUTTI_MAX_RANKS], own_scalars[TUTTI_MAX_RANKS];
    uint64_t share = scales ? reference_reduce(call->type, TUTTI_AVG, ranks, ones, NULL) : 0;
    tutti_redop within = scales ? TUTTI_PREMULSUM : averages ? TUTTI_SUM : call->op;
    bool taken[TUTTI_MAX_RANKS] = {false};
    int hosts = 0;
    for (int first = 0, count = 0; first < ranks; first++, count = 0) {
        for (int rank = first; rank < ranks; rank++) {
            if (taken[rank] || call_host_of(call, rank) != call_host_of(call, first))
                continue;
            taken[rank] = true;
            own[count] = inputs[rank];
            own_scalars[count++] = scales ? share : scalars[rank];
        }
        if (count == ranks)
            return reference_reduce(call->type, call->op, ranks, inputs, scalars);
        if (count)
            parts[hosts++] = reference_reduce(call->type, within, count, own, own_scalars);
    }
    if (averages && !scales)
        return reference_reduce(call->type, TUTTI_AVG, ranks, parts, NULL);
    return reference_reduce(call->type, within == TUTTI_PREMULSUM ? TUTTI_SUM : within, hosts,
                            parts, NULL);
}

static void write_fold(const struct call *call, int ranks, int block, char *out)
{
    uint64_t inputs[TUTTI_MAX_RANKS], scalars[TUTTI_MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        scalars[rank] = call_scalar(call, rank);
    for (size_t i = 0; i < period_of(call); i++) {
        for (int rank = 0; rank < ranks; rank++)
            inputs[rank] = input(call, rank, block, i);
        element_store(call->type, out, i,
                      options.hosts > 1
                          ? fold_by_host(call, ranks, inputs, scalars)
                          : reference_reduce(call->type, call->op, ranks, inputs, scalars));
    }
    repeat_period(call, out);
}

void call_write_input(const struct call *call, int ranks, int rank, char *source)
{
    for (int block = 0; block < (shapes[call->kind].splits ? ranks : 1); block++)
        write_block(call, rank, block, source + block * call->count * formats[call->type].size);
}

void call_write_result(const struct call *call, int ranks, int rank, char *target)
{
    const struct shape *shape = &shapes[call->kind];
    int block = shape->splits ? rank : 0;
    if (shape->reduces)
        write_fold(call, ranks, block, target);
    else if (!shape->joins)
        write_block(call, call->root, block, target);
    else
        for (int from = 0; from < ranks; from++)
            write_block(call, from, block, target + from * call->count * formats[call->type].size);
}
