/* Each matrix in turn is rounded, and what that changes in the residual stream is added to a probe: a copy of the
 * stream that all the matrices of a class share. A probe's KL divergence is then divided among them by the size of
 * their changes. So the cost is a dozen forward passes, whatever the depth. */
#include "quant/calibrate/survey.h"

#include "engine/head.h"
#include "engine/steps.h"
#include "quant/calibrate/noise.h"

#include <math.h>
#include <stdlib.h>

#define DEPTHS 3
#define KINDS 4 /* in either half of a layer, the last matrix and the others */

/* A probe's noise is raised to about that of a whole model, since changed routes do not follow its square. */
#define GAIN 2.5F

enum { ORIGINAL, EMBEDDING_PROBE, HEAD_PROBE, LAYER_PROBES, STREAMS = LAYER_PROBES + DEPTHS * KINDS };

struct survey {
    const struct model *model;
    const bool *wanted;
    struct sensitivity *sensitivities; /* until the end, as multiples of the noise's own */
    double *changes;                   /* by tensor: the squared change, beside the stream's square, over all tokens */
    struct engine engine;
    struct pass pass;
    struct noise noise;
    struct matrix streams[STREAMS], before, noisy; /* a probe has no data until it differs from the original */
    struct buffer memory[STREAMS + 2];
};

static int probe_of(const struct model *model, const struct tensor *tensor)
{
    enum role role = tensor->role;
    return LAYER_PROBES + tensor->layer * DEPTHS / model->hp.layers * KINDS + 2 * role_in_ffn(role) +
           role_ends_half(role);
}

static bool copy_stream(struct survey *survey, struct matrix from, int slot, struct matrix *to, struct error *err)
{
    if (!OP(&survey->pass, reserve, &survey->memory[slot], from.rows, from.columns, to, err))
        return false;
    OP(&survey->pass, copy, from, *to);
    return true;
}

static bool run_half(struct survey *survey, struct matrix stream, int layer, bool ffn, struct observer *observer,
                     struct error *err)
{
    struct pass *pass = &survey->pass;
    pass->hidden = stream;
    pass->observer = observer;
    return ffn ? pass_ffn(pass, layer, err) : pass_attention(pass, layer, pass->live, err);
}

/* Adds to a probe what `noisy` has beyond the original, and measures that. */
static bool feed_probe(struct survey *survey, int probe, double *change, struct error *err)
{
    struct matrix original = survey->streams[ORIGINAL], *stream = &survey->streams[probe];
    if (!stream->data && !copy_stream(survey, original, probe, stream, err))
        return false;
    OP(&survey->pass, add, original, -1, survey->noisy);
    OP(&survey->pass, add, survey->noisy, GAIN, *stream);

    int64_t count = original.rows;
    struct weighted_row *rows = alloc_zeroed(2 * (size_t)count, sizeof *rows);
    float *energies = alloc_zeroed(2 * (size_t)count, sizeof *energies);
    for (int64_t t = 0; t < 2 * count; t++)
        rows[t].values = matrix_row(t < count ? survey->noisy : original, t % count);
    bool ok = OP(&survey->pass, energies, (struct samples){rows, 2 * count, original.columns}, energies, err);
    for (int64_t t = 0; t < count; t++)
        *change += energies[t] / (energies[count + t] + 1e-20);
    free(energies);
    free(rows);
    return ok;
}

static void record_types(struct survey *survey, const struct tensor *tensor)
{
    struct sensitivity *sensitivity = &survey->sensitivities[tensor - survey->model->tensors];
    const struct noise *noise = &survey->noise;
    sensitivity->measured = noise->views_seen;
    for (enum type type = 0; noise->own_error > 0 && type < TYPE_COUNT; type++)
        sensitivity->kld[type] = noise->errors[type] / noise->own_error;
}

static bool survey_half(struct survey *survey, int layer, bool ffn, struct error *err)
{
    const struct model *model = survey->model;
    bool ok = copy_stream(survey, survey->streams[ORIGINAL], STREAMS, &survey->before, err);
    noise_select(&survey->noise, NULL); /* an observer changes the form of latent attention, so all streams have it */
    for (int i = 0; ok && i < STREAMS; i++)
        ok = !survey->streams[i].data || run_half(survey, survey->streams[i], layer, ffn, &survey->noise.observer, err);

    for (enum role role = T_ATTN_NORM; ok && role < ROLE_COUNT; role++) {
        const struct tensor *tensor = model_weight(model, role, layer);
        if (!tensor || !survey->wanted[tensor - model->tensors] || role_in_ffn(role) != ffn)
            continue;
        noise_select(&survey->noise, tensor);
        ok = copy_stream(survey, survey->before, STREAMS + 1, &survey->noisy, err) &&
             run_half(survey, survey->noisy, layer, ffn, &survey->noise.observer, err) &&
             feed_probe(survey, probe_of(model, tensor), &survey->changes[tensor - model->tensors], err);
        record_types(survey, tensor);
    }
    return ok;
}

static bool survey_embedding(struct survey *survey, const int32_t *tokens, struct error *err)
{
    const struct model *model = survey->model;
    const struct tensor *table = model_weight(model, T_EMBEDDING, NO_LAYER);
    struct pass *pass = &survey->pass;
    struct matrix original = survey->streams[ORIGINAL];
    if (!survey->wanted[table - model->tensors])
        return true;
    if (!copy_stream(survey, original, STREAMS, &survey->before, err) ||
        !copy_stream(survey, original, STREAMS + 1, &survey->noisy, err) ||
        !OP(pass, look_up, table->views, tokens, model->hp.embedding_scale, survey->before, err) ||
        !OP(pass, look_up, noise_view(&survey->noise, table->views, NULL), tokens, model->hp.embedding_scale,
            survey->noisy, err))
        return false;
    OP(pass, add, survey->before, -1, survey->noisy);
    OP(pass, add, original, 1, survey->noisy);
    return feed_probe(survey, EMBEDDING_PROBE, &(double){0}, err);
}

/* Gives each probe's mean KL divergence at the noise's true size. */
static bool score_probes(struct survey *survey, const int32_t *tokens, double klds[STREAMS], struct error *err)
{
    const struct tensor *head = model_head(survey->model);
    int64_t rows = survey->streams[ORIGINAL].rows;
    struct token_score *all = alloc_zeroed((size_t)(STREAMS * rows), sizeof *all), *scores[STREAMS];
    struct pass passes[STREAMS];
    int count = 0;
    bool ok = !survey->wanted[head - survey->model->tensors] ||
              copy_stream(survey, survey->streams[ORIGINAL], HEAD_PROBE, &survey->streams[HEAD_PROBE], err);
    noise_select(&survey->noise, head);
    for (int i = 0; ok && i < STREAMS; i++) {
        if (!survey->streams[i].data)
            continue;
        passes[count] = survey->pass;
        passes[count].hidden = survey->streams[i];
        passes[count].observer = i == HEAD_PROBE ? &survey->noise.observer : NULL;
        scores[count] = all + i * rows;
        ok = pass_finish(&passes[count++], err);
    }
    ok = ok && head_score(passes, count, true, tokens, scores, err);
    for (int64_t i = 0; ok && i < STREAMS * rows; i++)
        klds[i / rows] += all[i].kld / (double)rows / (i / rows == HEAD_PROBE ? 1 : GAIN * GAIN);
    for (int i = 0; ok && i < STREAMS; i++)
        ok = isfinite(klds[i]) ||
             fail(err, "%s: gives NaN or infinite logits; the model is broken", survey->model->path) ||
             stream_blame_weight(survey->model, survey->noise.isa, err);
    record_types(survey, head);
    for (int i = 0; i < count; i++)
        operand_release(survey->engine.backend, &passes[i].head_input);
    free(all);
    return ok;
}

/* An embedding of its own has no products to compare types on. Its error is that of plain rounding. */
static void assume_types(struct sensitivity *sensitivity)
{
    static const float beside_q4_0[TYPE_COUNT] = {
        [TYPE_IQ1_S] = 38,     [TYPE_IQ1_M] = 32,     [TYPE_IQ2_XXS] = 20,  [TYPE_IQ2_XS] = 15,  [TYPE_IQ2_S] = 11.5F,
        [TYPE_IQ3_XXS] = 5.6F, [TYPE_IQ3_S] = 3.2F,   [TYPE_Q2_K] = 13,     [TYPE_Q3_K] = 3.4F,  [TYPE_Q4_0] = 1,
        [TYPE_IQ4_NL] = 0.87F, [TYPE_IQ4_XS] = 0.89F, [TYPE_Q4_1] = 0.73F,  [TYPE_Q4_K] = 0.75F, [TYPE_Q5_0] = 0.24F,
        [TYPE_Q5_1] = 0.17F,   [TYPE_Q5_K] = 0.19F,   [TYPE_Q6_K] = 0.045F, [TYPE_Q8_0] = 0.004F};
    sensitivity->measured = true;
    for (enum type type = 0; type < TYPE_COUNT; type++)
        sensitivity->kld[type] = beside_q4_0[type];
}

static void divide_klds(struct survey *survey, const double klds[STREAMS])
{
    const struct model *model = survey->model;
    double totals[STREAMS] = {0};
    for (int i = 0; i < model->tensor_count; i++)
        if (survey->changes[i] > 0)
            totals[probe_of(model, &model->tensors[i])] += survey->changes[i];
    for (int i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        int probe = survey->changes[i] > 0 ? probe_of(model, tensor) : ORIGINAL;
        double kld = probe ? klds[probe] * survey->changes[i] / totals[probe] : 0;
        kld += tensor->role == T_EMBEDDING ? klds[EMBEDDING_PROBE] : 0;
        kld += tensor == model_head(model) ? klds[HEAD_PROBE] : 0;
        if (tensor->role == T_EMBEDDING && tensor != model_head(model))
            assume_types(&survey->sensitivities[i]);
        for (enum type type = 0; type < TYPE_COUNT; type++)
            survey->sensitivities[i].kld[type] *= MAX(kld, 0);
    }
}

bool survey_run(const struct model *model, const bool *wanted, const struct calibration *calibration, enum isa isa,
                const struct reporter *reporter, struct sensitivity *sensitivities, struct error *err)
{
    struct survey survey = {model,
                            wanted,
                            sensitivities,
                            alloc_zeroed((size_t)model->tensor_count, sizeof(double)),
                            engine_open(backend_open(calibration->device, isa)),
                            .noise = noise_open(isa)};
    int64_t chunks = MIN(calibration->chunks, divide_up(SURVEY_TOKENS, calibration->length));
    double klds[STREAMS] = {0};
    bool ok = pass_open(&survey.pass, &survey.engine, model, ARITHMETIC_RUNTIME, calibration->length, err) &&
              pass_embed(&survey.pass, calibration->tokens, chunks, err);
    survey.streams[ORIGINAL] = survey.pass.hidden;
    ok = ok && survey_embedding(&survey, calibration->tokens, err);
    for (int layer = 0; ok && layer < model->hp.layers; layer++) {
        report_progress(reporter, layer, model->hp.layers, "layers surveyed");
        ok = survey_half(&survey, layer, false, err) && survey_half(&survey, layer, true, err);
    }
    ok = ok && score_probes(&survey, calibration->tokens, klds, err);
    report_progress(reporter, model->hp.layers, model->hp.layers, "layers surveyed");
    if (ok)
        divide_klds(&survey, klds);

    for (size_t i = 0; i < COUNT_OF(survey.memory); i++)
        OP(&survey.pass, release, &survey.memory[i]);
    noise_close(&survey.noise, survey.engine.backend);
    pass_close(&survey.pass);
    engine_close(&survey.engine);
    free(survey.changes);
    return ok;
}
