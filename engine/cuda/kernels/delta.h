/* The gated delta rule, as engine/cpu/delta.simd.c sets it out. */
#include "engine/cuda/kernels/lanes.h"

KERNEL(convolve)
{
    int size = a->net.size, kernel = a->net.kernel, heads = (int)a->inputs.columns / size, head = (int)(item % heads);
    int64_t row = item / heads, reach = MIN(kernel - 1, row % a->length);
    float *out = matrix_row(a->mixed, row) + head * size, squares = 0;
    EACH_OF (i, size) {
        int channel = head * size + i;
        float sum = 0;
        for (int back = 0; back <= reach; back++)
            sum += a->taps[channel * kernel + kernel - 1 - back] * matrix_row(a->inputs, row - back)[channel];
        out[i] = sum * sigmoid(sum);
        squares += out[i] * out[i];
    }
    float scale = 1 / sqrtf((warp_sum(squares) + LENGTH_EPSILON) * (float)(head < a->net.key_heads ? size : 1));
    EACH_OF (i, head < 2 * a->net.key_heads ? size : 0)
        out[i] *= scale;
}

/* A lane keeps one column of the state. */
KERNEL(scan)
{
    const struct delta_net *net = &a->net;
    int size = net->size, pieces = (int)divide_up(size, WARP), channel = (int)(item % pieces) * WARP + lane;
    int head = (int)(item / pieces % net->value_heads);
    int64_t first = item / pieces / net->value_heads * a->length;
    struct delta_sources from = delta_sources_of(net, a->tiled, head);
    float state[MAX_STATE_SIZE] = {0};
    for (int64_t row = first; channel < size && row < first + a->length; row++) {
        const float *mixed = matrix_row(a->mixed, row), *rates = matrix_row(a->rates, row);
        const float *query = mixed + from.key_head * size, *key = query + net->key_heads * size;
        float kept = delta_kept(a->decay[head], rates[from.alpha] + a->bias[head]), recalled = 0, out = 0;
        for (int i = 0; i < size; i++)
            recalled += state[i] * key[i];
        float news =
            (mixed[(2 * net->key_heads + head) * size + channel] - recalled * kept) * sigmoid(rates[from.beta]);
        for (int i = 0; i < size; i++) {
            state[i] = state[i] * kept + news * key[i];
            out += state[i] * query[i];
        }
        matrix_row(a->out, row)[head * size + channel] = out;
    }
}
