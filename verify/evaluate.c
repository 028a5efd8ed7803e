#include "verify/evaluate.h"

#include "quant/stream.h"

#include <math.h>
#include <stdlib.h>

/* Larger waves gain nothing, and index rows with 32 bits. */
#define MAX_WAVE_TOKENS (1 << 20)

/* Converters name padding differently and disagree on how added tokens spell a space, so only ordinary tokens count. */
static bool check_same_vocabulary(const struct model *a, const struct model *b, struct error *err)
{
    if (a->hp.vocab != b->hp.vocab)
        return fail(err, "%s has %d tokens and %s has %d; they cannot be compared", a->path, a->hp.vocab, b->path,
                    b->hp.vocab);
    const struct meta_entry *lists[] = {meta_find(&a->meta, "tokenizer.ggml.tokens"),
                                        meta_find(&b->meta, "tokenizer.ggml.tokens")};
    const struct meta_entry *types = meta_find(&a->meta, "tokenizer.ggml.token_type");
    bool typed = types && types->type == META_I32 && types->count >= a->hp.vocab;
    size_t at[2] = {0};
    for (int id = 0; id < a->hp.vocab; id++) {
        struct span x = meta_next_string(lists[0], &at[0]), y = meta_next_string(lists[1], &at[1]);
        if (!span_equal(x, y) && (!typed || meta_integer(types, id) == TOKEN_NORMAL))
            return fail(err, "token %d is '%.*s' in %s and '%.*s' in %s; they cannot be compared", id, SPAN_ARGS(x),
                        a->path, SPAN_ARGS(y), b->path);
    }
    return true;
}

/* The first wave of `chunks` chunks. Waves are made equal, since a short last one would read every weight for few
 * tokens. */
static int64_t chunks_per_wave(const struct evaluation *evaluation, int64_t chunks)
{
    int64_t shared = 0, own = 0;
    for (int i = 0; i < evaluation->count; i++) {
        shared = MAX(shared, engine_bytes_per_token(&evaluation->subjects[i].model));
        own += pass_bytes_per_token(&evaluation->subjects[i].model.hp);
    }
    int64_t usual = evaluation->device ? device_memory(evaluation->device) / 2 : USUAL_WAVE_MEMORY;
    int64_t memory = evaluation->memory < 0 ? usual : evaluation->memory;
    int64_t most = MAX(MIN(memory / MAX(shared + own, 1), MAX_WAVE_TOKENS) / evaluation->corpus->length, 1);
    return divide_up(chunks, divide_up(chunks, most));
}

/* Where scored position number `index` lies in chunks of `length`. */
static int64_t scored_row(int64_t length, struct positions scored, int64_t index)
{
    return index / scored.count * length + scored.first + index % scored.count;
}

static bool check_finite(const struct evaluation *evaluation, const struct subject *subject, int64_t first, int64_t end,
                         struct error *err)
{
    int64_t per_chunk = corpus_scored(evaluation->corpus).count, i = first * per_chunk;
    while (subject->scores && i < end * per_chunk && isfinite(subject->scores[i].nll) &&
           isfinite(subject->scores[i].kld))
        i++;
    if (!subject->scores || i == end * per_chunk)
        return true;
    struct error cause;
    error_set(err, false, "%s: gives NaN or infinite logits in chunk %" PRId64 "; the model is broken",
              subject->model.path, evaluation->corpus->first_chunk + i / per_chunk + 1);
    if (!stream_check_finite(
            (struct stream_job){&subject->model, .isa = evaluation->isa, .reporter = evaluation->reporter}, &cause))
        error_append(err, "\n  %s", cause.text);
    return false;
}

/* One logit of every position shows the observer the head's input. Only the scored positions go on. */
static bool observe_head(struct pass *pass, struct positions scored, struct error *err)
{
    struct backend *backend = pass->engine->backend;
    struct matrix logit;
    if (!backend->ops->reserve(backend, &pass->engine->wide, pass->hidden.rows, 1, &logit, err) ||
        !pass_logits(pass, 0, logit, err))
        return false;

    int64_t count = pass->chunks * scored.count;
    int32_t *rows = alloc_zeroed((size_t)count, sizeof *rows);
    for (int64_t i = 0; i < count; i++)
        rows[i] = (int32_t)scored_row(pass->length, scored, i);
    backend->ops->compact(backend, rows, count, pass->hidden);
    free(rows);
    pass->hidden.rows = count;
    pass->live = scored;
    pass->observer = NULL;
    operand_set(&pass->head_input, pass->hidden, pass->arithmetic);
    return true;
}

static bool run_layers(const struct evaluation *evaluation, struct pass *passes, int64_t first, int64_t chunks,
                       struct error *err)
{
    const struct corpus *corpus = evaluation->corpus;
    bool ok = true;
    for (int i = 0; ok && i < evaluation->count; i++) {
        struct pass *pass = &passes[i];
        const struct view *states = evaluation->subjects[i].states;
        if (states) {
            int64_t per_chunk = corpus_scored(corpus).count;
            ok = pass_restore(pass, states, (corpus->first_chunk + first) * per_chunk, chunks * per_chunk, err);
            continue;
        }
        pass->observer = evaluation->observer;
        ok = pass_embed(pass, corpus->tokens + first * corpus->length, chunks, err);
        for (int layer = 0, layers = pass->model->hp.layers; ok && layer < layers; layer++) {
            double share = (i + (double)layer / layers) / evaluation->count;
            report_progress(evaluation->reporter,
                            (int64_t)(((double)first + share * (double)chunks) * (double)corpus->length),
                            corpus->chunks * corpus->length, "tokens");
            bool narrows = layer == layers - 1 && !pass->observer;
            ok = pass_attention(pass, layer, narrows ? corpus_scored(corpus) : pass->live, err) &&
                 pass_ffn(pass, layer, err);
        }
        ok = ok && pass_finish(pass, err) && (!pass->observer || observe_head(pass, corpus_scored(corpus), err));
    }
    return ok;
}

static bool score_wave(const struct evaluation *evaluation, struct pass *passes, int64_t first, int64_t chunks,
                       struct error *err)
{
    const struct corpus *corpus = evaluation->corpus;
    struct positions scored = corpus_scored(corpus);
    int32_t *targets = alloc_zeroed((size_t)(chunks * scored.count), sizeof *targets);
    struct token_score **scores = alloc_zeroed((size_t)evaluation->count, sizeof(struct token_score *));
    for (int64_t i = 0; i < chunks * scored.count; i++)
        targets[i] = corpus_target(corpus, first * scored.count + i);
    for (int i = 0; i < evaluation->count; i++)
        scores[i] = evaluation->subjects[i].scores + first * scored.count;

    bool ok = head_score(passes, evaluation->count, evaluation->has_reference, targets, scores, err);
    free(scores);
    free(targets);
    return ok;
}

static bool open_subject(const struct evaluation *evaluation, int index, struct engine *engine, struct pass *pass,
                         struct error *err)
{
    const struct corpus *corpus = evaluation->corpus;
    struct subject *subject = &evaluation->subjects[index];
    if (!evaluation->unscored)
        subject->scores = alloc_zeroed((size_t)corpus_scored_count(corpus), sizeof *subject->scores);
    if ((index > 0 && !check_same_vocabulary(&evaluation->subjects[0].model, &subject->model, err)) ||
        !pass_open(pass, engine, &subject->model, subject->arithmetic, corpus->length, err) ||
        !pass_self_extend(pass, evaluation->extend, err))
        return false;
    if (corpus->length > subject->model.hp.context && !pass->extend.group && !subject->states)
        report_note(evaluation->reporter, "%s declares a context of only %d", subject->model.path,
                    subject->model.hp.context);
    return !evaluation->device || subject->states ||
           device_check(evaluation->device, evaluation->isa, &subject->model, subject->arithmetic, corpus->tokens,
                        corpus->length, err);
}

bool evaluate(const struct evaluation *evaluation, struct error *err)
{
    const struct corpus *corpus = evaluation->corpus;
    struct engine engine = engine_open(backend_open(evaluation->device, evaluation->isa));
    struct pass *passes = alloc_zeroed((size_t)evaluation->count, sizeof *passes);
    bool ok = true;
    for (int i = 0; ok && i < evaluation->count; i++)
        ok = open_subject(evaluation, i, &engine, &passes[i], err);

    int64_t period = evaluation->period ? evaluation->period : corpus->chunks;
    for (int64_t first = 0, chunks = 0; ok && first < corpus->chunks; first += chunks) {
        chunks = chunks_per_wave(evaluation, MIN(period - first % period, corpus->chunks - first));
        ok = run_layers(evaluation, passes, first, chunks, err) &&
             (!evaluation->at_head || evaluation->at_head(evaluation, passes, first, err)) &&
             (evaluation->unscored || score_wave(evaluation, passes, first, chunks, err));
        for (int i = 0; ok && i < evaluation->count; i++)
            ok = check_finite(evaluation, &evaluation->subjects[i], first, first + chunks, err);
        ok = ok && (!evaluation->wave_done || evaluation->wave_done(evaluation, first, first + chunks, err));
    }
    report_progress(evaluation->reporter, corpus->chunks * corpus->length, corpus->chunks * corpus->length, "tokens");

    for (int i = 0; i < evaluation->count; i++)
        pass_close(&passes[i]);
    free(passes);
    engine_close(&engine);
    return ok;
}
