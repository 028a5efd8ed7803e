/* A GGUF as a model: what llama.cpp would compute from it. */
#include "converters/reader.h"

#include "converters/gguf/keys.h"

#include <math.h>

struct binding {
    struct model *model;
    struct store store;
};

static bool read_key(const struct model *model, const char *name, enum meta_type type, void *value, struct error *err)
{
    return meta_read(&model->meta, arch_key(model->arch, name).text, type, value, err);
}

static bool find_arch(struct model *model, struct error *err)
{
    const char *name = meta_string(&model->meta, "general.architecture");
    error_set(err, false, "architecture '%s' is not supported; these are:", name);
    for (const struct arch *const *arch = architectures; *arch; arch++) {
        if (strcmp(name, (*arch)->name) == 0)
            model->arch = *arch;
        error_append(err, " %s", (*arch)->name);
    }
    return model->arch != NULL;
}

static bool read_hparam(struct model *model, const struct hparam_key *key, struct error *err)
{
    struct key name = arch_key(model->arch, key->gguf);
    const struct meta_entry *entry;
    if (!meta_expect(&model->meta, name.text, key->limit ? META_U32 : META_F32, false, &entry, err))
        return false;
    if (!entry)
        return !key->required || fail(err, "missing key %s", name.text);
    double value = meta_real(entry, 0); /* to llama.cpp, 0 in an optional key means its default */
    return (value == 0 && !key->required) || hparam_set(&model->hp, key, value, err) || fail_in(err, "%s", name.text);
}

static bool read_rope(struct model *model, struct error *err)
{
    struct rope *rope = &model->hp.rope;
    *rope = (struct rope){
        .dims = model->hp.head_size,
        .base = 10000,
        .amplitude = 1,
        .original_context = model->hp.context,
        .beta_fast = YARN_BETA_FAST,
        .beta_slow = YARN_BETA_SLOW,
        .truncate = true,
    };
    if (!read_key(model, "rope.dimension_count", META_U32, &rope->dims, err) ||
        !read_key(model, "rope.freq_base", META_F32, &rope->base, err) ||
        !read_key(model, "rope.scale_linear", META_F32, &rope->factor, err) ||
        !read_key(model, "rope.scaling.factor", META_F32, &rope->factor, err) ||
        !read_key(model, "rope.scaling.attn_factor", META_F32, &rope->amplitude, err) ||
        !read_key(model, "rope.scaling.original_context_length", META_U32, &rope->original_context, err))
        return false;
    if (rope->dims != model->hp.head_size)
        return fail(err, "rope.dimension_count is %d, but this architecture needs the head size", rope->dims);

    struct span kind = span_of(meta_string(&model->meta, arch_key(model->arch, "rope.scaling.type").text));
    if (!choices_have("|none|linear|yarn|longrope", kind))
        return fail(err, "unknown rope kind '%s'", kind.data);
    rope->factor = rope->factor == 0 || span_is(kind, "none") ? 1 : rope->factor;
    rope->original_context = rope->original_context ? rope->original_context : model->hp.context;
    rope->scaling = span_is(kind, "yarn") ? ROPE_YARN : ROPE_LINEAR;
    if (rope->scaling == ROPE_YARN)
        rope->amplitude *= (float)yarn_amplitude(rope->factor, 1);
    return true;
}

static bool read_hparams(struct model *model, struct error *err)
{
    struct hparams *hp = &model->hp;
    for (int i = 0; i < hparam_key_count; i++)
        if (hparam_keys[i].group & model->arch->keys && !read_hparam(model, &hparam_keys[i], err))
            return false;

    const struct meta_entry *tokens;
    if (!meta_expect(&model->meta, "tokenizer.ggml.tokens", META_STRING, true, &tokens, err))
        return false;
    if (!tokens || tokens->count < 1 || tokens->count > MAX_VOCABULARY)
        return fail(err, "tokenizer.ggml.tokens is missing, empty or past the limit of %d", MAX_VOCABULARY);
    hp->vocab = (int)tokens->count;
    hp->normalize_routing = true;
    if (hp->experts && !hp->expert_ff && hp->experts_used && model->arch->keys & KEYS_EXPERT_WIDTH)
        hp->expert_ff = hp->ff / hp->experts_used;
    return hparams_complete(hp, err) && (model->arch->pairs == PAIRS_NONE || read_rope(model, err));
}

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

static bool bind(struct binding *binding, struct tensor tensor, bool required, struct error *err)
{
    struct stored_tensor *stored = store_find(&binding->store, tensor.name);
    if (!stored)
        return !required || fail(err, "missing tensor %s", tensor.name);
    if (!shape_equal(&stored->shape, &tensor.shape))
        return fail(err, "%s: expected %s, found %s", tensor.name, shape_text(&tensor.shape).text,
                    shape_text(&stored->shape).text);
    if (tensor.shape.rank == 1 ? stored->type != TYPE_F32 : !type_is_decodable(stored->type))
        return fail(err, "%s: llama.cpp cannot run it as %s", tensor.name, type_name(stored->type));
    add_stored(binding->model, tensor, stored, (int)tensor.shape.dims[2]);
    return !tensor_is_matrix(&tensor) ||
           bind_factors(binding, &binding->model->tensors[binding->model->tensor_count - 1], err);
}

static bool bind_spec(void *context, const struct tensor_spec *spec, int layer, struct error *err)
{
    struct binding *binding = context;
    const struct hparams *hp = &binding->model->hp;
    return bind(binding, tensor_describe(spec->role, layer, false, hp), !(spec->flags & OPTIONAL), err) &&
           (!(spec->flags & (BIAS | ATTENTION_BIAS | MLP_BIAS)) ||
            bind(binding, tensor_describe(spec->role, layer, true, hp), spec->flags & BIAS, err));
}

static bool read_rope_tables(struct model *model, struct error *err)
{
    struct rope *rope = &model->hp.rope;
    const struct tensor *only = model_weight(model, T_ROPE_TABLE, NO_LAYER);
    const struct tensor *tables[] = {only ? only : model_weight(model, T_ROPE_SHORT, NO_LAYER),
                                     only ? NULL : model_weight(model, T_ROPE_LONG, NO_LAYER)};
    if (!only && !tables[0] != !tables[1])
        return fail(err, "has only one of rope_factors_short and rope_factors_long");
    rope->tables = only ? ROPE_ONE_TABLE : tables[0] ? ROPE_TWO_TABLES : ROPE_NO_TABLE;
    for (int i = 0; i < 2; i++)
        if (tables[i] && !view_read(&tables[i]->views[0], 0, 1, rope->divisors[i], err))
            return false;
    return true;
}

static bool bind_model(struct binding *binding, struct error *err)
{
    struct model *model = binding->model;
    if (!find_arch(model, err) || !read_hparams(model, err) ||
        !arch_each_tensor(model->arch, &model->hp, bind_spec, binding, err))
        return fail_in(err, "%s", model->path);
    model_sort(model);
    return store_check_claimed(&binding->store, model->arch->name, err) &&
           (read_rope_tables(model, err) || fail_in(err, "%s", model->path));
}

bool gguf_open(struct model *model, const struct read_options *options, struct error *err)
{
    struct binding binding = {.model = model};
    bool ok = gguf_read_set(model->path, &model->files, &model->meta, &binding.store, err);
    if (ok && options->depth == READ_MODEL)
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
