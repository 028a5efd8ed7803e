#include "quant/grid.h"

/* The ranges minimise weighted error on real models; `make acceptance` checks them by KL divergence. */
/* clang-format off */
static const struct search searches[TYPE_COUNT][2] = {
    /*                 main, flipped, refits, emphasis                      the same, with trusted importance */
    [TYPE_Q8_0]   = {{{6, -3.9F, -0.1F}, {0},              0, true}, {{8, -6.0F, 0.0F},  {0},              0}},
    [TYPE_Q4_0]   = {{{8, -0.9F, 0.7F},  {4, -1.0F, 0.8F}, 0, true}, {{12, -0.9F, 5.0F}, {6, -1.7F, 2.0F}, 1}},
    [TYPE_Q5_0]   = {{{14, -2.9F, 0.5F}, {0},              0, true}, {{18, -6.0F, 4.0F}, {0},              1}},
    [TYPE_Q4_1]   = {{{4, -0.8F, 0.4F},  {0},              0, true}, {{5, -1.0F, 0.8F},  {0},              1}},
    [TYPE_Q5_1]   = {{{4, -1.0F, 0.2F},  {0},              0, true}, {{5, -1.6F, 0.6F},  {0},              1}},
    [TYPE_Q2_K]   = {{{3, -0.1F, 0.6F},  {0},              0, true}, {{4, -0.1F, 1.3F},  {0},              0, true}},
    [TYPE_Q3_K]   = {{{6, -0.4F, 0.7F},  {3, -0.2F, 0.4F}, 0, true}, {{10, -1.0F, 5.0F}, {6, -0.5F, 3.0F}, 1}},
    [TYPE_Q4_K]   = {{{4, -0.8F, 0.4F},  {0},              0, true}, {{5, -1.0F, 0.9F},  {0},              1}},
    [TYPE_Q5_K]   = {{{4, -1.0F, 0.2F},  {0},              0, true}, {{5, -1.6F, 0.6F},  {0},              1}},
    [TYPE_Q6_K]   = {{{14, -5.1F, 0.3F}, {0},              0, true}, {{16, -6.0F, 0.3F}, {0},              0}},
    [TYPE_IQ4_NL] = {{{6, -1.4F, 0.6F},  {5, -0.4F, 0.6F}, 0, true}, {{6, -2.4F, 1.2F},  {6, -1.4F, 2.3F}, 1}},
    [TYPE_IQ4_XS] = {{{6, -1.4F, 0.6F},  {5, -0.4F, 0.6F}, 0, true}, {{6, -2.4F, 1.2F},  {6, -1.4F, 2.3F}, 1}},
    [TYPE_TQ1_0]  = {{{3, 0.0F, 2.2F},   {0},              1, true}, {{4, 0.0F, 3.0F},   {0},              1, true}},
    [TYPE_TQ2_0]  = {{{3, 0.0F, 2.2F},   {0},              1, true}, {{4, 0.0F, 3.0F},   {0},              1, true}},
    [TYPE_Q1_0]   = {{{3, 0.0F, 30.0F},  {0},              0, true}, {{3, 0.0F, 30.0F},  {0},              0, true}},
    [TYPE_Q2_0]   = {{{3, 0.0F, 1.4F},   {3, 0.0F, 1.0F},  0, true}, {{3, 0.0F, 2.0F},   {4, 0.0F, 2.1F},  1, true}},
    [TYPE_MXFP4]  = {{{2, 0.0F},         {0},              0, true}, {{3, 7.5F},         {0},              0}},
    [TYPE_NVFP4]  = {{{8, 0.6F},         {0},              0, true}, {{10, 2.0F},        {0},              0}},
};
/* clang-format on */

/* Sorts the 16 levels that the codes stand for. */
static void set_table(struct grid *grid, const int8_t *levels)
{
    for (int code = 0; code < 16; code++) {
        int rank = 0;
        for (int other = 0; other < 16; other++)
            rank += levels[other] < levels[code] || (levels[other] == levels[code] && other < code);
        grid->levels[rank] = levels[code];
        grid->codes[rank] = (float)code;
    }
    for (int depth = 0; depth < 4; depth++)
        for (int node = 0; node < 1 << depth; node++) {
            int above = (2 * node + 1) << (3 - depth);
            grid->midpoints[depth][node] = (grid->levels[above - 1] + grid->levels[above]) / 2;
        }
    grid->has_table = true;
    grid->low = grid->levels[0];
    grid->high = grid->levels[15];
}

/* Where the common form that a type unpacks to is not the grid that it is solved on. */
static void specialize(struct grid *grid, enum type type)
{
    static const int8_t binary[16] = {-1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1}; /* by bit 1 */
    grid->lattice = lattice_of(type);
    if (grid->lattice) {
        grid->search.emphasis = true;
        return;
    }
    if (grid->scale_high == 0) {
        grid->group *= type == TYPE_NVFP4 ? 1 : grid->groups;
        grid->groups = 1;
    }
    if (type == TYPE_TQ1_0 || type == TYPE_TQ2_0) {
        grid->high = 1;
        grid->positive_steps = true;
    }
    if (type == TYPE_Q1_0)
        set_table(grid, binary);
    if (type_is_fp4(type)) /* the levels are twice E2M1, so the steps are half the scales */
        grid->coarse = type == TYPE_MXFP4 ? (struct coarse_steps){0x1p-39F, 0x1p16F, 1}
                                          : (struct coarse_steps){0x1p-10F, E4M3_MAX / 2, 0.125F};
}

struct grid grid_for(enum type type, bool trusted_importance)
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
        .search = searches[type][trusted_importance],
    };
    if (traits->levels)
        set_table(&grid, traits->levels);
    specialize(&grid, type);
    return grid;
}

struct grid grid_for_integers(const struct integer_grid *integers, bool trusted_importance)
{
    /* clang-format off */
    static const struct search four_bits[2][2] = { /* [signed steps][trusted importance] */
        {{{6, -0.6F, 0.6F}, {0},              0, true}, {{10, -0.6F, 4.0F}, {0},              1}},
        {{{6, -0.6F, 0.7F}, {3, -0.2F, 0.6F}, 0, true}, {{9, -0.6F, 4.0F},  {5, -0.5F, 2.5F}, 1}},
    };
    /* clang-format on */
    struct grid grid = {
        .group = (int)integers->group,
        .groups = 1,
        .positive_steps = !integers->signed_steps,
        .low = (float)integers->low,
        .high = (float)integers->high,
        .zero = integers->zero,
    };
    if (integers->group <= 128) /* with 8 bits, rounding the step to BF16 would undo a search */
        grid.search =
            integers->high < 8 ? four_bits[integers->signed_steps][trusted_importance] : (struct search){{1, -0.3F}};
    return grid;
}
