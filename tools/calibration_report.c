#include "tools/calibration_report.h"

#include "converters/kt/kt.h"
#include "verify/evaluate.h"

#include <stdio.h>
#include <stdlib.h>

/* The run of the original, in one output's work. */
#define ORIGINAL_SHARE 0.25

/* Two states, while one replaces the other. */
static int64_t state_bytes(const struct calibration_job *job)
{
    int passes = job->calibration.at_once + !job->calibration.without_drift;
    return 2 * passes * calibration_tokens(job) * job->needs.state_per_token;
}

static bool estimate_time(struct calibration_job *job, enum isa isa, struct error *err)
{
    const struct calibration_needs *needs = &job->needs;
    double speed, rounds = (double)divide_up(job->outputs, job->calibration.at_once);
    double runs = job->calibration.without_drift ? 0.5 : ORIGINAL_SHARE * rounds + (1 - ORIGINAL_SHARE) * job->outputs;
    if (!calibration_speed(isa, &speed, err))
        return false;
    job->seconds = (job->outputs * needs->fixed_work + runs * needs->token_work * (double)calibration_tokens(job) +
                    (calibration_has_budget(job) ? needs->survey_work : 0)) /
                   speed;
    return true;
}

/* The result is read back from its files, as a runtime would read it. */
static bool score_held_out(struct calibration_job *job, const struct session *session, const char *output,
                           bool is_expert_folder, struct error *err)
{
    const char *source = session->words.words[0];
    struct session quiet = *session;
    quiet.reporter.note = NULL;
    struct subject *subjects = alloc_zeroed(2, sizeof *subjects);
    subjects[1].arithmetic = ARITHMETIC_RUNTIME;
    struct evaluation evaluation = {subjects,
                                    2,
                                    true,
                                    &job->held_out,
                                    MIN(USUAL_WAVE_MEMORY, calibration_peak_memory(job) / 2),
                                    session->isa,
                                    &quiet.reporter,
                                    session->device};
    bool ok = session_open_reference(&quiet, &subjects[0].model, source, session->adapter, err) &&
              session_open_reference(&quiet, &subjects[1].model, is_expert_folder ? source : output,
                                     is_expert_folder ? session->adapter : NULL, err) &&
              (!is_expert_folder || kt_overlay(&subjects[1].model, output, err)) && evaluate(&evaluation, err);
    if (ok)
        job->summary = summarize(subjects[1].scores, subjects[0].scores, corpus_scored_count(&job->held_out));
    for (int i = 0; i < 2; i++) {
        free(subjects[i].scores);
        model_close(&subjects[i].model);
    }
    free(subjects);
    return ok || fail_in(err, "%s was written, but cannot be scored on the held-out text", output);
}

bool calibration_finish(struct calibration_job *job, const struct session *session, const char *output,
                        bool is_expert_folder, bool dry_run, struct error *err)
{
    return !job || (dry_run ? job->seconds > 0 || estimate_time(job, session->isa, err)
                            : score_held_out(job, session, output, is_expert_folder, err));
}

json_t *calibration_json(const struct calibration_job *job)
{
    if (!job)
        return json_null();
    const struct calibration *calibration = &job->calibration;
    json_t *object =
        json_pack("{sI sI sI}", "tokens", (json_int_t)calibration_tokens(job), "context",
                  (json_int_t)calibration->length, "estimated_memory", (json_int_t)calibration_peak_memory(job));
    json_object_update_new(object, !job->summary.tokens
                                       ? json_pack("{sf}", "estimated_seconds", job->seconds)
                                       : json_pack("{sI sf sf si si sI}", "held_out_tokens",
                                                   (json_int_t)job->summary.tokens, "kld_mean", job->summary.kld.value,
                                                   "kld_error", job->summary.kld.error, "experts", calibration->experts,
                                                   "experts_reached", calibration->experts_reached,
                                                   "fewest_expert_tokens", (json_int_t)calibration->fewest_tokens));
    return object;
}

void print_calibration(const struct calibration_job *job, int64_t disk_bytes)
{
    if (!job)
        return;
    const struct calibration *calibration = &job->calibration;
    if (!job->summary.tokens) {
        printf("Would calibrate on %" PRId64
               " tokens in about %.1f minutes, with %.0f MB of memory and %.0f MB of disk\n",
               calibration_tokens(job), job->seconds / 60, 1e-6 * (double)calibration_peak_memory(job),
               1e-6 * (double)(disk_bytes + state_bytes(job)));
        return;
    }
    printf("Calibrated on %" PRId64 " tokens; KL divergence on %" PRId64 " held-out tokens: %.5f +/- %.5f\n",
           calibration_tokens(job), job->summary.tokens, job->summary.kld.value, job->summary.kld.error);
    if (calibration->experts_reached < calibration->experts)
        printf("The text reached %d of %d experts; the others were fitted to their layer's inputs\n",
               calibration->experts_reached, calibration->experts);
    else if (calibration->experts)
        printf("The text reached all %d experts, each with at least %" PRId64 " tokens\n", calibration->experts,
               calibration->fewest_tokens);
}
