/* One read of a fold's weights, for all that the choice of its scales needs to know of them. */
#ifndef INGOT_QUANT_FOLDS_PROFILE_H
#define INGOT_QUANT_FOLDS_PROFILE_H

#include "quant/folds/folds.h"

#define FOLD_SAMPLED_ROWS (3 * SOLVER_ROWS)

/* Rows from all over a reader that is solved. */
struct fold_sample {
    const struct fold_target *target;
    float *weights;
    int64_t rows;
};

/* The arrays follow the channels. */
struct fold_profile {
    float *squares;                     /* of the solved readers' weights; each reader counts alike */
    float *reader_peaks, *source_peaks; /* the largest magnitude that a scale multiplies, and that it divides */
    float *gains;                       /* if the source is a norm */
    struct fold_sample samples[MAX_FOLD_READERS];
    int sample_count;
    struct arena arena;
};

/* The caller frees the profile's arena, even on failure. */
bool fold_profile(struct fold_profile *profile, const struct folding *folding, const struct fold *fold,
                  struct error *err);

static inline float *fold_floats(struct arena *arena, int64_t count)
{
    return arena_keep(arena, alloc_zeroed((size_t)count, sizeof(float)));
}

#endif
