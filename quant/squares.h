/* Sums of squares of activations, column by column. */
#ifndef INGOT_QUANT_SQUARES_H
#define INGOT_QUANT_SQUARES_H

#include "engine/backend.h"

struct square_kernels {
    /* Adds the squares of a product's input rows to `sums`, a row at a time and in order. How rows and columns are cut
     * into calls therefore changes no bit, and nor does the target. */
    void (*add)(struct matrix input, const struct product *product, double *sums);
};

const struct square_kernels *square_kernels_for(enum isa isa);

#endif
