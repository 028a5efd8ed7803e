#include "quant/calibrate/noise.h"

#include "common/half.h"
#include "engine/steps.h"
#include "quant/importance.h"

#include <stdlib.h>

#define REFERENCE_TYPE TYPE_Q4_0
#define SAMPLED_TOKENS 192
#define SAMPLED_ROWS 32
#define VIEWS_PER_SAMPLE 8

struct rounding_detail {
    enum isa isa;
    struct column_weights importance;
};

/* Like view_read_values, for the solver. Bad weights are left for the run itself to report. */
static bool read_solvable(const struct view *view, int64_t first, int64_t count, float *values, struct error *err)
{
    if (!view_read_values(view, first, count, values, err))
        return false;
    for (int64_t i = 0; i < count * view->columns; i++)
        values[i] = values[i] >= -F16_MAX && values[i] <= F16_MAX ? values[i] : 0;
    return true;
}

static bool read_rounded(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    const struct rounding_detail *detail = view->detail;
    float *values = alloc_scratch(type_bytes(TYPE_F32, count * view->columns), err);
    bool ok = values && read_solvable(view->base, first, count, values, err);
    if (ok) {
        solver_for(detail->isa)->encode(REFERENCE_TYPE, values, count, view->columns, detail->importance, into);
        codec_for(detail->isa)->decode(REFERENCE_TYPE, into, count * view->columns, values);
        codec_for(detail->isa)->narrow(TYPE_BF16, values, count * view->columns, into);
    }
    free(values);
    return ok;
}

const struct view *noise_view(struct noise *noise, const struct view *view, const float *importance)
{
    struct rounding_detail detail = {noise->isa, {importance, importance != NULL}};
    struct view rounded = {TYPE_BF16,
                           .rows = view->rows,
                           .columns = view->columns,
                           .derive = read_rounded,
                           .base = view,
                           .detail = arena_copy(&noise->arena, &detail, sizeof detail)};
    return arena_copy(&noise->arena, &rounded, sizeof rounded);
}

/* Some of a product's tokens, and some rows of its matrix. */
struct sample {
    struct pass *pass;
    struct matrix inputs, exact, found;
    struct view rows;
    struct column_weights importance;
};

static bool sample_tokens(struct noise *noise, struct matrix input, const struct product *product,
                          struct sample *sample, struct error *err)
{
    int64_t count = MIN(SAMPLED_TOKENS, product->out.rows);
    if (!OP(sample->pass, reserve, &noise->inputs, count, input.columns, &sample->inputs, err))
        return false;
    struct weighted_row rows[SAMPLED_TOKENS];
    for (int64_t i = 0; i < count; i++) {
        int64_t t = (2 * i + 1) * product->out.rows / (2 * count);
        rows[i] = (struct weighted_row){matrix_row(input, product_input(product, t)), NULL,
                                        product->gates ? product->gates[t] : 1};
    }
    OP(sample->pass, combine, rows, NULL, sample->inputs);

    double *sums = alloc_zeroed((size_t)input.columns, sizeof *sums);
    float *energies = arena_keep(&noise->arena, alloc_zeroed((size_t)input.columns, sizeof *energies));
    bool ok = OP(sample->pass, add_squares, sample->inputs, &(struct product){.out = sample->inputs}, 1, sums, err);
    for (int64_t column = 0; column < input.columns; column++)
        energies[column] = (float)sums[column];
    free(sums);
    sample->importance = importance_from_energies(energies, input.columns);
    return ok;
}

static bool multiply_sample(struct noise *noise, const struct sample *sample, const struct view *rows,
                            enum arithmetic arithmetic, struct matrix out, struct error *err)
{
    operand_set(&noise->operand, sample->inputs, arithmetic);
    return OP(sample->pass, multiply, &noise->operand, &(struct product){rows, .out = out}, 1, err);
}

static bool add_error(struct noise *noise, const struct sample *sample, const struct view *rows, double *sum,
                      struct error *err)
{
    struct weighted_row errors[SAMPLED_TOKENS];
    float energies[SAMPLED_TOKENS];
    struct matrix found = sample->found;
    for (int64_t t = 0; t < found.rows; t++)
        errors[t] = (struct weighted_row){matrix_row(found, t), matrix_row(sample->exact, t)};
    if (!multiply_sample(noise, sample, rows, ARITHMETIC_RUNTIME, found, err) ||
        !OP(sample->pass, energies, (struct samples){errors, found.rows, found.columns}, energies, err))
        return false;
    for (int64_t t = 0; t < found.rows; t++)
        *sum += energies[t];
    return true;
}

static bool compare_types(struct noise *noise, const struct view *view, struct sample *sample, struct error *err)
{
    int64_t count = MIN(SAMPLED_ROWS, view->rows), columns = view->columns;
    float *values = alloc_scratch(type_bytes(TYPE_F32, 2 * count * columns), err);
    struct matrix both;
    bool ok = values && OP(sample->pass, reserve, &noise->outputs, sample->inputs.rows, 2 * count, &both, err);
    for (int64_t i = 0; ok && i < count; i++)
        ok = read_solvable(view, i * view->rows / count, 1, values + i * columns, err);
    if (ok) {
        sample->exact = matrix_columns(both, 0, count);
        sample->found = matrix_columns(both, count, count);
        sample->rows = (struct view){TYPE_F32, .rows = count, .columns = columns, .memory = values};
        ok = multiply_sample(noise, sample, &sample->rows, ARITHMETIC_EXACT, sample->exact, err) &&
             add_error(noise, sample, noise_view(noise, &sample->rows, sample->importance.values), &noise->own_error,
                       err);
    }
    for (enum type type = 0; ok && type < TYPE_COUNT; type++) {
        if (!type_is_general(type) || columns % type_traits[type].block)
            continue;
        uint8_t *bytes = (uint8_t *)(values + count * columns);
        solver_for(noise->isa)->encode(type, values, count, columns, sample->importance, bytes);
        ok = add_error(noise, sample, &(struct view){type, .rows = count, .columns = columns, .memory = bytes},
                       &noise->errors[type], err);
    }
    free(values);
    return ok;
}

static bool multiply(struct observer *observer, struct pass *pass, struct operand *input, struct product *products,
                     int count, struct error *err)
{
    struct noise *noise = (struct noise *)observer;
    for (struct product *product = products; product < products + count; product++) {
        struct sample sample = {pass};
        if (!product->tensor || product->tensor != noise->tensor)
            continue;
        if (!sample_tokens(noise, input->values, product, &sample, err) ||
            (product->first_row == 0 && noise->views_seen++ % VIEWS_PER_SAMPLE == 0 &&
             !compare_types(noise, product->weights, &sample, err)))
            return false;
        product->weights = noise_view(noise, product->weights, sample.importance.values);
    }
    return OP(pass, multiply, input, products, count, err);
}

struct noise noise_open(enum isa isa)
{
    return (struct noise){{multiply}, isa};
}

void noise_select(struct noise *noise, const struct tensor *tensor)
{
    arena_free(&noise->arena);
    memset(noise->errors, 0, sizeof noise->errors);
    noise->own_error = 0;
    noise->views_seen = 0;
    noise->tensor = tensor;
}

void noise_close(struct noise *noise, struct backend *backend)
{
    arena_free(&noise->arena);
    operand_release(backend, &noise->operand);
    backend->ops->release(backend, &noise->inputs);
    backend->ops->release(backend, &noise->outputs);
}
