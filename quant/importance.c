#include "quant/importance.h"

#include "formats/layout/codec.h"

#include <math.h>
#include <stdlib.h>

/* Shares of the mean that every column gets on top, since other text will excite other channels. */
#define MEASURED_FLOOR 0.02F
#define ESTIMATED_FLOOR 0.1F
#define ENERGY_FLOOR 0.01F

#define SAMPLED_ROWS 128

static bool count_reached(const struct tensor *tensor, const struct imatrix_entry *entry, struct coverage *coverage,
                          struct error *err)
{
    float *values = alloc_zeroed((size_t)tensor->shape.dims[0], sizeof *values);
    bool ok = true;
    for (int expert = 0; ok && expert < tensor->view_count; expert++) {
        bool reached = false;
        ok = imatrix_read(entry, expert, tensor->shape.dims[0], values, &reached, err);
        coverage->experts++;
        coverage->experts_reached += reached;
    }
    free(values);
    return ok;
}

bool importance_find(const struct importance *importance, const struct model *model, const struct tensor *tensor,
                     struct imatrix_entry *entry, struct coverage *coverage, struct error *err)
{
    *entry = (struct imatrix_entry){0};
    coverage->matrices++;
    if (!importance->imatrix.file)
        return true;
    int layer = tensor->layer == NO_LAYER ? NO_LAYER : importance->source_layer[tensor->layer];
    struct tensor original = tensor_describe(tensor->role, layer, false, &model->hp);

    bool listed = false;
    for (int i = 0; i < importance->filter_count; i++)
        listed |= strstr(original.name, importance->filters[i]) != NULL;
    if (importance->filter_count && listed == importance->exclude)
        return true;
    if (!imatrix_find(&importance->imatrix, original.name, &tensor->shape, entry, err))
        return false;
    coverage->matrices_covered += entry->sums != NULL;
    return !entry->sums || !role_traits[tensor->role].per_expert || count_reached(tensor, entry, coverage, err);
}

bool importance_check_coverage(const struct importance *importance, const struct coverage *coverage, struct error *err)
{
    const struct file *file = importance->imatrix.file;
    return !file || !coverage->matrices || coverage->matrices_covered || importance->filter_count ||
           fail(err, "%s: has no entry for any matrix being quantized; it was made for another model", file->path);
}

/* The norm whose output the matrix reads, where its gains are a useful guess at the size of the inputs. In front of an
 * FFN they are not: on real models they raise KL divergence as often as they lower it. */
static const struct tensor *telling_norm(const struct model *model, const struct tensor *tensor)
{
    if (tensor == model_head(model))
        return model_weight(model, T_OUTPUT_NORM, NO_LAYER);
    bool attends = tensor->role == T_Q || tensor->role == T_K || tensor->role == T_V || tensor->role == T_QKV;
    return attends ? model_weight(model, T_ATTN_NORM, tensor->layer) : NULL;
}

/* Scales to a mean of 1. Returns false if all are zero or any is not finite. */
static bool normalize(float *values, int64_t count)
{
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += values[i];
    for (int64_t i = 0; isnormal(total) && i < count; i++)
        values[i] = (float)(values[i] * ((double)count / total));
    return isnormal(total);
}

/* The sum of squares of each column, over the first `rows` rows. `scratch` has room for two rows of F32. */
static bool column_energy(const struct view *view, int64_t rows, float *scratch, float *energy, struct error *err)
{
    memset(energy, 0, (size_t)view->columns * sizeof *energy);
    for (int64_t row = 0; row < MIN(rows, view->rows); row++) {
        if (!view_read(view, row, 1, scratch + view->columns, err))
            return false;
        codec_for(ISA_PLAIN)->decode(view->type, scratch + view->columns, view->columns, scratch);
        for (int64_t i = 0; i < view->columns; i++)
            energy[i] += scratch[i] * scratch[i];
    }
    return true;
}

/* `values` has room for four rows of F32. */
static bool estimate(const struct tensor *tensor, const struct tensor *norm, float *values, bool *usable,
                     struct error *err)
{
    int64_t columns = tensor->shape.dims[0];
    float *energy = values + columns, *scratch = energy + columns;
    if (!column_energy(norm->views, 1, scratch, values, err))
        return false;

    /* V learns small weights for the channels that carry large inputs, so its estimate comes close to a measurement. */
    if (tensor->role == T_V && !column_energy(tensor->views, SAMPLED_ROWS, scratch, energy, err))
        return false;
    if (tensor->role == T_V && normalize(energy, columns))
        for (int64_t i = 0; i < columns; i++)
            values[i] /= energy[i] + ENERGY_FLOOR;
    *usable = normalize(values, columns);
    return true;
}

bool importance_read(const struct model *model, const struct tensor *tensor, const struct imatrix_entry *entry,
                     int view, struct buffer *memory, struct column_weights *weights, struct error *err)
{
    int64_t columns = tensor->shape.dims[0];
    const struct tensor *norm = telling_norm(model, tensor);
    bool measured = false, estimated = false;
    if (!buffer_reserve(memory, type_bytes(TYPE_F32, 4 * columns), err))
        return false;
    float *values = memory->data;
    if ((entry->sums && !imatrix_read(entry, view, columns, values, &measured, err)) ||
        (!measured && norm && !estimate(tensor, norm, values, &estimated, err)))
        return false;

    *weights =
        (struct column_weights){measured || estimated ? values : NULL, measured || (estimated && tensor->role == T_V)};
    for (int64_t i = 0; weights->values && i < columns; i++)
        values[i] += measured ? MEASURED_FLOOR : ESTIMATED_FLOOR;
    return true;
}
