#include "formats/model/model.h"

#include "formats/model/derive.h"

#include <stdio.h>
#include <stdlib.h>

struct tensor tensor_describe(enum role role, int layer, bool is_bias, const struct hparams *hp)
{
    struct tensor tensor = {.role = role, .layer = layer, .is_bias = is_bias, .shape = role_shape(role, is_bias, hp)};
    const struct role_traits *traits = &role_traits[role];
    const char *ending = is_bias ? ".bias" : traits->ending ? traits->ending : ".weight";
    if (layer == NO_LAYER)
        snprintf(tensor.name, sizeof tensor.name, "%s%s", traits->name, ending);
    else
        snprintf(tensor.name, sizeof tensor.name, "blk.%d.%s%s", layer, traits->name, ending);
    return tensor;
}

struct tensor_name tensor_companion(const struct tensor *weight, const char *ending)
{
    struct tensor_name name;
    snprintf(name.text, sizeof name.text, "%.*s%s", (int)(strlen(weight->name) - strlen("weight")), weight->name,
             ending);
    return name;
}

bool tensor_is_matrix(const struct tensor *tensor)
{
    const struct role_traits *traits = &role_traits[tensor->role];
    return !tensor->is_bias && traits->rows != D_ONE && !traits->keep_f32;
}

struct view_origin tensor_view_origin(const struct tensor *tensor, int index)
{
    const struct view *view = &tensor->views[index];
    int parts = tensor_parts(tensor), part = index % parts;
    bool by_columns = view->columns < tensor->shape.dims[0];
    return (struct view_origin){index / parts, by_columns ? 0 : part * view->rows,
                                by_columns ? part * view->columns : 0};
}

int64_t tensor_stored_bytes(const struct tensor *tensor)
{
    const struct view *view = tensor->views, *root = view_root(view);
    if (!root->packed)
        return type_bytes(root->type, shape_size(&tensor->shape));
    int64_t bytes = 0;
    for (enum packed_array array = 0; array < PACKED_ARRAYS; array++)
        bytes += packed_bytes((struct packed_shape){&root->packed->format, view->rows, view->columns}, array);
    return bytes * tensor->view_count;
}

struct tensor *model_add_tensor(struct model *model, struct tensor tensor, int view_count)
{
    tensor.views = alloc_zeroed((size_t)view_count, sizeof *tensor.views);
    tensor.view_count = view_count;
    APPEND(model->tensors, model->tensor_count, tensor);
    return &model->tensors[model->tensor_count - 1];
}

void model_index(struct model *model)
{
    free(model->by_role);
    model->by_role = alloc_zeroed((size_t)hparams_all_layers(&model->hp) + 1, sizeof *model->by_role);
    for (int i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        model->by_role[tensor->layer + 1][tensor->role][tensor->is_bias] = i + 1;
    }
}

static int by_layer_and_name(const void *a, const void *b)
{
    const struct tensor *x = a, *y = b;
    return x->layer != y->layer ? x->layer - y->layer : strcmp(x->name, y->name);
}

void model_sort(struct model *model)
{
    if (model->tensor_count)
        qsort(model->tensors, (size_t)model->tensor_count, sizeof *model->tensors, by_layer_and_name);
    model_index(model);
}

void model_scale_queries(struct model *model, enum role role, float ratio)
{
    for (int i = 0; ratio != 1 && i < model->tensor_count; i++)
        if (model->tensors[i].role == role)
            *model->tensors[i].views =
                view_change(&model->arena, *model->tensors[i].views, (struct change){.scale = ratio});
    model->hp.attention_scale /= ratio;
}

void model_untie(struct model *model)
{
    if (model_weight(model, T_OUTPUT, NO_LAYER))
        return;
    struct view view = model_weight(model, T_EMBEDDING, NO_LAYER)->views[0];
    model_add_tensor(model, tensor_describe(T_OUTPUT, NO_LAYER, false, &model->hp), 1)->views[0] = view;
    model_sort(model);
}

void model_prune(struct model *model, const bool pruned[MAX_LAYERS])
{
    struct hparams *hp = &model->hp;
    int new_layer[MAX_LAYERS], layers = 0, predictors = 0, kept = 0;
    for (int layer = 0; layer < hparams_all_layers(hp); layer++) {
        new_layer[layer] = layers + predictors;
        hp->kinds[layers + predictors] = hp->kinds[layer];
        *(layer < hp->layers ? &layers : &predictors) += !pruned[layer];
    }
    hp->layers = layers;
    hp->predictors = predictors;

    for (int i = 0; i < model->tensor_count; i++) {
        struct tensor old = model->tensors[i];
        if (old.layer != NO_LAYER && pruned[old.layer]) {
            free(old.views);
            continue;
        }
        struct tensor *tensor = &model->tensors[kept++];
        *tensor = tensor_describe(old.role, old.layer == NO_LAYER ? NO_LAYER : new_layer[old.layer], old.is_bias, hp);
        tensor->views = old.views;
        tensor->view_count = old.view_count;
    }
    model->tensor_count = kept;
    model_index(model);
}

static const struct tensor *find(const struct model *model, enum role role, int layer, bool is_bias)
{
    int number = model->by_role[layer + 1][role][is_bias];
    return number ? &model->tensors[number - 1] : NULL;
}

const struct tensor *model_weight(const struct model *model, enum role role, int layer)
{
    return find(model, role, layer, false);
}

const struct tensor *model_bias(const struct model *model, enum role role, int layer)
{
    return find(model, role, layer, true);
}

static bool share_module(const struct tensor_spec *a, const struct tensor_spec *b)
{
    return a == b || (a->fused && b->fused && strcmp(a->fused, b->fused) == 0);
}

struct linear *model_linear(const struct model *model, const struct tensor *tensor)
{
    for (int i = 0; !tensor->is_bias && i < model->linear_count; i++) {
        struct linear *linear = &model->linears[i];
        if (linear->layer == tensor->layer &&
            share_module(arch_spec(model->arch, linear->role), arch_spec(model->arch, tensor->role)))
            return linear;
    }
    return NULL;
}

const struct tensor *model_head(const struct model *model)
{
    const struct tensor *output = model_weight(model, T_OUTPUT, NO_LAYER);
    return output ? output : model_weight(model, T_EMBEDDING, NO_LAYER);
}

bool model_is_quantized(const struct model *model)
{
    for (int i = 0; i < model->tensor_count; i++)
        if (type_is_quantized(tensor_type(&model->tensors[i])) || model->tensors[i].views->packed)
            return true;
    return false;
}

void model_close(struct model *model)
{
    for (int i = 0; i < model->tensor_count; i++)
        free(model->tensors[i].views);
    free(model->tensors);
    free(model->by_role);
    free(model->linears);
    store_free(&model->store);
    arena_free(&model->arena);
    free(model->path);
    meta_free(&model->meta);
    file_set_close(&model->files);
    *model = (struct model){0};
}
