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

struct estimate perplexity_from(struct estimate nll)
{
    return (struct estimate){exp(nll.value), exp(nll.value) * nll.error};
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double quantile(const double *sorted, int64_t count, double fraction)
{
    double place = fraction * (double)(count - 1);
    int64_t below = (int64_t)place, above = MIN(below + 1, count - 1);
    return sorted[below] + (place - (double)below) * (sorted[above] - sorted[below]);
}

struct summary summarize(const struct token_score *scores, const struct token_score *reference, int64_t count)
{
    struct moments nll = {0}, reference_nll = {0}, nll_gap = {0}, kld = {0}, same_top = {0};
    for (int64_t i = 0; i < count; i++)
        moments_add(&nll, scores[i].nll);
    struct summary summary = {.tokens = count, .ppl = perplexity_from(moments_mean(nll))};
    if (!reference)
        return summary;

    double *sorted = alloc_zeroed((size_t)count, sizeof *sorted);
    for (int64_t i = 0; i < count; i++) {
        moments_add(&reference_nll, reference[i].nll);
        moments_add(&nll_gap, scores[i].nll - reference[i].nll);
        moments_add(&kld, sorted[i] = scores[i].kld);
        moments_add(&same_top, scores[i].top == reference[i].top);
    }
    qsort(sorted, (size_t)count, sizeof *sorted, ascending);
    summary.reference_ppl = perplexity_from(moments_mean(reference_nll));
    summary.ppl_ratio = perplexity_from(moments_mean(nll_gap));
    summary.kld = moments_mean(kld);
    summary.same_top = moments_mean(same_top);
    summary.kld_median = quantile(sorted, count, 0.5);
    summary.kld_p99 = quantile(sorted, count, 0.99);
    summary.kld_max = sorted[count - 1];
    free(sorted);
    return summary;
}
