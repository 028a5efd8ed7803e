#include "tools/scoring_job.h"

#include "converters/kt/kt.h"
#include "tools/run_options.h"
#include "verify/score_shares.h"

#include <stdio.h>
#include <stdlib.h>

static bool open_candidate(const struct scoring *scoring, struct subject *subject, const char *path, struct error *err)
{
    const struct scoring_values *values = scoring->values;
    struct model *model = &subject->model;
    if (!session_open_model(scoring->session, model, path, READ_MODEL, err) ||
        (values->experts && !kt_overlay(model, values->experts, err)))
        return false;
    bool runtime = values->arithmetic ? strcmp(values->arithmetic, "runtime") == 0 : model_is_quantized(model);
    subject->arithmetic = runtime ? ARITHMETIC_RUNTIME : ARITHMETIC_EXACT;
    return true;
}

static bool open_reference(const struct scoring *scoring, struct error *err)
{
    const struct scoring_values *values = scoring->values;
    struct subject *reference = scoring->reference;
    if (values->reads_logits)
        reference->model.path = alloc_printf("%s", values->logits);
    if (!values->reference)
        return true;
    if (!reference_open(reference, values->reference, err))
        return false;
    if (!reference->states)
        return session_open_reference(scoring->session, &reference->model, values->reference, values->reference_adapter,
                                      err);
    return !(values->reference_adapter || values->save_reference) ||
           fail_usage(err, "--reference-lora and --save-reference need a model, and %s is a stored reference",
                      values->reference);
}

static void list_inputs(struct scoring *scoring)
{
    const struct scoring_values *values = scoring->values;
    const char *paths[] = {values->text.path, values->reads_logits ? values->logits : NULL};
    struct file_set *inputs = &scoring->inputs;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        scoring->named[i].path = (char *)paths[i];
        if (paths[i])
            APPEND(inputs->files, inputs->count, &scoring->named[i]);
    }
    for (const struct subject *subject = scoring->subjects; subject < scoring->subjects + scoring->count; subject++)
        for (int i = 0; i < subject->model.files.count; i++)
            APPEND(inputs->files, inputs->count, subject->model.files.files[i]);
}

static bool cut_text(struct scoring *scoring, struct corpus *corpus, int usual_context, struct error *err)
{
    struct corpus_options options = scoring->values->text;
    options.context = options.context ? options.context : usual_context;
    return (scoring->text.data || corpus_read_text(&options, &scoring->text, err)) &&
           corpus_cut(corpus, &options, text_span(&scoring->text), &scoring->candidates->model, err);
}

/* The file has the tokens. A text, if there is one, must give the same. */
static bool take_logits_tokens(struct scoring *scoring, struct error *err)
{
    const struct scoring_values *values = scoring->values;
    struct corpus *corpus = &scoring->corpus, own = {0};
    if (!logits_file_open(&scoring->logits, values->logits, &scoring->candidates->model, corpus, err))
        return false;
    if (values->text.context && values->text.context != corpus->length)
        return fail(err, "%s: was made with a context of %" PRId64 "; pass that -c, or none", values->logits,
                    corpus->length);
    corpus->chunks = MIN(corpus->chunks, values->text.max_chunks ? values->text.max_chunks : INT32_MAX);
    size_t size = (size_t)(corpus->chunks * corpus->length) * sizeof *corpus->tokens;
    bool ok = !values->text.path ||
              (cut_text(scoring, &own, (int)corpus->length, err) &&
               ((own.chunks >= corpus->chunks && memcmp(own.tokens, corpus->tokens, size) == 0) ||
                fail(err, "%s: was made from another text, or with another tokenizer", values->logits)));
    corpus_free(&own);
    return ok;
}

static bool load_corpus(struct scoring *scoring, struct error *err)
{
    const struct scoring_values *values = scoring->values;
    const struct subject *stored = scoring->reference && scoring->reference->states ? scoring->reference : NULL;
    if (values->reads_logits)
        return take_logits_tokens(scoring, err);
    return !values->text.path ||
           (cut_text(scoring, &scoring->corpus, stored ? reference_context(stored) : RUN_DEFAULTS.context, err) &&
            (!stored ||
             reference_match(stored, &scoring->corpus, values->text.max_chunks, text_span(&scoring->text), err)));
}

bool scoring_open(struct scoring *scoring, struct error *err)
{
    const struct scoring_values *values = scoring->values;
    bool has_reference = values->reference || values->reads_logits, ok = true;
    scoring->count = has_reference + values->models.count;
    scoring->subjects = alloc_zeroed((size_t)scoring->count, sizeof *scoring->subjects);
    scoring->reference = has_reference ? scoring->subjects : NULL;
    scoring->candidates = scoring->subjects + has_reference;
    for (int i = 0; ok && i < values->models.count; i++)
        ok = open_candidate(scoring, &scoring->candidates[i], values->models.words[i], err);
    ok = ok && (!has_reference || open_reference(scoring, err));
    list_inputs(scoring);
    return ok && load_corpus(scoring, err);
}

struct subject *scoring_live_reference(const struct scoring *scoring)
{
    return scoring->reference && scoring->reference->model.arch ? scoring->reference : NULL;
}

bool scoring_check_output(const struct scoring *scoring, const char *path, struct error *err)
{
    bool ok = true;
    for (int i = 0; path && ok && i < scoring->count; i++)
        ok = checkpoint_check_output(&scoring->subjects[i].model, path, err);
    return !path || (ok && output_check_name(path, scoring->values->force, &scoring->inputs, err));
}

static bool at_head(const struct evaluation *evaluation, struct pass *passes, int64_t first, struct error *err)
{
    struct scoring *scoring = evaluation->context;
    const struct scoring_values *values = scoring->values;
    bool ok = true;
    first *= corpus_scored(&scoring->corpus).count;
    for (int i = 0; values->reads_logits && ok && i < evaluation->count; i++)
        ok = logits_file_score(&scoring->logits, &passes[i], &scoring->corpus, first, evaluation->subjects[i].scores,
                               scoring->reference->scores, err);
    return ok && (!values->save_reference || reference_add(&scoring->writer, passes, first, err)) &&
           (!scoring->logits.output.count || logits_file_add(&scoring->logits, passes, first, err));
}

static bool wave_done(const struct evaluation *evaluation, int64_t first, int64_t end, struct error *)
{
    const struct scoring *scoring = evaluation->context;
    if (scoring->values->running)
        print_running(scoring->values->running, evaluation, first, end);
    return true;
}

static bool run_models(struct scoring *scoring, struct error *err)
{
    const struct scoring_values *values = scoring->values;
    struct evaluation evaluation = {
        .subjects = scoring->subjects + values->reads_logits,
        .count = scoring->count - values->reads_logits,
        .has_reference = values->reference,
        .corpus = &scoring->corpus,
        .memory = values->memory,
        .isa = scoring->session->isa,
        .reporter = &scoring->session->reporter,
        .device = scoring->session->device,
        .unscored = values->reads_logits,
        .at_head = at_head,
        .wave_done = wave_done,
        .context = scoring,
    };
    for (int i = 0; values->reads_logits && i < scoring->count; i++) {
        struct subject *subject = &scoring->subjects[i];
        subject->scores = alloc_zeroed((size_t)corpus_scored_count(&scoring->corpus), sizeof *subject->scores);
        if (i > 0 && subject->model.hp.vocab != scoring->logits.vocabulary)
            return fail(err, "%s: has another vocabulary than %s", subject->model.path, values->logits);
    }
    return evaluate(&evaluation, err);
}

/* What is saved is the first subject's. */
static bool run_and_save(struct scoring *scoring, struct error *err)
{
    const struct scoring_values *values = scoring->values;
    const struct model *model = &scoring->subjects->model;
    const char *logits = values->reads_logits ? NULL : values->logits, *stored = values->save_reference;
    scoring->writer.output.replace = scoring->logits.output.replace = values->force;
    return scoring_check_output(scoring, stored, err) && scoring_check_output(scoring, logits, err) &&
           (!stored || reference_create(&scoring->writer, stored, model, &scoring->corpus, text_span(&scoring->text),
                                        &scoring->inputs, err)) &&
           (!logits || logits_file_create(&scoring->logits, logits, model, &scoring->corpus, &scoring->inputs, err)) &&
           run_models(scoring, err) &&
           (!stored || reference_finish(&scoring->writer, model, scoring->session->isa, err)) &&
           (!logits || output_commit(&scoring->logits.output, err));
}

static bool run_share(struct scoring *scoring, const struct score_shares *shares, struct error *err)
{
    struct share share = scoring->values->share;
    char *path = score_share_path(shares, share);
    bool ok = corpus_take_share(&scoring->corpus, share, err) && output_check_name(path, true, &scoring->inputs, err) &&
              run_models(scoring, err) &&
              output_save(path, score_share_contents(shares, share, &scoring->corpus), true, &scoring->inputs, err);
    if (ok && scoring->session->json)
        print_json(json_pack("{si si sI}", "shard", share.number, "shards", share.count, "chunks",
                             (json_int_t)scoring->corpus.chunks));
    else if (ok)
        printf("Shard %d/%d scored %" PRId64 " chunks; when all have run, --join %d gives the result\n", share.number,
               share.count, scoring->corpus.chunks, share.count);
    free(path);
    return ok;
}

bool scoring_run(struct scoring *scoring, struct error *err)
{
    const struct scoring_values *values = scoring->values;
    if (!values->share.count)
        return !scoring->corpus.chunks || run_and_save(scoring, err);
    struct score_shares shares =
        score_shares_of(values->shard_scores, scoring->subjects, scoring->count, &scoring->corpus);
    shares.identity += (uint64_t)scoring->logits.file.times.modified;
    return values->share.number ? run_share(scoring, &shares, err)
                                : score_shares_join(&shares, values->share.count, &scoring->corpus, err);
}

struct summary scoring_summary(const struct scoring *scoring, const struct subject *candidate)
{
    return summarize(candidate->scores, scoring->reference ? scoring->reference->scores : NULL,
                     corpus_scored_count(&scoring->corpus));
}

void scoring_close(struct scoring *scoring)
{
    for (int i = 0; i < scoring->count; i++) {
        free(scoring->subjects[i].scores);
        model_close(&scoring->subjects[i].model);
    }
    logits_file_close(&scoring->logits);
    reference_close(&scoring->writer);
    corpus_free(&scoring->corpus);
    text_free(&scoring->text);
    free(scoring->inputs.files);
    free(scoring->subjects);
}
