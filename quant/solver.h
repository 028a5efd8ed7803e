/* The one quantizer: fits scales to a type's grid, snaps them to their stored precision and assigns codes. */
#ifndef INGOT_QUANT_SOLVER_H
#define INGOT_QUANT_SOLVER_H

#include "common/cpu.h"
#include "formats/layout/types.h"

/* Batches of this many rows fill the lanes of every target. */
#define SOLVER_ROWS 16

/* The types with a code for each weight. The first suit any model and run on every back end. */
#define GENERAL_TYPES(X) \
    X(Q8_0) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_NL) X(IQ4_XS)
#define SCALAR_TYPES(X) GENERAL_TYPES(X) X(TQ1_0) X(TQ2_0) X(Q1_0) X(Q2_0) X(MXFP4) X(NVFP4)

/* How much the errors in each column count. */
struct column_weights {
    const float *values; /* positive and near 1 on average; NULL for all alike */
    bool trusted;        /* measured on text, or estimated nearly as well */
};

/* Levels from `low` to `high`, stored plus `zero`, with one step for every `group` columns. */
struct integer_grid {
    int low, high, zero;
    int64_t group;       /* 32, 64, 128 or the whole row */
    enum type step_type; /* F32, F16 or BF16 */
    bool signed_steps;
    bool narrowed; /* a server may cast F32 steps to BF16, so the solver chooses among those */
};

/* For Q4_0, Q5_0 or Q8_0. */
static inline struct integer_grid integer_grid_of(enum type type)
{
    int zero = type_traits[type].zero;
    return (struct integer_grid){-zero, zero - 1, zero, type_traits[type].group, TYPE_F16, true};
}

struct row_problem {
    const float *weights;
    int64_t rows, columns, stride; /* `columns` is a multiple of 32 and of the group */
    struct column_weights importance;
    struct integer_grid grid;
};

static inline int64_t solver_row_scratch(int64_t columns)
{
    return 2 * columns * SOLVER_ROWS * (int64_t)sizeof(float);
}

struct solver {
    /* Encodes a row-major matrix of finite weights, none beyond the type's largest. A row's bytes depend on no other
     * row and not on the target. */
    void (*encode)(enum type type, const float *weights, int64_t rows, int64_t columns,
                   struct column_weights importance, uint8_t *out);

    /* Gives a code for each weight and a step for each group, both row-major. */
    void (*encode_rows)(const struct row_problem *problem, void *scratch, uint8_t *codes, float *steps);

    /* The same for E4M3 codes, with one scale for each group of all the rows together. */
    void (*encode_f8)(const struct row_problem *problem, uint8_t *codes, float *scales);
};

const struct solver *solver_for(enum isa isa);

/* The float types and those of the solver. */
bool type_is_encodable(enum type type);

/* The general and the lattice types: those that may be chosen for the user. */
bool type_is_general(enum type type);

/* The largest weight that F16 or a quantized type holds. */
float type_largest_weight(enum type type);

#endif
