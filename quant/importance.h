/* Where the solver's per-column importance comes from. */
#ifndef INGOT_QUANT_IMPORTANCE_H
#define INGOT_QUANT_IMPORTANCE_H

#include "formats/imatrix.h"
#include "formats/model/model.h"

struct importance {
    struct imatrix imatrix; /* its file is NULL without one */

    /* Substrings of tensor names. Only entries that have one of them are used or, with `exclude`, only the others. */
    const char *const *filters;
    int filter_count;
    bool exclude;

    /* The layer that each of the model's layers was before pruning. */
    int source_layer[MAX_LAYERS];
};

/* The entry to use for a matrix, if there is one. */
bool importance_find(const struct importance *importance, const struct model *model, const struct tensor *tensor,
                     struct imatrix_entry *entry, struct error *err);

/* Fills in one view's importance, with a mean of 1. `*known` is false if there is none. */
bool importance_read(const struct model *model, const struct tensor *tensor, const struct imatrix_entry *entry, int view,
                     float *values, bool *known, struct error *err);

#endif
