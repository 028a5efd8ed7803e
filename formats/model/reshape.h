/* From a tensor as checkpoints store it to GGUF's form, as its spec says. */
#ifndef INGOT_FORMATS_MODEL_RESHAPE_H
#define INGOT_FORMATS_MODEL_RESHAPE_H

#include "formats/model/model.h"

struct reshape {
    struct arena *arena;
    const struct arch *arch;
    const struct hparams *hp;
    const struct tensor_spec *spec;
    bool fused; /* the source is the spec's fused tensor */
    bool is_bias;
};

/* Of the stored tensor, were it not transposed: one expert's matrix, unless it is fused. */
struct shape reshape_source(const struct reshape *reshape);

/* The rows for matrix `index` of the role, from the stored matrix that holds them. For T_K_B they are still to be
 * transposed. Any number of columns will do, so this serves an adapter's B too. */
struct view reshape_rows(const struct reshape *reshape, struct view stored, int index);

/* Likewise with any number of rows. */
struct view reshape_columns(const struct reshape *reshape, struct view stored);

/* Both, and any transposition and change of values. */
struct view reshape_view(const struct reshape *reshape, struct view stored, int index);

#endif
