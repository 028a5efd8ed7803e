#include "converters/gguf/narrow.h"

#include "converters/gguf/keys.h"
#include "converters/gguf/layers.h"
#include "converters/gguf/rope.h"

#include <stdlib.h>
#include <strings.h>

#define PUBLISHED_LATENT_EPSILON 1e-5F

void gguf_set_hparams(struct model *model)
{
    const struct hparams *hp = &model->hp;
    for (const struct hparam_key *key = hparam_keys; key < hparam_keys + hparam_key_count; key++) {
        double value = hparam_get(hp, key);
        if (!key->gguf || !(key->group & model->arch->keys) || (value == 0 && key->need != KEY_WRITTEN))
            continue;
        if (key->limit)
            key_set_u32(model, key->gguf, (int)value);
        else
            key_set_f32(model, key->gguf, value);
    }
    key_set_u32(model, "vocab_size", hp->vocab);
    if (hp->delta.size)
        key_set_u32(model, "ssm.inner_size", hp->delta.value_heads * hp->delta.size);
}

static bool write_router(struct model *model, struct error *err)
{
    const struct router *router = &model->hp.router;
    enum routing_rule rule = model->arch->routing;
    if (rule != ROUTING_BY_KEYS && router->normalize == (rule == ROUTING_UNNORMALIZED))
        return fail(err, "norm_topk_prob is %s, but llama.cpp %s normalises the expert weights of %s",
                    router->normalize ? "true" : "false", router->normalize ? "never" : "always", model->arch->name);
    if (router->groups && router->groups_by_best)
        return fail(err, "llama.cpp has no group_limited_greedy routing, and would choose other experts");
    if (rule >= ROUTING_NORMALIZED_BY_KEY)
        key_set_u32(model, "expert_gating_func", (int)router->gating);
    if (rule == ROUTING_BY_KEYS)
        meta_set(&model->meta, arch_key(model->arch, "expert_weights_norm").text, META_BOOL, &router->normalize);
    return true;
}

/* llama.cpp caches the latent as one head. */
static bool write_latent(struct model *model, const struct reporter *reporter, struct error *err)
{
    const struct hparams *hp = &model->hp;
    if (hp->latent.query_rank && gguf_ignores_query_rank(model))
        return fail(err, "llama.cpp takes a model of %d layers to have no q_lora_rank", hp->layers);
    if (hp->norm_epsilon > PUBLISHED_LATENT_EPSILON)
        return fail(err, "llama.cpp would use the rms_norm_eps of %g in the latent norms too, which have %g",
                    hp->norm_epsilon, hp->latent.epsilon);
    if (hp->norm_epsilon != hp->latent.epsilon)
        report_note(
            reporter,
            "llama.cpp uses the rms_norm_eps of %g in the latent norms too, which have %g; the difference is tiny",
            hp->norm_epsilon, hp->latent.epsilon);
    if (hp->latent.index_top)
        report_note(reporter,
                    "%s needs a llama.cpp that runs its indexer; one that does not, such as build 9222, is right up to "
                    "%d tokens at most",
                    model->arch->name, hp->latent.index_top);
    key_set_u32(model, "attention.head_count_kv", 1);
    key_set_u32(model, "attention.key_length", hp->latent.rank + hp->latent.rotary);
    key_set_u32(model, "attention.value_length", hp->latent.rank);
    return true;
}

static bool fit_tensors(struct model *model, const struct reporter *reporter, struct error *err)
{
    const struct arch *arch = model->arch;
    if (model->hp.predictors && !(arch->quirks & LOADS_PREDICTORS)) {
        report_note(reporter,
                    "the prediction (MTP) layer is left out, since llama.cpp builds such as 9222 reject it in %s",
                    arch->name);
        gguf_drop_predictors(model, err);
    }
    if (arch->quirks & NO_HEAD && model_weight(model, T_OUTPUT, NO_LAYER))
        return fail(err, "llama.cpp always ties the head of %s, and this one is not tied", arch->name);
    if (arch->quirks & NEEDS_HEAD && model->tensor_count)
        model_untie(model);
    if (arch->narrow_scale_layers) /* a scale that llama.cpp does not assume goes into the queries */
        model_scale_queries(model, arch_query_scale_role(arch), model->hp.attention_scale / gguf_assumed_scale(model));
    return true;
}

static bool write_hparams(struct model *model, const struct reporter *reporter, struct error *err)
{
    struct hparams *hp = &model->hp;
    const struct arch *arch = model->arch;
    int heads = arch->quirks & SQUARE_KEY ? hp->kv_heads : hp->heads;
    if (arch->quirks & SQUARE_QUERY && (heads * hp->head_size != hp->embd || heads != hp->heads))
        return fail(err, "llama.cpp cannot load %s with %d heads of %d in a width of %d", arch->name, heads,
                    hp->head_size, hp->embd);
    if (!arch->period && hp->window && hp->window < hp->context) {
        report_note(
            reporter,
            "llama.cpp ignores the sliding window of %s; the declared context is cut from %d to %d, where it is exact",
            arch->name, hp->context, hp->window);
        hp->context = hp->window;
    }

    gguf_set_hparams(model);
    return gguf_write_layers(model, err) && (!hp->experts || write_router(model, err)) &&
           (!hp->latent.rank || write_latent(model, reporter, err)) &&
           (arch->pairs == PAIRS_NONE || gguf_write_rope(model, reporter, err));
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

/* And a real Phi-3 needs that. */
static void arm_name(struct meta *meta)
{
    const char *name = meta_string(meta, "general.name");
    char *armed = alloc_printf("%s%s", name, strcasestr(name, "phi-3") || strcasestr(name, "phi3") ? "" : " (Phi-3)");
    meta_set_string(meta, "general.name", span_of(armed));
    free(armed);
}

bool gguf_narrow(struct model *model, const struct reporter *reporter, struct error *err)
{
    if (!model->is_checkpoint)
        return true;
    if (!fit_tensors(model, reporter, err) || !write_hparams(model, reporter, err))
        return fail_in(err, "%s", model->path);
    if (model->arch->quirks & NAMED_PHI3 && strcmp(meta_string(&model->meta, "tokenizer.ggml.model"), "llama") == 0)
        arm_name(&model->meta);
    else
        disarm_name(&model->meta, reporter);
    model_sort(model);
    return true;
}
