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

/* Sorts the values. */
double quantile_of(double *values, int64_t count, double fraction);

/* llama-perplexity's, from the largest down. */
enum { QUANTILE_99 = 2, QUANTILE_COUNT = 13 };
extern const struct quantile {
    double fraction;
    const char *label, *key;
} quantiles[QUANTILE_COUNT];

struct summary {
    int64_t tokens;
    struct estimate ppl;

    /* Only with a reference. Delta p is the change in the probability of the text's own next token. */
    struct estimate reference_ppl, log_ppl_ratio, ppl_ratio, ppl_difference, kld, delta_p, delta_p_rms, same_top;
    double correlation; /* of the two models' log-likelihoods */
    double kld_at[QUANTILE_COUNT], delta_p_at[QUANTILE_COUNT];
};

/* `reference` may be NULL. */
struct summary summarize(const struct token_score *scores, const struct token_score *reference, int64_t count);

#endif
