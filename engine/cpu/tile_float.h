/* The floating-point micro-kernel, shared by products and attention. A panel has one matrix row in each lane. */
#ifndef INGOT_ENGINE_CPU_TILE_FLOAT_H
#define INGOT_ENGINE_CPU_TILE_FLOAT_H

#include "common/simd.h"

#define FLOAT_VECTORS (SIMD_REGISTERS / 8)
#define FLOAT_PANEL (FLOAT_VECTORS * LANES)
#define FLOAT_INPUTS 6

/* sums[t] += panel[k] * inputs[t][k * stride] over `depth` values of k. With `pairs`, each of those words is two BF16.
 */
INLINE void tile_float(const vfloat *panel, int64_t depth, const float *const inputs[FLOAT_INPUTS], int64_t stride,
                       bool pairs, vfloat sums[FLOAT_INPUTS][FLOAT_VECTORS])
{
    for (int64_t k = 0; k < depth; k++, panel += FLOAT_VECTORS) {
        UNROLL
        for (int t = 0; t < FLOAT_INPUTS; t++) {
            vfloat x = (vfloat)v_all_bytes(inputs[t] + k * stride);
            UNROLL
            for (int v = 0; v < FLOAT_VECTORS; v++)
#ifdef SIMD_BF16
                sums[t][v] = pairs ? v_dot_bf16(sums[t][v], panel[v], x) : v_fma(panel[v], x, sums[t][v]);
#else
                sums[t][v] = v_fma(panel[v], x, sums[t][v]);
#endif
        }
    }
    (void)pairs;
}

/* Turns `count` words of each of `rows` rows into `count` vectors, `spacing` vectors apart. Missing rows repeat the
 * last one. */
INLINE void gather_lanes(const void *from, int64_t stride_bytes, int64_t rows, int64_t count, vfloat *to,
                         int64_t spacing)
{
    for (int64_t at = 0; at < count; at += LANES) {
        vfloat tile[LANES];
        const char *column = (const char *)from + 4 * at;
        if (count - at < LANES) {
            memset(tile, 0, sizeof tile);
            for (int row = 0; row < LANES; row++)
                memcpy(&tile[row], column + MIN(row, rows - 1) * stride_bytes, 4 * (size_t)(count - at));
            v_transpose(tile);
            for (int i = 0; i < count - at; i++)
                to[(at + i) * spacing] = tile[i];
            break;
        }
        vfloat whole[LANES];
        UNROLL
        for (int row = 0; row < LANES; row++)
            whole[row] = v_load(column + MIN(row, rows - 1) * stride_bytes);
        v_transpose(whole);
        UNROLL
        for (int i = 0; i < LANES; i++)
            to[(at + i) * spacing] = whole[i];
    }
}

#endif
