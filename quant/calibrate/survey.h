/* Measures how much KL divergence each type would cause in each matrix. */
#ifndef INGOT_QUANT_CALIBRATE_SURVEY_H
#define INGOT_QUANT_CALIBRATE_SURVEY_H

#include "quant/calibrate/calibrate.h"

/* The survey reads this many tokens of a calibration, if it has them. */
#define SURVEY_TOKENS 3072

/* By type. Only the solver's types whose blocks divide the row are filled in. */
struct sensitivity {
    bool measured; /* false if the matrix is never run */
    double kld[TYPE_COUNT];
};

/* Both arrays follow the model's tensors, and `sensitivities` starts as zeros. */
bool survey_run(const struct model *model, const bool *wanted, const struct calibration *calibration, enum isa isa,
                const struct reporter *reporter, struct sensitivity *sensitivities, struct error *err);

#endif
