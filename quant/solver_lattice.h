/* Fitting runs and groups of weights to a lattice. As in quant/solver_fit.h, each lane is a different matrix row.
 *
 * A run's code has the symbols of its entry or entries in the low 24 bits, and its signs above them. */
#ifndef INGOT_QUANT_SOLVER_LATTICE_H
#define INGOT_QUANT_SOLVER_LATTICE_H

#include "quant/lattice_search.h"
#include "quant/solver_fit.h"

#define SIGNS_AT 24
#define GROUP_RUNS 4

/* Costs are integers above an entry's symbols, so that one minimum finds both. This one is of every weight of the
 * entry being off by the distance between two levels. */
#define UNIT_COST 2048

/* The largest scale of a block, over the one that its largest group probably wants. */
#define HEADROOM 1.3F

struct lattice_grid {
    const struct lattice *lattice;
    int trials;
    float levels[8];
    struct lattice_index index;
};

static void lattice_grid_open(struct lattice_grid *grid, const struct lattice *lattice)
{
    grid->lattice = lattice;
    grid->trials = lattice->trials;
    for (int i = 0; i < 8; i++)
        grid->levels[i] = lattice->magnitudes ? lattice->magnitudes[i % (lattice->length == RUN ? 4 : 8)] : 8 * (i - 1);
    lattice_index_build(&grid->index, lattice);
}

INLINE int symbol_bits(int length)
{
    return length == RUN ? 2 : 3;
}

INLINE int symbol_count(int length)
{
    return length == RUN ? 3 : 8;
}

/* Every sum of one of `low` and one of `high`. */
INLINE void cross_costs(const vuint *low, const vuint *high, int count, vuint *sums)
{
    for (int i = 0; i < count; i++) {
        UNROLL
        for (int j = 0; j < count; j++)
            sums[i * count + j] = high[i] + low[j];
    }
}

/* The symbols of the entry nearest to the levels `t`, of all in the codebook. */
INLINE vuint nearest_entry(const struct lattice_grid *grid, int length, const vfloat *t, const vfloat *w)
{
    const int bits = symbol_bits(length), symbols = symbol_count(length);
    const int most = (1 << (32 - bits * length)) / length - 1;
    const float spacing = grid->levels[1] - grid->levels[0];
    vuint costs[RUN][8], halves[2][MAX_HALVES], pairs[2][9];
    vfloat total = w[0];
    for (int j = 1; j < length; j++)
        total += w[j];
    vfloat per_error = UNIT_COST / (spacing * spacing) / total;

    UNROLL
    for (int j = 0; j < length; j++) {
        vfloat errors[8], least = v_all(INFINITY), weight = w[j] * per_error;
        UNROLL
        for (int m = 0; m < symbols; m++) {
            errors[m] = v_fma(t[j], v_all(-2 * grid->levels[m]), v_all(grid->levels[m] * grid->levels[m]));
            least = v_min(errors[m], least);
        }
        UNROLL
        for (int m = 0; m < symbols; m++)
            costs[j][m] = (vuint)v_int(v_min((errors[m] - least) * weight, v_all((float)most))) << bits * length |
                          (uint32_t)m << bits * j;
    }
    for (int half = 0; half < 2; half++) {
        for (int pair = 0; length == RUN && pair < 2; pair++)
            cross_costs(costs[4 * half + 2 * pair], costs[4 * half + 2 * pair + 1], symbols, pairs[pair]);
        if (length == RUN)
            cross_costs(pairs[0], pairs[1], 9, halves[half]);
        else
            cross_costs(costs[2 * half], costs[2 * half + 1], symbols, halves[half]);
    }
    return ISA_SYMBOL(cheapest_entry)(grid->lattice, halves[0], halves[1]) & ((1U << bits * length) - 1);
}

/* Makes the levels `t` positive, and gives their signs. If those must be even, the cheapest one is wrong on purpose. */
INLINE vuint take_signs(const struct lattice_grid *grid, vfloat *t, const vfloat *w)
{
    vuint signs = {0}, odd = {0}, cheapest = ~(vuint){0};
    UNROLL
    for (uint32_t j = 0; j < RUN; j++) {
        vuint negative = (vuint)t[j] >> 31;
        signs |= negative << j;
        odd ^= negative;
        t[j] = v_abs(t[j]);
        vfloat cost =
            w[j] * t[j] * v_max(v_fma(t[j], v_all(0.25F), v_all(grid->levels[0] / 2)), v_all(grid->levels[0]));
        cheapest = v_min_unsigned(cheapest, ((vuint)cost & ~7U) | j);
    }
    if (grid->lattice->signs == SIGNS_FREE)
        return signs;
    vuint flipped = odd << (cheapest & 7);
    UNROLL
    for (int j = 0; j < RUN; j++)
        t[j] = (vfloat)((vuint)t[j] | flipped >> j << 31);
    return signs ^ flipped;
}

INLINE vfloat shift_of(vuint code)
{
    return (vfloat)((vuint)v_all(1) | (code & 1U << 31));
}

INLINE vuint with_shift(vuint code, vfloat shift)
{
    return (code & ((1U << SIGNS_AT) - 1)) | (vuint)(shift < v_all(0)) << SIGNS_AT;
}

/* Only a lattice with shifts uses `shift`. */
static vuint round_run(const struct lattice_grid *grid, const vfloat *x, const vfloat *w, vfloat inverse, vfloat shift)
{
    vfloat t[RUN];
    for (int j = 0; j < RUN; j++)
        t[j] = v_clamp(x[j] * inverse, -1e4F, 1e4F);
    if (!grid->lattice->magnitudes) {
        for (int j = 0; j < RUN; j++)
            t[j] -= shift;
        return with_shift(nearest_entry(grid, RUN, t, w), shift);
    }
    vuint code = take_signs(grid, t, w) << SIGNS_AT;
    if (grid->lattice->length == RUN)
        return code | nearest_entry(grid, RUN, t, w);
    for (int half = 0; half < 2; half++)
        code |= nearest_entry(grid, RUN / 2, t + 4 * half, w + 4 * half) << 12 * half;
    return code;
}

INLINE vfloat run_level(const struct lattice_grid *grid, vuint code, int j)
{
    int bits = symbol_bits(grid->lattice->length);
    vfloat level = v_lookup8(grid->levels, (vint)(code >> bits * j & ((1U << bits) - 1)));
    return grid->lattice->magnitudes ? (vfloat)((vuint)level | code >> (SIGNS_AT + j) << 31) : level + shift_of(code);
}

/* Some runs that share a step. The error leaves out what no choice changes. */
struct lattice_fit {
    vfloat error, scale;
    vfloat wxl, wll; /* sums over the weights x and their levels l */
    vuint codes[GROUP_RUNS];
};

/* Turns the shift of `runs` runs to the side of their mean error. */
static void choose_shift(const struct lattice_grid *grid, const vfloat *x, const vfloat *w, int runs, vfloat step,
                         vuint *codes)
{
    vfloat sum = v_all(0);
    for (int i = 0; i < runs * RUN; i++)
        sum = v_fma(w[i], v_fma(run_level(grid, codes[i / RUN], i % RUN) - shift_of(codes[i / RUN]), -step, x[i]), sum);
    for (int r = 0; r < runs; r++)
        codes[r] = with_shift(codes[r], sum);
}

static struct lattice_fit score_runs(const struct lattice_grid *grid, const vfloat *x, const vfloat *w, int runs,
                                     vfloat step, struct lattice_fit fit)
{
    fit.wxl = fit.wll = v_all(0);
    for (int r = 0; r < runs; r++, x += RUN, w += RUN) {
        UNROLL
        for (int j = 0; j < RUN; j++) {
            vfloat level = run_level(grid, fit.codes[r], j), weighted = w[j] * level;
            fit.wxl = v_fma(weighted, x[j], fit.wxl);
            fit.wll = v_fma(weighted, level, fit.wll);
        }
    }
    fit.error = step * v_fma(step, fit.wll, -2 * fit.wxl);
    return fit;
}

INLINE void keep_better_runs(struct lattice_fit *best, const struct lattice_fit *other)
{
    for (int r = 0; r < GROUP_RUNS; r++)
        best->codes[r] = (vuint)v_if_less(other->error, best->error, (vfloat)other->codes[r], (vfloat)best->codes[r]);
    best->scale = v_if_less(other->error, best->error, other->scale, best->scale);
    best->wxl = v_if_less(other->error, best->error, other->wxl, best->wxl);
    best->wll = v_if_less(other->error, best->error, other->wll, best->wll);
    best->error = v_min(other->error, best->error);
}

INLINE vfloat lattice_step(const struct lattice *lattice, vfloat d, vfloat scale)
{
    return d * lattice->unit * (2 * scale + 1);
}

/* The step that a group probably wants. */
static vfloat guess_step(const struct lattice *lattice, const vfloat *x, const vfloat *w, int count)
{
    vfloat total = v_all(0), squares = v_all(0);
    for (int i = 0; i < count; i++) {
        total += w[i];
        squares = v_fma(w[i] * x[i], x[i], squares);
    }
    return v_sqrt(squares / total) * (1 / lattice->typical_level);
}

/* The `d` that the search of a block assumes. */
static vfloat fit_lattice_block(const struct lattice *lattice, const vfloat *x, const vfloat *w, int group)
{
    vfloat largest = v_all(0);
    for (int at = 0; at < MAX_BLOCK; at += group)
        largest = v_max(guess_step(lattice, x + at, w + at, group), largest);
    return largest * (HEADROOM / (lattice->unit * (float)(2 * lattice->largest_scale + 1)));
}

/* What `count` weights would lose, in steps, if every mix of levels were in the codebook. That ranks scales nearly as
 * well as a search does, since the weights that count most do get their nearest levels. */
INLINE struct residuals round_freely(const struct lattice_grid *grid, bool shifted, const vfloat *x, const vfloat *w,
                                     int count, vfloat inverse)
{
    struct residuals sums[2] = {0};
    float top = (float)symbol_count(grid->lattice->length) - 1;
    float per_level = top / (grid->levels[(int)top] - grid->levels[0]), start = 0.5F - grid->levels[0] * per_level;
    for (int first = 0; first < count; first += RUN) {
        UNROLL
        for (int i = first; i < first + RUN; i++) {
            vfloat t = (shifted ? x[i] : v_abs(x[i])) * inverse;
            vint symbol = v_int(v_clamp(v_fma(t, v_all(per_level), v_all(start)), 0, top));
            vfloat e = t - v_lookup8(grid->levels, symbol), we = w[i] * e;
            sums[i % 2].we += we;
            sums[i % 2].wee = v_fma(we, e, sums[i % 2].wee) + (shifted ? w[i] : v_all(0));
        }
    }
    return (struct residuals){sums[0].we + sums[1].we, sums[0].wee + sums[1].wee};
}

/* Each estimate of the group's error has its scale in the low bits. */
static void estimate_scales(const struct lattice_grid *grid, const vfloat *x, const vfloat *w, int count, vfloat d,
                            vuint *estimates)
{
    const struct lattice *lattice = grid->lattice;
    int span = lattice->signs == SHIFT_RUN ? RUN : count;
    for (int scale = 0; scale <= lattice->largest_scale; scale++) {
        vfloat step = lattice_step(lattice, d, v_all((float)scale)), inverse = reciprocal(step), error = v_all(0);
        if (lattice->magnitudes)
            error = round_freely(grid, false, x, w, count, inverse).wee;
        for (int at = 0; !lattice->magnitudes && at < count; at += span) {
            struct residuals sums = round_freely(grid, true, x + at, w + at, span, inverse);
            error += sums.wee - 2 * v_abs(sums.we);
        }
        estimates[scale] = ((vuint)v_abs(error * step * step) & ~15U) | (uint32_t)scale;
    }
}

static struct lattice_fit try_scale(const struct lattice_grid *grid, const vfloat *x, const vfloat *w, int runs,
                                    vfloat d, vfloat scale)
{
    const struct lattice *lattice = grid->lattice;
    struct lattice_fit fit = {.scale = scale};
    vfloat step = lattice_step(lattice, d, scale), inverse = reciprocal(step);
    int span = lattice->signs == SHIFT_GROUP ? runs : 1;
    for (int first = 0; first < runs; first += span) {
        vfloat shift = v_all(0);
        if (!lattice->magnitudes)
            shift = shift_of((vuint)round_freely(grid, true, x + first * RUN, w + first * RUN, span * RUN, inverse).we);
        for (int r = first; r < first + span; r++)
            fit.codes[r] = round_run(grid, x + r * RUN, w + r * RUN, inverse, shift);
        if (!lattice->magnitudes)
            choose_shift(grid, x + first * RUN, w + first * RUN, span, step, fit.codes + first);
    }
    return score_runs(grid, x, w, runs, step, fit);
}

/* The scales with the best estimates are searched. */
static struct lattice_fit fit_lattice_group(const struct lattice_grid *grid, const vfloat *x, const vfloat *w, int runs,
                                            vfloat d)
{
    const struct lattice *lattice = grid->lattice;
    struct lattice_fit best = {v_all(INFINITY)};
    vuint estimates[16], next = {0};
    estimate_scales(grid, x, w, runs * RUN, d, estimates);
    for (int trial = 0; trial < grid->trials; trial++) {
        vuint gap = ~(vuint){0}; /* those already tried wrap around */
        for (int scale = 0; scale <= lattice->largest_scale; scale++)
            gap = v_min_unsigned(gap, estimates[scale] - next);
        struct lattice_fit fit = try_scale(grid, x, w, runs, d, v_float((vint)((next + gap) & 15)));
        next += gap + 1;
        keep_better_runs(&best, &fit);
    }
    return best;
}

#endif
