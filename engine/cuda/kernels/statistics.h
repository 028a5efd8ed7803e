/* Kernels for observers. */
#include "engine/cuda/kernels/lanes.h"

KERNEL(squares)
{
    int64_t piece = item % a->pieces, column = item / a->pieces * WARP + lane, rows = a->input.rows;
    if (column >= a->input.columns)
        return;
    double sum = 0;
    for (int64_t t = piece * rows / a->pieces, end = (piece + 1) * rows / a->pieces; t < end; t++) {
        double value = matrix_row(a->input, a->rows ? a->rows[t] : t)[column];
        sum += value * value;
    }
    a->sums[piece * a->input.columns + column] = sum;
}

INLINE float difference_at(struct weighted_row row, int i)
{
    return row.values[i] - (row.minus ? row.minus[i] : 0);
}

KERNEL(energies)
{
    struct weighted_row row = a->samples.rows[item];
    float sum = 0;
    EACH_OF (i, a->samples.columns)
        sum += difference_at(row, i) * difference_at(row, i);
    sum = warp_sum(sum);
    if (lane == 0)
        a->energies[item] = sum;
}

KERNEL(combine)
{
    struct weighted_row first = a->first[item], second = a->second ? a->second[item] : first;
    EACH_OF (i, a->out.columns)
        matrix_row(a->out, item)[i] =
            first.weight * difference_at(first, i) + (a->second ? second.weight * difference_at(second, i) : 0);
}

KERNEL(pack_samples)
{
    struct weighted_row row = a->samples.rows[item];
    EACH_OF (i, a->samples.columns)
        a->bf16[item * a->samples.columns + i] = bf16_narrow(row.weight * difference_at(row, i));
}
