/* config.json to an architecture and hyperparameters. */
#include "converters/checkpoint/checkpoint.h"

#include <math.h>
#include <stdlib.h>

static const char *class_name(const json_t *config)
{
    return json_span(json_array_get(json_object_get(config, "architectures"), 0)).data;
}

/* By `architectures` or, in a config without one, by `model_type`. */
static const struct checkpoint_class *find_class(const json_t *config, const struct arch **arch, struct error *err)
{
    const char *name = class_name(config), *model_type = json_text(config, "model_type");
    error_set(err, false, "architecture '%s' is not supported; these are:", *name ? name : model_type);
    for (const struct arch *const *each = architectures; *each; each++)
        for (const struct checkpoint_class *model_class = (*each)->classes; model_class->name; model_class++) {
            *arch = *each;
            if (*name ? strcmp(name, model_class->name) == 0
                      : choices_have(model_class->model_type, span_of(model_type)))
                return model_class;
            error_append(err, " %s", model_class->name);
        }
    return NULL;
}

/* Lays the text model of a multimodal wrapper, and MPT's attention settings, over the top level. */
static void flatten(struct checkpoint *checkpoint)
{
    json_t *config = checkpoint->config, *text = json_member(json_member(config, "thinker_config"), "text_config");
    const char *names = "text_config|llm_config|language_config";
    for (char name[CHOICE_MAX]; !text && choices_next(&names, name);)
        text = json_member(config, name);
    checkpoint->is_wrapper = json_is_object(text);
    if (checkpoint->is_wrapper) {
        const char *key;
        json_t *value;
        if (json_member(text, "model_type"))
            json_object_del(config, "architectures");
        json_incref(text);
        json_object_foreach (text, key, value) /* the wrapper ties the head, and may name stop tokens */
            if (!json_member(config, key) || (!json_is_null(value) && strcmp(key, "tie_word_embeddings") != 0))
                json_object_set(config, key, value);
        json_decref(text);
    }
    json_object_update_missing(config, json_object_get(config, "attn_config"));
}

static bool same_value(const json_t *a, const json_t *b)
{
    return json_is_number(a) && json_is_number(b) ? json_number_value(a) == json_number_value(b) : json_equal(a, b);
}

static bool check_fixed(const json_t *config, const char *settings, const struct arch *arch, struct error *err)
{
    json_t *fixed = json_loads(settings ? settings : "{}", 0, NULL), *expected;
    const char *key;
    bool ok = true;
    assert(fixed);
    json_object_foreach (fixed, key, expected) {
        const json_t *found = json_member(config, key);
        if (ok && found && !same_value(found, expected)) {
            char *text = json_dumps(expected, JSON_ENCODE_ANY);
            ok = fail(err, "%s must be %s: GGUF's %s architecture cannot express another value", key, text, arch->name);
            free(text);
        }
    }
    json_decref(fixed);
    return ok;
}

static bool check_activation(const json_t *config, const struct arch *arch, struct error *err)
{
    const char *accepted = arch->activation == ACTIVATION_GELU         ? "gelu_new|gelu_pytorch_tanh|gelu_fast"
                           : arch->activation == ACTIVATION_EXACT_GELU ? "gelu"
                                                                       : "silu|swish";
    const char *keys = "hidden_activation|activation_function|hidden_act";
    char key[CHOICE_MAX];
    while (choices_next(&keys, key) && !json_member(config, key))
        continue;
    const char *found = json_text(config, key);
    return !*found || choices_have(accepted, span_of(found)) ||
           fail(err, "%s is '%s', but llama.cpp always runs %s with %s", key, found, arch->name, accepted);
}

static bool read_key(const json_t *config, const struct hparam_key *key, struct hparams *hp, struct error *err)
{
    const char *names = key->config;
    for (char name[CHOICE_MAX]; choices_next(&names, name);) {
        const json_t *value = json_member(config, name);
        if (value && !json_is_number(value))
            return fail(err, "%s: is not a finite number", name);
        if (value)
            return hparam_set(hp, key, json_number_value(value), err) || fail_in(err, "%s", name);
    }
    return key->need != KEY_REQUIRED || fail(err, "%s: is null", key->config);
}

static bool read_router(const json_t *config, const struct arch *arch, struct router *router, struct error *err)
{
    struct span scoring = span_of(json_text(config, "scoring_func")),
                method = span_of(json_text(config, "topk_method"));
    bool chosen = arch->routing == ROUTING_BY_KEYS || arch->routing == ROUTING_NORMALIZED_BY_KEY;
    if (chosen &&
        (!choices_have("|softmax|sigmoid", scoring) || !choices_have("|greedy|group_limited_greedy|noaux_tc", method)))
        return fail(err, "scoring_func '%s' with topk_method '%s' is not supported", scoring.data, method.data);
    router->gating = chosen && span_is(scoring, "sigmoid") ? GATING_SIGMOID : GATING_SOFTMAX;
    router->groups_by_best = span_is(method, "group_limited_greedy");
    if (span_is(method, "greedy"))
        router->groups = router->groups_used = 0;
    return true;
}

static bool read_heads(const json_t *config, const struct arch *arch, struct hparams *hp, struct error *err)
{
    if (arch->keys & KEYS_LATENT) {
        hp->head_size = hp->latent.plain + hp->latent.rotary;
        hp->latent.epsilon = 1e-6F; /* whatever rms_norm_eps is */
        hp->latent.halved_pairs = json_is_false(json_member(config, "rope_interleave"));
    }
    if (arch->narrow_scale_layers) {
        double scalar = json_number_value(json_member(config, "query_pre_attn_scalar"));
        if (!(scalar >= 1e-6 && scalar <= 1e9))
            return fail(err, "query_pre_attn_scalar: is not a positive number");
        hp->attention_scale = 1 / sqrtf((float)scalar);
    }
    return !(arch->keys & KEYS_DELTA_NET) ||
           json_integer_value(json_member(config, "linear_value_head_dim")) == hp->delta.size ||
           fail(err, "linear_value_head_dim must equal linear_key_head_dim: GGUF has one size for both");
}

static bool read_hparams(json_t *config, struct model *model, struct error *err)
{
    const struct checkpoint_class *model_class = find_class(config, &model->arch, err);
    if (!model_class)
        return false;
    const struct arch *arch = model->arch;
    struct hparams *hp = &model->hp;
    hp->traits = arch->traits;
    hp->activation = arch->activation;

    /* Only a class that has this field lists it among its defaults; the others always normalise. */
    json_t *defaults = json_loads(model_class->defaults, 0, NULL);
    assert(defaults);
    json_object_update_missing(config, defaults);
    hp->router.normalize =
        !json_member(defaults, "norm_topk_prob") || json_is_true(json_member(config, "norm_topk_prob"));
    json_decref(defaults);

    for (const struct hparam_key *key = hparam_keys; key < hparam_keys + hparam_key_count; key++)
        if (key->config && (key->group & arch->keys & ~model_class->absent_keys) && !read_key(config, key, hp, err))
            return false;

    const json_t *vocab = json_member(config, "vocab_size");
    if (json_integer_value(vocab) < 1 || json_integer_value(vocab) > MAX_VOCABULARY)
        return fail(err, "vocab_size: expected a whole number from 1 to the limit of %d", MAX_VOCABULARY);
    hp->vocab = (int)json_integer_value(vocab);

    return read_router(config, arch, &hp->router, err) && read_heads(config, arch, hp, err) &&
           hparams_complete(hp, err) && check_fixed(config, arch->fixed, arch, err) &&
           check_fixed(config, model_class->fixed, arch, err) && check_activation(config, arch, err) &&
           checkpoint_read_layers(config, arch, model_class->window, hp, err) &&
           (arch->pairs == PAIRS_NONE || checkpoint_read_rope(config, hp, err));
}

bool checkpoint_read_config(struct checkpoint *checkpoint, struct error *err)
{
    char *path = path_join(checkpoint->folder, "config.json");
    json_t *config = checkpoint->config = json_read(path, err);
    char *wrapper = alloc_printf("%s", class_name(config));
    if (config)
        flatten(checkpoint);
    bool ok = config && packing_read(&checkpoint->matrices.packing, checkpoint->folder, config, err) &&
              read_hparams(config, checkpoint->model, err);
    if (!ok && checkpoint->is_wrapper)
        error_prefix(err, "the text model of %s", wrapper);
    if (!ok && config)
        error_prefix(err, "%s", path);
    free(wrapper);
    free(path);
    return ok;
}
