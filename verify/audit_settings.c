#include "verify/audit.h"

#include <math.h>
#include <stdlib.h>

/* Values pass through F32, and some through a logarithm. */
#define TOLERANCE 1e-4

void audit_add(json_t *findings, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *sentence = alloc_vprintf(format, args);
    va_end(args);
    json_array_append_new(findings, json_from_span(span_of(sentence)));
    free(sentence);
}

static void set(json_t *settings, const char *name, double value)
{
    json_object_set_new(settings, name, json_from_double(value));
}

/* Sizes are left out: they show in the tensors' shapes. */
static void list_scalars(json_t *settings, const struct model *model)
{
    const struct hparams *hp = &model->hp;
    const struct router *router = &hp->router;
    set(settings, "layers", hp->layers);
    set(settings, "attention heads", hp->heads);
    set(settings, "norm epsilon", hp->norm_epsilon);
    set(settings, "attention scale", arch_query_scale_role(model->arch) == T_UNKNOWN ? hp->attention_scale : 0);
    set(settings, "embedding scale", hp->embedding_scale);
    set(settings, "residual scale", hp->residual_scale);
    set(settings, "logit divisor", hp->logit_divisor);
    set(settings, "attention cap", hp->attention_cap);
    set(settings, "logit cap", hp->logit_cap);
    set(settings, "QKV limit", hp->qkv_limit);
    set(settings, "ALiBi bias", hp->alibi);
    set(settings, "indexer's top k", hp->latent.index_top);
    if (!hp->experts)
        return;
    bool grouped = router->groups_used < router->groups;
    set(settings, "experts used", hp->experts_used);
    set(settings, "expert weight scale", router->scale);
    set(settings, "expert groups", grouped ? router->groups : 0);
    set(settings, "expert groups used", grouped ? router->groups_used : 0);
    json_object_set_new(settings, "expert gating",
                        json_string(router->gating == GATING_SIGMOID ? "sigmoid" : "softmax"));
    json_object_set_new(settings, "expert weight normalisation", json_boolean(router->normalize));
}

/* Scaling has several spellings, so it is listed by its effect. Dynamic scaling has none in the declared context. */
static json_t *divisors_json(const struct model *model, int length)
{
    struct rope rope = model->hp.rope;
    json_t *divisors = json_array();
    rope.truncate |= (model->arch->quirks & PUBLISHED_UNTRUNCATED) != 0;
    for (int pair = 0; pair < rope.dims / 2; pair++)
        json_array_append_new(divisors,
                              json_from_double(rope_divisor(&rope, pair, rope.scaling == ROPE_DYNAMIC ? 0 : length)));
    return divisors;
}

static json_t *windows_json(const struct hparams *hp)
{
    json_t *windows = json_array();
    for (int layer = 0; layer < hp->layers; layer++)
        json_array_append_new(windows, json_integer(layer_is(hp, layer, LAYER_SLIDING) ? hp->window : 0));
    return windows;
}

#define WINDOWS "sliding window of layer"

json_t *audit_list_settings(const struct model *model)
{
    const struct hparams *hp = &model->hp;
    json_t *settings = json_pack("{so}", WINDOWS, windows_json(hp));
    list_scalars(settings, model);
    set(settings, "rope dimensions", hp->rope.dims);
    if (!hp->rope.dims)
        return settings;
    set(settings, "rope base", hp->rope.base);
    set(settings, "rope amplitude", hp->rope.amplitude);
    set(settings, "rope base of sliding layers", hp->local_rope.dims ? hp->local_rope.base : 0);
    set(settings, "longest text for rope's short factors",
        hp->rope.tables == ROPE_TWO_TABLES ? hp->rope.original_context : 0);
    json_object_set_new(settings, "rope scaling of pair", divisors_json(model, 0));
    if (hp->rope.tables == ROPE_TWO_TABLES)
        json_object_set_new(settings, "rope scaling in long texts of pair", divisors_json(model, INT32_MAX));
    return settings;
}

static bool same(const json_t *found, const json_t *expected)
{
    if (!json_is_number(found) || !json_is_number(expected))
        return json_equal(found, expected);
    return fabs(json_number_value(found) - json_number_value(expected)) <=
           TOLERANCE * fabs(json_number_value(expected));
}

static void add_value(struct text *text, const json_t *value)
{
    if (json_is_number(value))
        text_add_format(text, "%.7g", json_number_value(value));
    else
        json_append(text, value, JSON_ENCODE_ANY);
}

static void report(const char *name, const json_t *found, const json_t *expected, json_t *findings)
{
    struct text values = {0};
    add_value(&values, found);
    text_add_string(&values, ", but ");
    add_value(&values, expected);
    audit_add(findings, "%s is %s in the reference", name, values.data);
    text_free(&values);
}

/* Of a list, only the first difference. A window that spans the declared context is none. */
static void compare_lists(const char *name, const json_t *found, const json_t *expected, int context, json_t *findings)
{
    bool windows = strcmp(name, WINDOWS) == 0;
    for (size_t i = 0; i < MIN(json_array_size(found), json_array_size(expected)); i++) {
        const json_t *own = json_array_get(found, i), *other = json_array_get(expected, i);
        double a = json_number_value(own), b = json_number_value(other);
        if (same(own, other) || (windows && (a == 0 || a >= context) && (b == 0 || b >= context)))
            continue;
        char *item = alloc_printf("%s %zu", name, i);
        report(item, own, other, findings);
        free(item);
        return;
    }
}

void audit_settings(const struct model *model, const json_t *expected, json_t *findings)
{
    json_t *settings = audit_list_settings(model), *found;
    const char *name;
    json_object_foreach (settings, name, found) {
        const json_t *other = json_object_get(expected, name);
        if (json_is_array(found))
            compare_lists(name, found, other, model->hp.context, findings);
        else if (other && !same(found, other))
            report(name, found, other, findings);
    }
    json_decref(settings);
}

void audit_pools(const struct model *model, int pools, json_t *findings)
{
    for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++)
        if (tensor_type(tensor) == TYPE_ROW_I8 && tensor_is_experts(tensor) && tensor_parts(tensor) != pools) {
            audit_add(findings, "the experts are cut for a --threadpool-count of %d, not %d", tensor_parts(tensor),
                      pools);
            return;
        }
}
