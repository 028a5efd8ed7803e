/* What the kernels share. A warp's instructions must be defined before it. */
#ifndef INGOT_ENGINE_CUDA_KERNELS_LANES_H
#define INGOT_ENGINE_CUDA_KERNELS_LANES_H

#include "engine/cuda/kernels.h"
#include "engine/formulas.h"

/* The body does one lane's share of an item. */
#define KERNEL(name) INLINE void run_##name(const struct name##_arguments *a, int64_t item, int lane)

#define EACH_OF(i, count) for (int i = lane, end_##i = (int)(count); i < end_##i; i += WARP)

/* No lane may give NaN. */
INLINE float warp_largest(float value)
{
    uint32_t rank = warp_max(rank_of(value));
    return float_from_bits(rank >> 31 ? rank ^ 1U << 31 : ~rank);
}

INLINE float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

/* NaN is kept. */
INLINE float clamp(float x, float low, float high)
{
    return x < low ? low : x > high ? high : x;
}

#endif
