#include "fake_arithmetic.h"

#include <math.h>
#include <stdbool.h>

static const struct format {
    int size;
    int digits, bias; /* of a floating-point type, and otherwise 0 */
    bool is_signed;   /* of an integer type */
} formats[ncclNumTypes] = {
    [ncclInt8] = {.size = 1, .is_signed = true},
    [ncclUint8] = {.size = 1},
    [ncclInt32] = {.size = 4, .is_signed = true},
    [ncclUint32] = {.size = 4},
    [ncclInt64] = {.size = 8, .is_signed = true},
    [ncclUint64] = {.size = 8},
    [ncclFloat16] = {.size = 2, .digits = 11, .bias = 15},
    [ncclFloat32] = {.size = 4, .digits = 24, .bias = 127},
    [ncclFloat64] = {.size = 8, .digits = 53, .bias = 1023},
    [ncclBfloat16] = {.size = 2, .digits = 8, .bias = 127},
    [ncclFloat8e4m3] = {.size = 1, .digits = 4, .bias = 7},
    [ncclFloat8e5m2] = {.size = 1, .digits = 3, .bias = 15},
};

/* The tests' large buffers hold floats, so the processor converts that type. */
union float_bits {
    float number;
    uint32_t bits;
};

size_t fake_type_size(ncclDataType_t type)
{
    return formats[type].size;
}

static double to_double(ncclDataType_t type, uint64_t bits)
{
    if (type == ncclFloat32)
        return (union float_bits){.bits = bits}.number;

    const struct format *format = &formats[type];
    const int fraction = format->digits - 1;
    const uint64_t hidden = UINT64_C(1) << fraction, sign = UINT64_C(1) << (8 * format->size - 1);
    const int exponent = (int)((bits & (sign - 1)) >> fraction);
    const double size = ldexp((double)((bits & (hidden - 1)) | (exponent ? hidden : 0)),
                              (exponent ? exponent : 1) - format->bias - fraction);
    return bits & sign ? -size : size;
}

static uint64_t from_double(ncclDataType_t type, double number)
{
    if (!isfinite(number)) /* only in timed rounds, which nobody checks */
        return 0;
    if (type == ncclFloat32)
        return (union float_bits){.number = (float)number}.bits;

    const struct format *format = &formats[type];
    const int fraction = format->digits - 1, lowest = 1 - format->bias;
    const int exponent = number != 0 && ilogb(number) > lowest ? ilogb(number) : lowest;
    const uint64_t bits = ((uint64_t)(exponent - lowest) << fraction) +
                          (uint64_t)nearbyint(ldexp(fabs(number), fraction - exponent));
    return bits | (uint64_t)(number < 0) << (8 * format->size - 1);
}

static int64_t to_signed(ncclDataType_t type, uint64_t bits)
{
    const int unused = 64 - 8 * formats[type].size;
    return (int64_t)(bits << unused) >> unused;
}

static bool is_less(ncclDataType_t type, uint64_t a, uint64_t b)
{
    if (formats[type].digits)
        return to_double(type, a) < to_double(type, b);
    return formats[type].is_signed ? to_signed(type, a) < to_signed(type, b) : a < b;
}

uint64_t fake_combine(ncclDataType_t type, ncclRedOp_t op, uint64_t a, uint64_t b)
{
    if (op == ncclMin || op == ncclMax)
        return is_less(type, a, b) == (op == ncclMin) ? a : b;
    if (!formats[type].digits)
        return op == ncclProd ? a * b : a + b;

    const double x = to_double(type, a), y = to_double(type, b);
    return from_double(type, op == ncclProd ? x * y : x + y);
}

uint64_t fake_average_input(ncclDataType_t type, uint64_t input, int ranks)
{
    if (!formats[type].digits)
        return input;
    return fake_combine(type, ncclProd, input, from_double(type, 1.0 / ranks));
}

uint64_t fake_average_result(ncclDataType_t type, uint64_t sum, int ranks)
{
    if (formats[type].digits)
        return sum;
    if (formats[type].is_signed)
        return to_signed(type, sum) / ranks;
    return (sum & UINT64_MAX >> (64 - 8 * formats[type].size)) / ranks;
}
