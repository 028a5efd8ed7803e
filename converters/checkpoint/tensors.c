/* Binds a checkpoint's stored tensors to the roles of its architecture. */
#include "converters/checkpoint/checkpoint.h"

#include "formats/model/reshape.h"

#include <stdlib.h>

#define BIAS_SUFFIXES ".bias|_bias"

/* The parts of a multimodal wrapper that are not the text model. */
#define FOREIGN_MODULES                                                                                          \
    "vision_tower|vision_model|vision_encoder|visual|multi_modal_projector|mm_projector|mlp1|audio_tower|embed_" \
    "vision|"                                                                                                    \
    "embed_audio|image_newline|talker|token2wav"

static struct module find(const struct checkpoint *checkpoint, struct wanted wanted, bool is_bias)
{
    struct naming naming = checkpoint->naming;
    naming.suffixes = is_bias ? BIAS_SUFFIXES : NULL;
    return module_find(&naming, wanted);
}

static bool fail_missing(const struct checkpoint *checkpoint, struct wanted wanted, bool is_bias, struct error *err)
{
    enum role role = wanted.spec->role;
    error_set(err, false, "%s: missing tensor ", checkpoint->folder);
    module_list_names(&checkpoint->naming, wanted,
                      is_bias                                       ? ".bias"
                      : role_traits[role].ending || role == T_SINKS ? ""
                                                                    : ".weight",
                      err);
    error_append(err, "; check that config.json belongs to these weights");
    return false;
}

/* AutoGPTQ gives every packed matrix a bias, of zeros where the model has none. */
static bool claim_zero_bias(const struct checkpoint *checkpoint, const struct module *module, int64_t rows,
                            struct error *err)
{
    struct stored_tensor *bias = module_part(&checkpoint->model->store, module->name, ".bias");
    if (!bias || !type_is_float(bias->type) || shape_size(&bias->shape) != rows)
        return true;
    float *values = alloc_zeroed((size_t)rows, sizeof *values);
    struct view view = {.file = bias->file, .offset = bias->offset, .type = bias->type, .rows = 1, .columns = rows};
    bool ok = view_read_values(&view, 0, 1, values, err);
    bias->claimed = bias->in_matrix = ok && codec_for(ISA_PLAIN)->find_beyond(values, rows, 0) < 0;
    free(values);
    return ok;
}

/* A layer's fused experts are transposed all or none, and at most one of their two tensors is square. */
static bool is_transposed(const struct checkpoint *checkpoint, struct reshape reshape, int layer)
{
    if (reshape.spec->flags & TRANSPOSED || !reshape.fused || !role_traits[reshape.spec->role].per_expert)
        return reshape.spec->flags & TRANSPOSED;
    for (enum role role = T_EXP_UP; role <= T_EXP_DOWN; role++) {
        reshape.spec = arch_spec(reshape.arch, role);
        const struct stored_tensor *stored = find(checkpoint, (struct wanted){reshape.spec, layer}, false).stored;
        struct shape shape = reshape_source(&reshape);
        if (stored && shape.dims[0] != shape.dims[1])
            return stored->shape.dims[0] == shape.dims[1] && stored->shape.dims[1] == shape.dims[0];
    }
    return false;
}

/* Gives the views of a module as the checkpoint means them, and records it if it is a linear layer of its own. */
static bool bind_module(struct checkpoint *checkpoint, const struct reshape *reshape, int layer,
                        const struct module *module, struct view *views, struct error *err)
{
    struct model *model = checkpoint->model;
    enum role role = reshape->spec->role;
    struct shape shape = reshape_source(reshape);
    if (reshape->is_bias || shape.rank == 1 || role == T_DELTA_CONV) {
        module->stored->in_matrix = false;
        return floats_bind(module->stored, shape, false, views, err);
    }
    bool is_new = !module->stored->claimed;
    if (!matrix_bind(&checkpoint->matrices, module->name, shape, is_transposed(checkpoint, *reshape, layer), views,
                     err))
        return false;
    if (is_new && !role_traits[role].per_expert)
        APPEND(model->linears, model->linear_count,
               (struct linear){arena_copy(&model->arena, module->name, strlen(module->name) + 1), module->own_name_at,
                               role, layer, views[0]});
    return !views->packed || claim_zero_bias(checkpoint, module, shape.dims[1], err);
}

/* The tensor gets `role`, which is the spec's unless a head stands in for the embedding. */
static bool bind(struct checkpoint *checkpoint, struct wanted wanted, bool is_bias, enum role role, struct error *err)
{
    struct model *model = checkpoint->model;
    struct tensor described = tensor_describe(role, wanted.layer, is_bias, &model->hp);
    struct tensor *tensor = model_add_tensor(model, described, (int)described.shape.dims[2]);
    struct module module = find(checkpoint, wanted, is_bias);
    struct reshape reshape = {&model->arena, model->arch, &model->hp, wanted.spec, module.fused, is_bias};
    struct tensor_spec unfused = *wanted.spec;
    unfused.fused = NULL;

    for (int i = 0; i < (reshape.fused ? 1 : tensor->view_count); i++) {
        if (i > 0)
            module = find(checkpoint, (struct wanted){&unfused, wanted.layer, wanted.expert = i}, is_bias);
        if (!module.stored)
            return fail_missing(checkpoint, wanted, is_bias, err);
        if (!bind_module(checkpoint, &reshape, wanted.layer, &module, &tensor->views[i], err))
            return false;
    }
    struct view whole = tensor->views[0];
    for (int i = 0; i < tensor->view_count; i++)
        tensor->views[i] = reshape_view(&reshape, role_traits[role].per_head ? whole : tensor->views[i], i);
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
    struct stored_tensor *stored_embedding = find(checkpoint, embedding, false).stored;
    struct stored_tensor *stored_head = find(checkpoint, head, false).stored;
    bool tied = json_is_true(json_member(checkpoint->config, "tie_word_embeddings"));

    if (tied && stored_head && !stored_embedding)
        return bind(checkpoint, head, false, T_EMBEDDING, err);
    if (tied && stored_head) {
        if (!same_contents(stored_embedding, stored_head, &tied, err))
            return false;
        stored_head->claimed = stored_head->in_matrix = tied;
        if (!tied)
            report_note(checkpoint->options->reporter, "config.json ties the embeddings, but %s differs; both are kept",
                        stored_head->name);
    }
    return bind(checkpoint, embedding, false, T_EMBEDDING, err) &&
           (tied || bind(checkpoint, head, false, T_OUTPUT, err));
}

static bool is_set(const struct checkpoint *checkpoint, const char *key)
{
    return json_is_true(json_member(checkpoint->config, key));
}

static bool bind_spec(void *context, const struct tensor_spec *spec, int layer, struct error *err)
{
    struct checkpoint *checkpoint = context;
    struct wanted wanted = {spec, layer};
    if (spec->role == T_EMBEDDING)
        return bind_embeddings(checkpoint, err);
    if (spec->role == T_OUTPUT || (spec->when && !is_set(checkpoint, spec->when)) ||
        (spec->flags & OPTIONAL && !find(checkpoint, wanted, false).stored))
        return true;
    bool has_bias = spec->flags & BIAS || (spec->flags & ATTENTION_BIAS && is_set(checkpoint, "attention_bias")) ||
                    (spec->flags & MLP_BIAS && is_set(checkpoint, "mlp_bias")) ||
                    (spec->flags & OPTIONAL_BIAS && find(checkpoint, wanted, true).stored);
    return bind(checkpoint, wanted, false, spec->role, err) &&
           (!has_bias || bind(checkpoint, wanted, true, spec->role, err));
}

static void drop_by_ending(struct store *store, const char *endings)
{
    for (char ending[CHOICE_MAX]; choices_next(&endings, ending);)
        for (struct stored_tensor *stored = store->tensors; stored && stored < store->tensors + store->count; stored++)
            if (span_ends(span_of(stored->name), ending))
                stored->claimed = stored->in_matrix = true;
}

static void claim_foreign(struct checkpoint *checkpoint)
{
    struct store *store = &checkpoint->model->store;
    int count = 0;
    for (struct stored_tensor *stored = store->tensors; stored && stored < store->tensors + store->count; stored++) {
        struct span module = stored_top_module(stored);
        if (choices_have(FOREIGN_MODULES, module)) {
            stored->claimed = stored->foreign = true;
            count++;
        }
    }
    if (count)
        report_note(checkpoint->options->reporter,
                    "only the text model is read; %d tensors for images or sound go only into a whole checkpoint",
                    count);
}

/* They are counted from the tensors, since configs announce layers that were never saved. */
static void count_predictors(struct checkpoint *checkpoint)
{
    struct hparams *hp = &checkpoint->model->hp;
    const struct arch *arch = checkpoint->model->arch;
    const struct tensor_spec *join = arch_spec(arch, T_NEXT_JOIN), *norm = arch_spec(arch, T_ATTN_NORM);
    while (join && hparams_all_layers(hp) < MAX_LAYERS &&
           find(checkpoint, (struct wanted){join, hparams_all_layers(hp)}, false).stored &&
           find(checkpoint, (struct wanted){norm, hparams_all_layers(hp)}, false).stored)
        hp->predictors++;
    if (!hp->predictors && json_integer_value(json_member(checkpoint->config, "num_nextn_predict_layers")) > 0)
        report_note(checkpoint->options->reporter,
                    "config.json announces a prediction (MTP) layer that has no tensors; it is dropped");
}

bool checkpoint_bind_tensors(struct checkpoint *checkpoint, struct error *err)
{
    struct model *model = checkpoint->model;
    checkpoint->matrices.store = &model->store;
    checkpoint->matrices.arena = &model->arena;
    checkpoint->naming = (struct naming){&model->store, model->arch, &model->hp, ""};
    naming_find_prefix(&checkpoint->naming);
    count_predictors(checkpoint);
    drop_by_ending(&model->store, model->arch->ignored);
    drop_by_ending(&model->store, ".k_scale|.v_scale|.q_scale|.kv_scale"); /* of an FP8 cache */
    if (checkpoint->is_wrapper)
        claim_foreign(checkpoint);
    return arch_each_tensor(model->arch, &model->hp, bind_spec, checkpoint, err) &&
           store_check_claimed(&model->store, model->arch->name, err);
}
