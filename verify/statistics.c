#include "verify/statistics.h"

#include <math.h>
#include <stdlib.h>

void moments_add(struct moments *moments, double value)
{
    moments->sum += value;
    moments->squares += value * value;
    moments->count++;
}

struct estimate moments_mean(struct moments moments)
{
    double count = (double)moments.count, mean = moments.sum / count;
    return (struct estimate){mean, sqrt(fmax(moments.squares / count - mean * mean, 0) / fmax(count - 1, 1))};
}

/* From the mean negative log-likelihood. */
static struct estimate perplexity_from(struct estimate nll)
{
    return (struct estimate){exp(nll.value), exp(nll.value) * nll.error};
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double interpolate(const double *sorted, int64_t count, double fraction)
{
    double place = fraction * (double)(count - 1);
    int64_t below = (int64_t)place, above = MIN(below + 1, count - 1);
    return sorted[below] + (place - (double)below) * (sorted[above] - sorted[below]);
}

const struct quantile quantiles[QUANTILE_COUNT] = {
    {1, "Maximum", "max"}, {0.999, "99.9%", "p99_9"}, {0.99, "99.0%", "p99"},    {0.95, "95.0%", "p95"},
    {0.9, "90.0%", "p90"}, {0.75, "75.0%", "p75"},    {0.5, "Median", "median"}, {0.25, "25.0%", "p25"},
    {0.1, "10.0%", "p10"}, {0.05, " 5.0%", "p5"},     {0.01, " 1.0%", "p1"},     {0.001, " 0.1%", "p0_1"},
    {0, "Minimum", "min"},
};

double quantile_of(double *values, int64_t count, double fraction)
{
    qsort(values, (size_t)count, sizeof *values, ascending);
    return interpolate(values, count, fraction);
}

static void find_quantiles(double *values, int64_t count, double at[QUANTILE_COUNT])
{
    qsort(values, (size_t)count, sizeof *values, ascending);
    for (int i = 0; i < QUANTILE_COUNT; i++)
        at[i] = interpolate(values, count, quantiles[i].fraction);
}

static void compare_perplexities(struct summary *summary, struct estimate own, struct estimate base,
                                 struct estimate gap)
{
    struct estimate ppl = summary->ppl, other = perplexity_from(base);
    double covariance = (own.error * own.error + base.error * base.error - gap.error * gap.error) / 2;
    double variance = ppl.error * ppl.error + other.error * other.error - 2 * ppl.value * other.value * covariance;
    summary->reference_ppl = other;
    summary->log_ppl_ratio = gap;
    summary->ppl_ratio = perplexity_from(gap);
    summary->ppl_difference = (struct estimate){ppl.value - other.value, sqrt(fmax(variance, 0))};
    summary->correlation = own.error * base.error > 0 ? covariance / (own.error * base.error) : 1;
}

struct summary summarize(const struct token_score *scores, const struct token_score *reference, int64_t count)
{
    struct moments nll = {0}, reference_nll = {0}, gap = {0}, kld = {0}, delta = {0}, square = {0}, same_top = {0};
    for (int64_t i = 0; i < count; i++)
        moments_add(&nll, scores[i].nll);
    struct summary summary = {.tokens = count, .ppl = perplexity_from(moments_mean(nll))};
    if (!reference)
        return summary;

    double *klds = alloc_zeroed(2 * (size_t)count, sizeof *klds), *deltas = klds + count;
    for (int64_t i = 0; i < count; i++) {
        klds[i] = scores[i].kld;
        deltas[i] = exp(-scores[i].nll) - exp(-reference[i].nll);
        moments_add(&reference_nll, reference[i].nll);
        moments_add(&gap, scores[i].nll - reference[i].nll);
        moments_add(&kld, klds[i]);
        moments_add(&delta, deltas[i]);
        moments_add(&square, deltas[i] * deltas[i]);
        moments_add(&same_top, scores[i].top == reference[i].top);
    }
    compare_perplexities(&summary, moments_mean(nll), moments_mean(reference_nll), moments_mean(gap));
    double rms = sqrt(moments_mean(square).value);
    summary.kld = moments_mean(kld);
    summary.delta_p = moments_mean(delta);
    summary.delta_p_rms = (struct estimate){rms, rms > 0 ? moments_mean(square).error / (2 * rms) : 0};
    summary.same_top = moments_mean(same_top);
    find_quantiles(klds, count, summary.kld_at);
    find_quantiles(deltas, count, summary.delta_p_at);
    free(klds);
    return summary;
}
