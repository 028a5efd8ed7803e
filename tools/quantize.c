/* ingot-quantize: a checkpoint or a GGUF to a quantized GGUF, an expert folder or a packed checkpoint. */
#include "tools/quantize_options.h"

#include "common/memory.h"
#include "converters/gguf/layers.h"
#include "converters/kt/kt.h"
#include "formats/model/treatment.h"
#include "tools/output_names.h"
#include "tools/resume.h"

#include <stdlib.h>
#include <unistd.h>

static bool prune(struct model *model, const char *list, struct importance *importance, struct error *err)
{
    bool pruned[MAX_LAYERS] = {0}, ok = true;
    char *copy = alloc_printf("%s", list ? list : ""), *rest = list ? copy : NULL;
    for (const char *word; ok && (word = strsep(&rest, ","));) {
        int layer;
        ok = parse_int(word, &layer) && layer >= 0 && layer < model->hp.layers;
        if (ok)
            pruned[layer] = true;
    }
    free(copy);

    int kept = 0;
    for (int layer = 0; layer < hparams_all_layers(&model->hp); layer++)
        if (!pruned[layer]) {
            importance->pruned_before[kept] = layer - kept;
            kept++;
        }
    if (!ok || (list && kept == model->hp.predictors))
        return fail_usage(err, "--prune-layers: expected some, not all, of the layers 0 to %d", model->hp.layers - 1);
    return !list || gguf_prune(model, pruned, err);
}

static bool write_requested(const struct session *session, const struct quantize_values *values, struct model *model,
                            const struct importance *importance, const struct gguf_request *requests, int count,
                            struct error *err)
{
    bool ok = write_ggufs(session, &values->write, model, &values->recipe, importance, requests, count, err);
    for (int i = 0; ok && values->recipe.for_kt && i < count; i++)
        report_note(&session->reporter,
                    "serve the original model with --kt-method LLAMAFILE --kt-threadpool-count %d --kt-weight-path %s",
                    MAX(values->folder.pools, 1), requests[i].path);
    return ok;
}

static bool write_listed(const struct session *session, struct quantize_values *values, struct model *model,
                         const struct importance *importance, const char *folder, struct error *err)
{
    bool made = false;
    for (struct gguf_request *each = values->listed; each < values->listed + values->listed_count; each++)
        each->path = folder ? output_in_folder(model, each->mix, folder) : default_output(model, each->mix);
    bool ok = (!folder || values->write.dry_run || output_make_folder(folder, &made, err)) &&
              write_requested(session, values, model, importance, values->listed, values->listed_count, err);
    if (made)
        rmdir(folder); /* succeeds only if a failure left it empty */
    for (int i = 0; i < values->listed_count; i++)
        free(values->listed[i].path);
    return ok;
}

static bool write_output(const struct session *session, struct quantize_values *values, struct model *model,
                         const struct importance *importance, const char *out, struct error *err)
{
    const struct recipe *recipe = &values->recipe;
    treatment_record(&model->meta,
                     (struct treatment){values->write.fold_scales, (int)calibration_tokens(&values->calibration)});
    if (recipe->for_kt && !kt_prepare_gguf(model, values->folder.pools, &session->reporter, err))
        return fail_in(err, "%s", model->path);
    if (values->listed_count)
        return write_listed(session, values, model, importance, out, err);
    char *path = out                   ? alloc_printf("%s", out)
                 : values->folder.type ? default_folder(model, values->folder)
                                       : default_output(model, recipe->mix);
    bool ok =
        values->folder.type
            ? write_folder(session, &values->write, model, values->folder, recipe, importance, path, err)
            : write_requested(session, values, model, importance, &(struct gguf_request){recipe->mix, path}, 1, err);
    free(path);
    return ok;
}

static bool prepare_calibration(const struct session *session, struct quantize_values *values,
                                const struct model *model, struct error *err)
{
    const struct folder_request *folder = &values->folder;
    if (calibration_has_budget(&values->calibration) && !values->recipe.mix)
        values->recipe.mix = budget_mix(values->calibration.budget, model);
    return !values->calibration.text ||
           calibration_prepare(&values->calibration, session, model,
                               folder->experts_only || (folder->type && folder->type->experts_only), err);
}

static bool run(struct session *session, void *context, struct error *err)
{
    struct quantize_values *values = context;
    const struct word_list *filters = values->excluded.count ? &values->excluded : &values->included;
    struct importance importance = {
        .filters = filters->words, .filter_count = filters->count, .exclude = values->excluded.count};
    struct model model = {0};
    struct name_list written = {0};
    const char *out;
    values->write.written = &written;
    values->verify.gate.no_audit |= values->prune_layers && values->verify.text;

    bool ok =
        quantize_check_arguments(&session->words, values, &out, err) &&
        (values->write.dry_run || session_open_device(session, values->device, err)) &&
        session_open_model(session, &model, session->words.words[0], READ_MODEL, err) &&
        prune(&model, values->prune_layers, &importance, err) &&
        (!values->imatrix || imatrix_open(&importance.imatrix, values->imatrix, &model.files, err)) &&
        prepare_calibration(session, values, &model, err) &&
        verify_prepare(&values->verify, &values->write, &model, err) &&
        write_output(session, values, &model, &importance, out, err) &&
        verify_run(&values->verify, session, &written, values->folder.type && values->folder.type->experts_only, err);
    values->write.written = NULL;
    name_list_free(&written);
    verify_free(&values->verify);
    calibration_free(&values->calibration);
    imatrix_close(&importance.imatrix);
    model_close(&model);
    recipe_free(&values->recipe);
    return ok;
}

int main(int argc, char **argv)
{
    struct quantize_values values = {WRITE_DEFAULTS, .calibration = CALIBRATION_DEFAULTS, .verify = VERIFY_DEFAULTS,
                                     .recipe = RECIPE_COPY, .folder = {NULL, UNSET, UNSET, UNSET, UNSET}};
    const struct command command = {
        "ingot-quantize",
        "[options] IN [OUT] TYPE [THREADS]\n\n"
        "Quantizes a checkpoint folder or a GGUF. OUT defaults to ggml-model-TYPE.gguf beside the weights.\n"
        "With --target-size or --target-bpw, TYPE may be left out.\n"
        "TYPE is a name in any case or a file-type number:\n"
        "  IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ2_M Q2_K Q2_K_S IQ3_XXS IQ3_XS IQ3_S IQ3_M\n"
        "  Q3_K_S Q3_K_M Q3_K_L IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K_S Q4_K_M Q5_0 Q5_1 Q5_K_S Q5_K_M\n"
        "  Q6_K Q8_0 MXFP4_MOE Q1_0 Q2_0 TQ1_0 TQ2_0 F16 BF16 F32 COPY\n"
        "or several of those with commas between, for which OUT is a folder,\n"
        "or one of these folders, for which OUT defaults to IN-TYPE:\n"
        "  AMXINT4 AMXINT8 GPTQ_INT4 RAWINT4   routed experts for KTransformers\n"
        "  W4A16 W8A16 FP8                     checkpoints for vLLM and SGLang\n"
        "  MARLIN                              Marlin's tiles, which no current server loads",
        {{quantize_options, &values},
         {calibration_options, &values.calibration},
         {write_options, &values.write},
         {resume_options, &values.write, .neutral = true},
         {verify_options, &values.verify, .neutral = true},
         {gate_options, &values.verify.gate, .neutral = true}},
        run,
    };
    return command_main(&command, argc, argv);
}
