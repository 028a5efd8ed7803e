/* What an importance matrix says of each weight's inputs, by llama-imatrix's definitions. */
#ifndef INGOT_VERIFY_IMPORTANCE_STATISTICS_H
#define INGOT_VERIFY_IMPORTANCE_STATISTICS_H

#include "formats/imatrix_sum.h"

/* Over the mean squares of the channels. Experts that no token reached are left out, and so all may be 0. */
struct importance_statistics {
    int64_t channels;
    double total, least, most, mean, deviation;
    double active;     /* the share of channels that are not about 0 */
    double entropy;    /* in bits */
    double outliers;   /* the share more than one deviation above the mean */
    double similarity; /* the cosine between these sums and the same weight's in the layer before; 0 without one */
};

bool importance_measure(const struct imatrix_sum *sum, const struct imatrix_total *total,
                        struct importance_statistics *statistics, struct error *err);

#endif
