/* How far a model's weights are from a reference's. It reads every expert, whether or not a text would reach it. */
#ifndef INGOT_VERIFY_COMPARE_H
#define INGOT_VERIFY_COMPARE_H

#include "common/cpu.h"
#include "common/reporter.h"
#include "formats/model/model.h"

#define SPOT_COLUMNS 32

/* A reference's weights count as at least this large, since formats flush much smaller ones to zero. */
#define NEGLIGIBLE_WEIGHT 3e-4

struct distance {
    double error, norm; /* sums of squares: of the differences, and of the reference's weights */

    /* Sums of the reference's magnitudes: where the model has the same sign, and where it has the other. No scale on a
     * row or a column changes them. */
    float agreeing, opposed;

    /* The worst run of SPOT_COLUMNS. Its squared error is over its own squared weights or, if more, its row's average.
     */
    struct spot {
        float error;
        int32_t row, column;
        bool unrelated;
    } spot;
};

/* The root mean square of the error over that of the weights. It is infinite if only the weights are zero. */
double distance_relative(struct distance distance);

/* Whether the model's signs say next to nothing about the reference's. Zeros say nothing. */
bool distance_is_unrelated(struct distance distance);

struct tensor_distance {
    bool compared; /* false for a rope table or a predictor that the reference lacks */
    struct distance whole;
    struct distance *experts; /* shape.dims[2] of them */
    struct distance *pieces;  /* the comparison's own */
};

struct comparison {
    const struct model *model, *reference;
    struct tensor_distance *tensors; /* one for each of the model's */
    struct distance total;           /* over the weight matrices */
};

/* A tensor that only one has, or that differs in shape, is an error. So is a weight of the model that is not finite. */
bool compare_weights(struct comparison *comparison, const struct model *model, const struct model *reference,
                     enum isa isa, const struct reporter *reporter, struct error *err);

/* The tensor of `model` that has the place of another model's, or NULL. A tied embedding stands in for the head. */
const struct tensor *compare_counterpart(const struct model *model, const struct tensor *tensor);

void comparison_free(struct comparison *comparison);

#endif
