#include "quant/calibrate/progress.h"

#include "engine/steps.h"

#include <omp.h>
#include <stdlib.h>

static int pass_count(const struct calibrator *calibrator)
{
    return calibrator->follower_count + calibrator->has_original;
}

static struct pass *pass_at(struct calibrator *calibrator, int index)
{
    return index < calibrator->follower_count ? &calibrator->followers[index].track.pass : &calibrator->original.pass;
}

/* What a pass carries from layer to layer, with any padding: its residual stream, or its choice of keys. */
static struct matrix carried(const struct pass *pass, bool mask)
{
    int64_t width = mask ? pass->chosen_keys.words : pass->hidden.stride;
    return (struct matrix){mask ? pass->chosen_keys.bits.data : pass->hidden.data, pass->hidden.rows, width, width};
}

/* Saves or loads the state. What a device holds goes through copies on the host. */
static bool transfer(struct progress *progress, struct calibrator *calibrator, bool saving, struct error *err)
{
    struct backend *backend = calibrator->engine.backend;
    struct state_part *parts = NULL;
    struct arena copies = {0};
    int count = 0;
    bool ok = true;
    APPEND(parts, count, (struct state_part){&progress->mark, sizeof progress->mark});
    for (struct delivery *each = progress->deliveries; each < progress->deliveries + progress->count; each++)
        APPEND(parts, count, (struct state_part){each->written, each->job->piece_count});

    int per_pass = progress->mark.mask_words ? 2 : 1, matrices = per_pass * pass_count(calibrator);
    for (int i = 0; ok && i < matrices; i++) {
        struct matrix matrix = carried(pass_at(calibrator, i / per_pass), i % per_pass);
        int64_t size = type_bytes(TYPE_F32, matrix.rows * matrix.columns);
        float *data = backend->on_device ? arena_keep(&copies, alloc_scratch(size, err)) : matrix.data;
        ok = data && (!backend->on_device || !saving || backend->ops->download(backend, matrix, data, err));
        APPEND(parts, count, (struct state_part){data, size});
    }
    ok = ok && (saving ? output_job_save(progress->job, parts, count, err)
                       : output_job_load(progress->job, parts, count, err));
    for (int i = 0; ok && backend->on_device && !saving && i < matrices; i++)
        backend->ops->upload(backend, copies.items[i], carried(pass_at(calibrator, i / per_pass), i % per_pass));
    arena_free(&copies);
    free(parts);
    return ok;
}

bool progress_open(struct progress *progress, struct delivery *deliveries, int count, struct error *err)
{
    *progress = (struct progress){deliveries->job->output, deliveries, count, omp_get_wtime()};
    return !progress->job->has_state ||
           output_job_load(progress->job, &(struct state_part){&progress->mark, sizeof progress->mark}, 1, err);
}

bool progress_restore(struct progress *progress, struct calibrator *calibrator, struct error *err)
{
    const struct progress_mark *mark = &progress->mark;
    struct calibration *calibration = calibrator->calibration;
    calibration->experts = (int)mark->experts;
    calibration->experts_reached = (int)mark->experts_reached;
    calibration->fewest_tokens = mark->fewest_tokens;
    if (!mark->layers)
        return true;

    report_note(progress->job->reporter, "calibration goes on after layer %" PRId64 " of %d", mark->layers,
                calibrator->model->hp.layers);
    for (int i = 0; i < pass_count(calibrator); i++) {
        struct pass *pass = pass_at(calibrator, i);
        pass->chosen_keys.words = mark->mask_words;
        if (mark->mask_words &&
            !OP(pass, reserve, &pass->chosen_keys.bits, pass->hidden.rows, mark->mask_words, &(struct matrix){0}, err))
            return false;
    }
    return transfer(progress, calibrator, false, err);
}

bool progress_end_layer(struct progress *progress, struct calibrator *calibrator, struct error *err)
{
    const struct calibration *calibration = calibrator->calibration;
    if (omp_get_wtime() - progress->last_save < calibration->save_every)
        return true;
    progress->mark = (struct progress_mark){
        .round = progress->mark.round,
        .layers = calibrator->layer + 1,
        .experts = calibration->experts,
        .experts_reached = calibration->experts_reached,
        .fewest_tokens = calibration->fewest_tokens,
        .mask_words = pass_at(calibrator, 0)->chosen_keys.words,
    };
    bool ok = transfer(progress, calibrator, true, err);
    progress->last_save = omp_get_wtime();
    return ok;
}
