/* What the kernels share. A warp's instructions must be defined before it. */
#ifndef INGOT_ENGINE_CUDA_KERNELS_LANES_H
#define INGOT_ENGINE_CUDA_KERNELS_LANES_H

#include "engine/cuda/kernels.h"
#include "engine/formulas.h"

/* The body does one lane's share of an item. */
#define KERNEL(name) INLINE void run_##name(const struct name##_arguments *a, int64_t item, int lane)

#define EACH_OF(i, count) for (int i = lane, end_##i = (int)(count); i < end_##i; i += WARP)

/* A lane's share of 256 values of a row. It loads them all before it stores any, so that the loads overlap. */
#define SPAN (8 * WARP)
struct held {
    float at[SPAN / WARP];
};

/* Every lane goes round equally often. */
#define EACH_SPAN(i, count) for (int i = lane, end_##i = (int)(count) + lane; i < end_##i; i += SPAN)
#define EACH_HELD(j) \
    UNROLL           \
    for (int j = 0; j < SPAN / WARP; j++)

INLINE struct held held_load(const float *row, int i, int64_t count, float past_end)
{
    struct held held;
    EACH_HELD (j)
        held.at[j] = i + j * WARP < (int)count ? row[i + j * WARP] : past_end;
    return held;
}

INLINE void held_store(struct held held, float *row, int i, int64_t count)
{
    EACH_HELD (j)
        if (i + j * WARP < (int)count)
            row[i + j * WARP] = held.at[j];
}

INLINE void held_store_halves(struct held held, uint16_t *row, int i, int64_t count)
{
    EACH_HELD (j)
        if (i + j * WARP < (int)count)
            row[i + j * WARP] = to_half(held.at[j]);
}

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
