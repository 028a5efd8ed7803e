/* What observers measure of activations. */
#include "engine/cpu/cpu.h"

#include <omp.h>

/* A task's sums stay in the first-level cache, and its columns are whole cache lines. */
#define MAX_TASK_COLUMNS 2048
#define LINE_COLUMNS 16

bool cpu_add_squares(struct backend *backend, struct matrix input, const struct product *products, int count,
                     double *sums, struct error *)
{
    int64_t share = divide_up(count * input.columns, omp_get_max_threads());
    int64_t width = MIN(round_up(share, LINE_COLUMNS), MAX_TASK_COLUMNS), pieces = divide_up(input.columns, width);
#pragma omp parallel for schedule(dynamic)
    for (int64_t task = 0; task < count * pieces; task++) {
        int64_t product = task / pieces, first = task % pieces * width;
        cpu_of(backend)->rows->add_squares(matrix_columns(input, first, MIN(width, input.columns - first)),
                                           &products[product], sums + product * input.columns + first);
    }
    return true;
}

bool cpu_energies(struct backend *backend, struct samples samples, float *energies, struct error *)
{
#pragma omp parallel for
    for (int64_t t = 0; t < samples.count; t++)
        energies[t] = cpu_of(backend)->rows->energy(samples.rows[t], samples.columns);
    return true;
}

void cpu_combine(struct backend *backend, const struct weighted_row *first, const struct weighted_row *second,
                 struct matrix out)
{
#pragma omp parallel for
    for (int64_t t = 0; t < out.rows; t++)
        cpu_of(backend)->rows->combine(&first[t], second ? &second[t] : NULL, out.columns, matrix_row(out, t));
}
