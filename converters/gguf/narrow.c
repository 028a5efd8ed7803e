#include "converters/gguf/narrow.h"

#include "converters/gguf/keys.h"

#include <strings.h>

static void set_u32(struct model *model, const char *name, int value)
{
    meta_set_u32(&model->meta, arch_key(model->arch, name).text, value);
}

static void set_f32(struct model *model, const char *name, double value)
{
    meta_set(&model->meta, arch_key(model->arch, name).text, META_F32, &(float){(float)value});
}

static void set_scaling_type(struct model *model, const char *type)
{
    meta_set_string(&model->meta, arch_key(model->arch, "rope.scaling.type").text, span_of(type));
}

static void add_rope_table(struct model *model, enum role role, const float *divisors)
{
    if (!model->tensor_count) /* a vocabulary alone */
        return;
    struct tensor *tensor = model_add_tensor(model, tensor_describe(role, NO_LAYER, false, &model->hp), 1);
    tensor->views[0] =
        (struct view){.memory = divisors, .type = TYPE_F32, .rows = 1, .columns = model->hp.rope.dims / 2};
}

/* llama.cpp's YaRN has a fixed ramp, so any other is restated as a table. */
static bool restate_yarn(struct rope *rope)
{
    if (rope->scaling != ROPE_YARN ||
        (rope->beta_fast == YARN_BETA_FAST && rope->beta_slow == YARN_BETA_SLOW && rope->truncate && rope->factor >= 1))
        return false;
    for (int i = 0; i < rope->dims / 2; i++)
        rope->divisors[0][i] = (float)rope_divisor(rope, i, 0);
    rope->scaling = ROPE_UNSCALED;
    rope->tables = ROPE_ONE_TABLE;
    return true;
}

static bool write_rope(struct model *model, const struct reporter *reporter, struct error *err)
{
    struct rope *rope = &model->hp.rope;
    bool restated = restate_yarn(rope);
    if (rope->tables != ROPE_NO_TABLE && !model->arch->rope_tables)
        return fail(err, "llama.cpp cannot run %s with %s", model->arch->name,
                    restated ? "YaRN's beta_fast, beta_slow or truncate changed" : "llama3 or longrope scaling");

    set_u32(model, "rope.dimension_count", rope->dims);
    set_f32(model, "rope.freq_base", rope->base);
    if (rope->scaling == ROPE_LINEAR || rope->scaling == ROPE_YARN) {
        set_scaling_type(model, rope->scaling == ROPE_YARN ? "yarn" : "linear");
        set_f32(model, "rope.scaling.factor", rope->factor);
    }
    if (rope->scaling == ROPE_YARN || rope->tables == ROPE_TWO_TABLES)
        set_u32(model, "rope.scaling.original_context_length", rope->original_context);
    float built_in = rope->scaling == ROPE_YARN ? (float)yarn_amplitude(rope->factor, 1) : 1;
    if (rope->amplitude != built_in)
        set_f32(model, "rope.scaling.attn_factor", rope->amplitude / built_in);

    if (rope->scaling == ROPE_DYNAMIC)
        report_note(reporter,
                    "llama.cpp has no dynamic rope scaling; the file is exact up to its declared context of %d",
                    model->hp.context);
    if (rope->tables == ROPE_ONE_TABLE)
        add_rope_table(model, T_ROPE_TABLE, rope->divisors[0]);
    if (rope->tables == ROPE_TWO_TABLES) {
        set_scaling_type(model, "longrope");
        add_rope_table(model, T_ROPE_SHORT, rope->divisors[0]);
        add_rope_table(model, T_ROPE_LONG, rope->divisors[1]);
        report_note(
            reporter,
            "llama.cpp picks the long rope factors whenever its context is set above %d, even for a short prompt",
            rope->original_context);
    }
    return true;
}

void gguf_set_hparams(struct model *model)
{
    const struct hparams *hp = &model->hp;
    for (const struct hparam_key *key = hparam_keys; key < hparam_keys + hparam_key_count; key++) {
        double value = hparam_get(hp, key);
        if (key->group & model->arch->keys && key->limit && value != 0)
            set_u32(model, key->gguf, (int)value);
        else if (key->group & model->arch->keys && !key->limit)
            set_f32(model, key->gguf, value);
    }
    set_u32(model, "vocab_size", hp->vocab);
}

static bool write_hparams(struct model *model, const struct reporter *reporter, struct error *err)
{
    struct hparams *hp = &model->hp;
    if (hp->experts && !hp->normalize_routing)
        return fail(err, "norm_topk_prob is false, but llama.cpp always normalises the expert weights of %s",
                    model->arch->name);
    if (model->arch->square_query && hp->heads * hp->head_size != hp->embd)
        return fail(err, "llama.cpp cannot load %s with %d heads of %d in a width of %d", model->arch->name, hp->heads,
                    hp->head_size, hp->embd);
    if (hp->window && hp->window < hp->context) {
        report_note(
            reporter,
            "llama.cpp ignores the sliding window of %s; the declared context is cut from %d to %d, where it is exact",
            model->arch->name, hp->context, hp->window);
        hp->context = hp->window;
    }

    gguf_set_hparams(model);
    return model->arch->pairs == PAIRS_NONE || write_rope(model, reporter, err);
}

/* A name with "phi-3" or "phi3" in it makes llama.cpp tokenize as Phi-3 does, whatever the model. */
static void disarm_name(struct meta *meta, const struct reporter *reporter)
{
    struct text name = {0};
    const char *original = meta_string(meta, "general.name");
    for (const char *at = original; *at; at++) {
        bool after_phi = at - original >= 3 && strncasecmp(at - 3, "phi", 3) == 0;
        if (after_phi && (at[0] == '3' || (at[0] == '-' && at[1] == '3'))) {
            text_add_string(&name, " ");
            at += *at == '-';
        }
        text_add(&name, at, 1);
    }
    if (!span_is(text_span(&name), original)) {
        report_note(reporter, "the model is named '%s', since llama.cpp would tokenize '%s' as Phi-3", name.data,
                    original);
        meta_set_string(meta, "general.name", text_span(&name));
    }
    text_free(&name);
}

bool gguf_narrow(struct model *model, const struct reporter *reporter, struct error *err)
{
    if (!model->is_checkpoint)
        return true;
    if (!write_hparams(model, reporter, err))
        return fail_in(err, "%s", model->path);
    disarm_name(&model->meta, reporter);
    model_sort(model);
    return true;
}
