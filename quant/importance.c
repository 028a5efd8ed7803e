#include "quant/importance.h"

#include "formats/model/derive.h"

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
    int layer = tensor->layer == NO_LAYER ? NO_LAYER : tensor->layer + importance->pruned_before[tensor->layer];
    struct tensor original = tensor_describe(tensor->role, layer, false, &model->hp);

    bool listed = false;
    for (int i = 0; i < importance->filter_count; i++)
        listed |= strstr(original.name, importance->filters[i]) != NULL;
    if (importance->filter_count && listed == importance->exclude)
        return true;
    if (!imatrix_find(&importance->imatrix, original.name, &tensor->shape, entry, err))
        return false;
    coverage->matrices_covered += entry->sums != NULL;
    return !entry->sums || !tensor_is_experts(tensor) || count_reached(tensor, entry, coverage, err);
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

static struct column_weights weights_from(float *values, int64_t columns, float floor, bool trusted)
{
    if (!normalize(values, columns))
        return (struct column_weights){0};
    for (int64_t i = 0; i < columns; i++)
        values[i] += floor;
    return (struct column_weights){values, trusted};
}

struct column_weights importance_from_energies(float *energies, int64_t columns)
{
    return weights_from(energies, columns, MEASURED_FLOOR, true);
}

/* The sum of squares of each column, over the first `rows` rows. */
static bool column_energy(const struct view *view, int64_t rows, float *energy, struct error *err)
{
    rows = MIN(rows, view->rows);
    float *values = alloc_scratch(type_bytes(TYPE_F32, rows * view->columns), err);
    bool ok = values && view_read_values(view, 0, rows, values, err);
    memset(energy, 0, (size_t)view->columns * sizeof *energy);
    for (const float *row = values; ok && row < values + rows * view->columns; row += view->columns)
        for (int64_t i = 0; i < view->columns; i++)
            energy[i] += row[i] * row[i];
    free(values);
    return ok;
}

/* `values` has room for two rows of F32. */
static bool estimate(const struct tensor *tensor, const struct tensor *norm, float *values, struct error *err)
{
    int64_t columns = tensor->shape.dims[0];
    float *energy = values + columns;
    if (!column_energy(norm->views, 1, values, err))
        return false;

    /* V learns small weights for the channels that carry large inputs, so its estimate comes close to a measurement. */
    if (tensor->role == T_V && !column_energy(tensor->views, SAMPLED_ROWS, energy, err))
        return false;
    if (tensor->role == T_V && normalize(energy, columns))
        for (int64_t i = 0; i < columns; i++)
            values[i] /= energy[i] + ENERGY_FLOOR;
    return true;
}

bool importance_read(const struct model *model, const struct tensor *tensor, const struct imatrix_entry *entry,
                     int view, struct importance_memory *memory, struct column_weights *weights, struct error *err)
{
    *weights = memory->weights;
    if (memory->tensor == tensor && memory->view == view)
        return true;
    int64_t columns = tensor->shape.dims[0];
    const struct tensor *norm = telling_norm(model, tensor);
    bool measured = false;
    memory->tensor = NULL;
    if (!buffer_reserve(&memory->values, type_bytes(TYPE_F32, 2 * columns), err))
        return false;
    float *values = memory->values.data;
    if ((entry->sums && !imatrix_read(entry, view, columns, values, &measured, err)) ||
        (!measured && norm && !estimate(tensor, norm, values, err)))
        return false;
    if (measured)
        view_rescale_energies(&tensor->views[view], values);

    *weights = measured ? importance_from_energies(values, columns)
               : norm   ? weights_from(values, columns, ESTIMATED_FLOOR, tensor->role == T_V)
                        : (struct column_weights){0};
    *memory = (struct importance_memory){memory->values, tensor, view, *weights};
    return true;
}
