/* Kernels that work on one token's row. */
#include "engine/cuda/kernels/lanes.h"

KERNEL(copy)
{
    const uint32_t *from = (const uint32_t *)matrix_row(a->from, a->rows ? a->rows[item] : item);
    uint32_t *to = (uint32_t *)matrix_row(a->to, item);
    EACH_OF (i, a->to.columns)
        to[i] = from[i];
}

KERNEL(move)
{
    int64_t first = item * MOVED_WORDS;
    EACH_OF (i, MIN(MOVED_WORDS, a->count - first))
        a->to[first + i] = a->from[first + i];
}

KERNEL(map)
{
    float *x = matrix_row(a->x, item);
    EACH_OF (i, a->x.columns)
        x[i] = a->mapping == MAP_CLEAR      ? 0
               : a->mapping == MAP_ADD      ? fmaf(matrix_row(a->other, item)[i], a->value, x[i])
               : a->mapping == MAP_CLAMP    ? clamp(x[i], -a->value, a->value)
               : a->mapping == MAP_SOFT_CAP ? a->value * tanhf(x[i] / a->value)
                                            : bf16_widen(bf16_narrow(x[i]));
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
    float *x = matrix_row(a->x, item);
    EACH_OF (i, a->x.columns)
        x[i] = activated(a->activation, x[i], a->up.data ? matrix_row(a->up, item)[i] : 1);
}

KERNEL(normalize)
{
    int64_t pieces = a->in.columns / a->width, row = item / pieces, first = item % pieces * a->width;
    const float *in = matrix_row(a->in, row) + first;
    float *out = matrix_row(a->out, row) + first, sum = 0, squares = 0;
    EACH_OF (i, a->centred ? a->width : 0)
        sum += in[i];
    float mean = warp_sum(sum) / (float)a->width;
    EACH_OF (i, a->width)
        squares += (in[i] - mean) * (in[i] - mean);
    float scale = 1 / sqrtf(warp_sum(squares) / (float)a->width + a->epsilon);
    EACH_OF (i, a->width)
        out[i] = (in[i] - mean) * scale * a->gain[i] + (a->bias ? a->bias[i] : 0);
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
    for (int32_t at = a->starts[item], end = a->starts[item + 1]; at < end; at++) {
        const float *from = matrix_row(a->from, a->rows[at]), weight = a->scale * a->weights[at];
        EACH_OF (i, a->to.columns)
            to[i] = fmaf(from[i], weight, to[i]);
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
