/* The scales that a fold would have at a given strength. */
#ifndef INGOT_QUANT_FOLDS_SCALES_H
#define INGOT_QUANT_FOLDS_SCALES_H

#include "quant/folds/profile.h"

/* For each channel, (mean square input / mean square weight)^(strength / 2) over its geometric mean, brought within
 * what F16 holds and to a value that rounds nothing which the output stores in floats. */
void fold_scales(const struct folding *folding, const struct fold *fold, const struct fold_profile *profile,
                 float strength, float *scales);

#endif
