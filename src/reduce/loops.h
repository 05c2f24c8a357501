/* The loops, written once over vectors.h. Each instruction set's file defines LOOPS_TABLE and
 * LOOPS_NAME and includes this one. The type and the operation are constants wherever these
 * functions are inlined, so each switch folds to one case. The head and tail of a buffer take the
 * same path as its middle, so an element's result can't depend on its position. */
#include "reduce/sets.h"

enum {
    /* Vectors kept in registers at a time. */
    ACCUMULATORS = 4,
};

INLINE int parts_of(tutti_type type)
{
    if (type == TUTTI_f8e4m3 || type == TUTTI_f8e5m2)
        return 4;
    return type == TUTTI_float16 || type == TUTTI_bfloat16 ? 2 : 1;
}

INLINE vec widen(tutti_type type, vec value, int part)
{
    switch (type) {
    case TUTTI_float16:
        return (vec)halves_to_floats(value, part);
    case TUTTI_bfloat16:
        return part ? value & 0xffff0000 : value << 16;
    case TUTTI_f8e4m3:
        return (vec)minifloat_widen(value >> 8 * part, E4M3);
    case TUTTI_f8e5m2:
        return (vec)minifloat_widen(value >> 8 * part, E5M2);
    default:
        return value;
    }
}

/* Leaves the result in the upper half of each lane. */
INLINE vec round_to_bfloat16(vec value)
{
    vec rounded = value + 0x7fff + (value >> 16 & 1);
    return choose((vec_i32)(value & INT32_MAX) > FLOAT_INFINITY, splat(FLOAT_NAN), rounded);
}

INLINE vec narrow(tutti_type type, const vec *parts)
{
    vec packed = {0};
    switch (type) {
    case TUTTI_float16:
        return floats_to_halves((vec_f32[]){(vec_f32)parts[0], (vec_f32)parts[1]});
    case TUTTI_bfloat16:
        return round_to_bfloat16(parts[0]) >> 16 | (round_to_bfloat16(parts[1]) & 0xffff0000);
    case TUTTI_f8e4m3:
    case TUTTI_f8e5m2:

#pragma GCC unroll 4
        for (int part = 0; part < 4; part++)
            packed |= minifloat_narrow((vec_f32)parts[part], type == TUTTI_f8e4m3 ? E4M3 : E5M2)
                      << 8 * part;
        return packed;
    default:
        return parts[0];
    }
}

/* Signed integers add and multiply as unsigned: the same bits, and overflow is defined. A NaN
 * differs from itself, and loses to any number. */
#define COMBINE(name, wrapping, ordered)                                                        \
    INLINE vec name(tutti_redop op, vec a, vec b)                                               \
    {                                                                                           \
        ordered kept = (ordered)a, same = kept, next = (ordered)b;                              \
        if (op == TUTTI_MAX)                                                                    \
            return choose((next > kept) | (kept != same), b, a);                                \
        if (op == TUTTI_MIN)                                                                    \
            return choose((next < kept) | (kept != same), b, a);                                \
        return (vec)(op == TUTTI_PROD ? (wrapping)a * (wrapping)b : (wrapping)a + (wrapping)b); \
    }
COMBINE(combine_i8, vec_u8, vec_i8)
COMBINE(combine_u8, vec_u8, vec_u8)
COMBINE(combine_i16, vec_u16, vec_i16)
COMBINE(combine_u16, vec_u16, vec_u16)
COMBINE(combine_i32, vec_u32, vec_i32)
COMBINE(combine_u32, vec_u32, vec_u32)
COMBINE(combine_i64, vec_u64, vec_i64)
COMBINE(combine_u64, vec_u64, vec_u64)
COMBINE(combine_f32, vec_f32, vec_f32)
COMBINE(combine_f64, vec_f64, vec_f64)

INLINE vec combine(tutti_type type, tutti_redop op, vec a, vec b)
{
    if (op == TUTTI_AND)
        return a & b;
    if (op == TUTTI_OR)
        return a | b;
    if (op == TUTTI_XOR)
        return a ^ b;

    switch (type) {
    case TUTTI_int8:
        return combine_i8(op, a, b);
    case TUTTI_uint8:
        return combine_u8(op, a, b);
    case TUTTI_int16:
        return combine_i16(op, a, b);
    case TUTTI_uint16:
        return combine_u16(op, a, b);
    case TUTTI_int32:
        return combine_i32(op, a, b);
    case TUTTI_uint32:
        return combine_u32(op, a, b);
    case TUTTI_int64:
        return combine_i64(op, a, b);
    case TUTTI_uint64:
        return combine_u64(op, a, b);
    case TUTTI_float64:
        return combine_f64(op, a, b);
    default:
        return combine_f32(op, a, b);
    }
}

/* A float holds the quotient of two bytes closely enough to truncate it. */
INLINE vec divide_bytes(vec sum, int n, bool is_signed)
{
    vec packed = {0};
#pragma GCC unroll 4
    for (int part = 0; part < 4; part++) {
        vec top = sum << (24 - 8 * part);
        vec_i32 byte = is_signed ? (vec_i32)top >> 24 : (vec_i32)(top >> 24);
        vec_f32 quotient = __builtin_convertvector(byte, vec_f32) / (float)n;
        packed |= ((vec) __builtin_convertvector(quotient, vec_i32) & 0xff) << 8 * part;
    }

    return packed;
}

INLINE vec divide(tutti_type type, vec sum, int n)
{
    switch (type) {
    case TUTTI_int32:
        return (vec)((vec_i32)sum / n);
    case TUTTI_uint32:
        return sum / (uint32_t)n;
    case TUTTI_int64:
        return (vec)((vec_i64)sum / n);
    case TUTTI_uint64:
        return (vec)((vec_u64)sum / (uint64_t)n);
    default:
        return divide_bytes(sum, n, type == TUTTI_int8);
    }
}

INLINE vec splat_element(uint64_t bits, unsigned size)
{
    switch (size) {
    case 1:
        return (vec)((vec_u8){0} + (uint8_t)bits);
    case 2:
        return (vec)((vec_u16){0} + (uint16_t)bits);
    case 4:
        return splat((uint32_t)bits);
    default:
        return (vec)((vec_u64){0} + bits);
    }
}

/* What is constant in one loop. */
struct flavour {
    tutti_type type;
    unsigned size;
    tutti_redop op;
};

/* Brings one source into the accumulators: `vectors` whole ones, or else `tail` bytes. */
INLINE void accumulate(struct flavour is, const struct tutti_reduce_args *reduce, int source,
                       bool first, size_t offset, int vectors, size_t tail, vec *sums)
{
    const char *from = reduce->source[source] + offset;
    const int parts = parts_of(is.type);
    vec scale = {0};

    if (is.op == TUTTI_PREMULSUM)
        scale = widen(is.type, splat_element(reduce->scalar[source], is.size), 0);

#pragma GCC unroll 4
    for (int i = 0; i < vectors; i++) {
        vec loaded = tail ? load_part(from, tail) : load(from + i * VECTOR_BYTES);

#pragma GCC unroll 4
        for (int part = 0; part < parts; part++) {
            vec *sum = &sums[i * parts + part];
            vec value = widen(is.type, loaded, part);
            if (is.op == TUTTI_PREMULSUM)
                value = combine(is.type, TUTTI_PROD, value, scale);
            *sum = first ? value : combine(is.type, is.op, *sum, value);
        }
    }
}

INLINE void reduce_vectors(struct flavour is, const struct tutti_reduce_args *reduce, size_t offset,
                           int vectors, size_t tail, int streamed)
{
    vec sums[ACCUMULATORS], results[ACCUMULATORS];
    accumulate(is, reduce, 0, true, offset, vectors, tail, sums);

    for (int source = 1; source < reduce->sources; source++)
        accumulate(is, reduce, source, false, offset, vectors, tail, sums);

#pragma GCC unroll 4
    for (int i = 0; i < vectors; i++)
        results[i] = is.op == TUTTI_AVG ? divide(is.type, sums[i], reduce->sources)
                                        : narrow(is.type, &sums[i * parts_of(is.type)]);

    for (int target = 0; target < reduce->targets; target++) {
        char *to = reduce->target[target] + offset;

#pragma GCC unroll 4
        for (int i = 0; i < vectors; i++) {
            if (tail)
                store_part(to, results[i], tail);
            else if (target < streamed)
                store_streaming(to + i * VECTOR_BYTES, results[i]);
            else
                store(to + i * VECTOR_BYTES, results[i]);
        }
    }
}

/* Streaming stores need alignment, so only targets that are aligned like the first can use them. */
static int count_streamable(const struct tutti_reduce_args *reduce, unsigned size)
{
    uintptr_t first = (uintptr_t)reduce->target[0];
    int count = 0;
    while (first % size == 0 && count < reduce->streamed &&
           ((uintptr_t)reduce->target[count] - first) % VECTOR_BYTES == 0)
        count++;
    return count;
}

INLINE void reduce_all(struct flavour is, const struct tutti_reduce_args *shared)
{
    const struct tutti_reduce_args reduce =
        *shared; /* a copy that no store to a target can alias */
    const int vectors = ACCUMULATORS / parts_of(is.type);
    const size_t stride = (size_t)vectors * VECTOR_BYTES;
    const int streamed = reduce.streamed ? count_streamable(shared, is.size) : 0;
    size_t head =
        reduce.bytes > 8 * stride || streamed ? -(uintptr_t)reduce.target[0] % VECTOR_BYTES : 0;

    head -= head % is.size;
    for (size_t offset = 0; offset < reduce.bytes; head = 0) {
        for (; !head && reduce.bytes - offset >= stride; offset += stride)
            reduce_vectors(is, &reduce, offset, vectors, 0, streamed);
        size_t left = reduce.bytes - offset, odd = head && head < left ? head : left;
        if (!odd)
            break;
        reduce_vectors(is, &reduce, offset, 1, odd < VECTOR_BYTES ? odd : 0, 0);
        offset += odd < VECTOR_BYTES ? odd : VECTOR_BYTES;
    }

    if (streamed)
        finish_streaming();
}

#define LOOP(name, bytes, op)                                                  \
    static void reduce_##name##_##op(const struct tutti_reduce_args *reduce)   \
    {                                                                          \
        reduce_all((struct flavour){TUTTI_##name, bytes, TUTTI_##op}, reduce); \
    }
#define ENTRY(name, bytes, op) [TUTTI_##name][TUTTI_##op] = reduce_##name##_##op,

/* Each list calls X for every loop of one type. */
#define COMMON_OPS(name, bytes) \
    X(name, bytes, SUM) X(name, bytes, PROD) X(name, bytes, MAX) X(name, bytes, MIN)
#define REAL_OPS(name, bytes) COMMON_OPS(name, bytes) X(name, bytes, PREMULSUM)
#define INTEGER_OPS(name, bytes) REAL_OPS(name, bytes) X(name, bytes, AVG)
#define BITWISE_OPS(name, bytes) X(name, bytes, AND) X(name, bytes, OR) X(name, bytes, XOR)
#define ALL_LOOPS                    \
    TUTTI_INTEGER_TYPES(INTEGER_OPS) \
    TUTTI_REAL_TYPES(REAL_OPS) TUTTI_HOST_TYPES(COMMON_OPS) BITWISE_OPS(uint8, 1)

#define X LOOP
ALL_LOOPS
#undef X

const struct tutti_loops LOOPS_TABLE = {
    .name = LOOPS_NAME,
    .copy = reduce_uint8_SUM,
#define X ENTRY
    .reduce = {ALL_LOOPS},
#undef X
};
