/* Vector primitives, for `*.simd.c` files only. Every lane-wise primitive gives the same bits on every target.
 *
 * A target header defines LANES and SIMD_REGISTERS, and these on the types below:
 *
 *   v_fma(a, b, c)        a * b + c, rounded once
 *   v_min, v_max(a, b)    a < b ? a : b and a > b ? a : b, so b if either is NaN
 *   v_min_signed          of 32-bit integers; likewise v_min_unsigned
 *   v_if_less(a, b, x, y) a < b ? x : y
 *   v_round, v_sqrt       round is to nearest, ties to even, for magnitudes below 2^22
 *   v_lookup(table, i)    table[i] of 16 floats; v_lookup8 when every i is below 8
 *   v_lookup_bytes        the same for each byte of a vector
 *   v_load_f16, v_store_f16, v_store_bytes   conversions; bytes must already be in range
 *   v_transpose(v)        of LANES vectors, in place
 *   v_dot4(sum, u, s)     adds to each lane the four products of its unsigned and its signed bytes
 *
 * With SIMD_NARROW_DOT, v_dot4 does not exist and integer products go through 16-bit sums; see simd/avx2.h.
 * With SIMD_SIGNED_DOT, both operands of v_dot4 are signed.
 * With SIMD_BF16, v_dot_bf16(sum, a, b) adds to each lane the two products of its BF16 pairs. */
#ifndef INGOT_COMMON_SIMD_H
#define INGOT_COMMON_SIMD_H

#include "common/cpu.h"
#include "common/half.h"

#if defined(SIMD_GENERIC)
#define LANES SIMD_GENERIC
#elif defined(__AVX512F__)
#define LANES 16
#elif defined(__ARM_NEON)
#define LANES 4
#else
#define LANES 8
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));
typedef uint32_t vuint __attribute__((vector_size(4 * LANES)));

INLINE vfloat v_load(const void *from)
{
    vfloat v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void v_store(void *to, vfloat v)
{
    memcpy(to, &v, sizeof v);
}

INLINE vint v_all_int(int32_t value)
{
    return (vint){0} + value;
}

INLINE vfloat v_all(float value)
{
    return value - (vfloat){0};
}

/* Four bytes, whatever they hold, in every lane. */
INLINE vint v_all_bytes(const void *from)
{
    int32_t word;
    memcpy(&word, from, sizeof word);
    return v_all_int(word);
}

INLINE vfloat v_float(vint v)
{
    return __builtin_convertvector(v, vfloat);
}

/* Truncates. */
INLINE vint v_int(vfloat v)
{
    return __builtin_convertvector(v, vint);
}

INLINE vfloat v_abs(vfloat v)
{
    return (vfloat)((vint)v & INT32_MAX);
}

#if defined(SIMD_GENERIC)
#include "common/simd/generic.h"
#elif defined(__AVX512F__)
#include "common/simd/avx512.h"
#elif defined(__ARM_NEON)
#include "common/simd/neon.h"
#else
#include "common/simd/avx2.h"
#endif

/* NaN becomes `low`. */
INLINE vfloat v_clamp(vfloat v, float low, float high)
{
    return v_min(v_max(v, v_all(low)), v_all(high));
}

/* The same for a range that holds 0, by the integer units, which are less busy. NaN becomes one of the ends. */
INLINE vfloat v_clamp_around_zero(vfloat v, float low, float high)
{
    return (vfloat)v_min_unsigned((vuint)v_min_signed((vint)v, (vint)v_all(high)), (vuint)v_all(low) | 1U << 31);
}

/* The first `count` floats, then `fill`. */
INLINE vfloat v_load_some(const float *from, int64_t count, float fill)
{
    if (count >= LANES)
        return v_load(from);
    vfloat v = v_all(fill);
    for (int i = 0; i < count; i++)
        v[i] = from[i];
    return v;
}

INLINE void v_store_some(float *to, int64_t count, vfloat v)
{
    if (count >= LANES)
        v_store(to, v);
    else
        for (int i = 0; i < count; i++)
            to[i] = v[i];
}

INLINE vfloat v_round_f16(vfloat v)
{
    uint16_t halves[LANES];
    v_store_f16(halves, v);
    return v_load_f16(halves);
}

/* e^x to about 1e-7 relative. It is 0 below -87, saturates above 88, and keeps NaN. */
INLINE vfloat v_exp(vfloat x)
{
    const vfloat shift = v_all(0x1.8p23F);
    vfloat bounded = v_min(v_all(88.0F), v_max(v_all(-87.0F), x));
    vfloat shifted = v_fma(bounded, v_all(1.44269504F), shift);
    vfloat n = shifted - shift;
    vfloat r = v_fma(n, v_all(2.12194440e-4F), v_fma(n, v_all(-0.693359375F), bounded));
    vfloat series = v_fma(r, v_all(1.0F / 720), v_all(1.0F / 120));
    series = v_fma(v_fma(series, r, v_all(1.0F / 24)), r, v_all(1.0F / 6));
    series = v_fma(v_fma(v_fma(series, r, v_all(0.5F)), r, v_all(1.0F)), r, v_all(1.0F));
    return v_if_less(x, v_all(-87.0F), v_all(0), series * (vfloat)(((vuint)shifted + 127) << 23));
}

INLINE vfloat v_sigmoid(vfloat x)
{
    return 1 / (1 + v_exp(-x));
}

/* bound * tanh(x / bound) */
INLINE vfloat v_soft_cap(vfloat x, float bound)
{
    return v_fma(v_sigmoid(x * (2 / bound)), v_all(2 * bound), v_all(-bound));
}

#endif
