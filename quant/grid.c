#include "quant/grid.h"

#include <stdio.h>
#include <stdlib.h>

/* clang-format off */
static const struct search searches[TYPE_COUNT] = {
    /*                main               flipped           refits, emphasis, unshrink */
    [TYPE_Q8_0]   = {{6, -4.0F, 0.2F},  {0},               0, 0, 0},
    [TYPE_Q4_0]   = {{9, -1.0F, 1.0F},  {3, -0.3F, 0.7F},  1, 1, 0.5F},
    [TYPE_Q5_0]   = {{12, -1.8F, 0.9F}, {3, -0.5F, 0.5F},  1, 1, 0.5F},
    [TYPE_Q4_1]   = {{4, -0.4F, 0.6F},  {0},               1, 1, 0.5F},
    [TYPE_Q5_1]   = {{4, -0.6F, 0.5F},  {0},               1, 1, 0.5F},
    [TYPE_Q2_K]   = {{3, -0.1F, 0.6F},  {0},               1, 1, 0.5F},
    [TYPE_Q3_K]   = {{7, -0.8F, 0.8F},  {3, -0.2F, 0.6F},  1, 1, 0.5F},
    [TYPE_Q4_K]   = {{4, -0.4F, 0.6F},  {0},               1, 1, 0.5F},
    [TYPE_Q5_K]   = {{4, -0.6F, 0.5F},  {0},               1, 1, 0.5F},
    [TYPE_Q6_K]   = {{16, -5.0F, 0.6F}, {0},               0, 1, 0.5F},
    [TYPE_IQ4_NL] = {{7, -1.2F, 1.2F},  {5, -0.8F, 1.2F},  1, 1, 0.5F},
    [TYPE_IQ4_XS] = {{7, -1.2F, 1.2F},  {5, -0.8F, 1.2F},  1, 1, 0.5F},
};
/* clang-format on */

static void set_table(struct grid *grid, const int8_t *levels)
{
    for (int i = 0; i < 16; i++)
        grid->levels[i] = levels[i];
    for (int depth = 0; depth < 4; depth++)
        for (int node = 0; node < 1 << depth; node++) {
            int above = (2 * node + 1) << (3 - depth);
            grid->midpoints[depth][node] = (grid->levels[above - 1] + grid->levels[above]) / 2;
        }
    grid->has_table = true;
    grid->low = grid->levels[0];
    grid->high = grid->levels[15];
}

struct grid grid_for(enum type type, bool has_importance)
{
    const struct type_traits *traits = &type_traits[type];
    const struct planar_layout *layout = &planar_layouts[type];
    int scale_bits = layout->scale_low.bits + layout->scale_high.bits;
    struct grid grid = {
        .group = traits->group,
        .groups = traits->block / traits->group,
        .affine = traits->affine,
        .low = (float)MAX(-traits->zero, -127), /* some kernels negate codes, and -128 has no negative */
        .high = (float)((1 << traits->bits) - 1 - traits->zero),
        .zero = traits->zero,
        .scale_low = (float)-layout->scale_zero,
        .scale_high = (float)((1 << scale_bits) - 1 - layout->scale_zero),
        .scale_zero = layout->scale_zero,
        .search = searches[type],
    };
    (void)has_importance;
    if (traits->levels)
        set_table(&grid, traits->levels);
    return grid;
}
