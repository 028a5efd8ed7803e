/* The size of each fold's inputs. */
#include "quant/folds/folds.h"

#include <stdlib.h>

/* All readers have the same input, so the first that was measured will do. Experts have each seen a share of it. */
static bool measure_fold(struct fold *fold, struct energy_source *source, struct error *err)
{
    float *values = alloc_zeroed((size_t)fold->columns, sizeof *values);
    bool ok = true;
    for (int reader = 0; ok && !fold->energies && reader < fold->reader_count; reader++) {
        struct view_run views = fold_views(fold, fold->readers[reader]);
        for (int view = views.first; ok && view < views.first + views.count; view++) {
            bool measured = false;
            ok = source->read(source, fold->readers[reader], view, values, &measured, err);
            if (measured && !fold->energies)
                fold->energies = alloc_zeroed((size_t)fold->columns, sizeof *fold->energies);
            for (int64_t i = 0; measured && i < fold->columns; i++)
                fold->energies[i] += values[i] / (float)views.count;
        }
    }
    free(values);
    return ok;
}

bool folding_measure(struct folding *folding, struct energy_source *source, struct error *err)
{
    for (int i = 0; i < folding->count; i++)
        if (!measure_fold(&folding->folds[i], source, err))
            return false;
    return true;
}

struct imatrix_source {
    struct energy_source source;
    const struct importance *importance;
    const struct model *model;
    const struct tensor *tensor; /* the last, whose entry this is */
    struct imatrix_entry entry;
};

static bool read_entry(struct energy_source *source, const struct tensor *tensor, int view, float *values,
                       bool *measured, struct error *err)
{
    struct imatrix_source *own = (struct imatrix_source *)source;
    if (own->tensor != tensor &&
        !importance_find(own->importance, own->model, tensor, &own->entry, &(struct coverage){0}, err))
        return false;
    own->tensor = tensor;
    return !own->entry.sums || imatrix_read(&own->entry, view, tensor->shape.dims[0], values, measured, err);
}

bool folding_read_imatrix(struct folding *folding, const struct importance *importance, struct error *err)
{
    struct imatrix_source source = {{read_entry}, importance, folding->model};
    return folding_measure(folding, &source.source, err);
}
