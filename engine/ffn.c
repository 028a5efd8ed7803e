/* The second half of a layer: a dense FFN, or routed experts and perhaps a shared one. */
#include "engine/steps.h"

static bool dense_ffn(struct pass *pass, int layer, enum role gate, enum role up, enum role down, struct error *err)
{
    const struct tensor *up_weights = model_weight(pass->model, up, layer);
    if (!up_weights)
        return true;
    int64_t width = up_weights->shape.dims[1];
    bool gated = model_weight(pass->model, gate, layer);
    struct matrix all;
    if (!OP(pass, reserve, &pass->engine->wide, pass->hidden.rows, gated ? 2 * width : width, &all, err))
        return false;

    struct matrix activated = matrix_columns(all, 0, width);
    struct matrix linear = gated ? matrix_columns(all, width, width) : (struct matrix){0};
    struct product products[] = {step_product(pass, gated ? gate : up, layer, activated),
                                 step_product(pass, up, layer, linear)};
    if (!OP(pass, multiply, &pass->engine->input, products, gated ? 2 : 1, err))
        return false;
    OP(pass, activate, pass->model->arch->activation, activated, linear);
    return step_end(pass, activated, down, layer, err);
}

bool pass_ffn(struct pass *pass, int layer, struct error *err)
{
    if (!step_begin(pass, T_FFN_NORM, layer, err))
        return false;
    if (!model_weight(pass->model, T_ROUTER, layer))
        return dense_ffn(pass, layer, T_GATE, T_UP, T_DOWN, err);
    struct routing routing = {0};
    bool ok = step_route(pass, layer, &routing, err) && step_experts(pass, layer, &routing, err) &&
              dense_ffn(pass, layer, T_SHARED_GATE, T_SHARED_UP, T_SHARED_DOWN, err);
    routing_free(&routing);
    return ok;
}
