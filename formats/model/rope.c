#include "formats/model/rope.h"

#include <math.h>

double rope_base_frequency(const struct rope *rope, int pair)
{
    return pow(rope->base, -2.0 * pair / rope->dims);
}

double yarn_amplitude(double factor, double weight)
{
    return factor <= 1 ? 1 : 1 + 0.1 * weight * log(factor);
}

/* The pair, as a real number, that makes `turns` full turns over the original context. */
static double pair_with_turns(const struct rope *rope, double turns)
{
    return rope->dims * log(rope->original_context / (turns * 2 * M_PI)) / (2 * log((double)rope->base));
}

/* Fast pairs keep their frequency, slow ones are divided by the factor, and a ramp joins the two. */
static double yarn_divisor(const struct rope *rope, int pair)
{
    double low = pair_with_turns(rope, rope->beta_fast), high = pair_with_turns(rope, rope->beta_slow);
    low = fmax(rope->truncate ? floor(low) : low, 0);
    high = fmin(rope->truncate ? ceil(high) : high, rope->dims - 1);
    double slowed = fmin(fmax((pair - low) / fmax(high - low, 0.001), 0), 1);
    return 1 / (1 - slowed + slowed / rope->factor);
}

/* Past the original context, the base grows with the length. */
static double dynamic_divisor(const struct rope *rope, int pair, int length)
{
    if (length <= rope->original_context)
        return 1;
    double growth = (double)rope->factor * length / rope->original_context - (rope->factor - 1);
    return pow(growth, 2.0 * pair / (rope->dims - 2));
}

double rope_divisor(const struct rope *rope, int pair, int length)
{
    bool second = rope->tables == ROPE_TWO_TABLES && length > rope->original_context;
    double divisor = rope->tables == ROPE_NO_TABLE ? 1 : rope->divisors[second][pair];
    switch (rope->scaling) {
    case ROPE_LINEAR:
        return divisor * rope->factor;
    case ROPE_YARN:
        return divisor * yarn_divisor(rope, pair);
    case ROPE_DYNAMIC:
        return divisor * dynamic_divisor(rope, pair, length);
    default:
        return divisor;
    }
}
