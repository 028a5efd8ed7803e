/* Where the solver's per-column importance comes from. */
#ifndef INGOT_QUANT_IMPORTANCE_H
#define INGOT_QUANT_IMPORTANCE_H

#include "common/memory.h"
#include "formats/imatrix.h"
#include "formats/model/model.h"
#include "quant/solver.h"

struct importance {
    struct imatrix imatrix; /* its file is NULL without one */

    /* Substrings of tensor names. Only entries that have one of them are used or, with `exclude`, only the others. */
    const char *const *filters;
    int filter_count;
    bool exclude;

    /* For each of the model's layers, how many before it were pruned. */
    int pruned_before[MAX_LAYERS];
};

struct coverage {
    int matrices, matrices_covered; /* to be quantized; of those, with an entry */
    int experts, experts_reached;   /* in the covered matrices */
};

/* Finds the entry to use for a matrix, if there is one, and counts it. */
bool importance_find(const struct importance *importance, const struct model *model, const struct tensor *tensor,
                     struct imatrix_entry *entry, struct coverage *coverage, struct error *err);

/* Refuses an importance matrix that turned out to cover nothing. */
bool importance_check_coverage(const struct importance *importance, const struct coverage *coverage, struct error *err);

/* Turns measured sums of squares into importance, in place. */
struct column_weights importance_from_energies(float *energies, int64_t columns);

/* A thread's last importance, which the next unit mostly needs again. */
struct importance_memory {
    struct buffer values;
    const struct tensor *tensor;
    int view;
    struct column_weights weights;
};

/* One view's importance, with its values in `memory`. Where the entry has none, it is estimated if that helps. */
bool importance_read(const struct model *model, const struct tensor *tensor, const struct imatrix_entry *entry,
                     int view, struct importance_memory *memory, struct column_weights *weights, struct error *err);

#endif
