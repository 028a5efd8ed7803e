/* The only instructions that kernels use beyond plain C. Every lane must reach each call that crosses lanes.
 * The tests' mock defines them anew, and so runs the same kernels on a CPU. */
#ifndef INGOT_ENGINE_CUDA_KERNELS_WARP_H
#define INGOT_ENGINE_CUDA_KERNELS_WARP_H

#include "common/half.h"

#define ALL_LANES 0xFFFFFFFFU

INLINE float warp_sum(float value)
{
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

INLINE uint32_t warp_max(uint32_t value)
{
    return __reduce_max_sync(ALL_LANES, value);
}

INLINE uint32_t warp_ballot(bool vote)
{
    return __ballot_sync(ALL_LANES, vote);
}

INLINE uint16_t to_half(float value)
{
    return __half_as_ushort(__float2half_rn(value));
}

/* (pair - zero) * scale, on two F16 values in each word. */
INLINE uint32_t pair_rescale(uint32_t pair, uint32_t zero, uint32_t scale)
{
    asm("sub.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(zero));
    asm("mul.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(scale));
    return pair;
}

/* sums += a b, where a is 16 by 16 and b is 16 by 8, in F16. Lane 4c + t holds:
 *
 *     a[u]      row c + 8 (u % 2), columns 2t + 8 (u / 2) and the next
 *     b[u]      column c, rows 2t + 8u and the next
 *     sums[u]   row c + 8 (u / 2), column 2t + u % 2 */
INLINE void warp_mma(const uint32_t a[4], const uint32_t b[2], float sums[4])
{
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

#endif
