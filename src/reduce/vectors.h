/* The compiler's generic vectors, at the width of the instruction set that includes this file.
 * That set first defines VECTOR_BYTES, and then these functions, before it includes loops.h:
 *
 *   vec     load_part(const char *from, size_t bytes)       fewer than VECTOR_BYTES; the rest is 0
 *   void    store_part(char *to, vec value, size_t bytes)
 *   void    store_streaming(char *to, vec value)            `to` is aligned
 *   void    finish_streaming(void)                          orders those stores before later ones
 *   vec_f32 halves_to_floats(vec value, int part)           see "part" below
 *   vec     floats_to_halves(const vec_f32 parts[2])
 *
 * A vector of narrow elements widens to two or four vectors of floats, its parts. Which element
 * goes to which lane is free, as long as narrowing puts it back. */
#ifndef TUTTI_REDUCE_VECTORS_H
#define TUTTI_REDUCE_VECTORS_H

#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))

typedef VECTOR_OF(int8_t) vec_i8;
typedef VECTOR_OF(uint8_t) vec_u8;
typedef VECTOR_OF(int16_t) vec_i16;
typedef VECTOR_OF(uint16_t) vec_u16;
typedef VECTOR_OF(int32_t) vec_i32;
typedef VECTOR_OF(uint32_t) vec_u32;
typedef VECTOR_OF(int64_t) vec_i64;
typedef VECTOR_OF(uint64_t) vec_u64;
typedef VECTOR_OF(float) vec_f32;
typedef VECTOR_OF(double) vec_f64;
typedef vec_u32 vec; /* just bits */

INLINE vec load(const char *from)
{
    vec value;
    memcpy(&value, from, sizeof(value));
    return value;
}

INLINE void store(char *to, vec value)
{
    memcpy(to, &value, sizeof(value));
}

INLINE vec splat(uint32_t value)
{
    return (vec){0} + value;
}

/* `mask` is the result of a comparison. */
#define choose(mask, yes, no) (((vec)(mask) & (vec)(yes)) | (~(vec)(mask) & (vec)(no)))

/* For sets with no masked loads and stores. */
INLINE vec load_part_by_bytes(const char *from, size_t bytes)
{
    vec value = {0};
    memcpy(&value, from, bytes);
    return value;
}

INLINE void store_part_by_bytes(char *to, vec value, size_t bytes)
{
    memcpy(to, &value, bytes);
}

/* A binary format narrower than float, held in the low bits of each lane. */
struct minifloat {
    int bits, fraction_bits, bias;
    uint32_t largest;  /* finite magnitude */
    uint32_t overflow; /* what a greater one becomes */
    uint32_t infinity; /* 0 if it has none */
};

#define HALF ((struct minifloat){16, 10, 15, 0x7bff, 0x7c00, 0x7c00})
#define E4M3 ((struct minifloat){8, 3, 7, 0x7e, 0x7e, 0})
#define E5M2 ((struct minifloat){8, 2, 15, 0x7b, 0x7b, 0x7c})

enum {
    FLOAT_FRACTION_BITS = 23,
    FLOAT_BIAS = 127,
    FLOAT_INFINITY = 0x7f800000,
    FLOAT_NAN = 0x7fc00000,
};

/* Ignores the bits above the element. */
INLINE vec_f32 minifloat_widen(vec value, struct minifloat format)
{
    int shift = FLOAT_FRACTION_BITS - format.fraction_bits;
    uint32_t sign_bit = 1U << (format.bits - 1);
    uint32_t rebias = (uint32_t)(FLOAT_BIAS - format.bias) << FLOAT_FRACTION_BITS;
    vec magnitude = value & (sign_bit - 1);
    vec normal = (magnitude << shift) + rebias;

    /* A subnormal is its fraction under the smallest exponent, less the implied leading one. */
    vec smallest = splat(rebias + (1U << FLOAT_FRACTION_BITS));
    vec_f32 subnormal = (vec_f32)(normal + (1U << FLOAT_FRACTION_BITS)) - (vec_f32)smallest;
    vec special = choose(magnitude == format.infinity, splat(FLOAT_INFINITY), splat(FLOAT_NAN));
    vec result = choose((vec_i32)magnitude < 1 << format.fraction_bits, subnormal, normal);
    result = choose((vec_i32)magnitude > (int32_t)format.largest, special, result);
    return (vec_f32)(result | (value & sign_bit) << (32 - format.bits));
}

/* Rounds to nearest, ties to even. */
INLINE vec minifloat_narrow(vec_f32 value, struct minifloat format)
{
    int shift = FLOAT_FRACTION_BITS - format.fraction_bits;
    uint32_t sign_bit = 1U << (format.bits - 1);
    uint32_t rebias = (uint32_t)(FLOAT_BIAS - format.bias) << FLOAT_FRACTION_BITS;
    vec magnitude = (vec)value & INT32_MAX;
    vec normal =
        (magnitude - rebias + ((1U << (shift - 1)) - 1) + (magnitude >> shift & 1)) >> shift;

    /* Adding a float whose last place is the format's smallest step makes the processor round. */
    vec anchor = splat(rebias + ((uint32_t)(shift + 1) << FLOAT_FRACTION_BITS));
    vec subnormal = (vec)((vec_f32)magnitude + (vec_f32)anchor) - anchor;
    vec result = choose((vec_i32)magnitude < (int32_t)(rebias + (1U << FLOAT_FRACTION_BITS)),
                        subnormal, normal);
    result = choose((vec_i32)result > (int32_t)format.largest, splat(format.overflow), result);
    result = choose((vec_i32)magnitude > FLOAT_INFINITY, splat(sign_bit - 1), result);
    return result | ((vec)value >> (32 - format.bits) & sign_bit);
}

#endif
