#include "verify/importance_statistics.h"

#include <math.h>
#include <stdlib.h>

#define INACTIVE 1e-5

static const struct imatrix_total *in_layer_before(const struct imatrix_sum *sum, const struct imatrix_total *total)
{
    const char *rest = total->layer > 0 ? strchr(total->name + strlen("blk."), '.') : NULL;
    if (!rest)
        return NULL;
    char *name = alloc_printf("blk.%d%s", total->layer - 1, rest);
    const struct imatrix_total *before = imatrix_sum_find(sum, name);
    free(name);
    return before && before->size == total->size ? before : NULL;
}

static double cosine(const double *a, const double *b, int64_t count)
{
    double ab = 0, aa = 0, bb = 0;
    for (int64_t i = 0; i < count; i++) {
        ab += a[i] * b[i];
        aa += a[i] * a[i];
        bb += b[i] * b[i];
    }
    return ab > 0 ? ab / sqrt(aa * bb) : 0;
}

/* Overwrites the sums with the mean squares of the groups that have tokens, and returns how many there are. */
static int64_t take_means(const struct imatrix_total *total, struct imatrix_values *values)
{
    int64_t count = 0, columns = total->size / total->groups;
    for (int64_t i = 0; i < total->size; i++)
        if (values->counts[i / columns] > 0)
            values->sums[count++] = values->sums[i] / values->counts[i / columns];
    return count;
}

static struct importance_statistics describe(const double *means, int64_t count)
{
    struct importance_statistics found = {count, .least = count ? means[0] : 0};
    double share = 1 / (double)MAX(count, 1), variance = 0;
    for (int64_t i = 0; i < count; i++) {
        found.total += means[i];
        found.least = fmin(found.least, means[i]);
        found.most = fmax(found.most, means[i]);
        found.active += share * (means[i] > INACTIVE);
    }
    found.mean = share * found.total;
    for (int64_t i = 0; i < count; i++) {
        variance += share * (means[i] - found.mean) * (means[i] - found.mean);
        if (means[i] > 0)
            found.entropy -= means[i] / found.total * log2(means[i] / found.total);
    }
    found.deviation = sqrt(variance);
    for (int64_t i = 0; i < count; i++)
        found.outliers += share * (means[i] > found.mean + found.deviation);
    return found;
}

bool importance_measure(const struct imatrix_sum *sum, const struct imatrix_total *total,
                        struct importance_statistics *statistics, struct error *err)
{
    const struct imatrix_total *before = in_layer_before(sum, total);
    struct imatrix_values own = {0}, earlier = {0};
    bool ok = imatrix_sum_read(sum, total, &own, err) && (!before || imatrix_sum_read(sum, before, &earlier, err));
    if (ok) {
        double similarity = before ? cosine(own.sums, earlier.sums, total->size) : 0;
        *statistics = describe(own.sums, take_means(total, &own));
        statistics->similarity = similarity;
    }
    buffer_free(&own.memory);
    buffer_free(&earlier.memory);
    return ok;
}
