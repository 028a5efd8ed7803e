#include "tools/fold_job.h"

#include "quant/collector.h"
#include "tools/run_options.h"
#include "verify/evaluate.h"

#include <stdlib.h>

/* Mean squares settle long before calibration's second moments do. */
#define MEASURED_TOKENS 8192

struct text_source {
    struct energy_source source;
    struct imatrix_sum sum;
    const struct imatrix_total *total; /* the last, whose values these are */
    struct imatrix_values values;
};

static bool read_total(struct energy_source *source, const struct tensor *tensor, int view, float *values,
                       bool *measured, struct error *err)
{
    struct text_source *own = (struct text_source *)source;
    const struct imatrix_total *total = imatrix_sum_find(&own->sum, tensor->name);
    if (!total)
        return true;
    if (total != own->total && !imatrix_sum_read(&own->sum, total, &own->values, err))
        return false;
    own->total = total;
    *measured = own->values.counts[view] > 0;
    for (int64_t i = 0, columns = tensor->shape.dims[0]; i < columns; i++)
        values[i] = (float)own->values.sums[view * columns + i];
    return true;
}

static bool measure_on_text(const struct fold_job *job, struct folding *folding, struct error *err)
{
    struct corpus corpus = calibration_sample(job->values->calibration, MEASURED_TOKENS);
    struct text_source source = {{read_total}};
    struct collector collector = {0};
    struct subject borrowed = {*job->model, ARITHMETIC_EXACT};
    struct evaluation evaluation = {
        .subjects = &borrowed,
        .count = 1,
        .corpus = &corpus,
        .memory = RUN_DEFAULTS.memory,
        .isa = job->session->isa,
        .reporter = &job->session->reporter,
        .device = job->session->device,
        .observer = &collector.observer,
        .unscored = true,
    };
    char *beside = alloc_printf("%s", job->path); /* a folder is not there yet */
    for (size_t size = strlen(beside); size > 1 && beside[size - 1] == '/'; size--)
        beside[size - 1] = '\0';
    struct collector_options options = {beside};

    bool ok = collector_open(&collector, job->model, options, &source.sum, err) && evaluate(&evaluation, err) &&
              folding_measure(folding, &source.source, err);
    free(beside);
    buffer_free(&source.values.memory);
    imatrix_sum_free(&source.sum);
    collector_close(&collector);
    corpus_free(&corpus);
    return ok;
}

/* The search is long, so the output's names are checked before it. */
static bool choose_and_apply(const struct fold_job *job, struct folding *folding, const struct output *output,
                             struct error *err)
{
    const struct session *session = job->session;
    bool ok = (job->values->share.count || output_job_check(output, &job->model->files, err)) &&
              (job->values->calibration ? measure_on_text(job, folding, err)
                                        : folding_read_imatrix(folding, job->importance, err)) &&
              folding_choose(folding, session->isa, &session->reporter, err);
    if (ok)
        report_note(&session->reporter,
                    "scales are folded in at %d of %d places; LoRA adapters for the original do not fit the result",
                    folding_apply(folding), folding->count);
    return ok;
}

/* Takes over the targets. */
static bool fold(const struct fold_job *job, struct fold_target *targets, const struct output *output,
                 struct error *err)
{
    const struct reporter *reporter = &job->session->reporter;
    struct folding folding = {job->model, targets};
    bool ok = folding_find(&folding, err);
    if (ok && folding.blocked)
        report_note(reporter, "%d folds are left out, so that matrices keep their codes", folding.blocked);
    if (ok && job->values->dry_run)
        report_note(reporter, "scales would be tried at %d places", folding.count);
    ok = ok && (job->values->dry_run || choose_and_apply(job, &folding, output, err));
    folding_free(&folding);
    return ok;
}

bool fold_for_gguf(struct fold_job job, const struct plan *plan, const struct recipe *recipe, struct error *err)
{
    return !job.values->fold_scales || fold(&job, fold_targets_of_gguf(plan, recipe->for_kt), &plan->output, err);
}

bool fold_for_folder(struct fold_job job, struct folder *folder, struct error *err)
{
    if (!job.values->fold_scales)
        return true;
    if (!fold(&job, fold_targets_of_folder(folder), &folder->shards.output, err))
        return false;
    folder_follow_folds(folder);
    return true;
}
