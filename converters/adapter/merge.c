/* Lays an adapter's updates over a model's views. */
#include "converters/adapter/adapter.h"

#include "formats/model/treatment.h"

#include <stdlib.h>

struct merge {
    struct adapter *adapter;
    struct model *model;
};

/* An update of the embedding or of the head alone ends their tie. */
static void untie(struct model *model)
{
    if (model_weight(model, T_OUTPUT, NO_LAYER))
        return;
    model_untie(model);
    if (model->linear_count)
        APPEND(model->linears, model->linear_count,
               (struct linear){"lm_head", 0, T_OUTPUT, NO_LAYER, model_weight(model, T_OUTPUT, NO_LAYER)->views[0]});
}

/* A module that serves several roles is listed under the first. */
static void merge_linear(struct model *model, enum role role, int layer, const struct low_rank *update)
{
    for (struct linear *linear = model->linears; linear && linear < model->linears + model->linear_count; linear++)
        if (linear->role == role && linear->layer == layer)
            linear->view = view_add_low_rank(&model->arena, linear->view, update);
}

static bool merge_spec(void *context, const struct tensor_spec *spec, int layer, struct error *err)
{
    const struct merge *merge = context;
    struct model *model = merge->model;
    int64_t count = role_shape(spec->role, false, &model->hp).dims[2];
    struct update *updates = alloc_zeroed((size_t)count, sizeof *updates);
    bool ok = adapter_find(merge->adapter, model, &model->arena, spec, layer, updates, err);
    if (updates[0].exists && (spec->role == T_EMBEDDING || spec->role == T_OUTPUT))
        untie(model);
    const struct tensor *tensor = model_weight(model, spec->role, layer);
    for (int i = 0; ok && i < count; i++)
        if (updates[i].exists && !tensor)
            ok = fail(err, "%s: updates %s, which the model has not", merge->adapter->path,
                      role_traits[spec->role].name);
        else if (updates[i].exists)
            tensor->views[i] = view_add_low_rank(&model->arena, tensor->views[i], &updates[i].reshaped);
    if (ok && updates[0].exists && merge->adapter->config)
        merge_linear(model, spec->role, layer, &updates[0].stored);
    free(updates);
    return ok;
}

bool adapter_merge(struct adapter *adapter, struct model *model, struct error *err)
{
    const char *made_for = meta_string(&adapter->meta, "general.architecture");
    if (!adapter->config && strcmp(made_for, model->arch->name) != 0)
        return fail(err, "%s: is an adapter for %s, not for %s", adapter->path, made_for, model->arch->name);
    if (treatment_of(&model->meta).folded)
        return fail(err, "%s: has folded scales, so adapters do not fit it; merge into the original model, then fold",
                    model->path);
    model->has_gguf_adapter = !adapter->config;
    return arch_each_tensor(model->arch, &model->hp, merge_spec, &(struct merge){adapter, model}, err) &&
           adapter_check_used(adapter, model, err);
}
