/* Binds a checkpoint's stored tensors to the roles of its architecture. */
#include "converters/checkpoint/checkpoint.h"

#include "formats/model/derive.h"

#include <stdio.h>
#include <stdlib.h>

#define BIAS_SUFFIXES ".bias|_bias"

/* Which tensor of the model is being looked for. */
struct wanted {
    const struct tensor_spec *spec;
    int layer, expert;
    bool is_bias;
};

struct module {
    char name[MAX_MODULE_NAME];
    int own_name_at;              /* past the prefixes of the model and the layer */
    struct stored_tensor *stored; /* the weights or the bias; NULL if the checkpoint has no such module */
};

static void spell(const struct arch *arch, const struct wanted *wanted, const char *prefix, const char *pattern,
                  struct module *module)
{
    char *name = module->name;
    int used = wanted->layer == NO_LAYER
                   ? snprintf(name, MAX_MODULE_NAME, "%s", wanted->spec->role == T_OUTPUT ? "" : prefix)
                   : snprintf(name, MAX_MODULE_NAME, "%s%s%d.", prefix, arch->layer_prefix, wanted->layer);
    module->own_name_at = used;
    const char *hole = strstr(pattern, "{e}");
    if (hole)
        snprintf(name + used, (size_t)(MAX_MODULE_NAME - used), "%.*s%d%s", (int)(hole - pattern), pattern,
                 wanted->expert, hole + 3);
    else
        snprintf(name + used, (size_t)(MAX_MODULE_NAME - used), "%s", pattern);
}

/* Files may leave out the model's prefix. */
static struct module find(const struct checkpoint *checkpoint, const struct wanted *wanted, const char *patterns)
{
    const struct model *model = checkpoint->model;
    struct module module = {0};
    for (int bare = 0; bare < 2; bare++) {
        const char *rest = patterns;
        for (char pattern[CHOICE_MAX]; !module.stored && choices_next(&rest, pattern);) {
            spell(model->arch, wanted, bare ? "" : model->arch->model_prefix, pattern, &module);
            module.stored = wanted->is_bias ? module_part(&model->store, module.name, BIAS_SUFFIXES)
                                            : module_weights(&model->store, module.name);
        }
    }
    return module;
}

static bool fail_missing(const struct checkpoint *checkpoint, const struct wanted *wanted, struct error *err)
{
    const struct arch *arch = checkpoint->model->arch;
    const char *patterns = wanted->spec->name ? wanted->spec->name : wanted->spec->fused;
    struct module module;
    error_set(err, false, "%s: missing tensor ", checkpoint->folder);
    for (char pattern[CHOICE_MAX]; choices_next(&patterns, pattern);) {
        spell(arch, wanted, arch->model_prefix, pattern, &module);
        error_append(err, "%s.%s%s", module.name, wanted->is_bias ? "bias" : "weight",
                     patterns ? " or " : "; check that config.json belongs to these weights");
    }
    return false;
}

/* AutoGPTQ gives every packed matrix a bias, of zeros where the model has none. */
static bool claim_zero_bias(const struct checkpoint *checkpoint, const struct module *module, int64_t rows,
                            struct error *err)
{
    struct stored_tensor *bias = module_part(&checkpoint->model->store, module->name, BIAS_SUFFIXES);
    if (!bias || !type_is_float(bias->type) || shape_size(&bias->shape) != rows)
        return true;
    float *values = alloc_zeroed((size_t)rows, sizeof *values);
    struct view view = {.file = bias->file, .offset = bias->offset, .type = bias->type, .rows = 1, .columns = rows};
    bool ok = view_read_values(&view, 0, 1, values, err);
    bias->claimed = bias->in_matrix = ok && codec_for(ISA_PLAIN)->find_beyond(values, rows, 0) < 0;
    free(values);
    return ok;
}

/* Gives the views of a module as the checkpoint means them, and records it if it is a linear layer of its own. */
static bool bind_module(struct checkpoint *checkpoint, const struct wanted *wanted, const struct module *module,
                        struct shape shape, bool transposed, struct view *views, struct error *err)
{
    struct model *model = checkpoint->model;
    enum role role = wanted->spec->role;
    if (wanted->is_bias || shape.rank == 1) {
        module->stored->in_matrix = false;
        return floats_bind(module->stored, shape, false, views, err);
    }
    bool is_new = !module->stored->claimed;
    if (!matrix_bind(&checkpoint->matrices, module->name, shape, transposed, views, err))
        return false;
    if (is_new && !role_traits[role].per_expert)
        APPEND(model->linears, model->linear_count,
               (struct linear){arena_copy(&model->arena, module->name, strlen(module->name) + 1), module->own_name_at,
                               role, wanted->layer, views[0]});
    return !views->packed || claim_zero_bias(checkpoint, module, shape.dims[1], err);
}

static struct shape fused_shape(const struct tensor_spec *spec, int layer, const struct hparams *hp)
{
    struct shape shape = tensor_describe(spec->role, layer, false, hp).shape;
    shape.dims[1] *= spec->flags & (FIRST_HALF | SECOND_HALF) ? 2 : 1;
    return shape;
}

/* A layer's fused tensors are transposed all or none, and at most one of them is square. */
static bool experts_are_transposed(const struct checkpoint *checkpoint, int layer)
{
    for (const struct tensor_spec *spec = expert_ffn; spec->role != T_UNKNOWN; spec++) {
        const struct stored_tensor *stored = find(checkpoint, &(struct wanted){spec, layer}, spec->fused).stored;
        struct shape shape = fused_shape(spec, layer, &checkpoint->model->hp);
        if (stored && shape.dims[0] != shape.dims[1])
            return stored->shape.dims[0] == shape.dims[1] && stored->shape.dims[1] == shape.dims[0];
    }
    return false;
}

static bool bind_fused(struct checkpoint *checkpoint, const struct wanted *wanted, const struct module *module,
                       struct tensor *tensor, struct error *err)
{
    struct model *model = checkpoint->model;
    const struct tensor_spec *spec = wanted->spec;
    bool transposed = role_traits[spec->role].per_expert && experts_are_transposed(checkpoint, wanted->layer);
    if (!bind_module(checkpoint, wanted, module, fused_shape(spec, wanted->layer, &model->hp), transposed,
                     tensor->views, err))
        return false;
    int64_t rows = tensor->shape.dims[1];
    for (int e = 0; e < tensor->view_count; e++)
        tensor->views[e] = view_slice(&model->arena, tensor->views[e], spec->flags & SECOND_HALF ? rows : 0, rows);
    return true;
}

/* Within each head, row 2j + b is the checkpoint's row j + b * head / 2. */
static void permute_rotary(struct model *model, struct tensor *tensor)
{
    if (model->arch->pairs != PAIRS_ADJACENT || (tensor->role != T_Q && tensor->role != T_K))
        return;
    struct view view = tensor->views[0];
    if (tensor->is_bias) { /* a bias has one value for each row of its matrix */
        view.rows = view.columns;
        view.columns = 1;
    }
    int32_t *map = arena_keep(&model->arena, alloc_zeroed((size_t)view.rows, sizeof *map)), head = model->hp.head_size;
    for (int32_t row = 0; row < view.rows; row++)
        map[row] = row / head * head + row % head / 2 + row % 2 * (head / 2);
    tensor->views[0] = view_map_rows(&model->arena, view, map, view.rows);
}

static bool bind(struct checkpoint *checkpoint, struct wanted wanted, enum role role, struct error *err)
{
    struct model *model = checkpoint->model;
    const struct tensor_spec *spec = wanted.spec;
    int views = role_traits[role].per_expert ? model->hp.experts : 1;
    struct tensor *tensor =
        model_add_tensor(model, tensor_describe(role, wanted.layer, wanted.is_bias, &model->hp), views);

    struct module module = find(checkpoint, &wanted, spec->fused);
    if (module.stored)
        return bind_fused(checkpoint, &wanted, &module, tensor, err);

    struct shape one = shape_of(MIN(tensor->shape.rank, 2), tensor->shape.dims[0], tensor->shape.dims[1], 1);
    for (wanted.expert = 0; wanted.expert < views; wanted.expert++) {
        module = find(checkpoint, &wanted, spec->name);
        if (!module.stored)
            return fail_missing(checkpoint, &wanted, err);
        if (!bind_module(checkpoint, &wanted, &module, one, spec->flags & TRANSPOSED, &tensor->views[wanted.expert],
                         err))
            return false;
    }
    permute_rotary(model, tensor);
    return true;
}

static bool same_contents(const struct stored_tensor *a, const struct stored_tensor *b, bool *same, struct error *err)
{
    char pieces[2][1 << 16];
    *same = a->type == b->type && type_is_float(a->type) && shape_equal(&a->shape, &b->shape);
    for (int64_t done = 0; *same && done < a->bytes; done += (int64_t)sizeof pieces[0]) {
        int64_t size = MIN((int64_t)sizeof pieces[0], a->bytes - done);
        if (!file_read(a->file, a->offset + done, size, pieces[0], err) ||
            !file_read(b->file, b->offset + done, size, pieces[1], err))
            return false;
        *same = memcmp(pieces[0], pieces[1], (size_t)size) == 0;
    }
    return true;
}

/* A tied model may store the embedding, the head or both. As in transformers, a head that differs is used. */
static bool bind_embeddings(struct checkpoint *checkpoint, struct error *err)
{
    const struct arch *arch = checkpoint->model->arch;
    struct wanted embedding = {arch_spec(arch, T_EMBEDDING), NO_LAYER}, head = {arch_spec(arch, T_OUTPUT), NO_LAYER};
    struct stored_tensor *stored_embedding = find(checkpoint, &embedding, embedding.spec->name).stored;
    struct stored_tensor *stored_head = find(checkpoint, &head, head.spec->name).stored;
    bool tied = json_is_true(json_member(checkpoint->config, "tie_word_embeddings"));

    if (tied && stored_head && !stored_embedding)
        return bind(checkpoint, head, T_EMBEDDING, err);
    if (tied && stored_head) {
        if (!same_contents(stored_embedding, stored_head, &tied, err))
            return false;
        stored_head->claimed = tied;
        if (!tied)
            report_note(checkpoint->options->reporter, "config.json ties the embeddings, but %s differs; both are kept",
                        stored_head->name);
    }
    return bind(checkpoint, embedding, T_EMBEDDING, err) && (tied || bind(checkpoint, head, T_OUTPUT, err));
}

static bool bind_spec(void *context, const struct tensor_spec *spec, int layer, struct error *err)
{
    struct checkpoint *checkpoint = context;
    if (spec->role == T_EMBEDDING)
        return bind_embeddings(checkpoint, err);
    if (spec->role == T_OUTPUT || (!spec->name && !spec->fused))
        return true;
    bool has_bias = spec->flags & BIAS ||
                    (spec->flags & ATTENTION_BIAS && json_is_true(json_member(checkpoint->config, "attention_bias"))) ||
                    (spec->flags & MLP_BIAS && json_is_true(json_member(checkpoint->config, "mlp_bias")));
    return bind(checkpoint, (struct wanted){spec, layer, 0, false}, spec->role, err) &&
           (!has_bias || bind(checkpoint, (struct wanted){spec, layer, 0, true}, spec->role, err));
}

static void claim_by_ending(struct store *store, const char *endings)
{
    for (char ending[CHOICE_MAX]; choices_next(&endings, ending);)
        for (struct stored_tensor *stored = store->tensors; stored && stored < store->tensors + store->count; stored++)
            if (span_ends(span_of(stored->name), ending))
                stored->claimed = stored->in_matrix = true;
}

bool checkpoint_bind_tensors(struct checkpoint *checkpoint, struct error *err)
{
    struct model *model = checkpoint->model;
    checkpoint->matrices.store = &model->store;
    checkpoint->matrices.arena = &model->arena;
    claim_by_ending(&model->store, model->arch->ignored);
    claim_by_ending(&model->store, ".k_scale|.v_scale|.q_scale|.kv_scale"); /* of an FP8 cache */
    if (!arch_each_tensor(model->arch, &model->hp, bind_spec, checkpoint, err) ||
        !store_check_claimed(&model->store, model->arch->name, err))
        return false;
    if (json_integer_value(json_member(checkpoint->config, "num_nextn_predict_layers")) > 0)
        report_note(checkpoint->options->reporter,
                    "config.json announces a prediction (MTP) layer that has no tensors; it is dropped");
    return true;
}
