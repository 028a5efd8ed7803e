#include "quant/importance.h"

#include "formats/layout/codec.h"

#include <math.h>
#include <stdlib.h>

/* Shares of the mean that every column gets on top, since other text will excite other channels. */
#define MEASURED_FLOOR 0.02F
#define ESTIMATED_FLOOR 0.1F

static bool count_reached(const struct tensor *tensor, const struct imatrix_entry *entry, struct coverage *coverage, struct error *err)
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

/* `values` has room for twice the gains. They are of no use if all are zero or any is not finite. */
static bool estimate_from_gains(const struct view *gains, float *values, bool *usable, struct error *err)
{
    int64_t count = gains->columns;
    if (!view_read(gains, 0, 1, values + count, err))
        return false;
    codec_for(ISA_PLAIN)->decode(gains->type, values + count, count, values);
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += (double)values[i] * values[i];
    *usable = isnormal(total);
    for (int64_t i = 0; *usable && i < count; i++)
        values[i] = (float)((double)values[i] * values[i] * ((double)count / total));
    return true;
}

bool importance_read(const struct model *model, const struct tensor *tensor, const struct imatrix_entry *entry,
                     int view, struct buffer *memory, struct column_weights *weights, struct error *err)
{
    int64_t columns = tensor->shape.dims[0];
    const struct tensor *norm = telling_norm(model, tensor);
    bool measured = false, estimated = false;
    if (!buffer_reserve(memory, type_bytes(TYPE_F32, 2 * columns), err))
        return false;
    float *values = memory->data;
    if ((entry->sums && !imatrix_read(entry, view, columns, values, &measured, err)) ||
        (!measured && norm && !estimate_from_gains(norm->views, values, &estimated, err)))
        return false;

    *weights = (struct column_weights){measured || estimated ? values : NULL, measured};
    for (int64_t i = 0; weights->values && i < columns; i++)
        values[i] += measured ? MEASURED_FLOOR : ESTIMATED_FLOOR;
    return true;
}
