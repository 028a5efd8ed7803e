/* Kernels that work on one token's row. */
#include "engine/cuda/kernels/lanes.h"

INLINE void copy_words(const float *from, float *to, int64_t count, int lane)
{
    EACH_SPAN (i, count)
        held_store(held_load(from, i, count, 0), to, i, count);
}

KERNEL(copy)
{
    copy_words(matrix_row(a->from, a->rows ? a->rows[item] : item), matrix_row(a->to, item), a->to.columns, lane);
}

KERNEL(move)
{
    int64_t first = item * MOVED_WORDS;
    copy_words(a->from + first, a->to + first, MIN(MOVED_WORDS, a->count - first), lane);
}

KERNEL(map)
{
    float *row = matrix_row(a->x, item);
    int64_t count = a->x.columns;
    EACH_SPAN (i, count) {
        struct held x = held_load(row, i, a->mapping == MAP_CLEAR ? 0 : count, 0);
        if (a->mapping == MAP_ADD) {
            struct held other = held_load(matrix_row(a->other, item), i, count, 0);
            EACH_HELD (j)
                x.at[j] = fmaf(other.at[j], a->value, x.at[j]);
        } else if (a->mapping != MAP_CLEAR) {
            EACH_HELD (j)
                x.at[j] = a->mapping == MAP_CLAMP      ? clamp(x.at[j], -a->value, a->value)
                          : a->mapping == MAP_SOFT_CAP ? a->value * tanhf(x.at[j] / a->value)
                                                       : bf16_widen(bf16_narrow(x.at[j]));
        }
        held_store(x, row, i, count);
    }
}

INLINE float activated(enum activation activation, float x, float up)
{
    switch (activation) {
    case ACTIVATION_GELU:
        return x * sigmoid(x * (1.5957691216F + 0.0713548163F * x * x)) * up;
    case ACTIVATION_EXACT_GELU:
        return x * 0.5F * erfcf(-x * (float)M_SQRT1_2) * up;
    case ACTIVATION_CLAMPED_SWIGLU:
        x = clamp(x, -INFINITY, 7);
        return x * sigmoid(1.702F * x) * (clamp(up, -7, 7) + 1);
    case ACTIVATION_SIGMOID:
        return sigmoid(x) * up;
    default:
        return x * sigmoid(x) * up;
    }
}

KERNEL(activate)
{
    float *row = matrix_row(a->x, item);
    const float *ups = a->up.data ? matrix_row(a->up, item) : NULL;
    EACH_SPAN (i, a->x.columns) {
        struct held x = held_load(row, i, a->x.columns, 0), up = held_load(ups, i, ups ? a->x.columns : 0, 1);
        EACH_HELD (j)
            x.at[j] = activated(a->activation, x.at[j], up.at[j]);
        held_store(x, row, i, a->x.columns);
    }
}

KERNEL(normalize)
{
    int64_t pieces = a->in.columns / a->width, row = item / pieces, first = item % pieces * a->width;
    const float *in = matrix_row(a->in, row) + first;
    float *out = matrix_row(a->out, row) + first, sum = 0, squares = 0;
    EACH_OF (i, a->centred ? a->width : 0)
        sum += in[i];
    float mean = warp_sum(sum) / (float)a->width;
    EACH_SPAN (i, a->width) {
        struct held x = held_load(in, i, a->width, mean);
        EACH_HELD (j)
            squares += (x.at[j] - mean) * (x.at[j] - mean);
    }
    float scale = 1 / sqrtf(warp_sum(squares) / (float)a->width + a->epsilon);
    EACH_SPAN (i, a->width) {
        struct held x = held_load(in, i, a->width, 0), gain = held_load(a->gain, i, a->width, 0);
        struct held bias = held_load(a->bias, i, a->bias ? a->width : 0, 0);
        EACH_HELD (j)
            x.at[j] = (x.at[j] - mean) * scale * gain.at[j] + bias.at[j];
        held_store(x, out, i, a->width);
    }
}

KERNEL(rotate)
{
    const float *table = matrix_row(a->table, a->first_position + item % a->positions);
    int pairs = (int)a->table.columns / 2, partner = a->adjacent ? 1 : pairs;
    for (int64_t at = a->offset; at < a->heads.columns; at += a->head_size)
        EACH_OF (i, pairs) {
            float *pair = matrix_row(a->heads, item) + at + (a->adjacent ? 2 * i : i), x = pair[0], y = pair[partner];
            pair[0] = x * table[i] - y * table[pairs + i];
            pair[partner] = x * table[pairs + i] + y * table[i];
        }
}

KERNEL(mix)
{
    float *to = matrix_row(a->to, item);
    int32_t start = a->starts[item], end = a->starts[item + 1];
    EACH_SPAN (i, start < end ? a->to.columns : 0) {
        struct held sum = held_load(to, i, a->to.columns, 0);
        for (int32_t at = start; at < end; at++) {
            struct held from = held_load(matrix_row(a->from, a->rows[at]), i, a->to.columns, 0);
            EACH_HELD (j)
                sum.at[j] = fmaf(from.at[j], a->scale * a->weights[at], sum.at[j]);
        }
        held_store(sum, to, i, a->to.columns);
    }
}

KERNEL(route)
{
    int64_t t = item * WARP + lane;
    if (t < a->logits.rows)
        route_token(&a->rule, matrix_row(a->logits, t), a->bias, matrix_row(a->scratch, t),
                    a->chosen + t * a->rule.experts_used);
}

/* Of equals, the earlier token is the top one. */
KERNEL(score)
{
    const struct logit_tile *tile = &a->tile, *reference = &a->reference;
    const float *logits = matrix_row(tile->logits, item);
    struct softmax softmax = *tile_softmax(tile, item);
    float own = -INFINITY, sum = 0, difference = 0;
    uint32_t own_at = 0;
    EACH_OF (i, tile->logits.columns)
        if (logits[i] > own) {
            own = logits[i];
            own_at = (uint32_t)i;
        }
    float best = warp_largest(own), largest = fmaxf(best * tile->scale, softmax.largest);
    uint32_t top = ~warp_max(own == best ? ~own_at : 0);
    if (largest > softmax.largest) {
        softmax.sum *= exp((double)softmax.largest - largest);
        softmax.largest = largest;
        softmax.top = tile->first_token + (int32_t)top;
    }
    EACH_OF (i, tile->logits.columns)
        sum += expf(logits[i] * tile->scale - largest);
    softmax.sum += warp_sum(sum);

    if (reference->logits.data) {
        const float *expected = matrix_row(reference->logits, item), peak = tile_softmax(reference, item)->largest;
        EACH_OF (i, tile->logits.columns)
            difference += expf(expected[i] * reference->scale - peak) *
                          (expected[i] * reference->scale - logits[i] * tile->scale);
        softmax.difference = softmax.difference * exp((double)softmax.reference_largest - peak) + warp_sum(difference);
        softmax.reference_largest = peak;
    }
    int64_t target = softmax.target - tile->first_token;
    if (target >= 0 && target < tile->logits.columns)
        softmax.target_logit = logits[target] * tile->scale;
    if (lane == 0)
        *tile_softmax(tile, item) = softmax;
}
