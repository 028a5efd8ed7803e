#include "quant/importance.h"
#include <math.h>
#include <stdlib.h>

bool importance_find(const struct importance *importance, const struct model *model, const struct tensor *tensor,
                     struct imatrix_entry *entry, struct error *err)
{
    *entry = (struct imatrix_entry){0};
    if (!importance->imatrix.file)
        return true;
    int layer = tensor->layer == NO_LAYER ? NO_LAYER : importance->source_layer[tensor->layer];
    struct tensor original = tensor_describe(tensor->role, layer, false, &model->hp);

    bool listed = false;
    for (int i = 0; i < importance->filter_count; i++)
        listed |= strstr(original.name, importance->filters[i]) != NULL;
    if (importance->filter_count && listed == importance->exclude)
        return true;
    return imatrix_find(&importance->imatrix, original.name, &tensor->shape, entry, err);
}

bool importance_read(const struct model *model, const struct tensor *tensor, const struct imatrix_entry *entry, int view,
                     float *values, bool *known, struct error *err)
{
    *known = false;
    int64_t n = tensor->shape.dims[0];
    if (entry->sums && !imatrix_read(entry, view, n, values, known, err)) return false;
    return true;
}
