#include "verify/locate.h"

#include <math.h>

#define WORST_COUNT 8

static json_t *trace_json(const struct hparams *hp, const struct trace *trace)
{
    json_t *layers = json_array();
    int suspect = 0;
    for (int layer = 0; layer < hp->layers; layer++) {
        const struct layer_trace *each = &trace->layers[layer];
        json_t *tokens = json_array();
        for (int expert = 0; !isnan(each->agreement) && expert < hp->experts; expert++)
            json_array_append_new(tokens, json_integer(each->expert_tokens[expert]));
        json_array_append_new(layers, json_pack("{so so so so so}", "error", json_from_double(each->error),
                                                "attention_error", json_from_double(each->own[0]), "ffn_error",
                                                json_from_double(each->own[1]), "routing_agreement",
                                                json_from_double(each->agreement), "expert_tokens", tokens));
        for (int half = 0; half < 2; half++)
            suspect = each->own[half] > trace->layers[suspect / 2].own[suspect % 2] ? 2 * layer + half : suspect;
    }
    return json_pack("{sI so s{si ss}}", "traced_tokens", (json_int_t)trace->tokens, "layers", layers, "suspect",
                     "layer", suspect / 2, "part", suspect % 2 ? "FFN" : "attention");
}

struct entry {
    const struct tensor *tensor;
    int expert; /* -1 for a whole tensor */
    double error;
};

static void rank(struct entry worst[WORST_COUNT], struct entry entry)
{
    for (int i = 0; i < WORST_COUNT; i++)
        if (entry.error > worst[i].error) {
            struct entry lower = worst[i];
            worst[i] = entry;
            entry = lower;
        }
}

static json_t *worst_json(const struct comparison *comparison, const struct trace *trace)
{
    const struct model *model = comparison->model;
    struct entry worst[WORST_COUNT] = {0};
    for (int i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        if (!tensor_is_experts(tensor))
            rank(worst, (struct entry){tensor, -1, distance_relative(comparison->tensors[i].whole)});
        for (int expert = 0; tensor_is_experts(tensor) && expert < tensor->shape.dims[2]; expert++)
            rank(worst, (struct entry){tensor, expert, distance_relative(comparison->tensors[i].experts[expert])});
    }
    json_t *list = json_array();
    for (const struct entry *each = worst; each < worst + WORST_COUNT && each->tensor; each++) {
        int layer = each->tensor->layer, expert = each->expert;
        bool counted = expert >= 0 && trace->layers && layer < model->hp.layers;
        json_array_append_new(
            list, json_pack("{ss so ss so so}", "tensor", each->tensor->name, "expert",
                            expert < 0 ? json_null() : json_integer(expert), "type", tensor_type_name(each->tensor),
                            "error", json_from_double(each->error), "routed_tokens",
                            counted ? json_integer(trace->layers[layer].expert_tokens[expert]) : json_null()));
    }
    return list;
}

/* An expert's error is that of its worst matrix. */
static json_t *experts_json(const struct comparison *comparison)
{
    static const enum role roles[] = {T_EXP_GATE, T_EXP_UP, T_EXP_DOWN};
    const struct model *model = comparison->model;
    json_t *layers = json_array();
    for (int layer = 0; model->hp.experts && layer < model->hp.layers; layer++) {
        json_t *errors = json_array();
        for (int expert = 0; model_weight(model, T_EXP_UP, layer) && expert < model->hp.experts; expert++) {
            double error = 0;
            for (size_t i = 0; i < COUNT_OF(roles); i++) {
                const struct tensor_distance *distance =
                    &comparison->tensors[model_weight(model, roles[i], layer) - model->tensors];
                error = fmax(error, distance_relative(distance->experts[expert]));
            }
            json_array_append_new(errors, json_from_double(error));
        }
        json_array_append_new(layers, errors);
    }
    return layers;
}

json_t *locate_error(const struct model *model, const struct trace *trace, const struct comparison *comparison)
{
    json_t *located = trace->layers ? trace_json(&model->hp, trace) : json_object();
    if (comparison->tensors)
        json_object_update_new(located, json_pack("{so so}", "worst_weights", worst_json(comparison, trace),
                                                  "expert_errors", experts_json(comparison)));
    return located;
}
