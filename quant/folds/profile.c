#include "quant/folds/profile.h"

#include <math.h>
#include <stdlib.h>

#define STRIP_ROWS 64

/* Walks the rows of the views that a fold touches, as if they were one matrix. */
struct scan {
    struct fold_profile *profile;
    const struct fold *fold;
    void (*visit)(struct scan *scan, int64_t row, const float *values, int64_t columns);
    int64_t rows;
    float *squares, *peaks;     /* of a reader's columns */
    struct fold_sample *sample; /* NULL if it is not solved */
};

static bool scan_tensor(struct scan *scan, const struct tensor *tensor, struct error *err)
{
    struct view_run views = fold_views(scan->fold, tensor);
    int64_t rows = tensor->views->rows, columns = tensor->views->columns;
    float *strip = alloc_scratch(type_bytes(TYPE_F32, STRIP_ROWS * columns), err);
    bool ok = strip;
    scan->rows = views.count * rows;
    for (int view = 0; view < views.count; view++)
        for (int64_t first = 0; ok && first < rows; first += STRIP_ROWS) {
            int64_t count = MIN(STRIP_ROWS, rows - first);
            ok = view_read_values(&tensor->views[views.first + view], first, count, strip, err);
            for (int64_t i = 0; ok && i < count; i++)
                scan->visit(scan, view * rows + first + i, strip + i * columns, columns);
        }
    free(strip);
    return ok;
}

static void visit_reader(struct scan *scan, int64_t row, const float *values, int64_t columns)
{
    struct fold_sample *sample = scan->sample;
    for (int64_t i = 0; i < columns; i++) {
        scan->squares[i] += values[i] * values[i];
        scan->peaks[i] = MAX(scan->peaks[i], fabsf(values[i]));
    }
    if (sample && row * (int64_t)FOLD_SAMPLED_ROWS >= sample->rows * scan->rows)
        memcpy(sample->weights + sample->rows++ * columns, values, (size_t)columns * sizeof *values);
}

static void visit_source(struct scan *scan, int64_t row, const float *values, int64_t columns)
{
    float peak = 0;
    for (int64_t i = 0; i < columns; i++)
        peak = MAX(peak, fabsf(values[i]));
    if (row >= scan->fold->first_row)
        scan->profile->source_peaks[row - scan->fold->first_row] = peak;
}

/* A gain or a bias. */
static void visit_vector(struct scan *scan, int64_t row, const float *values, int64_t columns)
{
    float *peaks = scan->profile->source_peaks;
    for (int64_t i = scan->fold->first_row; row == 0 && i < columns; i++, peaks++)
        *peaks = MAX(*peaks, fabsf(values[i]));
}

static bool add_reader(struct fold_profile *profile, const struct fold *fold, const struct tensor *reader,
                       const struct fold_target *target, struct error *err)
{
    struct scan scan = {profile, fold, visit_reader, .squares = fold_floats(&profile->arena, fold->columns),
                        .peaks = fold_floats(&profile->arena, fold->columns)};
    if (target->fate == FATE_SOLVED) {
        scan.sample = &profile->samples[profile->sample_count++];
        *scan.sample = (struct fold_sample){target, fold_floats(&profile->arena, FOLD_SAMPLED_ROWS * fold->columns)};
    }
    if (!scan_tensor(&scan, reader, err))
        return false;
    double total = 0;
    for (int64_t i = 0; i < fold->columns; i++)
        total += scan.squares[i];
    for (int64_t i = 0; i < fold->columns; i++) {
        int64_t channel = fold_channel(fold, i);
        profile->reader_peaks[channel] = MAX(profile->reader_peaks[channel], scan.peaks[i]);
        profile->squares[channel] += scan.sample && total != 0 ? (float)(scan.squares[i] / total) : 0;
    }
    return true;
}

bool fold_profile(struct fold_profile *profile, const struct folding *folding, const struct fold *fold,
                  struct error *err)
{
    *profile = (struct fold_profile){0};
    profile->squares = fold_floats(&profile->arena, fold->channels);
    profile->reader_peaks = fold_floats(&profile->arena, fold->channels);
    profile->source_peaks = fold_floats(&profile->arena, fold->channels);
    profile->gains = fold_is_in_norm(fold) ? fold_floats(&profile->arena, fold->channels) : NULL;

    bool ok =
        (!profile->gains || view_read_values(fold->source->views, 0, 1, profile->gains, err)) &&
        scan_tensor(&(struct scan){profile, fold, profile->gains ? visit_vector : visit_source}, fold->source, err) &&
        (!fold->bias || scan_tensor(&(struct scan){profile, fold, visit_vector}, fold->bias, err));
    for (int i = 0; ok && i < fold->reader_count; i++)
        ok = add_reader(profile, fold, fold->readers[i], folding_target(folding, fold->readers[i]), err);
    return ok;
}
