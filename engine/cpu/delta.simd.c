/* The gated delta rule. A value head keeps a matrix S from its keys to its values, and for each position
 *
 *     S *= e^(decay * softplus(alpha + bias))     S += k (sigmoid(beta) (v - S'k))'     out = S'q
 *
 * The channels of v do not interact, so a task takes as many as keep its part of S in the L1 cache. */
#include "engine/cpu/kernels.h"

#include "common/simd.h"
#include "engine/formulas.h"

#include <math.h>

#define VECTORS 4

static void scale_to_length(float *x, int count, float length)
{
    vfloat squares = v_all(0);
    for (int i = 0; i < count; i += LANES)
        squares = v_fma(v_load_some(x + i, count - i, 0), v_load_some(x + i, count - i, 0), squares);
    float scale = length / sqrtf(v_sum(squares) + LENGTH_EPSILON);
    for (int i = 0; i < count; i++)
        x[i] *= scale;
}

static void convolve(const struct delta_rule *rule, const float *taps, int64_t row)
{
    const struct delta_net *net = &rule->net;
    int64_t channels = rule->inputs.columns, reach = MIN(net->kernel - 1, row % (rule->inputs.rows / rule->chunks));
    float *out = matrix_row(rule->mixed, row);
    for (int64_t i = 0; i < channels; i += LANES) {
        vfloat sum = v_all(0);
        for (int64_t back = 0; back <= reach; back++)
            sum = v_fma(v_load_some(taps + (net->kernel - 1 - back) * channels + i, channels - i, 0),
                        v_load_some(matrix_row(rule->inputs, row - back) + i, channels - i, 0), sum);
        v_store_some(out + i, channels - i, sum * v_sigmoid(sum));
    }
    for (int head = 0; head < 2 * net->key_heads; head++)
        scale_to_length(out + head * net->size, net->size, head < net->key_heads ? 1 / sqrtf((float)net->size) : 1);
}

/* `values` comes in as v, and goes out as the result. */
INLINE void step(vfloat state[][VECTORS], int size, const float *query, const float *key, float kept, float rate,
                 vfloat *values)
{
    vfloat recalled[2][VECTORS] = {0}, out[VECTORS] = {0}; /* two chains, so that no sum waits for the one before it */
    for (int i = 0; i < size; i += 2) {
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            recalled[0][v] = v_fma(state[i][v], v_all(key[i]), recalled[0][v]);
            recalled[1][v] = v_fma(state[i + 1][v], v_all(i + 1 < size ? key[i + 1] : 0), recalled[1][v]);
        }
    }
    UNROLL
    for (int v = 0; v < VECTORS; v++)
        values[v] = (values[v] - (recalled[0][v] + recalled[1][v]) * kept) * rate;
    for (int i = 0; i < size; i++) {
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            state[i][v] = v_fma(values[v], v_all(key[i]), state[i][v] * kept);
            out[v] = v_fma(state[i][v], v_all(query[i]), out[v]);
        }
    }
    memcpy(values, out, sizeof out);
}

static void scan(const struct delta_rule *rule, int64_t chunk, int head, int first, float decay, float bias)
{
    const struct delta_net *net = &rule->net;
    vfloat state[MAX_STATE_SIZE + 1][VECTORS];
    int size = net->size;
    struct delta_sources from = delta_sources_of(net, rule->tiled, head);
    int64_t length = rule->inputs.rows / rule->chunks;
    memset(state, 0, (size_t)(size + 1) * sizeof state[0]);
    for (int64_t row = chunk * length; row < (chunk + 1) * length; row++) {
        const float *mixed = matrix_row(rule->mixed, row), *rates = matrix_row(rule->rates, row);
        vfloat values[VECTORS];
        for (int v = 0; v < VECTORS; v++)
            values[v] = v_load_some(mixed + (2 * net->key_heads + head) * size + MIN(first + v * LANES, size),
                                    size - first - v * LANES, 0);
        step(state, size, mixed + from.key_head * size, mixed + (net->key_heads + from.key_head) * size,
             delta_kept(decay, rates[from.alpha] + bias), 1 / (1 + expf(-rates[from.beta])), values);
        for (int v = 0; v < VECTORS; v++)
            v_store_some(matrix_row(rule->out, row) + head * size + MIN(first + v * LANES, size),
                         size - first - v * LANES, values[v]);
    }
}

const struct delta_kernels ISA_SYMBOL(delta_kernels) = {convolve, scan, VECTORS *LANES};
