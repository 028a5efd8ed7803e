/* The public functions run the commands' own jobs, in a session that prints no result. */
#include "tools/library/ingot.h"

#include "common/digest.h"
#include "tools/run_options.h"
#include "tools/scoring_job.h"
#include "tools/write_job.h"

#include <stdlib.h>

struct ingot {
    struct session session;
    struct error err;
};

struct ingot *ingot_open(const struct ingot_callbacks *callbacks)
{
    struct ingot *ingot = alloc_zeroed(1, sizeof *ingot);
    ingot->session = (struct session){.isa = isa_best(), .silent = true};
    if (callbacks)
        ingot->session.reporter = (struct reporter){callbacks->note, callbacks->progress, callbacks->context};
    return ingot;
}

void ingot_close(struct ingot *ingot)
{
    free(ingot);
}

const char *ingot_error(const struct ingot *ingot)
{
    return ingot->err.text;
}

const char *ingot_version(void)
{
    return INGOT_VERSION;
}

bool ingot_quantize(struct ingot *ingot, const struct ingot_quantization *job)
{
    struct error *err = &ingot->err;
    if (!job->source || !job->output || !job->mix)
        return fail(err, "a quantization needs a source, an output and a mix");
    struct session *session = &ingot->session;
    struct model model = {0};
    struct recipe recipe = RECIPE_COPY;
    struct importance importance = {0};
    struct write_values values = WRITE_DEFAULTS;
    values.force = job->replace;
    session->options_digest = digest_span(0, span_of(job->mix));

    bool ok = mix_parse(job->mix, &recipe.mix, err) &&
              session_open_model(session, &model, job->source, READ_MODEL, err) &&
              (!job->imatrix || imatrix_open(&importance.imatrix, job->imatrix, &model.files, err)) &&
              write_ggufs(session, &values, &model, &recipe, &importance,
                          &(struct gguf_request){recipe.mix, (char *)job->output}, 1, err);
    imatrix_close(&importance.imatrix);
    model_close(&model);
    return ok;
}

static struct ingot_scores scores_of(const struct scoring *scoring)
{
    struct summary summary = scoring_summary(scoring, scoring->candidates);
    return (struct ingot_scores){
        .ppl = summary.ppl.value,
        .ppl_error = summary.ppl.error,
        .reference_ppl = summary.reference_ppl.value,
        .kld_mean = summary.kld.value,
        .kld_p99 = summary.kld_at[QUANTILE_99],
        .same_top = summary.same_top.value,
        .tokens_scored = summary.tokens,
    };
}

bool ingot_evaluate(struct ingot *ingot, const struct ingot_evaluation *job, struct ingot_scores *scores)
{
    struct error *err = &ingot->err;
    if (!job->model || !job->text)
        return fail(err, "an evaluation needs a model and a text");
    if (job->chunks < 0)
        return fail(err, "the chunks must not be negative");
    if (job->context && !run_check_context(job->context, "the context", err))
        return false;
    struct scoring_values values = {
        .models = {(const char *[]){job->model}, 1},
        .reference = job->reference,
        .text = {job->text, false, job->context, job->chunks},
        .memory = RUN_DEFAULTS.memory,
    };
    struct scoring scoring = {&ingot->session, &values};
    bool ok = scoring_open(&scoring, err) && scoring_run(&scoring, err);
    if (ok)
        *scores = scores_of(&scoring);
    scoring_close(&scoring);
    return ok;
}
