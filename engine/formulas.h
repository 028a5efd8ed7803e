/* Scalar pieces of the mixers, in plain C that the CPU and a GPU both run. */
#ifndef INGOT_ENGINE_FORMULAS_H
#define INGOT_ENGINE_FORMULAS_H

#include "common/half.h"
#include "formats/model/hparams.h"

#include <math.h>

/* Added to the squared length of a query or a key of linear attention. */
#define LENGTH_EPSILON 1e-6F

/* The slopes fall geometrically over the largest power of two of the heads, and the other heads' lie between those. */
static inline float alibi_slope(float bias, int head, int heads)
{
    int whole = 1;
    while (2 * whole <= heads)
        whole *= 2;
    return exp2f(-bias * (head < whole ? (float)head + 1 : (float)(head - whole) + 0.5F) / (float)whole);
}

/* An integer that orders as the value does. */
static inline uint32_t rank_of(float value)
{
    uint32_t bits = float_bits(value);
    return bits >> 31 ? ~bits : bits | 1U << 31;
}

/* What a value head of linear attention reads: a head of keys, and two columns of the rates. */
struct delta_sources {
    int key_head, beta, alpha;
};

static inline struct delta_sources delta_sources_of(const struct delta_net *net, bool tiled, int head)
{
    int per_key = net->value_heads / net->key_heads, key_head = tiled ? head % net->key_heads : head / per_key;
    int beta = tiled ? head : head + key_head * per_key;
    return (struct delta_sources){key_head, beta, beta + (tiled ? net->value_heads : per_key)};
}

/* The share of its state that a head keeps at a position. */
static inline float delta_kept(float decay, float speed)
{
    float exponent = decay * (speed > 20 ? speed : log1pf(expf(speed)));
    return exponent < -40 ? 0 : expf(exponent); /* subnormal numbers are slow */
}

#endif
