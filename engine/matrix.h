/* Activations, as the forward pass and every device's kernels see them. Pointers lead into the backend's memory. */
#ifndef INGOT_ENGINE_MATRIX_H
#define INGOT_ENGINE_MATRIX_H

#include "common/base.h"

/* One token in each row. */
struct matrix {
    float *data;
    int64_t rows, columns, stride;
};

static inline float *matrix_row(struct matrix matrix, int64_t row)
{
    return matrix.data + row * matrix.stride;
}

static inline struct matrix matrix_rows(struct matrix matrix, int64_t first, int64_t count)
{
    return (struct matrix){matrix_row(matrix, first), count, matrix.columns, matrix.stride};
}

static inline struct matrix matrix_columns(struct matrix matrix, int64_t first, int64_t count)
{
    return (struct matrix){matrix.data + first, matrix.rows, count, matrix.stride};
}

/* weight * (values - minus); `minus` may be NULL. */
struct weighted_row {
    const float *values, *minus;
    float weight;
};

/* A row for each token. The list is host memory. */
struct samples {
    const struct weighted_row *rows;
    int64_t count, columns;
};

/* A softmax over one row of logits, gathered a tile at a time. Both `largest` start at -infinity. */
struct softmax {
    double sum;        /* of e^(logit - largest) */
    double difference; /* the sum of e^(reference logit - reference_largest) * (reference logit - logit) */
    float largest, reference_largest, target_logit;
    int32_t top, target;
};

#define SOFTMAX_COLUMNS ((int64_t)(sizeof(struct softmax) / sizeof(float)))

struct logit_tile {
    struct matrix logits; /* still to be multiplied by `scale` */
    float scale;
    int32_t first_token;
    struct matrix softmaxes; /* each row holds one */
};

static inline struct softmax *tile_softmax(const struct logit_tile *tile, int64_t row)
{
    return (struct softmax *)matrix_row(tile->softmaxes, row);
}

#endif
