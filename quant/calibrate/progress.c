#include "quant/calibrate/progress.h"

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

static int64_t mask_bytes(const struct pass *pass)
{
    return pass->hidden.rows * pass->chosen_keys.words * (int64_t)sizeof(uint32_t);
}

/* The caller frees the list. */
static struct state_part *list_parts(struct progress *progress, struct calibrator *calibrator, int *count)
{
    struct state_part *parts = NULL;
    *count = 0;
    APPEND(parts, *count, (struct state_part){&progress->mark, sizeof progress->mark});
    for (struct delivery *each = progress->deliveries; each < progress->deliveries + progress->count; each++)
        APPEND(parts, *count, (struct state_part){each->written, each->job->piece_count});
    for (int i = 0; i < pass_count(calibrator); i++) {
        const struct pass *pass = pass_at(calibrator, i);
        struct matrix hidden = pass->hidden;
        APPEND(parts, *count, (struct state_part){hidden.data, type_bytes(TYPE_F32, hidden.rows * hidden.stride)});
        if (mask_bytes(pass))
            APPEND(parts, *count, (struct state_part){pass->chosen_keys.bits.data, mask_bytes(pass)});
    }
    return parts;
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
        if (!buffer_reserve(&pass->chosen_keys.bits, mask_bytes(pass), err))
            return false;
    }
    int count;
    struct state_part *parts = list_parts(progress, calibrator, &count);
    bool ok = output_job_load(progress->job, parts, count, err);
    free(parts);
    return ok;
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
    int count;
    struct state_part *parts = list_parts(progress, calibrator, &count);
    bool ok = output_job_save(progress->job, parts, count, err);
    free(parts);
    progress->last_save = omp_get_wtime();
    return ok;
}
