#include "converters/gguf/rope.h"

#include "converters/gguf/keys.h"

#define LOG_MULTIPLIER "rope.scaling.yarn_log_multiplier"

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
static bool restate_yarn(struct model *model, const struct reporter *reporter)
{
    struct rope *rope = &model->hp.rope;
    if (rope->scaling == ROPE_YARN && !rope->truncate && model->arch->quirks & PUBLISHED_UNTRUNCATED) {
        report_note(reporter,
                    "llama.cpp rounds the ends of YaRN's ramp, which %s does not; a few frequencies differ slightly",
                    model->arch->name);
        rope->truncate = true;
    }
    if (rope->scaling != ROPE_YARN ||
        (rope->beta_fast == YARN_BETA_FAST && rope->beta_slow == YARN_BETA_SLOW && rope->truncate && rope->factor >= 1))
        return false;
    for (int i = 0; i < rope->dims / 2; i++)
        rope->divisors[0][i] = (float)rope_divisor(rope, i, 0);
    rope->scaling = ROPE_UNSCALED;
    rope->tables = ROPE_ONE_TABLE;
    return true;
}

/* The amplitude that llama.cpp gives YaRN before `attn_factor`. `multiplier` is LOG_MULTIPLIER. */
static double built_in_amplitude(const struct model *model, double multiplier)
{
    const struct rope *rope = &model->hp.rope;
    if (rope->scaling != ROPE_YARN || (multiplier != 0 && !(model->arch->keys & KEYS_INDEXER)))
        return 1;
    return yarn_amplitude(rope->factor, 1) / yarn_amplitude(rope->factor, 10 * multiplier);
}

/* With latent attention, it multiplies the attention scale by the square of amplitude * (1 + multiplier * ln factor).
 * The two keys can therefore state any scale and any amplitude. Without the multiplier, the rest goes into the queries.
 */
static void write_amplitude(struct model *model)
{
    const struct hparams *hp = &model->hp;
    float multiplier = 0;
    if (hp->latent.rank && hp->rope.scaling == ROPE_YARN && hp->rope.factor > 1) {
        double gain = sqrt(hp->attention_scale * sqrt(hp->head_size));
        if (model->arch->quirks & NO_LOG_MULTIPLIER) {
            model_scale_queries(model, arch_query_scale_role(model->arch), (float)pow(gain / hp->rope.amplitude, 2));
        } else {
            multiplier = (float)((gain / hp->rope.amplitude - 1) / log((double)hp->rope.factor));
            key_set_f32(model, LOG_MULTIPLIER, multiplier);
        }
    }
    float built_in = (float)built_in_amplitude(model, multiplier);
    if (hp->rope.amplitude != built_in)
        key_set_f32(model, "rope.scaling.attn_factor", hp->rope.amplitude / built_in);
}

/* Pairs take the three axes in turn, each as often as its section says. llama.cpp would not turn any other pair. */
static bool write_sections(struct model *model, struct error *err)
{
    static const int32_t usual[4] = {11, 11, 10, 0};
    const struct rope *rope = &model->hp.rope;
    const int32_t *sections = rope->sections[0] ? rope->sections : usual;
    struct meta_entry *list =
        meta_put(&model->meta, arch_key(model->arch, "rope.dimension_sections").text, META_I32, true);
    int64_t total = 0;
    for (int i = 0; i < 4; i++) {
        meta_add(list, &sections[i]);
        total += sections[i];
    }
    for (int pair = 0; pair < rope->dims / 2; pair++)
        if (total <= 0 || pair % total / 3 >= sections[pair % total % 3])
            return fail(err, "llama.cpp would not turn pair %d with this mrope_section", pair);
    return true;
}

bool gguf_write_rope(struct model *model, const struct reporter *reporter, struct error *err)
{
    struct rope *rope = &model->hp.rope;
    bool restated = restate_yarn(model, reporter);
    if (rope->tables != ROPE_NO_TABLE &&
        !arch_spec(model->arch, rope->tables == ROPE_ONE_TABLE ? T_ROPE_TABLE : T_ROPE_LONG))
        return fail(err, "llama.cpp cannot run %s with %s", model->arch->name,
                    restated ? "YaRN's beta_fast, beta_slow or truncate changed" : "llama3 or longrope scaling");

    key_set_u32(model, "rope.dimension_count", rope->dims);
    key_set_f32(model, "rope.freq_base", rope->base);
    if (rope->scaling == ROPE_LINEAR || rope->scaling == ROPE_YARN) {
        set_scaling_type(model, rope->scaling == ROPE_YARN ? "yarn" : "linear");
        key_set_f32(model, "rope.scaling.factor", rope->factor);
    }
    if (rope->scaling == ROPE_YARN || rope->tables == ROPE_TWO_TABLES)
        key_set_u32(model, "rope.scaling.original_context_length", rope->original_context);
    if (model->hp.traits & LOCAL_ROPE)
        key_set_f32(model, "rope.freq_base_swa", model->hp.local_rope.base);
    write_amplitude(model);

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
    return !(model->arch->quirks & ROPE_SECTIONS) || write_sections(model, err);
}

static bool read_amplitude(struct model *model, struct error *err)
{
    struct hparams *hp = &model->hp;
    float multiplier = 0;
    if (hp->latent.rank && !(model->arch->quirks & NO_LOG_MULTIPLIER) &&
        !key_read(model, LOG_MULTIPLIER, META_F32, &multiplier, err))
        return false;
    hp->rope.amplitude *= (float)built_in_amplitude(model, multiplier);
    if (hp->latent.rank)
        hp->attention_scale *= (float)pow(hp->rope.amplitude * (1 + multiplier * log((double)hp->rope.factor)), 2);
    return !hp->latent.rank || hp->rope.scaling == ROPE_YARN || hp->rope.factor == 1 ||
           fail(err, "latent attention takes no rope scaling but YaRN");
}

bool gguf_read_rope(struct model *model, struct error *err)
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
    if (!key_read(model, "rope.dimension_count", META_U32, &rope->dims, err) ||
        !key_read(model, "rope.freq_base", META_F32, &rope->base, err) ||
        !key_read(model, "rope.scale_linear", META_F32, &rope->factor, err) ||
        !key_read(model, "rope.scaling.factor", META_F32, &rope->factor, err) ||
        !key_read(model, "rope.scaling.attn_factor", META_F32, &rope->amplitude, err) ||
        !key_read(model, "rope.scaling.original_context_length", META_U32, &rope->original_context, err))
        return false;
    bool partial = model->hp.traits & PARTIAL_ROTARY || model->hp.latent.rank;
    if (partial ? rope->dims < 2 || rope->dims % 2 || rope->dims > model->hp.head_size
                : rope->dims != model->hp.head_size)
        return fail(err, "rope.dimension_count is %d, which does not suit heads of %d", rope->dims,
                    model->hp.head_size);
    if (model->hp.traits & LOCAL_ROPE)
        model->hp.local_rope = (struct rope){rope->dims, 10000, 1, .factor = 1};

    struct span kind = span_of(meta_string(&model->meta, arch_key(model->arch, "rope.scaling.type").text));
    if (!choices_have("|none|linear|yarn|longrope", kind))
        return fail(err, "unknown rope kind '%s'", kind.data);
    rope->factor = rope->factor == 0 || span_is(kind, "none") ? 1 : rope->factor;
    rope->original_context = rope->original_context ? rope->original_context : model->hp.context;
    rope->scaling = span_is(kind, "yarn") ? ROPE_YARN : ROPE_LINEAR;
    return read_amplitude(model, err) &&
           key_read(model, "rope.freq_base_swa", META_F32, &model->hp.local_rope.base, err);
}

bool gguf_read_rope_tables(struct model *model, struct error *err)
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
