/* The one quantizer: fits scales to a type's grid, snaps them to their stored precision and assigns codes. */
#ifndef INGOT_QUANT_SOLVER_H
#define INGOT_QUANT_SOLVER_H

#include "common/cpu.h"
#include "formats/layout/types.h"

/* Batches of this many rows fill the lanes of every target. */
#define SOLVER_ROWS 16

#define SOLVER_TYPES(X) \
    X(Q8_0) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_NL) X(IQ4_XS)

/* How much the errors in each column count. */
struct column_weights {
    const float *values; /* positive and near 1 on average; NULL for all alike */
    bool trusted;        /* measured on text, or estimated nearly as well */
};

/* A matrix whose rows each get one F32 step, and levels from -limit to limit. */
struct row_problem {
    const float *weights;
    int64_t rows, columns, stride; /* `columns` is a multiple of 64 */
    const float *importance;       /* as in struct column_weights */
    int limit;
};

static inline int64_t solver_row_scratch(int64_t columns)
{
    return 2 * columns * SOLVER_ROWS * (int64_t)sizeof(float);
}

struct solver {
    /* Encodes a row-major matrix of finite weights, none beyond F16_MAX. A row's bytes depend on no other row and not
     * on the target. */
    void (*encode)(enum type type, const float *weights, int64_t rows, int64_t columns,
                   struct column_weights importance, uint8_t *out);

    /* Gives each weight its level plus `limit`, row-major, and each row its step. */
    void (*encode_rows)(const struct row_problem *problem, void *scratch, uint8_t *codes, float *steps);
};

const struct solver *solver_for(enum isa isa);

/* The float types and those of the solver. */
bool type_is_encodable(enum type type);

#endif
