/* A GGUF's keys as the hyperparameters that llama.cpp would use. */
#include "converters/gguf/keys.h"
#include "converters/gguf/layers.h"
#include "converters/gguf/rope.h"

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
    bool required = key->need == KEY_REQUIRED;
    if (!meta_expect(&model->meta, name.text, key->limit ? META_U32 : META_F32, false, &entry, err))
        return false;
    if (!entry)
        return !required || fail(err, "missing key %s", name.text);
    double value = meta_real(entry, 0); /* to llama.cpp, 0 in an optional key means its default */
    return (value == 0 && !required) || hparam_set(&model->hp, key, value, err) || fail_in(err, "%s", name.text);
}

static bool read_router(struct model *model, struct error *err)
{
    struct hparams *hp = &model->hp;
    enum routing_rule rule = model->arch->routing;
    uint32_t gating = 0;
    hp->router.normalize = rule == ROUTING_NORMALIZED || rule == ROUTING_NORMALIZED_BY_KEY;
    if ((rule >= ROUTING_NORMALIZED_BY_KEY && !key_read(model, "expert_gating_func", META_U32, &gating, err)) ||
        (rule == ROUTING_BY_KEYS && !key_read(model, "expert_weights_norm", META_BOOL, &hp->router.normalize, err)))
        return false;
    if (gating > GATING_SIGMOID || (!gating && rule == ROUTING_NORMALIZED_BY_KEY))
        return fail(err, "expert_gating_func is missing or is neither softmax nor sigmoid");
    bool is_glm_flash = hp->latent.rank && (hp->layers == 47 || hp->layers == 48) && hp->vocab == 154880;
    bool sigmoid = gating ? gating == GATING_SIGMOID : model->arch->quirks & SIGMOID_BY_DEFAULT || is_glm_flash;
    hp->router.gating = sigmoid ? GATING_SIGMOID : GATING_SOFTMAX;
    return true;
}

/* Early files have one matrix for keys and values, and the true head sizes in the usual keys. */
static bool read_latent(struct model *model, struct error *err)
{
    struct hparams *hp = &model->hp;
    float temperature = 0;
    hp->latent.unsplit = !hp->head_size;
    if (hp->latent.unsplit && (!key_read(model, "attention.key_length", META_U32, &hp->head_size, err) ||
                               !key_read(model, "attention.value_length", META_U32, &hp->value_size, err)))
        return false;
    if (hp->head_size < 1 || hp->value_size < 1 || hp->value_size > MAX_HEAD_SIZE)
        return fail(err, "the head sizes are missing or past the limit of %d", MAX_HEAD_SIZE);
    hp->latent.plain = hp->head_size - hp->latent.rotary;
    hp->latent.epsilon = hp->norm_epsilon;
    if (gguf_ignores_query_rank(model))
        hp->latent.query_rank = 0;
    return key_read(model, "attention.temperature_scale", META_F32, &temperature, err) &&
           (temperature == 0 || fail(err, "attention.temperature_scale is not supported"));
}

bool gguf_read_hparams(struct model *model, struct error *err)
{
    struct hparams *hp = &model->hp;
    if (!find_arch(model, err))
        return false;
    const struct arch *arch = model->arch;
    hp->traits = arch->traits;
    hp->activation = arch->activation == ACTIVATION_EXACT_GELU ? ACTIVATION_GELU : arch->activation;
    for (const struct hparam_key *key = hparam_keys; key < hparam_keys + hparam_key_count; key++)
        if (key->gguf && key->group & arch->keys && !read_hparam(model, key, err))
            return false;

    const struct meta_entry *tokens;
    if (!meta_expect(&model->meta, "tokenizer.ggml.tokens", META_STRING, true, &tokens, err))
        return false;
    if (!tokens || tokens->count < 1 || tokens->count > MAX_VOCABULARY)
        return fail(err, "tokenizer.ggml.tokens is missing, empty or past the limit of %d", MAX_VOCABULARY);
    hp->vocab = (int)tokens->count;
    if (hp->experts && !hp->expert_ff && hp->experts_used && arch->keys & KEYS_EXPERT_WIDTH)
        hp->expert_ff = hp->ff / hp->experts_used;
    if (!hp->shared_ff && arch_spec(arch, T_SHARED_WEIGHT))
        hp->shared_ff = hp->ff;
    if (!gguf_read_layers(model, err) || !read_router(model, err) ||
        (arch->keys & KEYS_LATENT && !read_latent(model, err)) || !hparams_complete(hp, err))
        return false;
    hp->attention_scale = arch->narrow_scale_layers ? gguf_assumed_scale(model) : hp->attention_scale;
    return arch->pairs == PAIRS_NONE || gguf_read_rope(model, err);
}
