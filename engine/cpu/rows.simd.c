/* Kernels that work along tokens' rows. */
#include "engine/cpu/kernels.h"

#include "engine/cpu/weighted_row.h"

#include <math.h>

#define ROWS_AT_ONCE 4

static void normalize(const float *in, int64_t count, const float *gain, const float *bias, bool centred, float epsilon,
                      float *out)
{
    vfloat sum = v_all(0), squares = v_all(0);
    for (int64_t i = 0; centred && i < count; i += LANES)
        sum += v_load_some(in + i, count - i, 0);
    float mean = v_sum(sum) / (float)count;
    for (int64_t i = 0; i < count; i += LANES) {
        vfloat x = v_load_some(in + i, count - i, mean) - mean;
        squares = v_fma(x, x, squares);
    }
    float scale = 1 / sqrtf(v_sum(squares) / (float)count + epsilon);
    for (int64_t i = 0; i < count; i += LANES) {
        vfloat x = (v_load_some(in + i, count - i, 0) - mean) * scale * v_load_some(gain + i, count - i, 0);
        v_store_some(out + i, count - i, bias ? x + v_load_some(bias + i, count - i, 0) : x);
    }
}

INLINE void rotate_head(float *head, int pairs, int stride, int partner, const float *table)
{
#pragma omp simd
    for (int i = 0; i < pairs; i++) {
        float a = head[i * stride], b = head[i * stride + partner], cosine = table[i], sine = table[pairs + i];
        head[i * stride] = a * cosine - b * sine;
        head[i * stride + partner] = a * sine + b * cosine;
    }
}

static void rotate(float *heads, int64_t count, const struct rotation *rotation, const float *table)
{
    int pairs = (int)rotation->table.columns / 2;
    for (int64_t at = rotation->offset; at < count; at += rotation->head_size)
        if (rotation->pairs == PAIRS_ADJACENT)
            rotate_head(heads + at, pairs, 2, 1, table);
        else
            rotate_head(heads + at, pairs, 1, pairs, table);
}

/* NaN is kept. */
INLINE vfloat clamp(vfloat x, float low, float high)
{
    return v_min(v_all(high), v_max(v_all(low), x));
}

static void limit(float bound, bool soft, float *x, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES) {
        vfloat v = v_load_some(x + i, count - i, 0);
        v_store_some(x + i, count - i, soft ? v_soft_cap(v, bound) : clamp(v, -bound, bound));
    }
}

/* The normal distribution function, to 1e-7, by formula 7.1.26 of Abramowitz and Stegun. */
INLINE vfloat normal_share(vfloat x)
{
    vfloat t = 1 / v_fma(v_abs(x), v_all(0.3275911F * (float)M_SQRT1_2), v_all(1));
    vfloat series =
        t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
    vfloat tail = series * v_exp(x * x * -0.5F) * 0.5F;
    return v_if_less(x, v_all(0), tail, 1 - tail);
}

INLINE vfloat activated(enum activation activation, vfloat x, vfloat up)
{
    switch (activation) {
    case ACTIVATION_GELU: /* tanh's form is x * sigmoid(2 sqrt(2 / pi) (x + 0.044715 x^3)) */
        return x / (1 + v_exp(-x * v_fma(x * x, v_all(0.0713548163F), v_all(1.5957691216F)))) * up;
    case ACTIVATION_EXACT_GELU:
        return x * normal_share(x) * up;
    case ACTIVATION_CLAMPED_SWIGLU:
        x = v_min(v_all(7), x);
        return x * v_sigmoid(x * 1.702F) * (clamp(up, -7, 7) + 1);
    case ACTIVATION_SIGMOID:
        return v_sigmoid(x) * up;
    default:
        return x / (1 + v_exp(-x)) * up;
    }
}

static void activate(enum activation activation, float *x, const float *up, int64_t count)
{
    for (int64_t i = 0; i < count; i += LANES)
        v_store_some(
            x + i, count - i,
            activated(activation, v_load_some(x + i, count - i, 0), up ? v_load_some(up + i, count - i, 0) : v_all(1)));
}

static void add(const float *from, float scale, int64_t count, float *to)
{
    for (int64_t i = 0; i < count; i += LANES)
        v_store_some(to + i, count - i,
                     v_fma(v_load_some(from + i, count - i, 0), v_all(scale), v_load_some(to + i, count - i, 0)));
}

static void round_to_bf16(float *x, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        x[i] = bf16_widen(bf16_narrow(x[i]));
}

/* Returns how much of the earlier sums is left. */
static double raise_largest(const struct logit_tile *tile, int64_t row)
{
    const float *logits = matrix_row(tile->logits, row);
    struct softmax *softmax = tile_softmax(tile, row);
    int64_t count = tile->logits.columns;
    vfloat lanes = v_all(-INFINITY);
    for (int64_t i = 0; i < count; i += LANES)
        lanes = v_max(v_load_some(logits + i, count - i, -INFINITY), lanes);
    float raw = v_largest(lanes), before = softmax->largest;
    if (!(raw * tile->scale > before))
        return 1;

    int32_t at = 0;
    while (logits[at] != raw)
        at++;
    softmax->top = tile->first_token + at;
    softmax->largest = raw * tile->scale;
    return exp((double)before - softmax->largest);
}

static void score(const struct logit_tile *tile, const struct logit_tile *reference, int64_t row)
{
    const float *logits = matrix_row(tile->logits, row);
    struct softmax *softmax = tile_softmax(tile, row);
    int64_t count = tile->logits.columns, target = softmax->target - tile->first_token;
    if (target >= 0 && target < count)
        softmax->target_logit = logits[target] * tile->scale;

    double kept = raise_largest(tile, row);
    vfloat sum = v_all(0), difference = v_all(0);
    for (int64_t i = 0; i < count; i += LANES)
        sum += v_exp(v_load_some(logits + i, count - i, -INFINITY) * tile->scale - softmax->largest);
    softmax->sum = softmax->sum * kept + v_sum(sum);
    if (!reference)
        return;

    const float *expected = matrix_row(reference->logits, row);
    float largest = tile_softmax(reference, row)->largest;
    for (int64_t i = 0; i < count; i += LANES) {
        vfloat weight = v_exp(v_load_some(expected + i, count - i, -INFINITY) * reference->scale - largest);
        vfloat gap = v_load_some(expected + i, count - i, 0) * reference->scale -
                     v_load_some(logits + i, count - i, 0) * tile->scale;
        difference = v_fma(weight, gap, difference);
    }
    softmax->difference = softmax->difference * exp((double)softmax->reference_largest - largest) + v_sum(difference);
    softmax->reference_largest = largest;
}

INLINE void square_rows(struct matrix input, const struct product *product, int64_t first, int count,
                        double *restrict sums)
{
    const float *rows[ROWS_AT_ONCE];
    for (int r = 0; r < count; r++)
        rows[r] = matrix_row(input, product_input(product, first + r));
    for (int64_t i = 0; i < input.columns; i++) {
        double sum = sums[i];
        UNROLL
        for (int r = 0; r < count; r++)
            sum += (double)rows[r][i] * rows[r][i];
        sums[i] = sum;
    }
}

static void add_squares(struct matrix input, const struct product *product, double *sums)
{
    int64_t row = 0;
    for (; row + ROWS_AT_ONCE <= product->out.rows; row += ROWS_AT_ONCE)
        square_rows(input, product, row, ROWS_AT_ONCE, sums);
    for (; row < product->out.rows; row++)
        square_rows(input, product, row, 1, sums);
}

static float energy(struct weighted_row row, int64_t columns)
{
    vfloat sum = v_all(0);
    for (int64_t at = 0; at < columns; at += LANES) {
        vfloat values = load_difference(row, at, columns);
        sum = v_fma(values, values, sum);
    }
    return v_sum(sum);
}

static void combine(const struct weighted_row *first, const struct weighted_row *second, int64_t columns, float *out)
{
    for (int64_t at = 0; at < columns; at += LANES) {
        vfloat sum = load_difference(*first, at, columns) * first->weight;
        v_store_some(out + at, columns - at,
                     second ? sum + load_difference(*second, at, columns) * second->weight : sum);
    }
}

const struct row_kernels ISA_SYMBOL(row_kernels) = {normalize,     rotate, limit,       activate, add,
                                                    round_to_bf16, score,  add_squares, energy,   combine};
