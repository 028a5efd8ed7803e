/* The second half of a layer: a dense FFN, or routed experts and perhaps a shared one. */
#include "engine/steps.h"

#include <stdlib.h>

/* Without a gate, `up` is activated by itself, unless it holds both. */
static bool widen(struct pass *pass, int layer, enum role gate, enum role up, struct matrix *activated,
                  struct error *err)
{
    int64_t rows = model_weight(pass->model, up, layer)->shape.dims[1], width = up == T_GATE_UP ? rows / 2 : rows;
    bool apart = model_weight(pass->model, gate, layer);
    struct matrix all;
    if (!OP(pass, reserve, &pass->engine->wide, pass->hidden.rows, apart ? 2 * rows : rows, &all, err))
        return false;

    *activated = matrix_columns(all, 0, width);
    struct matrix linear = all.columns > width ? matrix_columns(all, width, width) : (struct matrix){0};
    struct product products[] = {step_product(pass, apart ? gate : up, layer, matrix_columns(all, 0, rows)),
                                 step_product(pass, up, layer, linear)};
    if (!step_multiply(pass, &pass->engine->input, products, apart ? 2 : 1, err))
        return false;
    OP(pass, activate, pass->model->hp.activation, *activated, linear);
    return true;
}

/* Adds `update` to the residual stream, each token's times the sigmoid of a product of its own. */
static bool add_weighted(struct pass *pass, int layer, struct matrix update, struct error *err)
{
    int64_t tokens = pass->hidden.rows;
    struct matrix logits;
    if (!OP(pass, reserve, &pass->engine->wide, tokens, 1, &logits, err))
        return false;
    struct product product = step_product(pass, T_SHARED_WEIGHT, layer, logits);
    if (!step_multiply(pass, &pass->engine->input, &product, 1, err))
        return false;
    float *weights = alloc_zeroed((size_t)tokens, sizeof *weights);
    int32_t *rows = alloc_zeroed((size_t)tokens + 1, sizeof *rows);
    OP(pass, activate, ACTIVATION_SIGMOID, logits, (struct matrix){0});
    bool ok = OP(pass, download, logits, weights, err);
    for (int32_t t = 0; t <= tokens; t++)
        rows[t] = t;
    OP(pass, mix, &(struct mixture){rows, rows, weights, pass->model->hp.residual_scale}, update, pass->hidden);
    free(rows);
    free(weights);
    return ok;
}

bool step_shared_expert(struct pass *pass, int layer, struct error *err)
{
    struct matrix inner, update;
    if (!model_weight(pass->model, T_SHARED_UP, layer))
        return true;
    if (!widen(pass, layer, T_SHARED_GATE, T_SHARED_UP, &inner, err))
        return false;
    if (!model_weight(pass->model, T_SHARED_WEIGHT, layer))
        return step_end(pass, inner, T_SHARED_DOWN, T_POST_FFN_NORM, layer, err);
    return step_project(pass, inner, T_SHARED_DOWN, layer, &update, err) && add_weighted(pass, layer, update, err);
}

bool step_begin_ffn(struct pass *pass, int layer, struct error *err)
{
    return step_begin(pass, model_weight(pass->model, T_FFN_NORM, layer) ? T_FFN_NORM : T_POST_ATTN_NORM, layer, err);
}

bool pass_ffn(struct pass *pass, int layer, struct error *err)
{
    const struct model *model = pass->model;
    struct matrix inner;
    if (!step_begin_ffn(pass, layer, err))
        return false;
    if (!model_weight(model, T_ROUTER, layer))
        return widen(pass, layer, T_GATE, model_weight(model, T_UP, layer) ? T_UP : T_GATE_UP, &inner, err) &&
               step_end(pass, inner, T_DOWN, T_POST_FFN_NORM, layer, err);
    struct routing routing = {0};
    bool ok = step_route(pass, layer, &routing, err) && step_experts(pass, layer, &routing, err) &&
              step_shared_expert(pass, layer, err);
    routing_free(&routing);
    return ok;
}
