/* The integer micro-kernel. Every block type unpacks to one panel form, so one kernel serves them all.
 *
 * A panel has one weight row in each lane. Its codes are unsigned bytes, four consecutive columns to a lane, and an
 * input's four signed bytes are broadcast against them. A code is a level plus `centre`; the inputs carry what that
 * adds to each group's sum, negated, and the sum starts from there. */
#ifndef INGOT_ENGINE_CPU_TILE_INT8_H
#define INGOT_ENGINE_CPU_TILE_INT8_H

#include "common/simd.h"
#include "formats/layout/types.h"

#include <stdlib.h>

#define INT8_VECTORS 2
#define INT8_PANEL (INT8_VECTORS * LANES)
#define INT8_INPUTS (SIMD_REGISTERS == 32 ? 6 : 4)

/* 32 rounded inputs. With groups of 32, only the first start and sum are used. */
struct int8_inputs {
    int8_t values[32];
    float scale;
    int32_t start[2];
    float sum[2]; /* of the values */
};

enum int8_dot {
    DOT_UNSIGNED,
    DOT_WIDENED, /* likewise, where a group's sum may not fit the hardware's 16 bits */
    DOT_SIGNED,  /* the panel holds the levels themselves, and sums start from 0 */
};

/* The properties that the kernel is specialised on. */
struct int8_shape {
    int group;
    int span; /* inputs that share a scale */
    bool affine;
    enum int8_dot dot;
};

#ifdef SIMD_SIGNED_DOT
#define INT8_USUAL_DOT DOT_SIGNED
#else
#define INT8_USUAL_DOT DOT_UNSIGNED
#endif

/* What makes every level unsigned. */
INLINE int int8_centre(const struct type_traits *traits)
{
    int centre = traits->affine ? 1 << (traits->bits - 1) : traits->zero;
    for (int i = 0; traits->levels && i < 16; i++)
        centre = MAX(centre, abs(traits->levels[i]));
    return centre;
}

INLINE struct int8_shape int8_shape_of(const struct type_traits *traits)
{
    struct int8_shape shape = {traits->group, traits->rounding == ROUND_INT8_PER_256 ? 256 : 32, traits->affine,
                               INT8_USUAL_DOT};
#ifdef SIMD_NARROW_DOT
    int product = int8_centre(traits) * 127;
    shape.dot = product * (traits->group / 2) <= INT16_MAX ? DOT_UNSIGNED
                : product * 4 <= INT16_MAX                 ? DOT_WIDENED
                                                           : DOT_SIGNED;
#endif
    return shape;
}

/* A panel is stored as three arrays, each [group or word][INT8_VECTORS]. */
struct int8_panel {
    const vfloat *codes, *steps, *offsets;
};

INLINE int32_t int8_start(const int8_t *values, struct int8_shape shape, int centre)
{
    int halves[2] = {0};
    for (int i = 0; i < shape.group; i += 4)
        for (int half = 0; half < 2; half++)
            halves[half] += values[i + 2 * half] + values[i + 2 * half + 1];
#ifdef SIMD_NARROW_DOT
    if (shape.dot == DOT_UNSIGNED)
        return (int32_t)((uint16_t)(-centre * halves[0]) | (uint32_t)(uint16_t)(-centre * halves[1]) << 16);
#endif
    return shape.dot == DOT_SIGNED ? 0 : -centre * (halves[0] + halves[1]);
}

#ifdef SIMD_NARROW_DOT
/* Sums are kept in 16-bit halves, which may wrap on the way since the centred total fits. Where it would not, products
 * are widened at once; and where even two of them would overflow, the levels stay signed. */
INLINE vint int8_step(vint sum, vint codes, vint values, enum int8_dot dot)
{
    vint halves = dot == DOT_SIGNED ? v_dot2_signed(codes, values) : v_dot2(codes, values);
    return dot == DOT_UNSIGNED ? v_add_halves(sum, halves) : v_add_widened(sum, halves);
}

INLINE vfloat int8_finish(vint sum, enum int8_dot dot)
{
    return v_float(dot == DOT_UNSIGNED ? v_add_widened(v_all_int(0), sum) : sum);
}
#else
INLINE vint int8_step(vint sum, vint codes, vint values, enum int8_dot)
{
    return v_dot4(sum, codes, values);
}

INLINE vfloat int8_finish(vint sum, enum int8_dot)
{
    return v_float(sum);
}
#endif

/* Adds group `half` of block `block` to `sums`; with a span of 256, without the inputs' scale. */
INLINE void tile_int8_group(struct int8_shape shape, struct int8_panel panel,
                            const struct int8_inputs *const inputs[INT8_INPUTS], int64_t block, int half,
                            vfloat sums[INT8_INPUTS][INT8_VECTORS])
{
    int64_t group = block * (32 / shape.group) + half;
    const vfloat *codes = panel.codes + group * (shape.group / 4) * INT8_VECTORS;
    vint dots[INT8_INPUTS][INT8_VECTORS];
    UNROLL
    for (int t = 0; t < INT8_INPUTS; t++)
        dots[t][0] = dots[t][1] = v_all_int(inputs[t][block].start[half]);

    UNROLL
    for (int word = 0; word < shape.group / 4; word++, codes += INT8_VECTORS) {
        UNROLL
        for (int t = 0; t < INT8_INPUTS; t++) {
            vint values = v_all_bytes(inputs[t][block].values + 16 * half + 4 * word);
            UNROLL
            for (int v = 0; v < INT8_VECTORS; v++)
                dots[t][v] = int8_step(dots[t][v], (vint)codes[v], values, shape.dot);
        }
    }

    UNROLL
    for (int t = 0; t < INT8_INPUTS; t++) {
        UNROLL
        for (int v = 0; v < INT8_VECTORS; v++) {
            vfloat dot = int8_finish(dots[t][v], shape.dot), step = panel.steps[group * INT8_VECTORS + v];
            vfloat part = shape.span == 32 ? dot * step : v_fma(dot, step, sums[t][v]);
            if (shape.affine)
                part = v_fma(panel.offsets[group * INT8_VECTORS + v], v_all(inputs[t][block].sum[half]), part);
            sums[t][v] = shape.span == 32 ? v_fma(part, v_all(inputs[t][block].scale), sums[t][v]) : part;
        }
    }
}

/* totals[t] = the products of the panel's rows with the first `depth` values of inputs[t]. */
INLINE void tile_int8(struct int8_shape shape, struct int8_panel panel, int64_t depth,
                      const struct int8_inputs *const inputs[INT8_INPUTS], vfloat totals[INT8_INPUTS][INT8_VECTORS])
{
    int64_t blocks = depth / 32, run = shape.span == 32 ? blocks : shape.span / 32;
    for (int64_t first = 0; first < blocks; first += run) {
        vfloat sums[INT8_INPUTS][INT8_VECTORS];
        UNROLL
        for (int t = 0; t < INT8_INPUTS; t++)
            sums[t][0] = sums[t][1] = v_all(0);
        for (int64_t block = first; block < first + run; block++) {
            tile_int8_group(shape, panel, inputs, block, 0, sums);
            if (shape.group == 16)
                tile_int8_group(shape, panel, inputs, block, 1, sums);
        }
        UNROLL
        for (int t = 0; t < INT8_INPUTS; t++) {
            vfloat scale = v_all(shape.span == 32 ? 1 : inputs[t][first].scale);
            UNROLL
            for (int v = 0; v < INT8_VECTORS; v++)
                totals[t][v] = v_fma(sums[t][v], scale, first ? totals[t][v] : v_all(0));
        }
    }
}

#endif
