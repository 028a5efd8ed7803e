/* Two passes carry all the tokens, the original model's half a layer ahead of the quantized one's. */
#include "quant/calibrate/calibrator.h"

#include "engine/steps.h"

/* The passes share the engine, but each keeps its own normed input. */
static void switch_passes(struct calibrator *calibrator)
{
    struct engine *engine = &calibrator->engine;
    struct buffer normed = engine->normed;
    struct operand input = engine->input;
    engine->normed = calibrator->other_normed;
    engine->input = calibrator->other_input;
    calibrator->other_normed = normed;
    calibrator->other_input = input;
}

enum part { PART_ATTENTION, PART_DENSE, PART_FFN_NORM, PART_EXPERTS, PART_SHARED, PART_FINISH };

static bool run_part(struct calibrator *calibrator, struct pass *pass, enum part part, struct error *err)
{
    int layer = calibrator->layer;
    switch (part) {
    case PART_ATTENTION:
        return pass_attention(pass, layer, pass->live, err);
    case PART_DENSE:
        return pass_ffn(pass, layer, err);
    case PART_FFN_NORM:
        return step_begin_ffn(pass, layer, err);
    case PART_EXPERTS:
        return step_experts(pass, layer, &calibrator->routing, err);
    case PART_SHARED:
        return step_shared_expert(pass, layer, err);
    default:
        return pass_finish(pass, err);
    }
}

static bool run_both(struct calibrator *calibrator, enum part part, struct error *err)
{
    bool ok = true;
    if (calibrator->has_original) {
        switch_passes(calibrator);
        ok = run_part(calibrator, &calibrator->original, part, err);
        switch_passes(calibrator);
    }
    ok = ok && run_part(calibrator, &calibrator->quantized, part, err);
    delivery_forget(&calibrator->delivery);
    return ok;
}

/* Both passes follow the original's choices. A changed choice is an error that no linear map could undo. */
static bool route(struct calibrator *calibrator, struct routing *routing, struct error *err)
{
    if (!calibrator->has_original)
        return step_route(&calibrator->quantized, calibrator->layer, routing, err);
    switch_passes(calibrator);
    bool ok = step_route(&calibrator->original, calibrator->layer, routing, err);
    switch_passes(calibrator);
    return ok;
}

/* One expert at a time in both passes, so that the residual streams differ only by errors. */
static bool run_expert(struct calibrator *calibrator, const struct routing *routing, int expert, struct error *err)
{
    struct calibration *calibration = calibrator->calibration;
    int32_t first = routing->starts[expert], end = routing->starts[expert + 1];
    calibrator->routing = *routing;
    for (int i = 0; i <= calibrator->quantized.model->hp.experts; i++)
        calibrator->routing.starts[i] = i <= expert ? first : end;
    calibration->fewest_tokens = calibration->experts++ ? MIN(calibration->fewest_tokens, end - first) : end - first;
    calibration->experts_reached += end > first;
    return end > first ? run_both(calibrator, PART_EXPERTS, err) : calibrator_solve_unreached(calibrator, expert, err);
}

static bool run_ffn(struct calibrator *calibrator, struct error *err)
{
    const struct model *model = calibrator->quantized.model;
    if (!model_weight(model, T_ROUTER, calibrator->layer))
        return run_both(calibrator, PART_DENSE, err);
    struct routing routing = {0};
    bool ok = run_both(calibrator, PART_FFN_NORM, err) && route(calibrator, &routing, err) &&
              calibrator_gather_prior(calibrator, err);
    for (int expert = 0; ok && expert < model->hp.experts; expert++)
        ok = run_expert(calibrator, &routing, expert, err);
    routing_free(&routing);
    return ok && run_both(calibrator, PART_SHARED, err);
}

static void release_scratch(struct calibrator *calibrator)
{
    engine_release(&calibrator->engine);
    switch_passes(calibrator);
    engine_release(&calibrator->engine);
}

/* One logit is enough to show the head its inputs. Its solved form takes the room of the layers' activations. */
static bool run_head(struct calibrator *calibrator, struct error *err)
{
    struct pass *pass = &calibrator->quantized;
    struct matrix logits;
    release_scratch(calibrator);
    return run_both(calibrator, PART_FINISH, err) &&
           OP(pass, reserve, &calibrator->engine.wide, pass->hidden.rows, 1, &logits, err) &&
           pass_logits(pass, 0, logits, err);
}

static bool start_pass(struct calibrator *calibrator, struct pass *pass, struct error *err)
{
    const struct calibration *calibration = calibrator->calibration;
    return pass_open(pass, &calibrator->engine, calibrator->delivery.job->model, ARITHMETIC_RUNTIME,
                     calibration->length, err) &&
           pass_embed(pass, calibration->tokens, calibration->chunks, err);
}

static bool run_model(struct calibrator *calibrator, const struct reporter *reporter, struct error *err)
{
    int layers = calibrator->delivery.job->model->hp.layers;
    bool ok = (!calibrator->has_original || start_pass(calibrator, &calibrator->original, err)) &&
              start_pass(calibrator, &calibrator->quantized, err);
    calibrator->quantized.observer = &calibrator->observer;
    for (int layer = 0; ok && layer < layers; layer++) {
        report_progress(reporter, layer, layers, "layers");
        calibrator->layer = layer;
        ok = run_both(calibrator, PART_ATTENTION, err) && run_ffn(calibrator, err);
    }
    ok = ok && run_head(calibrator, err);
    report_progress(reporter, layers, layers, "layers");
    return ok;
}

bool calibrate_run(struct calibration *calibration, const struct stream_job *job, const struct target *targets,
                   struct error *err)
{
    struct calibrator calibrator = {
        .observer = {calibrator_multiply},
        .calibration = calibration,
        .has_original = !calibration->without_drift,
        .engine = engine_open(cpu_backend_open(job->isa)),
    };
    delivery_open(&calibrator.delivery, job, targets);
    bool ok = run_model(&calibrator, job->reporter, err);

    pass_close(&calibrator.original);
    pass_close(&calibrator.quantized);
    release_scratch(&calibrator);
    engine_close(&calibrator.engine);
    calibrator_free_statistics(&calibrator);
    ok = ok && delivery_finish(&calibrator.delivery, err);
    delivery_close(&calibrator.delivery);
    return ok;
}
