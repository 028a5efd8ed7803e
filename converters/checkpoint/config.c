/* config.json to an architecture and hyperparameters. */
#include "converters/checkpoint/checkpoint.h"

#include <stdlib.h>

/* By `architectures` or, in a config without one, by `model_type`. */
static const struct checkpoint_class *find_class(const json_t *config, const struct arch **arch, struct error *err)
{
    const char *name = json_span(json_array_get(json_object_get(config, "architectures"), 0)).data;
    const char *model_type = json_text(config, "model_type");
    error_set(err, false, "architecture '%s' is not supported; these are:", *name ? name : model_type);
    for (const struct arch *const *each = architectures; *each; each++)
        for (const struct checkpoint_class *model_class = (*each)->classes; model_class->name; model_class++) {
            *arch = *each;
            if (*name ? strcmp(name, model_class->name) == 0 : strcmp(model_type, model_class->model_type) == 0)
                return model_class;
            error_append(err, " %s", model_class->name);
        }
    return NULL;
}

static bool check_fixed(const json_t *config, const struct arch *arch, struct error *err)
{
    json_t *fixed = json_loads(arch->fixed ? arch->fixed : "{}", 0, NULL), *expected;
    const char *key;
    bool ok = true;
    json_object_foreach (fixed, key, expected) {
        const json_t *found = json_member(config, key);
        if (ok && found && !json_equal(found, expected)) {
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
    bool gelu = arch->activation == ACTIVATION_GELU;
    const char *key = gelu ? "activation_function" : "hidden_act", *found = json_text(config, key);
    const char *accepted = gelu ? "gelu_new|gelu_pytorch_tanh|gelu_fast" : "silu|swish";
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
    return !key->required || fail(err, "%s: is null", key->config);
}

static bool read_window(const json_t *config, enum window_rule rule, struct hparams *hp, struct error *err)
{
    const json_t *window = json_member(config, "sliding_window"), *types = json_member(config, "layer_types");
    bool enabled =
        rule == WINDOW_IF_SET || (rule != WINDOW_NEVER && json_is_true(json_member(config, "use_sliding_window")));
    if (!enabled || !window)
        return true;
    if (json_integer_value(window) < 1)
        return fail(err, "sliding_window: is not a positive whole number");

    json_int_t first = rule == WINDOW_LATE_LAYERS ? json_integer_value(json_member(config, "max_window_layers")) : 0;
    for (int layer = 0; layer < hp->layers; layer++) {
        hp->sliding[layer] = types && rule == WINDOW_LATE_LAYERS
                                 ? span_is(json_span(json_array_get(types, (size_t)layer)), "sliding_attention")
                                 : layer >= first;
        if (hp->sliding[layer])
            hp->window = (int)MIN(json_integer_value(window), INT32_MAX);
    }
    return true;
}

static bool read_hparams(json_t *config, struct model *model, struct error *err)
{
    const struct checkpoint_class *model_class = find_class(config, &model->arch, err);
    if (!model_class)
        return false;
    const struct arch *arch = model->arch;
    struct hparams *hp = &model->hp;

    /* Only a class that has this field lists it among its defaults; the others always normalise. */
    json_t *defaults = json_loads(model_class->defaults, 0, NULL);
    assert(defaults);
    json_object_update_missing(config, defaults);
    hp->normalize_routing =
        !json_member(defaults, "norm_topk_prob") || json_is_true(json_member(config, "norm_topk_prob"));
    json_decref(defaults);

    for (int i = 0; i < hparam_key_count; i++)
        if ((hparam_keys[i].group & arch->keys & ~model_class->absent_keys) &&
            !read_key(config, &hparam_keys[i], hp, err))
            return false;

    const json_t *vocab = json_member(config, "vocab_size");
    if (json_integer_value(vocab) < 1 || json_integer_value(vocab) > MAX_VOCABULARY)
        return fail(err, "vocab_size: expected a whole number from 1 to the limit of %d", MAX_VOCABULARY);
    hp->vocab = (int)json_integer_value(vocab);

    return hparams_complete(hp, err) && check_fixed(config, arch, err) && check_activation(config, arch, err) &&
           read_window(config, model_class->window, hp, err) &&
           (arch->pairs == PAIRS_NONE || checkpoint_read_rope(config, hp, err));
}

bool checkpoint_read_config(struct checkpoint *checkpoint, struct error *err)
{
    char *path = path_join(checkpoint->folder, "config.json");
    json_t *config = checkpoint->config = json_read(path, err);
    bool ok = config && ((packing_read(&checkpoint->matrices.packing, checkpoint->folder, config, err) &&
                          read_hparams(config, checkpoint->model, err)) ||
                         fail_in(err, "%s", path));
    free(path);
    return ok;
}
