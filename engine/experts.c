/* Routed experts. On the CPU they run in batches whose activations stay in the last-level cache. Each token's results
 * are added in the order of the experts, so that threads cannot change a sum. */
#include "engine/steps.h"

#include <omp.h>
#include <stdlib.h>

#define BATCH_ROWS_PER_THREAD 512

/* The experts from `first` up to `end`. Row i of its matrices is choice starts[first] + i of the routing. */
struct batch {
    const struct routing *routing;
    int layer, first, end;
    int32_t rows;
    struct product *products; /* room for every expert's gate and up */
    bool as_kt;               /* round to BF16 wherever kt-kernel does */
    struct matrix sum;        /* where results are added, times `scale` */
    float scale;
};

bool step_route(struct pass *pass, int layer, struct routing *routing, struct error *err)
{
    const struct hparams *hp = &pass->model->hp;
    struct matrix logits;
    if (!OP(pass, reserve, &pass->engine->wide, pass->hidden.rows, hp->experts, &logits, err))
        return false;
    struct product product = step_product(pass, T_ROUTER, layer, logits);
    if (!step_multiply(pass, &pass->engine->input, &product, 1, err))
        return false;

    struct choice *chosen = alloc_zeroed((size_t)(logits.rows * hp->experts_used), sizeof *chosen);
    bool ok = OP(pass, route, hp, logits, model_weight(pass->model, T_SCORE_BIAS, layer), chosen, err);
    if (ok)
        routing_group(routing, hp, chosen, logits.rows);
    free(chosen);
    return ok;
}

/* Lists a product for one part of each expert that has tokens, and returns how many. */
static int list_products(const struct pass *pass, struct batch batch, enum role role, int part, struct matrix out,
                         struct product *products)
{
    const struct tensor *tensor = model_weight(pass->model, role, batch.layer);
    const int32_t *starts = batch.routing->starts;
    int count = 0;
    for (int expert = batch.first; expert < batch.end; expert++) {
        int32_t first = starts[expert] - starts[batch.first], tokens = starts[expert + 1] - starts[expert];
        if (tokens)
            products[count++] = (struct product){
                .weights = &tensor->views[expert * tensor_parts(tensor) + part],
                .bias = model_bias(pass->model, role, batch.layer),
                .first_bias = expert * out.columns,
                .out = matrix_rows(out, first, tokens),
                .inputs = role == T_EXP_DOWN ? NULL : batch.routing->tokens + starts[expert],
                .first_input = first,
                .tensor = tensor,
                .view = expert * tensor_parts(tensor) + part,
                .gates = batch.routing->weights + starts[expert],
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
    OP(pass, mix, &(struct mixture){starts, rows, weights, batch.scale}, results, batch.sum);
    free(weights);
    free(rows);
    free(starts);
}

static void round_if_kt(struct pass *pass, struct batch batch, struct matrix matrix)
{
    if (batch.as_kt)
        OP(pass, round_to_bf16, matrix);
}

/* A part is a narrower expert of its own. Only an expert folder has more than one. */
static bool run_part(struct pass *pass, struct batch batch, int part, int64_t width, struct error *err)
{
    struct engine *engine = pass->engine;
    struct matrix all, results;
    if (!OP(pass, reserve, &engine->wide, batch.rows, 2 * width, &all, err) ||
        !OP(pass, reserve, &engine->update, batch.rows, pass->hidden.columns, &results, err))
        return false;

    struct matrix gate = matrix_columns(all, 0, width), up = matrix_columns(all, width, width);
    int count = list_products(pass, batch, T_EXP_GATE, part, gate, batch.products);
    count += list_products(pass, batch, T_EXP_UP, part, up, batch.products + count);
    if (!step_multiply(pass, &engine->input, batch.products, count, err))
        return false;
    round_if_kt(pass, batch, all);
    OP(pass, activate, pass->model->hp.activation, gate, up);
    round_if_kt(pass, batch, gate);

    operand_set(&engine->inner, gate, pass->arithmetic);
    count = list_products(pass, batch, T_EXP_DOWN, part, results, batch.products);
    if (!step_multiply(pass, &engine->inner, batch.products, count, err))
        return false;
    round_if_kt(pass, batch, results);
    add_results(pass, batch, results);
    return true;
}

static bool run_batches(struct pass *pass, struct batch batch, struct error *err)
{
    const struct hparams *hp = &pass->model->hp;
    const int32_t *starts = batch.routing->starts;
    int parts = tensor_parts(model_weight(pass->model, T_EXP_UP, batch.layer));
    int64_t cached_rows = backend_of(pass)->on_device ? INT32_MAX : BATCH_ROWS_PER_THREAD * omp_get_max_threads();
    int64_t most_rows = MIN(cached_rows, MAX(pass->hidden.rows, 2 * BATCH_ROWS_PER_THREAD));
    bool ok = true;
    batch.products = alloc_zeroed(2 * (size_t)hp->experts, sizeof *batch.products);
    for (; ok && batch.end < hp->experts; batch.first = batch.end) {
        batch.end++;
        while (batch.end < hp->experts && starts[batch.end + 1] - starts[batch.first] <= most_rows)
            batch.end++;
        batch.rows = starts[batch.end] - starts[batch.first];
        for (int part = 0; ok && batch.rows && part < parts; part++)
            ok = run_part(pass, batch, part, hp->expert_ff / parts, err);
    }
    free(batch.products);
    return ok;
}

bool step_experts(struct pass *pass, int layer, const struct routing *routing, struct error *err)
{
    float scale = pass->model->hp.residual_scale;
    struct batch batch = {routing, layer, .sum = pass->hidden, .scale = scale};
    if (pass->arithmetic == ARITHMETIC_EXACT || !pass->model->has_expert_folder)
        return run_batches(pass, batch, err);

    /* kt-kernel takes BF16 and gives BF16, so its sum is made apart from the residual stream. */
    batch.as_kt = true;
    batch.scale = 1;
    if (!OP(pass, reserve, &pass->engine->expert_sum, pass->hidden.rows, pass->hidden.columns, &batch.sum, err))
        return false;
    OP(pass, clear, batch.sum);
    OP(pass, round_to_bf16, pass->engine->input.values);
    if (!run_batches(pass, batch, err))
        return false;
    OP(pass, round_to_bf16, batch.sum);
    OP(pass, add, batch.sum, scale, pass->hidden);
    return true;
}
