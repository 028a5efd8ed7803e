/* Single-threaded kernels, compiled for each instruction set. */
#ifndef INGOT_ENGINE_CPU_KERNELS_H
#define INGOT_ENGINE_CPU_KERNELS_H

#include "engine/backend.h"

/* The most weight rows in one call of `multiply`. */
#define BLOCK_ROWS 128

/* Some rows of a product, for some of its tokens. */
struct block_product {
    enum type type;
    bool rounded;           /* the inputs are in the form that `round` gave for this type, not plain F32 */
    const uint8_t *weights; /* out.columns stored rows */
    int64_t columns;
    const char *input; /* row r is at input + r * input_stride */
    int64_t input_stride;
    const int32_t *inputs; /* as in struct product */
    struct matrix out;
};

struct product_kernels {
    /* Types with the same number round their inputs to the same form. */
    int (*form)(enum type type);
    int64_t (*rounded_bytes)(enum type type, int64_t columns);
    void (*round)(enum type type, const float *row, int64_t columns, void *rounded);

    void (*multiply)(const struct block_product *product, void *scratch);
    int64_t scratch_bytes;
};

struct attention_kernels {
    /* One head, for at most `queries` queries from row `first` of a chunk's. The sink may be -infinity. */
    void (*attend)(const struct attention *attention, int64_t chunk, int head, float sink, int64_t first,
                   void *scratch);

    /* For as many queries, the worth of every key up to the last of them: worth[key * queries + query]. */
    void (*weigh_keys)(const struct key_choice *choice, int64_t chunk, int64_t first, void *scratch, float *worth);
    int queries;
    int64_t scratch_bytes;
};

struct delta_kernels {
    /* Row `row` of `mixed`. `taps` holds the convolution's weights for the oldest position first, each a row. */
    void (*convolve)(const struct delta_rule *rule, const float *taps, int64_t row);

    /* `channels` channels from `first` of one value head, through one chunk. */
    void (*scan)(const struct delta_rule *rule, int64_t chunk, int head, int first, float decay, float bias);
    int channels;
};

struct row_kernels {
    void (*normalize)(const float *in, int64_t count, const float *gain, const float *bias, bool centred, float epsilon,
                      float *out);
    void (*rotate)(float *heads, int64_t count, const struct rotation *rotation, const float *table);
    void (*limit)(float bound, bool soft, float *x, int64_t count);
    void (*activate)(enum activation activation, float *x, const float *up, int64_t count);
    void (*add)(const float *from, float scale, int64_t count, float *to);
    void (*round_to_bf16)(float *x, int64_t count);
    void (*score)(const struct logit_tile *tile, const struct logit_tile *reference, int64_t row);

    /* A row at a time and in order. How rows and columns are cut into calls therefore changes no bit, and nor does the
     * target. */
    void (*add_squares)(struct matrix input, const struct product *product, double *sums);
    float (*energy)(struct weighted_row row, int64_t columns);
    void (*combine)(const struct weighted_row *first, const struct weighted_row *second, int64_t columns, float *out);
};

const struct product_kernels *product_kernels_for(enum isa isa);
const struct attention_kernels *attention_kernels_for(enum isa isa);
const struct delta_kernels *delta_kernels_for(enum isa isa);
const struct row_kernels *row_kernels_for(enum isa isa);

#endif
