/* Perplexity and divergence over scored positions, with llama-perplexity's error estimates. */
#ifndef INGOT_VERIFY_STATISTICS_H
#define INGOT_VERIFY_STATISTICS_H

#include "engine/head.h"

/* A running mean. */
struct moments {
    double sum, squares;
    int64_t count;
};

struct estimate {
    double value, error; /* the error is one standard deviation of the mean */
};

void moments_add(struct moments *moments, double value);
struct estimate moments_mean(struct moments moments);

/* From the mean negative log-likelihood. */
struct estimate perplexity_from(struct estimate nll);

struct summary {
    int64_t tokens;
    struct estimate ppl;

    /* Only with a reference. */
    struct estimate reference_ppl, ppl_ratio, kld, same_top;
    double kld_median, kld_p99, kld_max;
};

/* `reference` may be NULL. */
struct summary summarize(const struct token_score *scores, const struct token_score *reference, int64_t count);

#endif
