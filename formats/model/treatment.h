/* What was done to a model's weights beyond rounding them. It is kept in the model's metadata, so an output inherits it
 * from its source. Folders have the same keys in each safetensors file's metadata. */
#ifndef INGOT_FORMATS_MODEL_TREATMENT_H
#define INGOT_FORMATS_MODEL_TREATMENT_H

#include "formats/meta.h"
#include "formats/safetensors.h"

struct treatment {
    bool folded;
    int calibration_tokens; /* 0 if it was not calibrated */
};

struct treatment treatment_of(const struct meta *meta);

/* Adds to what the metadata says already. */
void treatment_record(struct meta *meta, struct treatment treatment);

struct treatment treatment_of_store(const struct store *store);
void treatment_describe(struct safetensors_header *header, struct treatment treatment);

#endif
