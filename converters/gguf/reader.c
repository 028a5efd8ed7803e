/* A GGUF as a model: what llama.cpp would compute from it. */
#include "converters/reader.h"

#include "converters/gguf/keys.h"
#include "converters/gguf/rope.h"
#include "formats/model/derive.h"

struct binding {
    struct model *model;
    struct store store;
};

static void add_stored(struct model *model, struct tensor tensor, struct stored_tensor *stored, int view_count)
{
    int64_t columns = stored->shape.dims[0], rows = shape_size(&stored->shape) / columns / view_count;
    struct view *views = model_add_tensor(model, tensor, view_count)->views;
    for (int i = 0; i < view_count; i++)
        views[i] = (struct view){
            .file = stored->file,
            .offset = stored->offset + type_bytes(stored->type, i * rows * columns),
            .type = stored->type,
            .rows = rows,
            .columns = columns,
        };
    stored->claimed = true;
}

/* NVFP4's global factors are in NAME.scale. llama.cpp has no use for NAME.input_scale. */
static bool bind_factors(struct binding *binding, struct tensor *tensor, struct error *err)
{
    struct stored_tensor *inputs = store_find(&binding->store, tensor_companion(tensor, "input_scale").text);
    struct stored_tensor *stored = store_find(&binding->store, tensor_companion(tensor, "scale").text);
    if (inputs)
        inputs->claimed = true;
    if (!stored)
        return true;
    stored->claimed = true;
    if (stored->type != TYPE_F32 || shape_size(&stored->shape) != tensor->view_count)
        return fail(err, "%s: expected %d of F32", stored->name, tensor->view_count);
    bool applied = arch_applies_scale(binding->model->arch, tensor->role) || tensor->role == T_OUTPUT;
    for (int i = 0; applied && i < tensor->view_count; i++) {
        if (!file_read(stored->file, stored->offset + 4 * (int64_t)i, 4, &tensor->views[i].factor, err))
            return false;
        if (!isnormal(tensor->views[i].factor))
            return fail(err, "%s: is zero or not finite; the file is broken", stored->name);
    }
    return true;
}

/* Some files hold the experts' gate and up as one tensor. */
static struct stored_tensor *find_fused(const struct binding *binding, const struct tensor *tensor)
{
    char name[GGUF_MAX_NAME + 1];
    snprintf(name, sizeof name, "blk.%d.ffn_gate_up_exps.weight", tensor->layer);
    return !tensor->is_bias && (tensor->role == T_EXP_GATE || tensor->role == T_EXP_UP)
               ? store_find(&binding->store, name)
               : NULL;
}

static bool bind(struct binding *binding, struct tensor tensor, bool required, struct error *err)
{
    struct model *model = binding->model;
    struct stored_tensor *fused = find_fused(binding, &tensor),
                         *stored = fused ? fused : store_find(&binding->store, tensor.name);
    struct shape shape = tensor.shape;
    shape.dims[1] *= fused ? 2 : 1;
    if (!stored)
        return !required || fail(err, "missing tensor %s", tensor.name);
    if (!shape_equal(&stored->shape, &shape))
        return fail(err, "%s: expected %s, found %s", stored->name, shape_text(&shape).text,
                    shape_text(&stored->shape).text);
    if (tensor.shape.rank == 1 ? stored->type != TYPE_F32 : !type_is_decodable(stored->type))
        return fail(err, "%s: llama.cpp cannot run it as %s", tensor.name, type_name(stored->type));
    add_stored(model, tensor, stored, (int)tensor.shape.dims[2]);
    struct tensor *added = &model->tensors[model->tensor_count - 1];
    for (int e = 0; fused && e < added->view_count; e++)
        added->views[e] = view_slice(&model->arena, added->views[e], tensor.role == T_EXP_UP ? tensor.shape.dims[1] : 0,
                                     tensor.shape.dims[1]);
    return !tensor_is_matrix(&tensor) || bind_factors(binding, added, err);
}

static bool bind_spec(void *context, const struct tensor_spec *spec, int layer, struct error *err)
{
    struct binding *binding = context;
    const struct hparams *hp = &binding->model->hp;
    return bind(binding, tensor_describe(spec->role, layer, false, hp), !(spec->flags & OPTIONAL) && !spec->when,
                err) &&
           (!(spec->flags & ANY_BIAS) ||
            bind(binding, tensor_describe(spec->role, layer, true, hp), spec->flags & BIAS, err));
}

static bool bind_model(struct binding *binding, struct error *err)
{
    struct model *model = binding->model;
    if (!gguf_read_hparams(model, err) || !arch_each_tensor(model->arch, &model->hp, bind_spec, binding, err))
        return fail_in(err, "%s", model->path);
    model_sort(model);
    return store_check_claimed(&binding->store, model->arch->name, err) &&
           (gguf_read_rope_tables(model, err) || fail_in(err, "%s", model->path));
}

bool gguf_open(struct model *model, const struct read_options *options, struct error *err)
{
    struct binding binding = {.model = model};
    bool ok = gguf_read_set(model->path, &model->files, &model->meta, &binding.store, err);
    if (ok && (options->depth == READ_MODEL || options->depth == READ_SIZES))
        ok = bind_model(&binding, err);
    for (int i = 0; ok && options->depth == READ_CONTAINER && i < binding.store.count; i++) {
        struct stored_tensor *stored = &binding.store.tensors[i];
        struct tensor tensor = {.role = T_UNKNOWN, .layer = NO_LAYER, .shape = stored->shape};
        snprintf(tensor.name, sizeof tensor.name, "%s", stored->name);
        add_stored(model, tensor, stored, 1);
    }
    store_free(&binding.store);
    return ok;
}
