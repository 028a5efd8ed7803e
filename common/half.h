/* Scalar 16-bit and 8-bit floats. Narrowing rounds to nearest, ties to even. */
#ifndef INGOT_COMMON_HALF_H
#define INGOT_COMMON_HALF_H

#include "common/base.h"

#include <string.h>

#ifdef __F16C__
#include <immintrin.h>
#endif

#define F16_MAX 65504.0F
#define E4M3_MAX 448.0F

INLINE uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE float f16_widen(uint16_t half)
{
#ifdef __F16C__
    return _cvtsh_ss(half);
#else
    uint32_t magnitude = (uint32_t)(half & 0x7FFF) << 13;
    bool special = (half & 0x7C00) == 0x7C00;
    uint32_t bits = special ? magnitude | 0x7F800000 : float_bits(float_from_bits(magnitude) * 0x1p112F);
    return float_from_bits(bits | (uint32_t)(half & 0x8000) << 16);
#endif
}

INLINE uint16_t f16_narrow(float value)
{
#ifdef __F16C__
    return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
#else
    uint32_t sign = float_bits(value) >> 16 & 0x8000, magnitude = float_bits(value) & 0x7FFFFFFF;
    if (magnitude >= float_bits(65520.0F))
        return (uint16_t)(sign | (magnitude > 0x7F800000 ? 0x7E00 : 0x7C00));
    if (magnitude < float_bits(0x1p-14F)) /* the sum's last place is a subnormal's, so the adder rounds it */
        return (uint16_t)(sign | (float_bits(float_from_bits(magnitude) + 0.5F) - float_bits(0.5F)));
    return (uint16_t)(sign | (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13);
#endif
}

INLINE float bf16_widen(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}

INLINE uint16_t bf16_narrow(float value)
{
    uint32_t bits = float_bits(value);
    bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return (uint16_t)((is_nan ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

/* The F16 that is worth 1/256 of an E4M3. */
INLINE uint16_t e4m3_in_f16(uint8_t byte)
{
    return (uint16_t)((byte & 0x80) << 8 | (byte & 0x7F) << 7 | ((byte & 0x7F) == 0x7F ? 0x4000 : 0));
}

INLINE float e4m3_widen(uint8_t byte)
{
    return f16_widen(e4m3_in_f16(byte)) * 256;
}

/* For a finite value; it saturates. */
INLINE uint8_t e4m3_narrow(float value)
{
    int32_t magnitude = MIN((int32_t)(float_bits(value) & INT32_MAX), (int32_t)float_bits(E4M3_MAX));
    int32_t subnormal = (int32_t)(float_bits(float_from_bits((uint32_t)magnitude) + 0x1p14F) - float_bits(0x1p14F));
    int32_t normal = (magnitude - (120 << 23) + 0x7FFFF + (magnitude >> 20 & 1)) >> 20;
    int32_t is_subnormal = -(magnitude < (int32_t)float_bits(0x1p-6F));
    return (uint8_t)((float_bits(value) >> 24 & 0x80) |
                     (uint32_t)((subnormal & is_subnormal) | (normal & ~is_subnormal)));
}

/* 2^(byte - 127); 255 is NaN. */
INLINE float e8m0_widen(uint8_t byte)
{
    return float_from_bits((uint32_t)byte << 23 | (byte == 0 || byte == 255 ? 1U << 22 : 0));
}

#endif
