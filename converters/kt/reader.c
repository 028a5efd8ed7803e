/* Lays an expert folder over a model. kt-kernel checks nothing when it loads one, so everything is checked here. */
#include "converters/kt/kt.h"

#include "converters/folder/folder.h"
#include "formats/model/treatment.h"

#include <stdlib.h>

struct overlay {
    struct model *model;
    struct store store;
    int pools, style; /* no pools unless the method is AMX */
    const struct packed_format *amx;
};

static bool read_files(struct overlay *overlay, const char *folder, struct error *err)
{
    struct name_list names = folder_list(folder, ".safetensors");
    bool ok = names.count || fail(err, "%s: is not a folder with .safetensors files", folder);
    for (int i = 0; ok && i < names.count; i++) {
        char *path = path_join(folder, names.names[i]);
        const struct file *file = file_set_open(&overlay->model->files, path, err);
        ok = file && safetensors_read(file, &overlay->store, err);
        free(path);
    }
    name_list_free(&names);
    return ok;
}

static bool find_method(struct overlay *overlay, struct error *err)
{
    const struct model *model = overlay->model;
    int layer = 0;
    while (layer < model->hp.layers - 1 && !model_weight(model, T_EXP_GATE, layer))
        layer++;
    const struct stored_tensor *first = module_weights(&overlay->store, kt_part_name(T_EXP_GATE, layer, 0, 0).text);
    if (first) {
        overlay->pools = 1;
        while (module_weights(&overlay->store, kt_part_name(T_EXP_GATE, layer, 0, overlay->pools).text))
            overlay->pools++;
        bool whole_bytes = first->bytes * overlay->pools == (int64_t)model->hp.embd * model->hp.expert_ff;
        overlay->amx = &folder_type_find(whole_bytes ? "AMXINT8" : "AMXINT4")->format;
        return true;
    }
    for (; overlay->style < KT_STYLES; overlay->style++)
        if (module_weights(&overlay->store, kt_expert_name(overlay->style, T_EXP_GATE, layer, 0).text))
            return true;
    return fail(err, "is not an expert folder: it has neither %s nor %s", kt_part_name(T_EXP_GATE, layer, 0, 0).text,
                kt_expert_name(0, T_EXP_GATE, layer, 0).text);
}

static bool claim_array(const struct overlay *overlay, const char *module, struct packed_shape shape,
                        enum packed_array array, struct place *place, struct error *err)
{
    const char *suffix = array == PACKED_CODES ? ".weight" : ".scale",
               *dtypes = array == PACKED_CODES ? "I8|U8" : "F32";
    struct stored_tensor *stored = module_part(&overlay->store, module, suffix);
    if (!stored)
        return fail(err, "missing tensor %s%s", module, suffix);
    if (!choices_have(dtypes, span_of(stored->dtype)) || stored->bytes != packed_bytes(shape, array) ||
        !packed_fits(shape))
        return fail(err, "%s: %s of %s does not fit experts of width %d in %d parts; it was made for another model",
                    stored->name, shape_text(&stored->shape).text, stored->dtype, overlay->model->hp.expert_ff,
                    overlay->pools);
    stored->claimed = true;
    *place = (struct place){stored->file, stored->offset};
    return true;
}

static bool bind_parts(struct overlay *overlay, struct tensor *tensor, struct error *err)
{
    int pools = overlay->pools;
    bool by_columns = tensor->role == T_EXP_DOWN;
    struct packed_shape shape = {overlay->amx, tensor->shape.dims[1] / (by_columns ? 1 : pools),
                                 tensor->shape.dims[0] / (by_columns ? pools : 1)};
    if (overlay->model->hp.expert_ff % pools)
        return fail(err, "%d parts do not divide the experts; it was made for another model", pools);
    tensor->view_count = (int)tensor->shape.dims[2] * pools;
    tensor->views = alloc_resized(tensor->views, (size_t)tensor->view_count, sizeof *tensor->views);
    for (int i = 0; i < tensor->view_count; i++) {
        struct kt_name name = kt_part_name(tensor->role, tensor->layer, i / pools, i % pools);
        struct packed_matrix *matrix =
            arena_copy(&overlay->model->arena, &(struct packed_matrix){*overlay->amx}, sizeof *matrix);
        if (!claim_array(overlay, name.text, shape, PACKED_CODES, &matrix->arrays[PACKED_CODES], err) ||
            !claim_array(overlay, name.text, shape, PACKED_SCALES, &matrix->arrays[PACKED_SCALES], err))
            return false;
        tensor->views[i] = view_of_packed(matrix, shape.rows, shape.columns);
    }
    return true;
}

/* kt-kernel reads no config: to it, GPTQ is symmetric and in order, and FP8's blocks have one size. */
static bool bind_experts(struct overlay *overlay, struct tensor *tensor, struct error *err)
{
    struct matrix_reader reader = {&overlay->store,
                                   {QWEIGHT_GPTQ, .symmetric = true, .blocks = {{128, 128}}, .block_count = 1},
                                   &overlay->model->arena};
    struct shape shape = shape_of(2, tensor->shape.dims[0], tensor->shape.dims[1], 1);
    for (int expert = 0; expert < tensor->view_count; expert++) {
        struct kt_name name = kt_expert_name(overlay->style, tensor->role, tensor->layer, expert);
        if (!module_weights(&overlay->store, name.text))
            return fail(err, "missing the weights of %s", name.text);
        if (!matrix_bind(&reader, name.text, shape, false, &tensor->views[expert], err))
            return false;
        struct view *view = &tensor->views[expert];
        const struct packed_format *format = view->packed ? &view->packed->format : NULL;
        if (format ? format->zeros != ZEROS_NONE || view->packed->reordered || view->factor != 0 ||
                         format->layout == LAYOUT_MARLIN || (packed_is_integer(format) && format->bits != 4)
                   : view->type != TYPE_BF16)
            return fail(err, "%s: kt-kernel has no method for %s weights of this kind", name.text,
                        view_type_name(view));
        if (view->type == TYPE_MXFP4) /* whose inputs llama.cpp would round to 8 bits */
            view->type = TYPE_F32;
    }
    return true;
}

/* KTransformers' own converter also stores the other weights, and transposed experts for training. */
static void claim_unread(struct store *store)
{
    for (int i = 0; i < store->count; i++)
        store->tensors[i].claimed |=
            !strstr(store->tensors[i].name, ".numa.") || strstr(store->tensors[i].name, "_bwd_");
}

bool kt_overlay(struct model *model, const char *folder, struct error *err)
{
    struct overlay overlay = {model};
    bool ok = (kt_check_model(model, err) || fail_in(err, "%s", model->path)) && read_files(&overlay, folder, err) &&
              (find_method(&overlay, err) || fail_in(err, "%s", folder));
    for (int i = 0; ok && i < model->tensor_count; i++)
        if (tensor_is_experts(&model->tensors[i]) && model->tensors[i].layer < model->hp.layers)
            ok = (overlay.pools ? bind_parts : bind_experts)(&overlay, &model->tensors[i], err) ||
                 fail_in(err, "%s", folder);
    claim_unread(&overlay.store);
    ok = ok && store_check_claimed(&overlay.store, model->arch->name, err);
    treatment_record(&model->meta, treatment_of_store(&overlay.store));
    store_free(&overlay.store);
    model->has_expert_folder = true;
    return ok;
}
