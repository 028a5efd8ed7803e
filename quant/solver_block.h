/* From fitted groups to a block's stored scales and bytes, for the solver with and without error feedback. */
#ifndef INGOT_QUANT_SOLVER_BLOCK_H
#define INGOT_QUANT_SOLVER_BLOCK_H

#include "formats/layout/pack.h"
#include "quant/solver_lattice.h"

/* The stored fields of up to MAX_BLOCK columns. */
struct solution {
    vfloat d[MAX_GROUPS][2];     /* of each block: d, dmin */
    vint scales[2 * MAX_GROUPS]; /* of a block that has them: the scales, then the mins */
    vint codes[MAX_BLOCK];       /* on a lattice, of each run */
};

/* Makes the errors of large weights count more. */
INLINE void emphasize(const vfloat *x, int count, vfloat *w)
{
    vfloat squares[4] = {0};
    for (int i = 0; i < count; i += 4)
        for (int j = 0; j < 4; j++)
            squares[j] = v_fma(x[i + j], x[i + j], squares[j]);
    vfloat total = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    vfloat per_mean_square = (float)count / (total + NEGLIGIBLE * NEGLIGIBLE);
    for (int i = 0; i < count; i++)
        w[i] *= v_sqrt(v_fma(x[i] * x[i], per_mean_square, v_all(1)));
}

/* To F16. Among subnormals it rounds away from zero, since a scale that is too small would clip its block. */
INLINE vfloat snap_scale(vfloat scale)
{
    vfloat nudge = (vfloat)(((vint)scale & INT32_MIN) | (vint)v_all(0x1p-25F));
    scale = v_if_less(v_abs(scale), v_all(0x1p-20F), scale + nudge, scale);
    return v_round_f16(v_clamp(scale, -F16_MAX, F16_MAX));
}

INLINE vfloat snap_step(const struct integer_grid *grid, vfloat step)
{
    if (grid->step_type == TYPE_F16)
        return snap_scale(step);
    if (grid->step_type == TYPE_F32 && !grid->narrowed)
        return step;
    return (vfloat)(((vuint)step + 0x7FFF + ((vuint)step >> 16 & 1)) & 0xFFFF0000);
}

INLINE vfloat fit_integer_step(const struct integer_grid *integers, const struct grid *grid, const struct group *group)
{
    return snap_step(integers, grid->search.main.count ? fit_group(grid, SYMMETRIC, group).step : fit_row(grid, group));
}

/* Fits each group of a block. The result's step and offset are the block's `d` and `dmin`, as they will be stored. */
INLINE struct fit fit_block(const struct grid *grid, enum grid_kind kind, const vfloat *x, const vfloat *w,
                            vfloat *centred, struct group *groups, struct fit *fits)
{
    vfloat d = v_all(0), dmin = v_all(0);
    for (int g = 0; g < grid->groups; g++) {
        group_prepare(grid, kind, x + g * grid->group, w + g * grid->group, centred + g * grid->group, &groups[g]);
        if (kind == TABLE && grid->coarse.most > 0)
            return (struct fit){.step = fit_coarse_step(grid, groups)};
        fits[g] = fit_group(grid, kind, &groups[g]);
        d = larger_magnitude(d, fits[g].step);
        dmin = larger_magnitude(dmin, fits[g].offset);
    }
    float extreme = grid->groups == 1 ? 1 : kind == AFFINE ? grid->scale_high : grid->scale_low;
    return (struct fit){.step = snap_scale(d / extreme), .offset = snap_scale(dmin / extreme)};
}

INLINE void store_group_scales(const struct grid *grid, struct fit integers, int group, vint *scales)
{
    scales[group] = v_int(integers.step) + grid->scale_zero;
    scales[grid->groups + group] = v_int(integers.offset);
}

INLINE void store_block_scales(const struct grid *grid, struct fit block, vfloat stored[2])
{
    stored[0] = block.step;
    stored[1] = grid->groups == 1 ? -block.offset : block.offset;
}

/* `count` values of each lane become that row's bytes, padded with zeros to whole vectors. */
static void rows_of_bytes(const vint *values, int count, uint8_t rows[LANES][MAX_BLOCK])
{
    for (int at = 0; at < count; at += 4 * LANES) {
        vfloat tile[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++) {
            const vuint *four = (const vuint *)values + at + 4 * i;
            tile[i] = at + 4 * i < count ? (vfloat)(four[0] | four[1] << 8 | four[2] << 16 | four[3] << 24) : v_all(0);
        }
        v_transpose(tile);
        UNROLL
        for (int row = 0; row < LANES; row++)
            v_store(rows[row] + at, tile[row]);
    }
}

INLINE void pack_block(enum type type, const vfloat (*d)[2], int64_t rows, uint8_t scales[][MAX_BLOCK],
                       const uint8_t *codes, uint8_t *out, int64_t row_bytes)
{
    uint16_t halves[2][LANES];
    v_store_f16(halves[0], d[0][0]);
    v_store_f16(halves[1], d[0][1]);
    for (int row = 0; row < rows; row++, codes += MAX_BLOCK, out += row_bytes) {
        float steps[4] = {0};
        for (int g = 0; type_is_fp4(type) && g < type_traits[type].block / type_traits[type].group; g++)
            steps[g] = d[g][0][row];
        if (type_is_fp4(type))
            pack_fp4(type, steps, codes, out);
        else if (planar_layouts[type].low.bits)
            planar_pack(type, (uint16_t[]){halves[0][row], halves[1][row]}, scales[row], codes, out);
        else
            pack_few_levels(type, halves[0][row], codes, out);
    }
}

INLINE void pack_rows(enum type type, const struct solution *solution, int count, int64_t rows, uint8_t *out,
                      int64_t row_bytes)
{
    const struct type_traits *traits = &type_traits[type];
    int groups = traits->block / traits->group;
    uint8_t codes[LANES][MAX_BLOCK], scales[LANES][MAX_BLOCK];
    rows_of_bytes(solution->codes, count, codes);
    if (planar_layouts[type].scale_low.bits)
        rows_of_bytes(solution->scales, 2 * groups, scales);
    for (int block = 0; block < count / traits->block; block++)
        pack_block(type, solution->d + block * (type_is_fp4(type) ? groups : 1), rows, scales,
                   (const uint8_t *)codes + block * traits->block, out + block * traits->bytes, row_bytes);
}

static void pack_lattice(enum type type, const struct lattice_grid *grid, const struct solution *solution, int64_t rows,
                         uint8_t *out, int64_t row_bytes)
{
    uint16_t d[LANES];
    v_store_f16(d, solution->d[0][0]);
    for (int row = 0; row < rows; row++) {
        struct lattice_block block = {d[row]};
        for (int g = 0; g < MAX_BLOCK / type_traits[type].group; g++)
            block.scales[g] = (uint8_t)solution->scales[g][row];
        for (int i = 0; i < BLOCK_RUNS; i++) {
            uint32_t code = (uint32_t)solution->codes[i][row];
            for (int k = 0; k < RUN / grid->lattice->length; k++)
                block.entries[i][k] =
                    (uint16_t)lattice_entry_number(&grid->index, grid->lattice->length, code >> 12 * k);
            block.signs[i] = (uint8_t)(code >> SIGNS_AT);
        }
        lattice_pack(type, &block, out + row * row_bytes);
    }
}

static void pack(enum type type, const struct solution *solution, int count, int64_t rows, uint8_t *out,
                 int64_t row_bytes)
{
#define PACK(name)                                                     \
    case TYPE_##name:                                                  \
        pack_rows(TYPE_##name, solution, count, rows, out, row_bytes); \
        break;

    switch (type) {
        SCALAR_TYPES(PACK)
    default:
        assert(!"not a scalar type");
    }
}

#endif
