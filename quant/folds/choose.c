/* Picks each fold's strength by quantizing sampled rows as the output will. */
#include "quant/folds/scales.h"

#include "common/half.h"

#include <omp.h>
#include <stdlib.h>

/* In theory 1/2 is best for a solver that ignores importance. */
#define STRENGTH_STEP 0.125F
#define STRENGTHS 6

/* A smaller gain may be the sample's luck. */
#define WORTHWHILE 0.99

struct trial {
    const struct fold *fold;
    enum isa isa;
    float *costs;                           /* of a squared error in each column, before scaling */
    float *factors, *importance;            /* for each column */
    float *scaled, *decoded, *steps, *work; /* for a sample */
    uint8_t *codes;
};

static void round_on_grid(const struct trial *trial, const struct fold_sample *sample, struct column_weights importance)
{
    const struct integer_grid *grid = &sample->target->grid;
    int64_t stride = trial->fold->columns, columns = stride / sample->target->parts, groups = columns / grid->group;
    for (int64_t first = 0; first < stride; first += columns) {
        struct column_weights own = {importance.values ? importance.values + first : NULL, importance.trusted};
        struct row_problem problem = {trial->scaled + first, sample->rows, columns, stride, own, *grid};
        solver_for(trial->isa)->encode_rows(&problem, trial->work, trial->codes, trial->steps);
        for (int64_t row = 0; row < sample->rows; row++)
            for (int64_t i = 0; i < columns; i++)
                trial->decoded[row * stride + first + i] = (float)(trial->codes[row * columns + i] - grid->zero) *
                                                           trial->steps[row * groups + i / grid->group];
    }
}

static double sample_error(const struct trial *trial, const struct fold_sample *sample,
                           struct column_weights importance)
{
    int64_t columns = trial->fold->columns;
    enum type type = sample->target->type;
    for (int64_t row = 0; row < sample->rows; row++)
        for (int64_t i = 0; i < columns; i++)
            trial->scaled[row * columns + i] = sample->weights[row * columns + i] * trial->factors[i];
    if (type == TYPE_NONE) {
        round_on_grid(trial, sample, importance);
    } else {
        solver_for(trial->isa)->encode(type, trial->scaled, sample->rows, columns, importance, trial->codes);
        codec_for(trial->isa)->decode(type, trial->codes, sample->rows * columns, trial->decoded);
    }
    double error = 0;
    for (int64_t row = 0; row < sample->rows; row++)
        for (int64_t i = 0, at = row * columns; i < columns; i++, at++) {
            float miss = (trial->decoded[at] - trial->scaled[at]) / trial->factors[i];
            error += trial->costs[i] * miss * miss;
        }
    return error;
}

/* Gives each sample's error under the scales, or under none. */
static void try_scales(const struct trial *trial, const struct fold_profile *profile, const float *scales,
                       double *errors)
{
    const struct fold *fold = trial->fold;
    for (int64_t i = 0; i < fold->columns; i++) {
        trial->factors[i] = scales ? scales[fold_channel(fold, i)] : 1;
        trial->importance[i] = fold->energies[i] / (trial->factors[i] * trial->factors[i]);
    }
    struct column_weights importance = importance_from_energies(trial->importance, fold->columns);
    for (int i = 0; i < profile->sample_count; i++)
        errors[i] = sample_error(trial, &profile->samples[i], importance);
}

/* The errors of different matrices are not comparable, so each counts by its share of what it was. */
static double mean_ratio(const double *errors, const double *before, int count)
{
    double total = 0;
    for (int i = 0; i < count; i++)
        total += errors[i] == before[i] ? 1 : errors[i] / before[i];
    return total / count;
}

static void search(const struct folding *folding, struct fold *fold, struct fold_profile *profile,
                   const struct trial *trial)
{
    double before[MAX_FOLD_READERS], errors[MAX_FOLD_READERS], best = WORTHWHILE;
    float *scales = fold_floats(&profile->arena, fold->channels);
    try_scales(trial, profile, NULL, before);
    for (int step = 1; step <= STRENGTHS; step++) {
        fold_scales(folding, fold, profile, (float)step * STRENGTH_STEP, scales);
        try_scales(trial, profile, scales, errors);
        double ratio = mean_ratio(errors, before, profile->sample_count);
        if (ratio < best) {
            best = ratio;
            fold->scales = alloc_resized(fold->scales, (size_t)fold->channels, sizeof *scales);
            memcpy(fold->scales, scales, (size_t)fold->channels * sizeof *scales);
        }
    }
}

/* Weights that the solver cannot take are left for the stream to report. */
static bool is_solvable(const struct fold *fold, const struct fold_profile *profile, enum isa isa)
{
    for (const struct fold_sample *sample = profile->samples; sample < profile->samples + profile->sample_count;
         sample++)
        if (codec_for(isa)->find_beyond(sample->weights, sample->rows * fold->columns, F16_MAX) >= 0)
            return false;
    return true;
}

static struct trial trial_for(const struct fold *fold, enum isa isa, void *work, struct arena *arena)
{
    int64_t columns = fold->columns, weights = FOLD_SAMPLED_ROWS * columns;
    return (struct trial){
        .fold = fold,
        .isa = isa,
        .costs = arena_copy(arena, fold->energies, (size_t)columns * sizeof *fold->energies),
        .factors = fold_floats(arena, columns),
        .importance = fold_floats(arena, columns),
        .scaled = fold_floats(arena, weights),
        .decoded = fold_floats(arena, weights),
        .steps = fold_floats(arena, weights),
        .work = work,
        .codes = (uint8_t *)fold_floats(arena, weights),
    };
}

static bool choose_fold(const struct folding *folding, struct fold *fold, enum isa isa, struct error *err)
{
    struct fold_profile profile;
    struct buffer work = {0};
    bool ok =
        fold_profile(&profile, folding, fold, err) && buffer_reserve(&work, solver_row_scratch(fold->columns), err);
    if (ok && is_solvable(fold, &profile, isa)) {
        struct trial trial = trial_for(fold, isa, work.data, &profile.arena);
        if (importance_from_energies(trial.costs, fold->columns).values)
            search(folding, fold, &profile, &trial);
    }
    buffer_free(&work);
    arena_free(&profile.arena);
    return ok;
}

bool folding_choose(struct folding *folding, enum isa isa, const struct reporter *reporter, struct error *err)
{
    struct first_error failure = FIRST_ERROR(err);
    report_progress(reporter, 0, folding->count, "folds");
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < folding->count; i++) {
        struct error cause;
        struct fold *fold = &folding->folds[i];
        if (fold->energies && !first_error_before(&failure, i) && !choose_fold(folding, fold, isa, &cause))
            first_error_report(&failure, i, &cause);
        if (omp_get_thread_num() == 0)
            report_progress(reporter, i, folding->count, "folds");
    }
    report_progress(reporter, folding->count, folding->count, "folds");
    return first_error_none(&failure);
}
