#include "quant/calibrate/drift.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

/* Neighbouring positions that share one estimate of how much to trust. */
#define BAND 32

static size_t row_bytes(struct panels panels)
{
    return sizeof(float) << panels.shift;
}

/* T M: the regression on inputs that were made uncorrelated. */
static void whiten(struct panels crossed, int64_t panel, const struct factor *factor, enum isa isa, float *scratch)
{
    for (int64_t p = 0; p < crossed.rows; p++)
        memcpy(scratch + (p << crossed.shift), panel_row(crossed, panel, factor->inputs[p]), row_bytes(crossed));
    memset(panel_row(crossed, panel, 0), 0, (size_t)crossed.rows * row_bytes(crossed));
    factor_apply(factor, isa, false, scratch, panel_row(crossed, panel, 0), threads_for_each(2 * crossed.count));
}

/* The halves' sum holds the signal and their noise, and their difference only the noise. */
static float trust(const struct panels halves[2], int64_t first)
{
    double sum = 0, difference = 0;
    for (int64_t panel = 0; panel < halves->count; panel++) {
        const float *a = panel_row(halves[0], panel, first), *b = panel_row(halves[1], panel, first);
        for (int i = 0; i < BAND << halves->shift; i++) {
            sum += (double)(a[i] + b[i]) * (a[i] + b[i]);
            difference += (double)(a[i] - b[i]) * (a[i] - b[i]);
        }
    }
    return sum > difference ? (float)(1 - difference / sum) : 0;
}

static void unwhiten(const struct panels halves[2], int64_t panel, const struct factor *factor, enum isa isa,
                     const float *shares, float *scratch)
{
    float *a = panel_row(halves[0], panel, 0), *b = panel_row(halves[1], panel, 0);
    for (int64_t i = 0; i < halves->rows << halves->shift; i++) {
        b[i] = (a[i] + b[i]) * shares[(i >> halves->shift) / BAND];
        scratch[i] = 0;
    }
    factor_apply(factor, isa, true, b, scratch, threads_for_each(halves->count));
    for (int64_t p = 0; p < halves->rows; p++)
        memcpy(panel_row(halves[0], panel, factor->order[p]), scratch + (p << halves->shift), row_bytes(halves[0]));
}

bool drift_fit(struct moments_of_inputs *moments, const struct factor *factor, enum isa isa, struct error *err)
{
    const struct panels *halves = moments->crossed;
    struct panels scratch;
    if (!panels_reserve(&scratch, &moments->memory[3], isa, halves->rows, omp_get_max_threads() << halves->shift, err))
        return false;
    float *shares = alloc_zeroed((size_t)halves->rows / BAND, sizeof *shares);
#pragma omp parallel
    {
        float *own = panel_row(scratch, omp_get_thread_num(), 0);
#pragma omp for schedule(dynamic)
        for (int64_t i = 0; i < 2 * halves->count; i++)
            whiten(halves[i % 2], i / 2, factor, isa, own);
#pragma omp for schedule(dynamic)
        for (int64_t band = 0; band < halves->rows / BAND; band++)
            shares[band] = trust(halves, band * BAND) * factor->unit;
#pragma omp for schedule(dynamic)
        for (int64_t panel = 0; panel < halves->count; panel++)
            unwhiten(halves, panel, factor, isa, shares, own);
    }
    free(shares);
    return true;
}
