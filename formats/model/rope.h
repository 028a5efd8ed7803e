/* Rotary position embeddings. */
#ifndef INGOT_FORMATS_MODEL_ROPE_H
#define INGOT_FORMATS_MODEL_ROPE_H

#include "common/base.h"

#define MAX_HEAD_SIZE 512

#define YARN_BETA_FAST 32.0F
#define YARN_BETA_SLOW 1.0F

enum rope_scaling { ROPE_UNSCALED, ROPE_LINEAR, ROPE_YARN, ROPE_DYNAMIC };

enum rope_tables {
    ROPE_NO_TABLE,
    ROPE_ONE_TABLE,
    ROPE_TWO_TABLES, /* LongRoPE: the second serves sequences longer than the original context */
};

/* Pair i of a head turns by position * base^(-2i / dims) / rope_divisor(i), and is multiplied by `amplitude`. */
struct rope {
    int dims; /* 0 in a model without rotary embeddings */
    float base, amplitude;

    enum rope_scaling scaling;
    float factor;
    int original_context;
    float beta_fast, beta_slow; /* YaRN's ramp */
    bool truncate;

    int32_t sections[4]; /* the pairs that follow each axis of an image; text ignores them */

    enum rope_tables tables;
    float divisors[2][MAX_HEAD_SIZE / 2];
};

/* All the scaling of pair `pair`, in a sequence of `length` tokens. */
double rope_divisor(const struct rope *rope, int pair, int length);

/* The pair's unscaled angle per position. */
double rope_base_frequency(const struct rope *rope, int pair);

/* The amplitude that YaRN pairs with a factor; `weight` is 1 unless a model says otherwise. */
double yarn_amplitude(double factor, double weight);

#endif
