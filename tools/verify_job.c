#include "tools/verify_job.h"

#include "tools/resume.h"
#include "tools/run_options.h"

#define AT(field) offsetof(struct verify_job, field)

/* clang-format off */
const struct option verify_options[] = {
    {"--verify",        OPTION_TEXT, "TEXT", AT(text),   "gate the output against its source on this text; the options below need it"},
    {"--verify-chunks", OPTION_INT,  "N",    AT(chunks), "on how many chunks (default 32; -1: all)"},
    {0},
};
/* clang-format on */

bool verify_check_usage(struct verify_job *job, struct error *err)
{
    struct gate_values *gate = &job->gate;
    bool asked = gate_has_limits(gate) || gate->no_audit || gate->passkey || job->chunks != VERIFY_DEFAULTS.chunks;
    for (int i = 0; i < REPORT_COUNT; i++)
        asked |= gate->reports[i] != NULL;
    if (asked && !job->text)
        return fail_usage(err, "the gate's limits and reports need --verify TEXT");
    if (job->chunks == 0 || job->chunks < -1)
        return fail_usage(err, "--verify-chunks must be at least 1, or -1 for all");
    gate->gate = true;
    return gate_check_usage(gate, err);
}

bool verify_prepare(struct verify_job *job, const struct write_values *write, const struct model *source,
                    struct error *err)
{
    if (!job->text || !resume_publishes(write))
        return true;
    job->values = (struct scoring_values){
        .reference = source->path,
        .text = {job->text, false, MAX(MIN(RUN_DEFAULTS.context, source->hp.context), MIN_CONTEXT),
                 MAX(job->chunks, 0)},
        .memory = RUN_DEFAULTS.memory,
        .force = write->force,
    };
    struct corpus corpus = {0};
    bool ok = corpus_read_text(&job->values.text, &job->scoring.text, err) &&
              corpus_cut(&corpus, &job->values.text, text_span(&job->scoring.text), source, err);
    for (int i = 0; ok && i < REPORT_COUNT; i++)
        ok = !job->gate.reports[i] || output_check_name(job->gate.reports[i], write->force, &source->files, err);
    corpus_free(&corpus);
    return ok;
}

/* An expert folder is laid over the source, which then needs its adapter. Any other output has it merged. */
bool verify_run(struct verify_job *job, struct session *session, const struct name_list *outputs, bool are_experts,
                struct error *err)
{
    struct scoring_values *values = &job->values;
    if (!values->reference)
        return true;
    values->reference_adapter = session->adapter;
    values->models = are_experts ? (struct word_list){&values->reference, 1}
                                 : (struct word_list){(const char **)outputs->names, outputs->count};
    values->experts = are_experts ? outputs->names[0] : NULL;
    session->adapter = are_experts ? session->adapter : NULL;
    job->scoring.session = session;
    job->scoring.values = values;
    return gate_run(&job->scoring, &job->gate, &session->gate_missed, err) ||
           fail_in(err, "%s was written, but cannot be verified", outputs->names[0]);
}

void verify_free(struct verify_job *job)
{
    scoring_close(&job->scoring);
}
