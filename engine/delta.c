/* Linear attention by the gated delta rule, as a mixer. */
#include "engine/steps.h"

bool mix_by_delta_rule(struct pass *pass, struct mixing *mixing, struct error *err)
{
    const struct model *model = pass->model;
    const struct delta_net *net = &model->hp.delta;
    int layer = mixing->layer;
    int64_t heads = net->value_heads, values = heads * net->size,
            inputs = 2 * (int64_t)net->key_heads * net->size + values;
    struct matrix before, after;
    if (!OP(pass, reserve, &pass->engine->wide, pass->hidden.rows, inputs + values + 2 * heads, &before, err) ||
        !OP(pass, reserve, &pass->engine->mixed, pass->hidden.rows, inputs + values, &after, err))
        return false;

    struct delta_rule rule = {
        .inputs = matrix_columns(before, 0, inputs),
        .mixed = matrix_columns(after, 0, inputs),
        .rates = matrix_columns(before, inputs + values, 2 * heads),
        .convolution = model_weight(model, T_DELTA_CONV, layer),
        .decay = model_weight(model, T_DELTA_DECAY, layer),
        .bias = model_weight(model, T_DELTA_BIAS, layer),
        .net = *net,
        .tiled = model->hp.traits & TILED_VALUE_HEADS,
        .chunks = pass->chunks,
        .out = matrix_columns(after, inputs, values),
    };
    mixing->out = matrix_rows(matrix_columns(before, inputs, values), 0, mixing->row_count);
    struct product products[] = {
        step_product(pass, T_DELTA_GATE, layer, mixing->out),
        step_product(pass, T_DELTA_QKV, layer, rule.inputs),
        step_product(pass, rule.tiled ? T_DELTA_BETA : T_DELTA_RATES, layer,
                     matrix_columns(rule.rates, 0, rule.tiled ? heads : 2 * heads)),
        rule.tiled ? step_product(pass, T_DELTA_ALPHA, layer, matrix_columns(rule.rates, heads, heads))
                   : (struct product){0},
    };
    products[0].inputs = mixing->rows;
    if (!step_multiply(pass, &pass->engine->input, products, 3 + rule.tiled, err) || !OP(pass, delta, &rule, err))
        return false;

    if (mixing->kept.count < pass->length)
        OP(pass, compact, mixing->rows, mixing->row_count, rule.out);
    struct matrix results = matrix_rows(rule.out, 0, mixing->row_count);
    if (!step_normalize(pass, T_DELTA_NORM, layer, results, results, err))
        return false;
    OP(pass, activate, ACTIVATION_SILU, mixing->out, results);
    return true;
}
