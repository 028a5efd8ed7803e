/* The cost of rounding errors e is e H e'. With the columns put in rounding order and T H T' = I for a lower triangle
 * T, the errors e = c T cost c c': rounding position p fixes c[p], and row p of T says how the rest should follow. */
#ifndef INGOT_QUANT_CALIBRATE_FACTOR_H
#define INGOT_QUANT_CALIBRATE_FACTOR_H

#include "quant/calibrate/moments.h"

/* Runs of columns that must stay together. Each divides the one before, and the last keeps its order. */
struct runs {
    int64_t block, group, run;
};

struct factor_request {
    const struct moments_of_inputs *moments;
    const struct moments_of_inputs *prior; /* what to assume where tokens are few; may be NULL */
    struct runs runs;
    const int32_t *sources; /* the input that each column of the matrix reads; NULL for its own */
};

/* H is damped, and divided by its mean diagonal. The last position is rounded first. */
struct factor {
    struct panels triangle;
    int64_t columns;
    int32_t *order, *inputs; /* for each position: the column, and its input */
    float *diagonal;         /* of H, by column, before damping */
    float unit;              /* what the moments were multiplied by */
    struct buffer memory;
};

bool factor_make(struct factor *factor, enum isa isa, struct factor_request request, struct error *err);

/* out += T in, or with `transposed` T' in, for single panels. */
void factor_apply(const struct factor *factor, enum isa isa, bool transposed, const float *in, float *out, int threads);

void factor_free(struct factor *factor);

#endif
