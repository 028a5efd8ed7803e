/* Routed experts. They run in batches whose activations stay in the last-level cache, and each token's results are
 * added in the order of the experts, so that threads cannot change a sum. */
#include "engine/routing.h"
#include "engine/steps.h"

#include <stdlib.h>

#define BATCH_ROWS 1024

/* The experts from `first` up to `end`. Row i of its matrices is choice starts[first] + i of the routing. */
struct batch {
    const struct routing *routing;
    int layer, first, end;
    int32_t rows;
};

static bool route(struct pass *pass, int layer, struct routing *routing, struct error *err)
{
    const struct hparams *hp = &pass->model->hp;
    struct matrix logits;
    if (!OP(pass, reserve, &pass->engine->wide, pass->hidden.rows, hp->experts, &logits, err))
        return false;
    struct product product = step_product(pass, T_ROUTER, layer, logits);
    if (!OP(pass, multiply, &pass->engine->input, &product, 1, err))
        return false;

    float *dense = alloc_zeroed((size_t)(logits.rows * logits.columns), sizeof *dense);
    OP(pass, download, logits, dense);
    routing_choose(routing, hp, dense, logits.rows);
    free(dense);
    return true;
}

/* Lists a product for each expert of the batch that has tokens, and returns how many. */
static int list_products(const struct pass *pass, struct batch batch, enum role role, struct matrix out,
                         struct product *products)
{
    const int32_t *starts = batch.routing->starts;
    int count = 0;
    for (int expert = batch.first; expert < batch.end; expert++) {
        int32_t first = starts[expert] - starts[batch.first], tokens = starts[expert + 1] - starts[expert];
        if (tokens)
            products[count++] = (struct product){
                .weights = &model_weight(pass->model, role, batch.layer)->views[expert],
                .out = matrix_rows(out, first, tokens),
                .inputs = role == T_EXP_DOWN ? NULL : batch.routing->tokens + starts[expert],
                .first_input = first,
            };
    }
    return count;
}

static void add_results(struct pass *pass, struct batch batch, struct matrix results)
{
    const int32_t *tokens = batch.routing->tokens + batch.routing->starts[batch.first];
    const float *routed_weights = batch.routing->weights + batch.routing->starts[batch.first];
    int32_t *starts = alloc_zeroed((size_t)pass->hidden.rows + 1, sizeof *starts);
    int32_t *rows = alloc_zeroed((size_t)batch.rows, sizeof *rows);
    float *weights = alloc_zeroed((size_t)batch.rows, sizeof *weights);

    /* A counting sort by token, filled from the back so that it is stable and leaves `starts` at the starts. */
    for (int32_t i = 0; i < batch.rows; i++)
        starts[tokens[i]]++;
    for (int64_t t = 0; t < pass->hidden.rows; t++)
        starts[t + 1] += starts[t];
    for (int32_t i = batch.rows - 1; i >= 0; i--) {
        int32_t at = --starts[tokens[i]];
        rows[at] = i;
        weights[at] = routed_weights[i];
    }
    OP(pass, mix, &(struct mixture){starts, rows, weights}, results, pass->hidden);
    free(weights);
    free(rows);
    free(starts);
}

static bool run_batch(struct pass *pass, struct batch batch, struct product *products, struct error *err)
{
    struct engine *engine = pass->engine;
    int64_t width = pass->model->hp.expert_ff;
    struct matrix all, results;
    if (!OP(pass, reserve, &engine->wide, batch.rows, 2 * width, &all, err) ||
        !OP(pass, reserve, &engine->update, batch.rows, pass->hidden.columns, &results, err))
        return false;

    struct matrix gate = matrix_columns(all, 0, width), up = matrix_columns(all, width, width);
    int count = list_products(pass, batch, T_EXP_GATE, gate, products);
    count += list_products(pass, batch, T_EXP_UP, up, products + count);
    if (!OP(pass, multiply, &engine->input, products, count, err))
        return false;
    OP(pass, activate, pass->model->arch->activation, gate, up);

    operand_set(&engine->inner, gate, pass->arithmetic);
    if (!OP(pass, multiply, &engine->inner, products, list_products(pass, batch, T_EXP_DOWN, results, products), err))
        return false;
    add_results(pass, batch, results);
    return true;
}

bool step_experts(struct pass *pass, int layer, struct error *err)
{
    int experts = pass->model->hp.experts;
    struct routing routing = {0};
    struct product *products = alloc_zeroed(2 * (size_t)experts, sizeof *products);
    bool ok = route(pass, layer, &routing, err);

    for (struct batch batch = {&routing, layer, 0, 0, 0}; ok && batch.end < experts; batch.first = batch.end) {
        batch.end++;
        while (batch.end < experts && routing.starts[batch.end + 1] - routing.starts[batch.first] <= BATCH_ROWS)
            batch.end++;
        batch.rows = routing.starts[batch.end] - routing.starts[batch.first];
        ok = !batch.rows || run_batch(pass, batch, products, err);
    }
    free(products);
    routing_free(&routing);
    return ok;
}
