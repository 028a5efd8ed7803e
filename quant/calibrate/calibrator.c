#include "quant/calibrate/calibrator.h"

#include "engine/steps.h"
#include "quant/calibrate/drift.h"

#include <math.h>
#include <stdlib.h>

/* A token's miss counts as at most this many times the median one. */
#define MISS_CAP 3.0F

/* Every later token attends to the first, so its errors count this many times. */
#define FIRST_TOKEN_WEIGHT 4.0F

/* The tokens of one product. */
struct tokens {
    struct weighted_row *inputs, *misses;
    float *sizes; /* room for twice as many */
    int64_t count;
    const int32_t *numbers; /* their rows in the residual stream; NULL for all, in order */
};

/* Whether its outputs are added to the residual stream as they are. */
static bool writes_residual(const struct model *model, const struct tensor *tensor)
{
    return role_ends_half(tensor->role) && !model_weight(model, T_POST_FFN_NORM, tensor->layer) &&
           (tensor->role != T_SHARED_DOWN || !model_weight(model, T_SHARED_WEIGHT, tensor->layer));
}

static int64_t token_number(struct tokens tokens, int64_t t)
{
    return tokens.numbers ? tokens.numbers[t] : t;
}

static float *residual_row(const struct pass *pass, struct tokens tokens, int64_t t)
{
    return matrix_row(pass->hidden, token_number(tokens, t));
}

/* An error matters as its gate scales it and, in an FFN or on its way into the residual stream, beside that stream. */
static bool list_tokens(struct calibrator *calibrator, struct matrix input, const struct product *product,
                        struct tokens *tokens, struct error *err)
{
    int64_t count = product->out.rows;
    if (!buffer_reserve(&calibrator->rows, count * (int64_t)(2 * sizeof *tokens->inputs + 2 * sizeof(float)), err))
        return false;
    struct weighted_row *rows = calibrator->rows.data;
    const struct routing *routing = &calibrator->routing;
    *tokens = (struct tokens){rows, rows + count, (float *)(rows + 2 * count), count,
                              product->gates ? routing->tokens + routing->starts[0] : NULL};

    const struct pass *pass = calibrator->has_original ? &calibrator->original.pass : &calibrator->running->track.pass;
    bool relative = role_in_ffn(product->tensor->role) || role_ends_half(product->tensor->role);
    for (int64_t t = 0; t < count; t++)
        rows[t] = (struct weighted_row){residual_row(pass, *tokens, t)};
    if (relative && !OP(pass, energies, (struct samples){rows, count, pass->hidden.columns}, tokens->sizes, err))
        return false;
    for (int64_t t = 0; t < count; t++) {
        float weight = relative ? 1 / sqrtf(tokens->sizes[t] + 1e-20F) : 1;
        weight *= product->gates ? product->gates[t] : 1;
        weight *= token_number(*tokens, t) % pass->length == 0 ? FIRST_TOKEN_WEIGHT : 1;
        tokens->inputs[t] = (struct weighted_row){matrix_row(input, product_input(product, t)), NULL, weight};
    }
    return true;
}

static int by_value(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static bool cap_misses(const struct pass *pass, struct tokens tokens, int64_t columns, struct error *err)
{
    float *sorted = tokens.sizes + tokens.count;
    if (!OP(pass, energies, (struct samples){tokens.misses, tokens.count, columns}, tokens.sizes, err))
        return false;
    for (int64_t t = 0; t < tokens.count; t++)
        sorted[t] = tokens.sizes[t] = sqrtf(tokens.sizes[t]) * tokens.misses[t].weight;
    qsort(sorted, (size_t)tokens.count, sizeof *sorted, by_value);
    float cap = MISS_CAP * sorted[tokens.count / 2];
    for (int64_t t = 0; t < tokens.count; t++)
        tokens.misses[t].weight *= tokens.sizes[t] > cap ? cap / tokens.sizes[t] : 1;
    return true;
}

/* What the residual stream would still lack if the matrix were exact. It is left in the product's output. */
static bool list_output_misses(struct calibrator *calibrator, struct operand *input, const struct product *product,
                               struct tokens tokens, struct error *err)
{
    const struct pass *pass = &calibrator->running->track.pass;
    if (!OP(pass, multiply, input, product, 1, err))
        return false;
    struct weighted_row *lacks = alloc_zeroed((size_t)tokens.count, sizeof *lacks);
    for (int64_t t = 0; t < tokens.count; t++) {
        lacks[t] = (struct weighted_row){residual_row(&calibrator->original.pass, tokens, t),
                                         residual_row(pass, tokens, t), 1 / calibrator->model->hp.residual_scale};
        tokens.misses[t] =
            (struct weighted_row){matrix_row(product->out, t), NULL, product->gates ? -product->gates[t] : -1};
    }
    OP(pass, combine, lacks, tokens.misses, product->out);
    free(lacks);
    for (int64_t t = 0; t < tokens.count; t++)
        tokens.misses[t].weight = tokens.inputs[t].weight / MAX(-tokens.misses[t].weight, 1e-20F);
    return true;
}

static void list_input_misses(struct matrix original, const struct product *product, struct tokens tokens)
{
    for (int64_t t = 0; t < tokens.count; t++)
        tokens.misses[t] = (struct weighted_row){matrix_row(original, product_input(product, t)),
                                                 tokens.inputs[t].values, tokens.inputs[t].weight};
}

/* The original pass's values of the same operand, if it still has them. A tied head must stay a good embedding. */
static struct matrix original_input(const struct calibrator *calibrator, const struct operand *input,
                                    const struct product *product)
{
    if (product->tensor->role == T_OUTPUT)
        return calibrator->original.pass.hidden;
    return input == &calibrator->engine.input ? calibrator->original.input.values : (struct matrix){0};
}

static bool sum_moments(const struct calibrator *calibrator, const struct tensor *tensor, struct samples inputs,
                        struct samples misses, struct moments_of_inputs *moments, struct error *err)
{
    const struct model *model = calibrator->model;
    if (!moments_gather(moments, calibrator->engine.backend, calibrator->isa, inputs, misses, err))
        return false;
    return isfinite(moments->mean_diagonal) ||
           fail(err, "%s: %s: its inputs are NaN or infinite; the model is broken", model->path, tensor->name) ||
           stream_blame_weight(model, calibrator->isa, err);
}

/* Gathers the moments of a product's inputs, and of what they or its outputs miss. */
static bool gather(struct calibrator *calibrator, struct operand *input, const struct product *product,
                   struct moments_of_inputs *moments, bool *of_inputs, struct error *err)
{
    struct tokens tokens;
    if (!list_tokens(calibrator, input->values, product, &tokens, err))
        return false;
    struct matrix original = calibrator->has_original ? original_input(calibrator, input, product) : (struct matrix){0};
    struct samples misses = {tokens.misses, tokens.count};
    *of_inputs = original.data;
    if (original.data) {
        list_input_misses(original, product, tokens);
        misses.columns = original.columns;
    } else if (calibrator->has_original && writes_residual(calibrator->model, product->tensor)) {
        if (!list_output_misses(calibrator, input, product, tokens, err))
            return false;
        misses.columns = product->out.columns;
    }
    return (!misses.columns || cap_misses(&calibrator->running->track.pass, tokens, misses.columns, err)) &&
           sum_moments(calibrator, product->tensor,
                       (struct samples){tokens.inputs, tokens.count, input->values.columns}, misses, moments, err);
}

/* The matrices that read one operand. */
struct readers {
    struct factor_request request; /* its runs are those of the calibrator's factor */
    struct correction correction;
};

static bool solve_piece(struct calibrator *calibrator, struct delivery *delivery, int64_t piece,
                        struct readers *readers, struct error *err)
{
    struct factor_request *request = &readers->request;
    struct runs runs = target_runs(&delivery->targets[piece]);
    struct moments_of_inputs *moments = &calibrator->moments;
    if (memcmp(&runs, &request->runs, sizeof runs) != 0) {
        request->runs = runs;
        request->sources = delivery_sources(delivery, piece);
        if (!factor_make(&calibrator->factor, calibrator->isa, *request, err))
            return fail_in(err, "%s", delivery->job->pieces[piece].tensor->name);
    }
    if (request->moments == moments && moments->outputs && !readers->correction.map.count) {
        if (!drift_fit(moments, &calibrator->factor, calibrator->isa, err))
            return false;
        readers->correction.map = moments->crossed[0];
    }
    return delivery_solve(delivery, &calibrator->solver, piece, &calibrator->factor, readers->correction, err);
}

static bool solve_product(struct calibrator *calibrator, struct delivery *delivery, struct operand *input,
                          const struct product *product, struct readers *readers, struct error *err)
{
    int64_t piece = delivery_pending(delivery, product->tensor, product->view);
    if (piece == NO_PIECE)
        return true;
    if (!readers->request.moments) {
        bool enters_expert = product->gates && input == &calibrator->engine.input;
        readers->request.moments = &calibrator->moments;
        readers->request.prior = enters_expert ? &calibrator->running->prior : NULL;
        if (!gather(calibrator, input, product, &calibrator->moments, &readers->correction.of_inputs, err))
            return false;
    }
    return solve_piece(calibrator, delivery, piece, readers, err);
}

bool calibrator_multiply(struct observer *observer, struct pass *pass, struct operand *input, struct product *products,
                         int count, struct error *err)
{
    struct calibrator *calibrator = (struct calibrator *)observer;
    struct delivery *deliveries = calibrator->running->deliveries;
    struct readers readers = {0};
    for (struct delivery *delivery = deliveries; delivery < deliveries + calibrator->running->delivery_count;
         delivery++)
        for (struct product *product = products; product < products + count; product++) {
            if (!solve_product(calibrator, delivery, input, product, &readers, err))
                return false;
            if (!calibrator->has_original)
                delivery_forget(delivery);
            const struct view *solved = delivery_find(delivery, product->tensor, product->view);
            product->weights = solved ? solved : product->weights;
        }
    return OP(pass, multiply, input, products, count, err);
}

bool calibrator_gather_prior(struct calibrator *calibrator, struct error *err)
{
    struct matrix input = calibrator->engine.input.values;
    const struct tensor *tensor = model_weight(calibrator->model, T_EXP_UP, calibrator->layer);
    struct tokens tokens;
    return list_tokens(calibrator, input, &(struct product){.out = input, .tensor = tensor}, &tokens, err) &&
           sum_moments(calibrator, tensor, (struct samples){tokens.inputs, tokens.count, input.columns},
                       (struct samples){0}, &calibrator->running->prior, err);
}

bool calibrator_solve_unreached(struct calibrator *calibrator, int expert, struct error *err)
{
    struct follower *follower = calibrator->running;
    struct readers readers = {{&follower->prior}};
    bool ok = true;
    for (int i = 0; i < follower->delivery_count; i++)
        for (enum role role = T_EXP_GATE; ok && role <= T_EXP_UP; role++) {
            struct delivery *delivery = &follower->deliveries[i];
            int64_t piece =
                delivery_pending(delivery, model_weight(calibrator->model, role, calibrator->layer), expert);
            ok = piece == NO_PIECE || solve_piece(calibrator, delivery, piece, &readers, err);
            delivery_forget(delivery);
        }
    return ok;
}

void calibrator_free_statistics(struct calibrator *calibrator)
{
    matrix_solver_free(&calibrator->solver);
    moments_free(&calibrator->moments);
    factor_free(&calibrator->factor);
    buffer_free(&calibrator->rows);
}
