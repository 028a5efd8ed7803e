#include "quant/folds/outputs.h"

#include "formats/model/derive.h"

/* One view that keeps its codes decides for its tensor. */
static void add_route(struct fold_target *target, const struct view *view, struct route route)
{
    bool keeps = route.action == ACTION_REPACK || (route.action == ACTION_COPY && !type_is_float(view->type));
    if (target->fate != FATE_KEPT)
        target->fate = keeps ? FATE_KEPT : route.action == ACTION_QUANTIZE ? FATE_SOLVED : FATE_FLOATS;
}

struct fold_target *fold_targets_of_gguf(const struct plan *plan, bool experts_only)
{
    const struct model *model = plan->model;
    struct fold_target *targets = alloc_zeroed((size_t)model->tensor_count, sizeof *targets);
    for (int i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        targets[i].type = plan->placements[i].type;
        for (int view = 0; (!experts_only || tensor_is_experts(tensor)) && view < tensor->view_count; view++)
            add_route(&targets[i], &tensor->views[view], route_to_type(&tensor->views[view], targets[i].type));
    }
    return targets;
}

/* The vector that an item copies from its file, or NULL. */
static const struct tensor *copied_vector(const struct model *model, const struct folder_item *item)
{
    for (int i = 0; !item->tensor && i < model->tensor_count; i++) {
        const struct view *root = view_root(model->tensors[i].views);
        if (model->tensors[i].shape.rank == 1 && root->file == item->view->file && root->offset == item->view->offset)
            return &model->tensors[i];
    }
    return NULL;
}

static float stored_shift(const struct model *model, const struct tensor *vector)
{
    return !vector->is_bias && arch_spec(model->arch, vector->role)->flags & PLUS_ONE ? 1 : 0;
}

struct fold_target *fold_targets_of_folder(const struct folder *folder)
{
    const struct model *model = folder->model;
    struct fold_target *targets = alloc_zeroed((size_t)model->tensor_count, sizeof *targets);
    for (const struct folder_item *item = folder->items; item < folder->items + folder->item_count; item++) {
        const struct tensor *vector = copied_vector(model, item), *tensor = vector ? vector : item->tensor;
        if (!tensor)
            continue;
        struct fold_target *target = &targets[tensor - model->tensors];
        add_route(target, item->view, folder_item_route(folder, item));
        target->type = item->type;
        target->shift = vector ? stored_shift(model, vector) : 0;
        target->parts = item->column_parts;
        if (item->type == TYPE_NONE)
            target->grid = folder_item_target(folder, item).grid;
    }

    /* A module that serves several roles has one item, under the first. */
    for (int i = 0; !folder->request.type->experts_only && i < model->tensor_count; i++) {
        const struct linear *linear = model_linear(model, &model->tensors[i]);
        if (linear)
            targets[i] = targets[model_weight(model, linear->role, linear->layer) - model->tensors];
    }
    return targets;
}

void folder_follow_folds(struct folder *folder)
{
    for (struct folder_item *item = folder->items; item < folder->items + folder->item_count; item++) {
        const struct tensor *vector = copied_vector(folder->model, item);
        if (!vector || !view_is_scaled(vector->views))
            continue;
        struct change change = {.scale = 1, .shift = -stored_shift(folder->model, vector)};
        struct view stored = view_change(&folder->arena, vector->views[0], change);
        item->view = arena_copy(&folder->arena, &stored, sizeof stored);
    }
}
