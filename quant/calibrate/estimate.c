#include "quant/calibrate/estimate.h"

#include "engine/forward.h"
#include "quant/calibrate/feedback.h"
#include "quant/calibrate/survey.h"

#include <omp.h>
#include <stdlib.h>

#define LEAST_TOKENS 40960
#define MOST_TOKENS (1 << 18)
#define EXPERT_TOKENS_PER_COLUMN 16

#define LEAST_MEMORY 1900000000
#define MEMORY_PER_COLUMN (LEAST_MEMORY / 1024)
#define PROCESS_BYTES (64 * MIB)
#define SLAB_ROWS 1024 /* of packed inputs and misses */

/* Measured: the solver's time for a weight, in multiply-adds; the share of a run that products take; and a survey's
 * forward passes. */
#define SOLVER_WORK 900
#define PRODUCT_SHARE 0.7
#define SURVEY_PASSES 14

/* The largest of what is held while one operand's matrices are solved. */
struct peaks {
    int64_t columns, crossed, weights;
};

static void add_matrix(struct calibration_needs *needs, struct peaks *peaks, const struct model *model,
                       const struct tensor *tensor, bool solved, int slowness)
{
    enum role role = tensor->role;
    double columns = (double)tensor->shape.dims[0], rows = (double)tensor->shape.dims[1];
    double copies = (double)tensor->shape.dims[2], used = tensor_is_experts(tensor) ? model->hp.experts_used : copies;
    double forward = used * rows * columns * (tensor_type(tensor) == TYPE_BF16 ? 1 : slowness);
    needs->token_work += tensor->layer == NO_LAYER ? 0 : forward + used * rows * columns;
    needs->survey_work += forward * SURVEY_PASSES * SURVEY_TOKENS;
    if (!solved)
        return;

    bool shares_inputs = role == T_K || role == T_V || role == T_GATE || role == T_EXP_GATE || role == T_SHARED_GATE;
    double moments = shares_inputs ? 0 : columns * columns;
    needs->token_work += used * (role_ends_half(role) ? moments / 2 + rows * columns : 1.5 * moments);
    needs->token_work += role_ends_half(role) ? forward : 0;
    needs->fixed_work +=
        copies * (slowness * columns * (moments / 3 + rows * columns / 2) + SOLVER_WORK * rows * columns);
    peaks->columns = MAX(peaks->columns, tensor->shape.dims[0]);
    peaks->crossed = MAX(peaks->crossed, tensor->shape.dims[0] * tensor->shape.dims[role_ends_half(role)]);
    if (tensor->layer != NO_LAYER)
        peaks->weights = MAX(peaks->weights, tensor->shape.dims[0] * tensor->shape.dims[1]);
}

struct calibration_needs calibration_needs(const struct model *model, bool experts_only, enum isa isa)
{
    const struct hparams *hp = &model->hp;
    int64_t embd = hp->embd, for_experts = EXPERT_TOKENS_PER_COLUMN * embd * hp->experts / MAX(hp->experts_used, 1);
    struct calibration_needs needs = {MIN(MAX(for_experts, LEAST_TOKENS), MOST_TOKENS),
                                      MAX(MEMORY_PER_COLUMN * embd, LEAST_MEMORY)};
    struct peaks peaks = {0};
    for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++)
        if (tensor_is_matrix(tensor) && tensor->layer < hp->layers &&
            (tensor->role != T_EMBEDDING || tensor == model_head(model)))
            add_matrix(&needs, &peaks, model, tensor, !experts_only || tensor_is_experts(tensor),
                       panel_kernels_for(isa)->tokens_per_row);

    int64_t squares = 2 * peaks.columns * peaks.columns + (hp->experts ? embd * embd : 0) + 2 * peaks.crossed;
    int64_t of_threads = 4 * (int64_t)omp_get_max_threads() * (FEEDBACK_SCRATCH_PANELS + 4) * MAX_PANEL * peaks.columns;
    int64_t fixed = PROCESS_BYTES + of_threads + 4 * (squares + SLAB_ROWS * peaks.columns + peaks.weights);
    needs.memory += of_threads; /* or more threads would mean fewer tokens */

    /* Besides the engine's: two residual streams and a second normed input, with its rounded copy. */
    needs.in_layers = (struct memory_use){fixed, engine_bytes_per_token(model) + 14 * embd};
    needs.in_head =
        (struct memory_use){fixed + (experts_only ? 0 : type_bytes(TYPE_Q8_0, hp->vocab * embd)), 10 * embd};
    needs.per_output = (struct memory_use){hp->experts ? 4 * embd * embd : 0, 11 * embd};
    needs.state_per_token = type_bytes(TYPE_F32, embd + 16);
    return needs;
}

int64_t calibration_memory(const struct calibration_needs *needs, int64_t tokens)
{
    return MAX(needs->in_layers.fixed + tokens * needs->in_layers.per_token,
               needs->in_head.fixed + tokens * needs->in_head.per_token);
}

int64_t calibration_room(const struct calibration_needs *needs, int64_t memory)
{
    return MIN((memory - needs->in_layers.fixed) / needs->in_layers.per_token,
               (memory - needs->in_head.fixed) / needs->in_head.per_token);
}

bool calibration_speed(enum isa isa, double *speed, struct error *err)
{
    enum { SIZE = 2048 };
    float *zeros = alloc_zeroed(SIZE, sizeof *zeros);
    struct weighted_row *rows = alloc_zeroed(SIZE, sizeof *rows);
    struct moments_of_inputs moments = {0};
    bool ok = true;
    for (int t = 0; t < SIZE; t++)
        rows[t].values = zeros;
    *speed = 0;
    for (int repeat = 0; ok && repeat < 2; repeat++) {
        double start = omp_get_wtime();
        ok = moments_gather(&moments, NULL, isa, (struct samples){rows, SIZE, SIZE}, (struct samples){0}, err);
        double found = PRODUCT_SHARE * SIZE * SIZE * SIZE / 2 / (omp_get_wtime() - start);
        *speed = MAX(*speed, found);
    }
    moments_free(&moments);
    free(rows);
    free(zeros);
    return ok;
}
