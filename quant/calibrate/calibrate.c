/* Every pass carries all the tokens, the original model's half a layer ahead of the quantized ones'. */
#include "quant/calibrate/progress.h"

#include "engine/steps.h"

#include <stdlib.h>

/* Lends the engine a track's input, or takes it back. */
static void exchange(struct engine *engine, struct track *track)
{
    struct buffer normed = engine->normed;
    struct operand input = engine->input;
    engine->normed = track->normed;
    engine->input = track->input;
    track->normed = normed;
    track->input = input;
}

/* Those from PART_PRIOR on are only for followers. */
enum part {
    PART_START,
    PART_ATTENTION,
    PART_DENSE,
    PART_FFN_NORM,
    PART_EXPERTS,
    PART_SHARED,
    PART_RELEASE,
    PART_FINISH,
    PART_PRIOR,
    PART_UNREACHED,
    PART_HEAD,
};

static bool start_pass(struct calibrator *calibrator, struct pass *pass, struct error *err)
{
    const struct calibration *calibration = calibrator->calibration;
    if (!pass_open(pass, &calibrator->engine, calibrator->model, ARITHMETIC_RUNTIME, calibration->length, err))
        return false;
    pass->observer = calibrator->running ? &calibrator->observer : NULL;
    return pass_embed(pass, calibration->tokens, calibration->chunks, err);
}

/* One logit is enough to show the head its inputs. */
static bool run_head(struct pass *pass, struct error *err)
{
    struct matrix logits;
    return OP(pass, reserve, &pass->engine->wide, pass->hidden.rows, 1, &logits, err) &&
           pass_logits(pass, 0, logits, err);
}

static bool run_part(struct calibrator *calibrator, struct pass *pass, enum part part, struct error *err)
{
    int layer = calibrator->layer;
    switch (part) {
    case PART_START:
        return start_pass(calibrator, pass, err);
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
    case PART_RELEASE:
        engine_release(&calibrator->engine);
        return true;
    case PART_FINISH:
        return pass_finish(pass, err);
    case PART_PRIOR:
        return calibrator_gather_prior(calibrator, err);
    case PART_UNREACHED:
        return calibrator_solve_unreached(calibrator, calibrator->expert, err);
    default:
        return run_head(pass, err);
    }
}

static bool run_on(struct calibrator *calibrator, struct follower *follower, enum part part, struct error *err)
{
    struct track *track = follower ? &follower->track : &calibrator->original;
    calibrator->running = follower;
    exchange(&calibrator->engine, track);
    bool ok = run_part(calibrator, &track->pass, part, err);
    exchange(&calibrator->engine, track);
    if (follower)
        delivery_forget(follower->deliveries);
    return ok;
}

static bool run_all(struct calibrator *calibrator, enum part part, struct error *err)
{
    bool ok = !calibrator->has_original || part >= PART_PRIOR || run_on(calibrator, NULL, part, err);
    for (int i = 0; ok && i < calibrator->follower_count; i++)
        ok = run_on(calibrator, &calibrator->followers[i], part, err);
    return ok;
}

/* All passes follow the original's choices. A changed choice is an error that no linear map could undo. */
static bool route(struct calibrator *calibrator, struct routing *routing, struct error *err)
{
    struct track *track = calibrator->has_original ? &calibrator->original : &calibrator->followers->track;
    calibrator->running = calibrator->followers;
    exchange(&calibrator->engine, track);
    bool ok = step_route(&track->pass, calibrator->layer, routing, err);
    exchange(&calibrator->engine, track);
    return ok;
}

/* One expert at a time in all passes, so that the residual streams differ only by errors. */
static bool run_expert(struct calibrator *calibrator, const struct routing *routing, int expert, struct error *err)
{
    struct calibration *calibration = calibrator->calibration;
    int32_t first = routing->starts[expert], end = routing->starts[expert + 1];
    calibrator->expert = expert;
    calibrator->routing = *routing;
    for (int i = 0; i <= calibrator->model->hp.experts; i++)
        calibrator->routing.starts[i] = i <= expert ? first : end;
    calibration->fewest_tokens = calibration->experts++ ? MIN(calibration->fewest_tokens, end - first) : end - first;
    calibration->experts_reached += end > first;
    return run_all(calibrator, end > first ? PART_EXPERTS : PART_UNREACHED, err);
}

static bool run_ffn(struct calibrator *calibrator, struct error *err)
{
    const struct model *model = calibrator->model;
    if (!model_weight(model, T_ROUTER, calibrator->layer))
        return run_all(calibrator, PART_DENSE, err);
    struct routing routing = {0};
    bool ok = run_all(calibrator, PART_FFN_NORM, err) && route(calibrator, &routing, err) &&
              run_all(calibrator, PART_PRIOR, err);
    for (int expert = 0; ok && expert < model->hp.experts; expert++)
        ok = run_expert(calibrator, &routing, expert, err);
    routing_free(&routing);
    return ok && run_all(calibrator, PART_SHARED, err);
}

/* The head's solved form takes the room of the layers' activations. */
static bool run_model(struct calibrator *calibrator, struct progress *progress, struct error *err)
{
    const struct reporter *reporter = progress->job->reporter;
    int layers = calibrator->model->hp.layers, first = (int)progress->mark.layers;
    bool ok = run_all(calibrator, PART_START, err) && progress_restore(progress, calibrator, err);
    for (int layer = first; ok && layer < layers; layer++) {
        report_progress(reporter, layer - first, layers - first, "layers");
        calibrator->layer = layer;
        ok = run_all(calibrator, PART_ATTENTION, err) && run_ffn(calibrator, err) &&
             progress_end_layer(progress, calibrator, err);
    }
    run_all(calibrator, PART_RELEASE, err);
    ok = ok && run_all(calibrator, PART_FINISH, err) && run_all(calibrator, PART_HEAD, err);
    report_progress(reporter, layers, layers, "layers");
    return ok;
}

static bool run_round(struct calibration *calibration, struct progress *progress, int count, struct error *err)
{
    struct delivery *deliveries = progress->deliveries + progress->mark.round;
    const struct stream_job *job = deliveries->job;
    int followers = calibration->without_drift ? 1 : count;
    struct calibrator calibrator = {
        .observer = {calibrator_multiply},
        .calibration = calibration,
        .model = job->model,
        .isa = job->isa,
        .engine = engine_open(backend_open(calibration->device, job->isa)),
        .has_original = !calibration->without_drift,
        .followers = alloc_zeroed((size_t)followers, sizeof *calibrator.followers),
        .follower_count = followers,
    };
    for (int i = 0; i < followers; i++)
        calibrator.followers[i] = (struct follower){.deliveries = &deliveries[i], .delivery_count = count / followers};
    bool ok = run_model(&calibrator, progress, err);

    run_all(&calibrator, PART_RELEASE, err);
    pass_close(&calibrator.original.pass);
    for (int i = 0; i < followers; i++) {
        pass_close(&calibrator.followers[i].track.pass);
        moments_free(&calibrator.followers[i].prior);
    }
    free(calibrator.followers);
    engine_close(&calibrator.engine);
    calibrator_free_statistics(&calibrator);
    return ok;
}

bool calibrate_run(struct calibration *calibration, const struct calibrated_output *outputs, int count,
                   struct error *err)
{
    struct delivery *deliveries = alloc_zeroed((size_t)count, sizeof *deliveries);
    int at_once = calibration->without_drift ? count : calibration->at_once;
    for (int i = 0; i < count; i++)
        delivery_open(&deliveries[i], outputs[i].job, outputs[i].targets);
    struct progress progress;
    bool ok = progress_open(&progress, deliveries, count, err);
    for (int first = (int)progress.mark.round; ok && first < count; first += at_once) {
        ok = run_round(calibration, &progress, MIN(at_once, count - first), err);
        progress.mark = (struct progress_mark){.round = first + at_once};
    }
    for (int i = 0; i < count; i++) {
        ok = ok && delivery_finish(&deliveries[i], err);
        delivery_close(&deliveries[i]);
    }
    free(deliveries);
    return ok;
}
