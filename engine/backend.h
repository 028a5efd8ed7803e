/* The operations that a forward pass is made of. A device is one table of them, and only it touches a matrix's data. */
#ifndef INGOT_ENGINE_BACKEND_H
#define INGOT_ENGINE_BACKEND_H

#include "common/cpu.h"
#include "common/memory.h"
#include "engine/matrix.h"
#include "engine/routing.h"
#include "formats/model/model.h"

enum arithmetic {
    ARITHMETIC_EXACT,   /* F32 throughout */
    ARITHMETIC_RUNTIME, /* activations are rounded as each weight type's runtime rounds them */
};

/* An FFN has the most readers of one input: routers, shared experts, and routed experts that may differ in type. */
#define MAX_OPERAND_FORMS 8

/* The input of products. The backend keeps the rounded copies that it makes of it until operand_set is called again. */
struct operand {
    struct matrix values;
    enum arithmetic arithmetic;
    int form_count;
    struct operand_form {
        enum type type;
        struct buffer rounded;
    } forms[MAX_OPERAND_FORMS];
};

static inline void operand_set(struct operand *operand, struct matrix values, enum arithmetic arithmetic)
{
    operand->values = values;
    operand->arithmetic = arithmetic;
    operand->form_count = 0;
}

/* out[t][j] = bias[first_bias + j] + the dot product of weight row first_row + j with input row t. */
struct product {
    const struct view *weights;
    const struct tensor *bias; /* may be NULL */
    int64_t first_row;
    struct matrix out;
    const int32_t *inputs; /* host memory: which row of the operand is input row t; if NULL, first_input + t */
    int64_t first_input, first_bias;

    /* For observers. Backends ignore these. */
    const struct tensor *tensor; /* the weights are its view number `view`; NULL if they are a rearranged form */
    int view;
    const float *gates; /* an expert's: the routing weight of each input row */
};

static inline int64_t product_input(const struct product *product, int64_t t)
{
    return product->inputs ? product->inputs[t] : product->first_input + t;
}

struct norm {
    const struct tensor *gain, *bias; /* the bias may be NULL; rows wider than the gain are normed piece by piece */
    bool centred;                     /* a layer norm, not an RMS norm */
    float epsilon;
};

/* Row t is at position first_position + t % positions. */
struct rotation {
    struct matrix table; /* by position: the cosines of a head's pairs, then their sines */
    enum rotary_pairs pairs;
    int64_t first_position, positions;
    int head_size, offset; /* the rotary channels of each head start at `offset` */
};

/* Which keys each position of each chunk may attend to: a bit for each, in rows of `words`. */
struct key_mask {
    struct buffer bits;
    int64_t words;
};

/* Causal attention within each of `chunks` sequences. Several heads of queries may share one of keys and values. */
struct attention {
    struct matrix queries, keys, values;
    int64_t chunks, first_query; /* a chunk's queries are consecutive positions from this one */
    int head_size, window;       /* a window of 0 is none */
    float scale;
    struct matrix out; /* it may be the queries, if it is as wide */

    /* Each of these may be 0 or NULL. */
    float cap, alibi;           /* scores become cap * tanh(score / cap), and fall with distance */
    const struct tensor *sinks; /* each head's score for attending to nothing */
    const struct key_mask *mask;
};

/* A key is worth the sum over heads of weight * max(query . key, 0). Each position gets its `top` best earlier keys. */
struct key_choice {
    struct matrix queries, keys, weights;
    int64_t chunks;
    int top;
};

/* Linear attention by the gated delta rule, within each of `chunks` sequences. */
struct delta_rule {
    struct matrix inputs, mixed; /* all heads' queries, keys and values; and room for them after the convolution */
    struct matrix rates;         /* as T_DELTA_RATES gives them or, if `tiled`, all betas and then all alphas */
    const struct tensor *convolution, *decay, *bias;
    struct delta_net net;
    bool tiled; /* TILED_VALUE_HEADS */
    int64_t chunks;
    struct matrix out;
};

/* to[t] += scale * the sum of weights[i] * from[rows[i]] over i from starts[t] to starts[t + 1]. The arrays are host
 * memory. */
struct mixture {
    const int32_t *starts, *rows;
    const float *weights;
    float scale;
};

struct backend;

struct backend_ops {
    /* A matrix in `memory`, whose old contents are lost. */
    bool (*reserve)(struct backend *backend, struct buffer *memory, int64_t rows, int64_t columns,
                    struct matrix *matrix, struct error *err);
    void (*release)(struct backend *backend, struct buffer *memory);
    void (*upload)(struct backend *backend, const float *dense, struct matrix to);

    /* A device may work behind its caller, so any operation that can fail also reports an earlier one's failure. */
    bool (*download)(struct backend *backend, struct matrix from, float *dense, struct error *err);

    /* out[t] = scale * table[rows[t]] */
    bool (*look_up)(struct backend *backend, const struct view *table, const int32_t *rows, float scale,
                    struct matrix out, struct error *err);
    bool (*normalize)(struct backend *backend, const struct norm *norm, struct matrix in, struct matrix out,
                      struct error *err);
    bool (*multiply)(struct backend *backend, struct operand *input, const struct product *products, int count,
                     struct error *err);
    void (*rotate)(struct backend *backend, const struct rotation *rotation, struct matrix heads);
    bool (*attend)(struct backend *backend, const struct attention *attention, struct error *err);
    bool (*choose_keys)(struct backend *backend, const struct key_choice *choice, struct key_mask *mask,
                        struct error *err);
    bool (*delta)(struct backend *backend, const struct delta_rule *rule, struct error *err);

    /* From the router's logits to `hp->experts_used` choices for each token, in host memory. The bias, which may be
     * NULL, counts only in the choice. */
    bool (*route)(struct backend *backend, const struct hparams *hp, struct matrix logits, const struct tensor *bias,
                  struct choice *chosen, struct error *err);

    /* Keeps values within +-bound: by cutting them off or, if `soft`, as bound * tanh(x / bound). */
    void (*limit)(struct backend *backend, float bound, bool soft, struct matrix x);

    /* x = activation(x), times `up` unless that has no data. */
    void (*activate)(struct backend *backend, enum activation activation, struct matrix x, struct matrix up);
    void (*add)(struct backend *backend, struct matrix from, float scale, struct matrix to);
    void (*mix)(struct backend *backend, const struct mixture *mixture, struct matrix from, struct matrix to);

    void (*copy)(struct backend *backend, struct matrix from, struct matrix to);
    void (*clear)(struct backend *backend, struct matrix matrix);
    void (*round_to_bf16)(struct backend *backend, struct matrix matrix);

    /* Moves the listed rows, which must ascend, to the top. */
    void (*compact)(struct backend *backend, const int32_t *rows, int64_t count, struct matrix matrix);

    /* Adds a tile to its rows' softmaxes. `reference`, which may be NULL, must have been given this tile already. */
    void (*score)(struct backend *backend, const struct logit_tile *tile, const struct logit_tile *reference);

    /* The rest are for observers. Sums and energies are host memory. */

    /* Adds the squares of each product's input rows to that product's row of `sums`. */
    bool (*add_squares)(struct backend *backend, struct matrix input, const struct product *products, int count,
                        double *sums, struct error *err);

    /* Each row's sum of squares, without its weight. */
    bool (*energies)(struct backend *backend, struct samples samples, float *energies, struct error *err);

    /* out[t] = first[t] + second[t]. The lists are host memory; the second may be NULL, and may lead into `out`. */
    void (*combine)(struct backend *backend, const struct weighted_row *first, const struct weighted_row *second,
                    struct matrix out);

    /* sums[i][j] += left[t][i] * right[t][j] over all t, with factors of BF16's precision. Only a device has it. */
    void (*add_crossed)(struct backend *backend, struct samples left, struct samples right, struct matrix sums);

    void (*close)(struct backend *backend);
};

struct backend {
    const struct backend_ops *ops;
    bool on_device; /* the host cannot reach its matrices */
};

/* Uses as many threads as OpenMP is set to. No result depends on their number. */
struct backend *cpu_backend_open(enum isa isa);

#endif
