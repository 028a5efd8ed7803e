/* Lays out a packed checkpoint: linear layers under the source's names, experts one by one, and all else as it is. */
#include "converters/served/served.h"

#include <stdlib.h>

static void make_room(struct folder *folder, int64_t bytes)
{
    int64_t used = folder->shards.header.data_bytes;
    if (!folder->shards.shard_count || (used && used + bytes > folder->request.max_shard_bytes))
        folder_next_shard(folder);
}

static int64_t stored_bytes(const struct folder *folder, int64_t rows, int64_t columns)
{
    struct packed_shape shape = {&folder->format, rows, columns};
    return packed_bytes(shape, PACKED_CODES) + packed_bytes(shape, PACKED_SCALES);
}

/* Floats are checked on the way, so they get a view of their type. */
static void add_verbatim(struct folder *folder, const struct stored_tensor *stored)
{
    make_room(folder, stored->bytes);
    struct slot slot = shards_add(&folder->shards, stored->name, stored->dtype, stored->shape, stored->bytes);
    if (!stored->bytes)
        return;
    struct view view = {
        .file = stored->file, .offset = stored->offset, .type = TYPE_I8, .rows = stored->bytes, .columns = 1};
    if (type_is_float(stored->type) && !stored->foreign) {
        view.type = stored->type;
        view.columns = stored->shape.dims[0];
        view.rows = shape_size(&stored->shape) / view.columns;
    }
    APPEND(folder->items, folder->item_count,
           (struct folder_item){arena_copy(&folder->arena, &view, sizeof view), .name = stored->name, .type = view.type,
                                .slots = {slot}});
}

/* `name` is the one to write. */
static void add_linear(struct folder *folder, const struct linear *linear, const char *name)
{
    const struct view *view = &linear->view;
    struct folder_item item = folder_packed_item(view, model_weight(folder->model, linear->role, linear->layer), 0);
    item.name = linear->name;
    if (served_wants(folder, linear) && served_fits(folder, linear)) {
        make_room(folder, stored_bytes(folder, view->rows, view->columns));
        folder_add_arrays(folder, name, view->rows, view->columns, 0, &item);
    } else {
        item.type = view_root(view)->packed ? folder->float_type : view_float_type(view);
        int64_t bytes = type_bytes(item.type, view->rows * view->columns);
        char *weight = alloc_printf("%s.weight", name);
        make_room(folder, bytes);
        item.slots[0] =
            shards_add(&folder->shards, weight, type_name(item.type), shape_of(2, view->columns, view->rows, 1), bytes);
        free(weight);
    }
    APPEND(folder->items, folder->item_count, item);
}

static void add_experts(struct folder *folder, const char *prefix, int layer)
{
    const struct served_names *names = folder->model->arch->served;
    for (int expert = 0; expert < folder->model->hp.experts; expert++)
        for (enum role role = T_EXP_GATE; role <= T_EXP_DOWN; role++) {
            const struct tensor *tensor = model_weight(folder->model, role, layer);
            const struct view *view = &tensor->views[expert];
            struct folder_item item = folder_packed_item(view, tensor, expert);
            char *name = alloc_printf("%s%s.%d.%s", prefix, names->experts, expert, names->matrices[role - T_EXP_GATE]);
            make_room(folder, stored_bytes(folder, view->rows, view->columns));
            folder_add_arrays(folder, name, view->rows, view->columns, 0, &item);
            APPEND(folder->items, folder->item_count, item);
            free(name);
        }
}

/* Marlin's MoE kernel takes every expert's gate and up as one stack, w13, and their down as another, w2. */
static void add_stack(struct folder *folder, const char *prefix, int layer, enum role first, int roles)
{
    const struct model *model = folder->model;
    const struct view *view = model_weight(model, first, layer)->views;
    struct packed_shape shape = {&folder->format, roles * view->rows, view->columns};
    struct folder_item stack = folder_packed_item(NULL, NULL, 0);
    char *name = alloc_printf("%s%s.%s", prefix, model->arch->served->experts, roles == 2 ? "w13" : "w2");
    make_room(folder, model->hp.experts * stored_bytes(folder, shape.rows, shape.columns));
    folder_add_arrays(folder, name, shape.rows, shape.columns, model->hp.experts, &stack);
    free(name);
    for (int i = 0; i < roles * model->hp.experts; i++) {
        struct folder_item item = stack;
        item.expert = i / roles;
        item.tensor = model_weight(model, first + i % roles, layer);
        item.view = &item.tensor->views[item.expert];
        item.first_row = i % roles * view->rows;
        for (enum packed_array array = PACKED_CODES; array <= PACKED_SCALES; array++)
            item.slots[array].offset += item.expert * packed_bytes(shape, array);
        APPEND(folder->items, folder->item_count, item);
    }
}

static void add_router_and_experts(struct folder *folder, const struct linear *router)
{
    char *prefix = alloc_printf("%.*s", router->own_name_at, router->name);
    char *name = alloc_printf("%s%s", prefix, folder->model->arch->served->router);
    add_linear(folder, router, name);
    if (folder->format.layout == LAYOUT_MARLIN) {
        add_stack(folder, prefix, router->layer, T_EXP_GATE, 2);
        add_stack(folder, prefix, router->layer, T_EXP_DOWN, 1);
    } else {
        add_experts(folder, prefix, router->layer);
    }
    free(name);
    free(prefix);
}

static bool check_linears(const struct folder *folder, const struct reporter *reporter, struct error *err)
{
    const struct model *model = folder->model;
    const struct linear *first = NULL;
    int fit = 0, unfit = 0;
    for (const struct linear *linear = model->linears; linear < model->linears + model->linear_count; linear++)
        if (served_wants(folder, linear) && served_fits(folder, linear))
            fit++;
        else if (served_wants(folder, linear) && !unfit++)
            first = linear;
    bool by_group = first && folder->request.type->groups && folder->format.group != WHOLE_ROW &&
                    first->view.columns % (folder->format.group * folder->request.tensor_parallel);
    const char *remedy = by_group ? "; a smaller --group-size may fit" : "";
    if (!fit && !model->hp.experts)
        return fail(err, "no linear layer has a shape that %s kernels run%s", folder->format.name, remedy);
    if (first)
        report_note(reporter,
                    "%d linear layers, such as %s, have shapes that %s kernels do not run, and stay in floats%s", unfit,
                    first->name, folder->format.name, remedy);
    return true;
}

bool served_lay_out(struct folder *folder, const struct reporter *reporter, struct error *err)
{
    const struct model *model = folder->model;
    if (!model->is_checkpoint)
        return fail(err, "%s is a whole checkpoint, and a GGUF lacks its config; start from the checkpoint folder",
                    folder->format.name);
    if (model->has_gguf_adapter)
        return fail(err, "%s needs the adapter as a PEFT folder, not as a GGUF", folder->format.name);
    if (!model->arch->served)
        return fail(err, "no server loads %s in %s; use a GGUF type", model->arch->name, folder->format.name);
    if (path_same_file(model->path, folder->shards.folder))
        return fail(err, "is the input; choose another output folder");
    folder->legacy_marlin = served_is_legacy(folder);
    if (!served_check_experts(folder, err) || !check_linears(folder, reporter, err) || !served_add_files(folder, err))
        return false;

    for (int i = 0; i < model->store.count; i++)
        if (!model->store.tensors[i].in_matrix)
            add_verbatim(folder, &model->store.tensors[i]);
    for (const struct linear *linear = model->linears; linear < model->linears + model->linear_count; linear++)
        if (linear->role == T_ROUTER)
            add_router_and_experts(folder, linear);
        else
            add_linear(folder, linear, linear->name);
    shards_finish(&folder->shards, "model");
    return true;
}
