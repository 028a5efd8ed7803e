/* Fitting one group of weights to a grid, for quant/solver.simd.c. Each lane is a different matrix row, and nothing
 * crosses lanes: read every `vfloat` as a scalar. A weight x is stored as step * level - offset. */
#ifndef INGOT_QUANT_SOLVER_FIT_H
#define INGOT_QUANT_SOLVER_FIT_H

#include "common/simd.h"
#include "quant/grid.h"

#include <math.h>

/* Anything smaller is far below what an F16 scale can tell from zero. */
#define NEGLIGIBLE 1e-12F

/* The solver is compiled once for each of these. */
enum grid_kind { SYMMETRIC, AFFINE, TABLE, LATTICE };

struct group {
    const vfloat *w;    /* how much the error of each weight x counts */
    vfloat total, mean; /* the sum of w; the weighted mean of x on an affine grid, else 0 */
    vfloat spread;      /* the sum of w * (x - mean)^2 */
    vfloat least, greatest;
    const vfloat *centred; /* x - mean */
};

struct fit {
    vfloat error, step, offset;
};

/* Sums over a group's rounding errors e, measured in steps. */
struct residuals {
    vfloat we, wee, wex;
};

INLINE vfloat reciprocal(vfloat v)
{
    return v_if_less(v_abs(v), v_all(NEGLIGIBLE), v_all(0), 1 / v);
}

INLINE vfloat larger_magnitude(vfloat a, vfloat b)
{
    return v_if_less(v_abs(a), v_abs(b), b, a);
}

INLINE vint table_index(const struct grid *grid, vfloat t)
{
    vint index = -(t > v_all(grid->midpoints[0][0]));
    UNROLL
    for (int depth = 1; depth < 4; depth++)
        index = index + index - (t > v_lookup8(grid->midpoints[depth], index));
    return index;
}

INLINE vint table_code(const struct grid *grid, vfloat t)
{
    return v_int(v_lookup(grid->codes, table_index(grid, t)));
}

INLINE vfloat nearest_level(const struct grid *grid, enum grid_kind kind, vfloat t)
{
    return kind == TABLE ? v_lookup(grid->levels, table_index(grid, t))
                         : v_round(v_clamp_around_zero(t, grid->low, grid->high));
}

/* `centred` is room for the group, used only on an affine grid. */
INLINE void group_prepare(const struct grid *grid, enum grid_kind kind, const vfloat *x, const vfloat *w,
                          vfloat *centred, struct group *group)
{
    vfloat total = v_all(0), moment = v_all(0), spread = v_all(0), least = x[0], greatest = x[0];
    for (int i = 0; i < grid->group; i++) {
        total += w[i];
        moment = v_fma(w[i], x[i], moment);
        least = v_min(x[i], least);
        greatest = v_max(x[i], greatest);
    }
    vfloat mean = kind == AFFINE ? moment / total : v_all(0);
    for (int i = 0; i < grid->group; i++) {
        vfloat distance = x[i] - mean;
        spread = v_fma(w[i] * distance, distance, spread);
        if (kind == AFFINE)
            centred[i] = distance;
    }
    group->centred = kind == AFFINE ? centred : x;
    group->w = w;
    group->total = total;
    group->mean = mean;
    group->spread = spread;
    group->least = least;
    group->greatest = greatest;
}

/* Rounds (x - mean) * inverse + centre to the grid. Summing errors, and not levels, keeps their small differences
 * clear of the rounding of large sums. */
INLINE struct residuals round_group(const struct grid *grid, enum grid_kind kind, const struct group *group,
                                    vfloat inverse, vfloat centre)
{
    struct residuals sums[2] = {0}; /* two chains, so that no addition waits for the one before it */
    for (int first = 0; first < grid->group; first += 16) {
        UNROLL
        for (int i = 0; i < 16; i++) {
            struct residuals *sum = &sums[i % 2];
            vfloat x = group->centred[first + i];
            vfloat t = kind == AFFINE ? v_fma(x, inverse, centre) : x * inverse;
            vfloat e = t - nearest_level(grid, kind, t), we = group->w[first + i] * e;
            sum->we = kind == AFFINE ? sum->we + we : sum->we;
            sum->wee = v_fma(we, e, sum->wee);
            sum->wex = v_fma(we, x, sum->wex);
        }
    }
    return (struct residuals){sums[0].we + sums[1].we, sums[0].wee + sums[1].wee, sums[0].wex + sums[1].wex};
}

/* The error of exactly this step and offset. */
INLINE vfloat stored_error(const struct grid *grid, enum grid_kind kind, const struct group *group, vfloat step,
                           vfloat offset)
{
    vfloat inverse = reciprocal(step), shift = group->mean + offset;
    vfloat error = round_group(grid, kind, group, inverse, shift * inverse).wee * step * step;
    return v_if_less(v_all(0), v_abs(inverse), error, v_fma(group->total * shift, shift, group->spread));
}

INLINE void keep_better(struct fit *best, struct fit other)
{
    best->step = v_if_less(other.error, best->error, other.step, best->step);
    best->offset = v_if_less(other.error, best->error, other.offset, best->offset);
    best->error = v_min(other.error, best->error);
}

/* A point that a search starts from, and the errors of rounding as it says. */
struct start {
    vfloat step, inverse, centre;
    struct residuals sum;
};

INLINE void set_start(struct start *start, const struct group *group, vfloat step, vfloat offset)
{
    start->step = step;
    start->inverse = reciprocal(step);
    start->centre = (group->mean + offset) * start->inverse;
}

/* Regresses the weights on the levels they got. */
INLINE struct fit fit_from(const struct grid *grid, enum grid_kind kind, const struct group *group,
                           const struct start *start)
{
    vfloat step = start->step, inverse = start->inverse, centre = start->centre;
    struct residuals sum = start->sum;

    /* Variances and covariance, in steps, of the targets t, the errors e and the levels t - e. */
    vfloat mean_error = kind == AFFINE ? sum.we / group->total : v_all(0);
    vfloat tt = group->spread * inverse * inverse, te = sum.wex * inverse, ee = sum.wee - sum.we * mean_error;
    vfloat noise = group->total * 1e-6F, per_level = 1 / v_max(tt - 2 * te + ee, noise);
    vfloat slope = (tt - te) * per_level, error = (tt * ee - te * te) * per_level;

    /* If nearly all weights got one level the slope means nothing, and the starting step stands. */
    vfloat stray = v_abs(slope - 1.25F);
    slope = v_if_less(stray, v_all(0.75F), slope, v_all(1));
    error = v_if_less(stray, v_all(0.75F), error, ee);

    /* Rounding noise must not choose among exact fits, or equal groups would get unequal steps. */
    error = v_max(noise, error);

    struct fit fit = {error * step * step, step * slope, v_all(0)};
    if (kind == AFFINE)
        fit.offset = v_fma(fit.step, centre - mean_error, -group->mean);
    if (kind == AFFINE && grid->groups > 1) { /* integer mins are unsigned */
        vfloat lost = v_min(fit.offset, v_all(0));
        fit.error = v_fma(group->total * lost, lost, fit.error);
        fit.offset -= lost;
    }
    return fit;
}

INLINE float overshoot(struct overshoots range, int i)
{
    return range.count > 1 ? range.first + (range.last - range.first) * (float)i / (float)(range.count - 1)
                           : range.first;
}

/* Each stage is a loop of its own, so that the divisions of one start do not wait for those of another. */
INLINE void try_starts(const struct grid *grid, enum grid_kind kind, const struct group *group, struct start *starts,
                       int count, struct fit *best)
{
    for (int i = 0; i < count; i++)
        starts[i].sum = round_group(grid, kind, group, starts[i].inverse, starts[i].centre);
    for (int i = 0; i < count; i++)
        keep_better(best, fit_from(grid, kind, group, &starts[i]));
}

INLINE void try_one(const struct grid *grid, enum grid_kind kind, const struct group *group, vfloat step, vfloat offset,
                    struct fit *best)
{
    struct start start;
    set_start(&start, group, step, offset);
    try_starts(grid, kind, group, &start, 1, best);
}

INLINE int symmetric_starts(const struct grid *grid, enum grid_kind kind, const struct group *group,
                            struct start *starts)
{
    const struct search *search = &grid->search;
    vfloat peak = larger_magnitude(group->least, group->greatest);
    float spacing = kind == TABLE ? (grid->high - grid->low) / 15 : 1;
    for (int i = 0; i < search->main.count + search->flipped.count; i++) {
        float level = i < search->main.count
                          ? grid->low - spacing * overshoot(search->main, i)
                          : grid->high + spacing * overshoot(search->flipped, i - search->main.count);
        set_start(&starts[i], group, peak * (1 / level), v_all(0));
    }
    return search->main.count + search->flipped.count;
}

/* The least positive step that leaves no weight more than `past` steps beyond the grid. */
INLINE vfloat covering_step(const struct grid *grid, const struct group *group, float past)
{
    return v_max(group->least / (grid->low - past), group->greatest / (grid->high + past));
}

INLINE int positive_starts(const struct grid *grid, const struct group *group, struct start *starts)
{
    for (int i = 0; i < grid->search.main.count; i++)
        set_start(&starts[i], group, covering_step(grid, group, overshoot(grid->search.main, i)), v_all(0));
    return grid->search.main.count;
}

INLINE int affine_starts(const struct grid *grid, const struct group *group, struct start *starts)
{
    struct overshoots range = grid->search.main;
    vfloat least = grid->groups > 1 ? v_min(group->least, v_all(0)) : group->least;
    for (int i = 0; i < range.count; i++)
        for (int j = 0; j < range.count; j++) {
            float below = overshoot(range, i), above = overshoot(range, j);
            vfloat step = (group->greatest - least) * (1 / (grid->high + below + above));
            set_start(starts++, group, step, -v_fma(step, v_all(below), least));
        }
    return range.count * range.count;
}

/* The best step and offset as real numbers. */
INLINE struct fit fit_group(const struct grid *grid, enum grid_kind kind, const struct group *group)
{
    struct fit best = {v_all(INFINITY), v_all(0), v_all(0)};
    struct start starts[MAX_STARTS];
    int count = kind == AFFINE                              ? affine_starts(grid, group, starts)
                : kind == SYMMETRIC && grid->positive_steps ? positive_starts(grid, group, starts)
                                                            : symmetric_starts(grid, kind, group, starts);
    assert(count <= MAX_STARTS);
    try_starts(grid, kind, group, starts, count, &best);
    for (int i = 0; i < grid->search.refits; i++)
        try_one(grid, kind, group, best.step, best.offset, &best);
    return best;
}

INLINE vfloat coarse_gap(struct coarse_steps coarse, vfloat step)
{
    return v_max((vfloat)((vint)step & 0x7F800000) * coarse.precision, v_all(coarse.least));
}

/* The best step that a table with coarse steps can store. */
INLINE vfloat fit_coarse_step(const struct grid *grid, const struct group *group)
{
    struct coarse_steps coarse = grid->coarse;
    struct fit best = {v_all(INFINITY), v_all(0), v_all(0)};
    float level = grid->high + (grid->high - grid->low) / 15 * grid->search.main.first;
    vfloat step = v_clamp(v_max(-group->least, group->greatest) * (1 / level), coarse.least, coarse.most);
    step = v_float(v_int(step / coarse_gap(coarse, step))) * coarse_gap(coarse, step);
    for (int i = 0; i < grid->search.main.count; i++) {
        keep_better(&best, (struct fit){stored_error(grid, TABLE, group, step, v_all(0)), step, v_all(0)});
        step = v_min(step + coarse_gap(coarse, step), v_all(coarse.most));
    }
    return best.step;
}

/* The best step for a whole row. Among thousands of weights the error is smooth in the step, and the best one lies
 * between covering the largest weight and covering a few standard deviations. So scan that range, then halve. */
INLINE vfloat fit_row(const struct grid *grid, const struct group *group)
{
    float deviations = grid->high < 16 ? 2.0F : 3.2F;
    vfloat coarsest = covering_step(grid, group, 0);
    vfloat finest = v_min(v_sqrt(group->spread / group->total) * (deviations / grid->high), coarsest * 0.8F);
    vfloat ratio = v_sqrt(v_sqrt(v_max(finest * reciprocal(coarsest), v_all(1e-4F)))), start = coarsest;

    struct fit best = {v_all(INFINITY), v_all(0), v_all(0)};
    for (int i = 0; i < 5; i++, start *= ratio)
        try_one(grid, SYMMETRIC, group, start, v_all(0), &best);
    for (int i = 0; i < 2; i++) {
        vfloat centre = best.step;
        ratio = v_sqrt(ratio);
        try_one(grid, SYMMETRIC, group, centre * ratio, v_all(0), &best);
        try_one(grid, SYMMETRIC, group, centre / ratio, v_all(0), &best);
    }
    return v_if_less(best.step, v_all(NEGLIGIBLE), v_all(0), best.step);
}

/* The best of the integer multiples of `d` and `dmin` next to a fit. The result's step and offset are those integers.
 */
INLINE struct fit snap_group(const struct grid *grid, enum grid_kind kind, const struct group *group, struct fit fit,
                             vfloat d, vfloat dmin)
{
    struct fit best = {v_all(INFINITY), v_all(0), v_all(0)};
    vfloat scale_below = v_round(v_clamp(fit.step * reciprocal(d) - 0.5F, grid->scale_low, grid->scale_high - 1));
    vfloat mean_level = (group->mean + fit.offset) * reciprocal(fit.step), per_min = reciprocal(dmin);
    for (int i = 0; i < 2; i++) {
        vfloat scale = scale_below + (float)i, step = d * scale;

        /* A changed step would move the group's mean, so the offset follows it. */
        vfloat offset = v_fma(step - fit.step, mean_level, fit.offset);
        vfloat min_below =
            kind == AFFINE ? v_round(v_clamp(offset * per_min - 0.5F, 0, grid->scale_high - 1)) : v_all(0);
        for (int j = 0; j < (kind == AFFINE ? 2 : 1); j++) {
            vfloat min = min_below + (float)j;
            keep_better(&best, (struct fit){stored_error(grid, kind, group, step, dmin * min), scale, min});
        }
    }
    return best;
}

#endif
